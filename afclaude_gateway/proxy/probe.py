"""Settles which API a deployment serves, by minimal requests.

An error's wording only changes the order of the requests; nothing but a success is evidence. This
is pure, like `attempts`, and the same attempt loop carries it out.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from afclaude_translation import planner
from afclaude_translation.apis import APIS
from afclaude_translation.errors import GatewayError
from afclaude_translation.jsonutil import encode
from afclaude_translation.model import ClientRequest
from afclaude_translation.planner import Plan
from afclaude_translation.signatures import ReasoningCache

from ..config.settings import Target
from ..storage.capabilities import Capabilities
from . import error_hints, retry_policy
from .attempts import AttemptBudget
from .retry_policy import Address, RetryAction

if TYPE_CHECKING:
    from afclaude_translation.shapes import Route

# Messages comes before Responses, because Claude has been seen to answer both.
ROUTE_ORDER: list[Route] = ["chat", "messages", "responses"]


class RouteProbe:
    """The attempts that find the first of some addresses at which a deployment answers."""

    def __init__(
        self, addresses: list[Address], target: Target, known: Capabilities, budget: AttemptBudget
    ) -> None:
        self.target = target
        self.budget = budget
        self._known = known
        self._steps = [
            (address, body)
            for address in addresses
            for body in APIS[address.route].minimal_requests
        ]
        self._refused_addresses: list[Address] = []
        self._errors: list[GatewayError] = []

    @property
    def request(self) -> ClientRequest:
        """The minimal request that is next."""
        address, body = self._steps[0]
        return ClientRequest(address.route, body, encode(body), {}, "probe", 0, ReasoningCache())

    def next_plan(self) -> Plan:
        """Returns the attempt for that request."""
        self.address, _ = self._steps[0]
        destination = retry_policy.destination_of(self.target, self.address.route)
        return planner.make_plan(self.request, destination)

    def next_action(self, error: GatewayError, plan: Plan) -> RetryAction:
        """Moves on after a refusal. Throttling or an outage is no evidence, and ends the probe."""
        if not retry_policy.may_be_wrong_route(error):
            self._errors = [error]
            return RetryAction.GIVE_UP
        self._errors.append(error)
        self._refused_addresses.append(self.address)
        del self._steps[0]
        is_unsupported = retry_policy.says_route_is_unsupported(error)
        if is_unsupported or not retry_policy.is_unexplained(error):  # another body cannot help
            self._steps = [step for step in self._steps if step[0] != self.address]
        if is_unsupported and error.status == 400:  # as Responses-only models answer
            likeliest = Address(self.address.base, "responses")
            self._steps.sort(key=lambda step: step[0] != likeliest)
        if self._steps and not self.budget.is_spent:
            return RetryAction.RETRY
        return RetryAction.GIVE_UP

    def give_up(self, error: GatewayError, plan: Plan) -> GatewayError:
        """Returns the error that says the most: the first that is not about the route."""
        most_telling = min(self._errors or [error], key=retry_policy.says_route_is_unsupported)
        return error_hints.add_hint(most_telling, self.target)

    def succeed(self, plan: Plan) -> list[str]:
        """Keeps the address that answered."""
        refused = self._refused_addresses
        retry_policy.note_success(self._known, self.address, refused, self.target, plan.reply.model)
        return []
