"""Minimal requests, which settle what a deployment serves.

An error's wording only changes the order of the requests; nothing but a success is evidence. This
is pure, like `attempts`, and the same attempt loop carries it out.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from afclaude_translation import planner
from afclaude_translation.adjustments.actions import Adjustment
from afclaude_translation.apis import APIS
from afclaude_translation.errors import GatewayError
from afclaude_translation.jsonutil import JSON, encode
from afclaude_translation.model import ClientRequest, UpstreamRequest
from afclaude_translation.signatures import ReasoningCache
from afclaude_translation.turns import TurnStore

from ..config.settings import Target
from . import error_hints, retry_policy
from .capabilities import Capabilities
from .retry_policy import Address
from .steps import Attempt, AttemptBudget, Procedure, Steps

if TYPE_CHECKING:
    from afclaude_translation.shapes import Route

# Messages comes before Responses, because Claude has been seen to answer both.
ROUTE_ORDER: list[Route] = ["chat", "messages", "responses"]


class RouteProbe(Procedure):
    """Finds the first of some addresses at which a deployment answers, and keeps that."""

    def __init__(
        self, addresses: list[Address], target: Target, known: Capabilities, budget: AttemptBudget
    ) -> None:
        self._known = known
        self._untried = [
            (address, body)
            for address in addresses
            for body in APIS[address.route].minimal_requests
        ]
        self.address, body = self._untried[0]
        super().__init__(_own_request(self.address.route, body), target, budget)

    def steps(self) -> Steps[None]:
        errors: list[GatewayError] = []
        refused: list[Address] = []
        while self._untried and not (errors and self.budget.is_spent):
            self.address, body = self._untried.pop(0)
            destination = retry_policy.destination_of(self.target, self.address.route)
            plan = planner.make_plan(_own_request(self.address.route, body), destination)
            error = yield Attempt(self.address.base, plan)
            if error is None:
                model = plan.pipeline.model
                retry_policy.note_success(self._known, self.address, refused, self.target, model)
                return
            if not retry_policy.may_be_wrong_route(error):  # an outage is no evidence
                raise error_hints.add_hint(error, self.target)
            errors.append(error)
            refused.append(self.address)
            self._reorder_after(error)
        about_request = [
            each for each in errors if not retry_policy.says_route_is_unsupported(each)
        ]
        raise error_hints.add_hint((about_request or errors)[0], self.target)

    def _reorder_after(self, error: GatewayError) -> None:
        is_unsupported = retry_policy.says_route_is_unsupported(error)
        if is_unsupported or not retry_policy.is_unexplained(error):  # another body cannot help
            self._untried = [step for step in self._untried if step[0] != self.address]
        if is_unsupported and error.status == 400:  # as Responses-only models answer
            likeliest = Address(self.address.base, "responses")
            first = [step for step in self._untried if step[0] == likeliest]
            self._untried = first + [step for step in self._untried if step not in first]


class FeatureProbe(Procedure):
    """Sends a sample of one feature. If it is refused, it is sent up to `tries` times."""

    def __init__(
        self,
        sample: UpstreamRequest,
        lessons: Sequence[Adjustment],
        owner: Procedure,
        base: str,
        tries: int,
        is_refusal: Callable[[GatewayError], bool],
    ) -> None:
        """`lessons` are the deployment's others, and `owner` has the target and the budget."""
        headers = {"anthropic-beta": ",".join(sample.betas)}
        super().__init__(
            _own_request(sample.route, sample.body, headers), owner.target, owner.budget
        )
        self._lessons = lessons
        self._base = base
        self._tries = tries
        self._is_refusal = is_refusal

    def steps(self) -> Steps[None]:
        destination = retry_policy.destination_of(self.target, self.request.dialect)
        while True:
            plan = planner.make_plan(self.request, destination, self._lessons)
            error = yield Attempt(self._base, plan)
            if error is None:
                return
            self._tries -= 1
            if self._tries == 0 or not self._is_refusal(error):
                raise error


def _own_request(route: Route, body: JSON, headers: dict[str, str] | None = None) -> ClientRequest:
    raw = encode(body)
    return ClientRequest(route, body, raw, headers or {}, "probe", 0, ReasoningCache(), TurnStore())
