"""One request's attempts on one target: what to send next, and what each outcome shows.

This is pure. `attempt_loop` carries out what a `RetryState` decides.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from afclaude_translation import apis, limits, planner
from afclaude_translation.adjustments import actions, fields
from afclaude_translation.adjustments.actions import Adjustment
from afclaude_translation.adjustments.experiment import Experiment, Suspect
from afclaude_translation.catalog import ModelLimits
from afclaude_translation.errors import GatewayError
from afclaude_translation.jsonutil import MalformedJSONError
from afclaude_translation.model import ClientRequest, UpstreamRequest
from afclaude_translation.planner import Plan
from afclaude_translation.usage import estimate_tokens

from ..azure import endpoint
from ..config.settings import Target
from ..storage.capabilities import Capabilities
from . import error_hints, retry_policy
from .retry_policy import Address, RetryAction

if TYPE_CHECKING:
    from afclaude_translation.shapes import Route

_FAR_PAST_WINDOW = 1.5  # the estimate of a prompt's size errs high, but not by this factor


class AttemptBudget:
    """Counts the upstream requests that one client request causes, probes included."""

    def __init__(self) -> None:
        self.used = 0

    @property
    def is_spent(self) -> bool:
        return self.used >= limits.ATTEMPTS


class RetryState:
    """The attempts for a client's request. What they show is kept only if the request succeeds."""

    def __init__(
        self,
        request: ClientRequest,
        target: Target,
        known: Capabilities,
        budget: AttemptBudget,
        quota: int | None = None,
    ) -> None:
        """`quota` is the deployment's tokens per minute, if the request may exceed them."""
        self._quota = quota
        self.request = request
        self.target = target
        self.budget = budget
        self._known = known
        self._refused_addresses: list[Address] = []
        self._probed: dict[Address, bool] = {}  # whether a minimal request succeeded there
        self._new_adjustments: dict[str, list[Adjustment]] = {}
        self._experiments = known.resume_experiments(request.raw)
        self._first_refusal: GatewayError | None = None
        self._missing_role: GatewayError | None = None

    @property
    def _limits(self) -> ModelLimits:
        return self.target.limits(self._known.model)

    def next_plan(self) -> Plan | None:
        """Returns the next attempt, or None for a token count that the deployment cannot give."""
        # These are fixed here, since other requests add to what is known while this one waits.
        self._addresses = self._open_addresses()
        if not self._addresses:
            hint = "Choose another model; `afclaude models` lists them."
            raise GatewayError(f"{self.target} makes embeddings and cannot chat.", hint)
        self.address = self._addresses[0]
        route = self.address.route
        if self.request.dialect == "count_tokens":
            if route != "messages":
                return None
            route = "count_tokens"
        self._destination = retry_policy.destination_of(self.target, route)
        self._applied = self._adjustments_for(route)
        if self._quota and fields.is_openai(route):
            self._applied.append(Adjustment("quota", value=self._quota))

        if route not in self._experiments and self._known.suspects.get(route):
            plain = planner.make_plan(self.request, self._destination, self._applied).draft
            self._experiments[route] = Experiment(_relevant(self._known.suspects[route], plain))
        if route in self._experiments:
            self._applied += self._experiments[route].adjustments
        return planner.make_plan(self.request, self._destination, self._applied)

    def next_action(self, error: GatewayError, plan: Plan) -> RetryAction:
        """Returns what to do about a failed attempt."""
        if self.budget.is_spent:
            return RetryAction.GIVE_UP
        if found := planner.find_adjustments(error, plan.draft, self._destination, self._applied):
            self._new_adjustments.setdefault(self._destination.route, []).extend(found)
            return RetryAction.RETRY
        if retry_policy.lacks_role(error):
            return self._after_missing_role(error)
        is_unexplained = retry_policy.is_unexplained(error)
        if is_unexplained and self._is_past_window(plan, _FAR_PAST_WINDOW):
            return RetryAction.GIVE_UP
        if self._probed.get(self.address) is False:
            self._refused_addresses.append(self.address)
            return RetryAction.RETRY

        can_probe = len(self._addresses) > 1 and self.address not in self._probed
        has_never_worked = self.address.route not in self._known.served_routes
        doubts_route = is_unexplained and has_never_worked
        if can_probe and (doubts_route or retry_policy.says_route_is_unsupported(error)):
            return RetryAction.PROBE_ROUTE
        if not is_unexplained:
            return RetryAction.GIVE_UP
        self._first_refusal = self._first_refusal or error
        if self._advance_experiment(plan):
            return RetryAction.RETRY
        # The deployment's name may have been given to another kind of model since the route worked.
        return RetryAction.PROBE_ROUTE if can_probe else RetryAction.GIVE_UP

    def note_probe(self, is_served: bool) -> None:
        """Takes the outcome of the probe that `next_action` asked for."""
        self._probed[self.address] = is_served

    def give_up(self, error: GatewayError, plan: Plan) -> GatewayError:
        """Returns the error for the client, given the last one."""
        if error.transient:
            # No evidence either way. The client's retry goes on from here, or a small quota
            # could be spent on the same refused attempts for ever.
            self._known.suspend_experiments(self.request.raw, self._experiments)
        elif retry_policy.is_unexplained(error):
            error = self._first_refusal or error
            if self._is_past_window(plan, 1):
                hint = "The prompt is larger than the model's window."
                error = GatewayError(error.message, hint, code="context_length_exceeded")
        if self._missing_role and retry_policy.says_route_is_unsupported(error):
            error = self._missing_role
        explained = error_hints.add_hint(error, self.target)
        if explained.status in (403, 404):
            self._known.is_accessible = False
        return explained

    def succeed(self, plan: Plan) -> list[str]:
        """Keeps what the attempts showed, and returns what the user should be told."""
        known = self._known
        notes = plan.notes
        route = self._destination.route
        if experiment := self._experiments.get(route):
            findings = experiment.conclude()
            known.replace_suspects(route, findings.tested, findings.remaining)
            self._new_adjustments.setdefault(route, []).extend(findings.confirmed)
            notes = _summarize_experiment(experiment, findings.confirmed, notes)
        refused = self._refused_addresses
        retry_policy.note_success(known, self.address, refused, self.target, plan.reply.model)
        known.add_adjustments(self._new_adjustments)
        known.is_accessible = True
        return notes

    def _adjustments_for(self, route: Route) -> list[Adjustment]:
        stored = self._known.adjustments.get(route, ())
        return list(dict.fromkeys([*stored, *self._new_adjustments.get(route, ())]))

    def _open_addresses(self) -> list[Address]:
        routes = retry_policy.order_routes(
            self.request.dialect, self.target.api, self._known, self._prefers_chat()
        )
        addresses = retry_policy.list_addresses(self.target, self._known, routes)
        return [address for address in addresses if address not in self._refused_addresses]

    def _prefers_chat(self) -> bool:
        """Returns whether Chat Completions keeps more of this request than Responses would."""
        on_chat = self._adjustments_for("chat")
        if self.request.dialect == "chat":
            return not planner.prefers_responses(self.request, on_chat)
        if self.request.dialect not in apis.TRANSLATORS or self._limits.reasons is False:
            return False
        return planner.prefers_chat(self.request, self._adjustments_for("responses"), on_chat)

    def _after_missing_role(self, error: GatewayError) -> RetryAction:
        """A role on a project covers only the project's paths, and one on the resource the rest."""
        self._missing_role = self._missing_role or error
        was_on_project = endpoint.is_project(self.address.base)
        refused = [
            address
            for address in self._addresses
            if endpoint.is_project(address.base) == was_on_project
        ]
        if len(refused) == len(self._addresses):
            return RetryAction.GIVE_UP
        self._refused_addresses += refused
        return RetryAction.RETRY

    def _advance_experiment(self, plan: Plan) -> bool:
        experiment = self._experiments.setdefault(self._destination.route, Experiment([]))
        candidates = planner.experiment_candidates(
            plan.draft, self._destination, self._applied, self._limits
        )
        return experiment.advance(candidates)

    def _is_past_window(self, plan: Plan, factor: float) -> bool:
        if self._limits.window is None or plan.draft.route not in apis.TRANSLATORS:
            return False
        return estimate_tokens(plan.draft.body) > factor * self._limits.window


def _relevant(suspects: list[Suspect], request: UpstreamRequest) -> list[Suspect]:
    """A request that a suspect's change would not alter says nothing about that suspect."""
    try:
        return [suspect for suspect in suspects if actions.changes(suspect.options[-1], request)]
    except MalformedJSONError:
        return []


def _summarize_experiment(
    experiment: Experiment, confirmed: list[Adjustment], notes: list[str]
) -> list[str]:
    """Tells a search's changes in one note, since most of them will be undone."""
    unconfirmed = [str(each) for each in experiment.adjustments if each not in confirmed]
    certain = [note for note in notes if note not in unconfirmed]
    if not experiment.has_searched:
        return certain
    changes = "; ".join(note for note in notes if note in unconfirmed)
    summary = (
        f"a request was refused for no clear reason, and went through after this: {changes}. "
        "The next requests find out which of that is needed"
    )
    return [*certain, summary]
