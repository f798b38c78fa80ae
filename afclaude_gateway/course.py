"""One request's attempts on one target: what to send next, and what each outcome teaches. No I/O.

The attempt loop in `relay` carries out the decisions of a `Course` or of a `RouteProbe`.
"""

from __future__ import annotations

import afclaude_bridge as bridge
from afclaude_dialects import candidates, catalog, limits
from afclaude_dialects.data import Malformed
from afclaude_dialects.errors import Fault
from afclaude_dialects.experiment import Experiment, Suspect
from afclaude_dialects.hub import Request
from afclaude_dialects.lessons import Draft, Lesson
from afclaude_dialects.usage import estimate

from . import verdicts
from .knowledge import Knowledge
from .settings import Target
from .verdicts import Address, Verdict

_FAR_PAST_WINDOW = 1.5  # the estimate of a prompt's size errs high, but not by this much


class AttemptBudget:
    """Counts the upstream requests that one client request causes, probes included."""

    def __init__(self) -> None:
        self.used = 0

    @property
    def is_spent(self) -> bool:
        return self.used >= limits.ATTEMPTS


class Course:
    """The attempts for a client's request. What they show is kept only if the request succeeds."""

    def __init__(self, request: Request, target: Target, known: Knowledge, budget: AttemptBudget) -> None:
        self.request = request
        self.budget = budget
        self._target = target
        self._known = known
        self._closed: set[Address] = set()
        self._probed: dict[Address, bool] = {}  # whether a minimal request succeeded there
        self._learned: dict[str, list[Lesson]] = {}
        self._experiments: dict[str, Experiment] = known.resume_experiments(request.raw)
        self._first_refusal: Fault | None = None
        self._missing_role: Fault | None = None

    def plan(self) -> bridge.Plan | None:
        """Returns the next attempt, or None for a token count that the deployment cannot give."""
        # Both are fixed here, since other requests add to what is known while this one waits.
        self._addresses = self._open_addresses()
        if not self._addresses:
            hint = "Choose another model; `afclaude models` lists them."
            raise Fault(f"{self._target} makes embeddings and cannot chat.", hint)
        self.address = self._addresses[0]
        route = self.address.route
        if self.request.dialect == "count_tokens":
            if route != "messages":
                return None
            route = "count_tokens"
        self._to = self._target.destination(route, self._known.issuer)
        self._applied = self._lessons(route)

        if route not in self._experiments and self._known.suspects.get(route):
            draft = bridge.plan(self.request, self._to, self._applied).draft
            self._experiments[route] = Experiment(_applicable(self._known.suspects[route], draft))
        if route in self._experiments:
            self._applied += self._experiments[route].adjustments
        return bridge.plan(self.request, self._to, self._applied)

    def failed(self, fault: Fault, plan: bridge.Plan) -> Verdict:
        """Returns what to do about a failed attempt."""
        if self.budget.is_spent:
            return Verdict.GIVE_UP
        if repair := bridge.repair(fault, plan.draft, self._to, self._applied):
            self._learned.setdefault(self._to.route, []).extend(repair)
            return Verdict.RETRY
        if verdicts.lacks_role(fault):
            return self._after_missing_role(fault)
        is_unexplained = verdicts.is_unexplained(fault)
        if is_unexplained and self._is_past_window(plan, _FAR_PAST_WINDOW):
            return Verdict.GIVE_UP
        if self._probed.get(self.address) is False:
            self._closed.add(self.address)
            return Verdict.RETRY

        can_probe = len(self._addresses) > 1 and self.address not in self._probed
        is_new_route = self.address.route not in self._known.served
        if can_probe and (verdicts.route_not_served(fault) or (is_unexplained and is_new_route)):
            return Verdict.PROBE_ROUTE
        if not is_unexplained:
            return Verdict.GIVE_UP
        self._first_refusal = self._first_refusal or fault
        if self._advance_experiment(plan):
            return Verdict.RETRY
        # The deployment's name may have been given to another kind of model since the route worked.
        return Verdict.PROBE_ROUTE if can_probe else Verdict.GIVE_UP

    def route_probed(self, is_served: bool) -> None:
        """Takes the outcome of the probe that `failed` asked for."""
        self._probed[self.address] = is_served

    def given_up(self, fault: Fault, plan: bridge.Plan) -> Fault:
        """Returns the error for the client, when `fault` was the last."""
        if fault.transient:
            # No evidence either way. The client's retry goes on from here, or a small quota
            # could be spent on the same refused attempts for ever.
            self._known.suspend_experiments(self.request.raw, self._experiments)
        elif verdicts.is_unexplained(fault):
            fault = self._first_refusal or fault
            if self._is_past_window(plan, 1):
                fault = Fault(fault.message, "The prompt is past the model's window.", code="context_length_exceeded")
        if self._missing_role and verdicts.route_not_served(fault):
            fault = self._missing_role
        told = verdicts.explained(fault, self._target)
        self._known.proven = self._known.proven and told.status not in (403, 404)
        return told

    def succeeded(self, plan: bridge.Plan) -> list[str]:
        """Keeps what the attempts showed, and returns what the user should be told."""
        notes = plan.notes
        route = self._to.route
        if experiment := self._experiments.get(route):
            findings = experiment.conclude()
            self._known.update_suspects(route, findings.tested, findings.remaining)
            self._learned.setdefault(route, []).extend(findings.confirmed)
            notes = _notes_after(experiment, findings.confirmed, notes)
        closed = [address.route for address in self._closed if address.base == self.address.base]
        self._known.route_worked(self.address, closed, plan.reply.model, self._target.deployment)
        self._known.learn(self._learned)
        self._known.proven = True
        return notes

    def _lessons(self, route: str) -> list[Lesson]:
        stored = self._known.lessons.get(route, ())
        return list(dict.fromkeys([*stored, *self._learned.get(route, ())]))

    def _limits(self) -> catalog.ModelLimits:
        return self._target.limits(self._known.model)

    def _open_addresses(self) -> list[Address]:
        known = self._known
        routes = verdicts.routes(self.request.dialect, self._target.api, known.api, known.closed, self._prefers_chat())
        addresses = verdicts.addresses(self._target, known.base, routes)
        return [address for address in addresses if address not in self._closed]

    def _prefers_chat(self) -> bool:
        """Whether Chat Completions keeps more of this request than Responses would."""
        if self.request.dialect == "chat":
            return not bridge.prefers_responses(self.request, self._lessons("chat"))
        if self.request.dialect not in ("messages", "responses") or self._limits().reasons is False:
            return False
        return bridge.prefers_chat(self.request, self._lessons("responses"), self._lessons("chat"))

    def _after_missing_role(self, fault: Fault) -> Verdict:
        """A role on a project covers the project's path alone."""
        self._missing_role = self._missing_role or fault
        others = verdicts.with_another_role(self._addresses, self.address)
        if not others:
            return Verdict.GIVE_UP
        self._closed.update(address for address in self._addresses if address not in others)
        return Verdict.RETRY

    def _advance_experiment(self, plan: bridge.Plan) -> bool:
        route = self._to.route
        experiment = self._experiments.setdefault(route, Experiment([]))
        return experiment.advance(bridge.experiment_candidates(plan.draft, self._to, self._applied, self._limits()))

    def _is_past_window(self, plan: bridge.Plan, factor: float) -> bool:
        window = self._limits().window
        if window is None or plan.draft.route in ("embeddings", "count_tokens"):
            return False
        return estimate(plan.draft.body) > factor * window


def _applicable(suspects: list[Suspect], draft: Draft) -> list[Suspect]:
    """A request that a suspect's change would not alter says nothing about that suspect."""
    try:
        return [suspect for suspect in suspects if candidates.changes(suspect.options[-1], draft)]
    except Malformed:
        return []


def _notes_after(experiment: Experiment, confirmed: list[Lesson], notes: list[str]) -> list[str]:
    """Tells a search's changes in one note, since most of them will be undone."""
    unconfirmed = [str(lesson) for lesson in experiment.adjustments if lesson not in confirmed]
    certain = [note for note in notes if note not in unconfirmed]
    if not experiment.has_searched:
        return certain
    changes = "; ".join(note for note in notes if note in unconfirmed)
    return [
        *certain,
        f"a request was refused for no clear reason, and went through after this: {changes}. "
        "The next requests find out which of that is needed",
    ]
