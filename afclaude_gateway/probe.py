"""Settles which API a deployment serves, by minimal requests. No I/O.

An error's wording only changes the order of the requests. Nothing but a success is evidence.
"""

from __future__ import annotations

from collections.abc import Callable

import afclaude_bridge as bridge
from afclaude_dialects.data import JSON
from afclaude_dialects.errors import Fault
from afclaude_dialects.hub import Request

from . import verdicts
from .course import AttemptBudget
from .knowledge import Knowledge
from .settings import Target
from .verdicts import Address, Verdict

GREETING = {"messages": [{"role": "user", "content": "Say OK."}]}
# Messages comes before Responses, because Claude has been seen to answer both.
ROUTE_ORDER = ["chat", "messages", "responses"]
_BODIES: dict[str, list[JSON]] = {
    # No name for the output limit is accepted by every model.
    "chat": [{**GREETING, "max_completion_tokens": 16}, GREETING],
    "messages": [{**GREETING, "max_tokens": 16}],
    "responses": [{"input": "Say OK.", "max_output_tokens": 16, "store": False}],
    "embeddings": [{"input": "OK"}],
}


class RouteProbe:
    """The attempts that find the first of some addresses at which a deployment answers."""

    def __init__(
        self,
        addresses: list[Address],
        target: Target,
        known: Knowledge,
        budget: AttemptBudget,
        make_request: Callable[[str, JSON], Request],
    ) -> None:
        self.budget = budget
        self._target = target
        self._known = known
        self._make_request = make_request
        self._steps = [(address, body) for address in addresses for body in _BODIES[address.route]]
        self._refused: list[Address] = []
        self._faults: list[Fault] = []

    def plan(self) -> bridge.Plan:
        """Returns the next minimal request."""
        self.address, body = self._steps[0]
        self.request = self._make_request(self.address.route, body)
        return bridge.plan(self.request, self._target.destination(self.address.route, self._known.issuer))

    def failed(self, fault: Fault, plan: bridge.Plan) -> Verdict:
        """Moves on after a refusal. Throttling or an outage is no evidence, and ends the probe."""
        if not verdicts.may_be_wrong_route(fault):
            self._faults = [fault]
            return Verdict.GIVE_UP
        del self._steps[0]
        self._faults.append(fault)
        self._refused.append(self.address)
        if verdicts.route_not_served(fault) or not verdicts.is_unexplained(fault):
            self._steps = [step for step in self._steps if step[0] != self.address]
        if verdicts.route_not_served(fault) and fault.status == 400:  # as Responses-only models do
            self._steps.sort(key=lambda step: step[0] != Address(self.address.base, "responses"))
        return Verdict.RETRY if self._steps and not self.budget.is_spent else Verdict.GIVE_UP

    def given_up(self, fault: Fault, plan: bridge.Plan) -> Fault:
        """Returns the error that says the most: the first that is not about the route."""
        telling = min(self._faults or [fault], key=verdicts.route_not_served)
        return verdicts.explained(telling, self._target)

    def succeeded(self, plan: bridge.Plan) -> list[str]:
        """Keeps the address that answered."""
        closed = [address.route for address in self._refused if address.base == self.address.base]
        self._known.route_worked(self.address, closed, plan.reply.model, self._target.deployment)
        return []
