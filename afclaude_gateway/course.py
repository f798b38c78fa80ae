"""One request's attempts on one target: what to send next, and what each outcome teaches. It does no I/O."""

from __future__ import annotations

import afclaude_bridge as bridge
from afclaude_dialects import limits
from afclaude_dialects.errors import Fault
from afclaude_dialects.hub import Request
from afclaude_dialects.lessons import Lesson

from . import verdicts
from .knowledge import Knowledge
from .settings import Target
from .verdicts import Verdict


class Course:
    """What it finds out is remembered only if the request succeeds."""

    def __init__(self, request: Request, target: Target, known: Knowledge) -> None:
        self._request, self._target, self._known = request, target, known
        self._closed: list[str] = []
        self._learned: dict[str, list[Lesson]] = {}
        self._renewed = False
        self._attempts = 0

    def plan(self) -> bridge.Plan | None:
        """The next attempt, or None for a token count that the deployment cannot give.

        The routes and lessons are fixed here, since other requests add to what is known while this one waits.
        """
        request, target, known = self._request, self._target, self._known
        avoid_chat = request.dialect == "chat" and bridge.prefers_responses(request, self._lessons("chat"))
        order = verdicts.routes(request.dialect, target.api, known.api, known.closed, avoid_chat)
        self._routes = [route for route in order if route not in self._closed]
        if not self._routes:
            raise Fault(f"{target} makes embeddings and cannot chat.", "Choose another model; `afclaude models` lists them.")
        if request.dialect == "count_tokens" and self._routes[0] != "messages":
            return None
        route = "count_tokens" if request.dialect == "count_tokens" else self._routes[0]
        self._to = bridge.Destination(route, target.deployment, known.issuer, target.beta_policy, target.body_policy)
        self._applied = self._lessons(route)
        self._attempts += 1
        return bridge.plan(request, self._to, self._applied)

    def failed(self, fault: Fault, plan: bridge.Plan, started: bool) -> Verdict:
        repair = bridge.repair(fault, plan.draft, self._to, self._applied) if self._attempts < limits.ATTEMPTS else []
        routes_left = len(self._routes) > 1
        verdict = verdicts.judge(fault, started=started, repairable=bool(repair), renewed=self._renewed, routes_left=routes_left)
        if verdict is Verdict.REPAIR:
            self._learned.setdefault(self._to.route, []).extend(repair)
        elif verdict is Verdict.OTHER_ROUTE:
            self._closed.append(self._routes[0])
        elif verdict is Verdict.RENEW:
            self._renewed = True
        return verdict

    def given_up(self, fault: Fault) -> Fault:
        told = verdicts.explained(fault, self._target)
        self._known.proven = self._known.proven and told.status not in (403, 404)
        return told

    def succeeded(self, plan: bridge.Plan) -> None:
        # Responses names the deployment where the other routes name the model.
        model = "" if self._known.model and plan.reply.model == self._target.deployment else plan.reply.model
        self._known.succeeded(self._routes[0], self._closed, self._learned, model)

    def _lessons(self, route: str) -> list[Lesson]:
        return list(dict.fromkeys([*self._known.lessons.get(route, ()), *self._learned.get(route, ())]))
