"""A client's request on one target: what to send, and what to do about each refusal. Pure.

After a refusal, the first of these that applies is done:

1. What the refusal names is adjusted. Of reasoning, that which was refused before goes first.
2. If the route is in doubt and refuses a minimal request too, another address is tried.
3. The request is sent again as it is, and then with the changes that helped others like it, or
   else without the fields that the refusal mentions.
4. A minimal request is sent. If no address takes that, the target is at fault, and not the request.
5. If there are earlier attachments, minimal requests show whether it refuses any of them. This is
   also done after a 415 or a 500. If Chat refuses even an ordinary tool, Responses is tried.
6. An experiment searches for what is refused.

What the attempts show is kept only if the request succeeds. None of this is done for a request in a
message thread: its client is told to send the whole conversation first.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import TYPE_CHECKING

from afclaude_translation import planner
from afclaude_translation.adjustments import (
    actions,
    attachments,
    candidates,
    fields,
    lessons,
    sealed,
)
from afclaude_translation.adjustments.actions import Adjustment, Edit
from afclaude_translation.adjustments.experiment import (
    REFUSALS_TO_CONFIRM,
    Candidate,
    Experiment,
    Suspect,
)
from afclaude_translation.errors import GatewayError
from afclaude_translation.jsonutil import MalformedJSONError
from afclaude_translation.messages import threads
from afclaude_translation.model import DIALECTS, ClientRequest, UpstreamRequest
from afclaude_translation.planner import Plan
from afclaude_translation.usage import estimate_tokens

from ..azure import endpoint
from ..config.settings import Target
from . import error_hints, retry_policy
from .attachment_search import AttachmentSearch
from .capabilities import Capabilities
from .lesson_use import LessonUse
from .mark_use import MarkUse
from .probe import RouteProbe
from .retry_policy import Address
from .steps import Attempt, AttemptBudget, Procedure, Steps

if TYPE_CHECKING:
    from afclaude_translation.shapes import Route

_FAR_PAST_WINDOW = 1.5  # the estimate of a prompt's size errs high, but not by this factor
_ROUTES_BY_QUALITY: list[Route] = ["messages", "responses", "chat"]


class Attempts(Procedure):
    """The attempts for a client's request."""

    def __init__(
        self,
        request: ClientRequest,
        target: Target,
        known: Capabilities,
        budget: AttemptBudget,
        now: float,
        quota: int | None = None,
    ) -> None:
        """`quota` is the deployment's tokens per minute, if the request may exceed them."""
        super().__init__(request, target, budget)
        self._quota = quota
        self._known = known
        self._now = now
        # Not `self`: a cycle would keep each large request in memory until a full collection.
        self._lessons = LessonUse(Procedure(request, target, budget), known, now)
        self._marks = MarkUse(known)
        self._experiments = known.resume_experiments(request.raw)
        self._refused_addresses: list[Address] = []
        self._served_addresses: list[Address] = []  # where a minimal request has just succeeded
        self._first_refusals: dict[Address, GatewayError] = {}
        self._searched: set[str] = set()  # "tool", and the kinds of attachment
        self._missing_role: GatewayError | None = None
        self._is_targets_fault = False

    def steps(self) -> Steps[None]:
        """Yields no attempt at all for a token count that the deployment cannot give."""
        yield from self._retest_better_routes()
        while self._choose_address():
            plan = self._plan()
            if (yield from self._lessons.settle(plan.edits, self._address.base)):
                continue
            if plan.edits and self._is_in_thread:
                raise threads.unsupported_error(f"{self.target} takes it only with changes.")
            error = yield Attempt(self._address.base, plan)
            if error is None:
                self._succeed(plan)
                return
            try:
                if (yield from self._recover(error, plan)):
                    continue
            except GatewayError as probes_error:
                error = probes_error
            raise self._final_error(error, plan)

    @property
    def _is_in_thread(self) -> bool:
        return self.request.dialect == "messages" and threads.is_used(self.request.body)

    # What to send.

    def _retest_better_routes(self) -> Steps[None]:
        """A route that was given up may have been refused by chance, and it may keep more."""
        known = self._known
        if not known.unsupported_routes or not known.route_evidence.is_due(self._now):
            return
        addresses = self._open_addresses()
        for route in _ROUTES_BY_QUALITY:
            if route in known.served_routes:
                break
            found = [address for address in addresses if address.route == route]
            if found and route in known.unsupported_routes:
                yield RouteProbe(found[:1], self.target, known, self.budget)
        known.route_evidence = known.route_evidence.refused(lessons.EVERY_REQUEST, self._now)

    def _choose_address(self) -> bool:
        # These are fixed here, since other requests add to what is known while this one waits.
        self._addresses = self._open_addresses()
        if not self._addresses:
            hint = "Choose another model; `afclaude models` lists them."
            raise GatewayError(f"{self.target} makes embeddings and cannot chat.", hint)
        self._address = self._addresses[0]
        self._route = self._address.route
        if self.request.dialect == "count_tokens":
            self._route = "count_tokens"
            return self._address.route == "messages"
        return True

    def _open_addresses(self) -> list[Address]:
        routes = retry_policy.order_routes(
            self.request.dialect, self.target.api, self._known, self._prefers_chat()
        )
        addresses = retry_policy.list_addresses(self.target, self._known, routes)
        return [address for address in addresses if address not in self._refused_addresses]

    def _prefers_chat(self) -> bool:
        """Returns whether Chat Completions keeps more of this request than Responses would."""
        on_chat = self._lessons.certain_on("chat")
        if self.request.dialect == "chat":
            return not planner.prefers_responses(self.request, on_chat)
        can_reason = self.target.limits(self._known.model).reasons is not False
        if self.request.dialect not in DIALECTS or not can_reason:
            return False
        return planner.prefers_chat(self.request, self._lessons.certain_on("responses"), on_chat)

    def _plan(self) -> Plan:
        self._destination = retry_policy.destination_of(self.target, self._route)
        self._applied = self._lessons.adjustments_for(self._route) + self._marks.adjustments
        if self._quota and fields.is_openai(self._route):
            self._applied.append(Adjustment("quota", value=self._quota))
        if self._route in self._experiments:
            self._applied += self._experiments[self._route].adjustments
        model = retry_policy.underlying_model(self.target, self._known)
        try:
            return planner.make_plan(
                self.request, self._destination, self._applied, model, self.target.keeps_gpt_cache
            )
        except GatewayError as error:  # it may come only of a change that afclaude has made
            raise self._real_refusal() or error from None

    # What to do about a refusal. Each of these returns whether there is another attempt.

    def _recover(self, error: GatewayError, plan: Plan) -> Steps[bool]:
        if self._is_in_thread and retry_policy.is_unexplained(error):
            raise threads.unsupported_error(f"{self.target} says: {error.message}")
        if self.budget.is_spent or error.is_about_thread:
            return False
        found = planner.find_adjustments(error, plan.upstream, self._destination, self._applied)
        if self._may_refuse_sealed_part(error, found) and self._marks.try_doubtful(plan.upstream):
            return True
        if found:
            yield from self._adjust(found, plan.upstream)
            return True
        if error.lacks_stored_item:  # another resource may have it
            return False
        if retry_policy.lacks_role(error):
            return self._after_missing_role(error)
        if retry_policy.may_refuse_attachment(error):
            return (yield from self._after_odd_status(error, plan.upstream))
        is_unexplained = retry_policy.is_unexplained(error)
        is_unsupported = retry_policy.says_route_is_unsupported(error)
        if is_unexplained and self._is_past_window(plan, _FAR_PAST_WINDOW):
            return False
        if is_unexplained and not is_unsupported:
            self._first_refusals.setdefault(self._address, error)
        has_never_worked = self._address.route not in self._known.served_routes
        doubts_route = is_unsupported or (is_unexplained and has_never_worked)
        if doubts_route and len(self._addresses) > 1 and not (yield from self._is_served()):
            return (yield from self._leave_address(is_sure=is_unsupported and has_never_worked))
        return is_unexplained and (yield from self._experiment(error, plan.upstream))

    def _may_refuse_sealed_part(self, error: GatewayError, found: list[Adjustment]) -> bool:
        if found:
            return found[0].action in sealed.TYPES
        # The first refusal that gives no reason may be chance.
        return retry_policy.is_unexplained(error) and self._address in self._first_refusals

    def _adjust(self, found: list[Adjustment], refused: UpstreamRequest) -> Steps[None]:
        for adjustment in found:
            edit = Edit(adjustment, refused, actions.apply(adjustment, refused))
            is_sweeping = attachments.refuses_all(adjustment.action, adjustment.value)
            if is_sweeping and adjustment.lasting and not (yield from self._refuses_sample(edit)):
                edit = edit._replace(adjustment=adjustment._replace(lasting=False))
            self._lessons.add(edit, was_named=True)

    def _after_missing_role(self, error: GatewayError) -> bool:
        """A role on a project covers only the project's paths, and one on the resource the rest."""
        self._missing_role = self._missing_role or error
        was_on_project = endpoint.is_project(self._address.base)
        refused = [
            address
            for address in self._addresses
            if endpoint.is_project(address.base) == was_on_project
        ]
        if len(refused) == len(self._addresses):
            return False
        self._refused_addresses += refused
        return True

    def _experiment(self, error: GatewayError, refused: UpstreamRequest) -> Steps[bool]:
        if self._route not in self._experiments:
            self._experiments[self._route] = Experiment(self._suspects_for(error, refused))
        experiment = self._experiments[self._route]
        if experiment.narrow():
            return True
        # A probe that fails shows nothing, and under a small quota it might fail every time.
        with contextlib.suppress(GatewayError):
            if not (yield from self._is_served()):
                return (yield from self._leave_address(is_sure=False))
        if (yield from self._search_attachments(refused, retry_policy.is_unexplained)):
            return True
        if (yield from self._move_tools_to_responses(refused)):
            return True
        return not self.budget.is_spent and experiment.widen(self._candidates_for(error, refused))

    def _suspects_for(self, error: GatewayError, refused: UpstreamRequest) -> list[Suspect]:
        """A lesson that was withheld needs one more refusal. Version 2 kept suspects by route."""
        stored = self._known.suspects
        suspects = list(stored.get(self._kind, []))
        changes = {option for each in suspects for option in each.options}
        for lesson in self._lessons.withheld_on(self._route):
            if (lesson,) not in changes:
                suspects.append(Suspect(((lesson,),), REFUSALS_TO_CONFIRM - 1))
        suspects = suspects or stored.get(self._route, [])
        try:
            relevant = [each for each in suspects if actions.changes(each.options[-1], refused)]
        except MalformedJSONError:
            return []
        found = self._candidates_for(error, refused)
        mentioned = [each.suspect for each in found if each.stage == candidates.MENTIONED]
        suspected = {each.options[-1][0].subject for each in relevant}
        is_news = all(each.options[-1][0].subject not in suspected for each in mentioned)
        return mentioned if mentioned and is_news else relevant

    def _candidates_for(self, error: GatewayError, refused: UpstreamRequest) -> list[Candidate]:
        limits = self.target.limits(self._known.model)
        found = planner.experiment_candidates(refused, self._destination, self._applied, limits)
        return candidates.with_mentioned_first(error.message, found)

    @property
    def _kind(self) -> str:
        return f"{self._route} {lessons.options_of(self.request)}"

    def _after_odd_status(self, error: GatewayError, refused: UpstreamRequest) -> Steps[bool]:
        """An outage and a refused attachment look alike, but only one spares a minimal request."""
        with contextlib.suppress(GatewayError):
            if self._kinds_to_search(refused) and (yield from self._is_served()):
                is_alike = retry_policy.may_refuse_attachment
                return (yield from self._search_attachments(refused, is_alike))
        return False

    def _kinds_to_search(self, refused: UpstreamRequest) -> list[str]:
        kinds = []
        for kind in attachments.KINDS:
            removal = Adjustment("attachments", kind, 0)
            is_allowed = planner.is_allowed(removal, self._destination)
            if is_allowed and kind not in self._searched and actions.changes([removal], refused):
                kinds.append(kind)
        return kinds

    def _search_attachments(
        self, refused: UpstreamRequest, is_refusal: Callable[[GatewayError], bool]
    ) -> Steps[bool]:
        base = self._address.base
        for kind in self._kinds_to_search(refused):
            self._searched.add(kind)
            search = AttachmentSearch(refused, kind, self._lessons, base, self.budget, is_refusal)
            needed = yield from search.run()
            for adjustment in needed:
                edit = Edit(adjustment, refused, actions.apply(adjustment, refused))
                # Several may be too many only for their size, which says nothing about others.
                is_a_count = adjustment.action == "attachments" and adjustment.value > 0
                self._lessons.add(edit, was_named=not is_a_count)
            if needed:
                self._experiments.pop(self._route, None)  # its changes were needless
                return True
        return False

    def _move_tools_to_responses(self, refused: UpstreamRequest) -> Steps[bool]:
        """Some models take no tools on Chat, whatever the effort."""
        move = Adjustment("tools_on_responses")
        is_from_chat = self.request.dialect == refused.route == "chat"
        has_responses = any(address.route == "responses" for address in self._addresses)
        is_possible = is_from_chat and has_responses and bool(refused.body.get("tools"))
        if not is_possible or "tool" in self._searched or self.budget.is_spent:
            return False
        self._searched.add("tool")
        sample = lessons.with_chat_tool()
        if not (yield from self._lessons.is_refused(sample, move, self._address.base)):
            return False
        self._lessons.add(Edit(move, refused, refused), was_named=True)
        return not self.budget.is_spent

    def _refuses_sample(self, edit: Edit) -> Steps[bool]:
        sample = lessons.sample_for(edit)
        if sample is None:
            return False
        return bool(
            (yield from self._lessons.is_refused(sample, edit.adjustment, self._address.base))
        )

    def _is_served(self) -> Steps[bool]:
        """Returns whether the address takes a minimal request."""
        if self._address in self._served_addresses or self.budget.is_spent:
            return True
        if (yield from self._first_served([self._address])) is None:
            return False
        self._served_addresses.append(self._address)
        return True

    def _first_served(self, addresses: list[Address]) -> Steps[Address | None]:
        if not addresses or self.budget.is_spent:
            return None
        probe = RouteProbe(addresses, self.target, self._known, self.budget)
        error = yield probe
        if error is None:
            return probe.address
        if error.code == error_hints.MISSING_ROLE or retry_policy.may_be_wrong_route(error):
            return None
        raise error

    def _leave_address(self, is_sure: bool) -> Steps[bool]:
        """The deployment's name may have been given to another kind of model."""
        others = self._addresses[1:]
        if is_sure:
            self._refused_addresses.append(self._address)
            return True
        served = yield from self._first_served(others)
        self._experiments.pop(self._route, None)
        # For a moment every request may have been refused, and that moment be over now.
        if not self.budget.is_spent and (yield from self._is_served()):
            return not self.budget.is_spent
        if served is None:
            self._is_targets_fault = True
            return False
        self._served_addresses.append(served)
        self._refused_addresses += self._addresses[: self._addresses.index(served)]
        return not self.budget.is_spent

    # How it ends.

    def _real_refusal(self) -> GatewayError | None:
        """Returns the first refusal at an address that is known to be served."""
        for address, refusal in self._first_refusals.items():
            if address in self._served_addresses or address.route in self._known.served_routes:
                return refusal
        return None

    def _final_error(self, error: GatewayError, plan: Plan) -> GatewayError:
        if error.is_about_thread:
            return error
        is_unsupported = retry_policy.says_route_is_unsupported(error)
        if error.transient:
            # No evidence either way. The client's retry goes on from here, or a small quota
            # could be spent on the same refused attempts for ever.
            self._known.suspend_experiments(self.request.raw, self._experiments)
        elif self._missing_role and is_unsupported:
            error = self._missing_role
        elif is_unsupported or retry_policy.is_unexplained(error):
            error = self._real_refusal() or next(iter(self._first_refusals.values()), error)
        if retry_policy.is_unexplained(error) and self._is_past_window(plan, 1):
            hint = "The prompt is larger than the model's window."
            return GatewayError(error.message, hint, code="context_length_exceeded")
        error = error_hints.add_hint(error, self.target, self._route)
        if self._is_targets_fault and not error.blocks_target:
            error.hint = f"{self.target} refuses even a minimal request. Run `afclaude doctor`."
            error.for_every_request()
        if error.status in (403, 404):
            self._known.is_accessible = False
        return error

    def _succeed(self, plan: Plan) -> None:
        known = self._known
        self.accepted = Attempt(self._address.base, plan)
        self.notes = plan.notes
        self.reductions = sorted({edit.reduction for edit in plan.edits} - {""})
        experiment = self._experiments.get(self._route)
        self._marks.keep(plan, guesses=experiment.adjustments if experiment else [])
        if experiment:
            findings = experiment.conclude()
            known.replace_suspects(self._kind, findings.tested, findings.remaining)
            for edit in plan.edits:
                if edit.adjustment in findings.confirmed:
                    self._lessons.add(edit, was_named=False)
            self.notes = _summarize_experiment(experiment, findings.confirmed, plan.notes)
        refused = self._refused_addresses
        retry_policy.note_success(known, self._address, refused, self.target, plan.pipeline.model)
        self._lessons.keep(self._route, self._applied)
        known.is_accessible = True

    def _is_past_window(self, plan: Plan, factor: float) -> bool:
        window = self.target.limits(self._known.model).window
        if window is None or plan.upstream.route not in DIALECTS:
            return False
        return estimate_tokens(plan.upstream.body) > factor * window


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
