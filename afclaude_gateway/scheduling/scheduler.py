"""Decides where and when a request is sent, and what its ending means for the target.

    ticket = scheduler.open(candidates, demand, now)
    decision = scheduler.decide(ticket, now)  # again after each wait, and after each failure
    scheduler.finish(ticket, outcome, now)    # once for each decision to send
    scheduler.close(ticket)

The rules:

- A conversation's *home* is the target that has its prompt cache. It stays there unless moving
  costs less than waiting (`choice`). Targets of one *pool* draw on one quota, so moving between
  them saves no wait. A new conversation goes to the first target that is ready or, among balanced
  targets, to the one with the largest *share*: its free quota for each active conversation.
- A request that draws on a stored response has its home at the *holder*, which made that response.
  It can go nowhere else, unless its whole history can be sent with it. If the holder is not known,
  as after a restart, a refusal by one target leads to the next.
- A request may wait in the gateway for a few seconds, in the order of arrival. If it would have to
  wait longer, it is turned away with a 429 that names the wait. Nothing waits for a 429 that named
  no wait: the target is only passed over for a while, where there is another.
- A main thread goes before the subagents that wait. If the first of those has waited for a minute,
  that one goes first, so they cannot starve.
- A request that was turned away keeps its place when its client tries again. From the second time
  on its tokens are held for it too, since smaller requests could otherwise keep it out for good.
  After a minute they are held on every target, since those may share a quota without saying so.
- The gateway's count of a quota may be wrong. After a minute of holding requests back on that count
  alone, the first in the queue is sent all the same, as a *trial*.
- A target that fails or denies access is not tried again for that request, and is skipped by other
  requests for a while. An error that is the request's own, or any after output, ends the request.
  A target that is wrong for this one request is left without being blamed.
"""

from __future__ import annotations

import enum
import itertools
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

from afclaude_translation import limits
from afclaude_translation.errors import GatewayError

from ..system.tables import remember
from . import failover
from .choice import LONGEST_CLIENT_WAIT_SECONDS, Option, choose
from .demand import Demand
from .outcome import Outcome
from .quota import MINUTE, Receipt
from .targets import CACHE_SECONDS, Candidate, Place, TargetState

_PATIENCE_SECONDS = limits.QUEUE_SECONDS - 0.5  # the rest is for timers that fire late
_SHORTEST_WAIT_SECONDS = 0.01  # also lets an earlier request go first
_MAX_REFUSALS = 4  # of one request by one target, where the quota explains them
_CLIENT_JITTER = 1.25  # Claude Code waits up to this much longer than it is told
_CLIENT_GRACE_SECONDS = 3


class Action(enum.Enum):
    """What to do with a request."""

    SEND = enum.auto()
    WAIT = enum.auto()  # then ask again; asking earlier does no harm
    TURN_AWAY = enum.auto()  # with a 429 that names the wait
    GIVE_UP = enum.auto()


class Decision(NamedTuple):
    """The scheduler's answer."""

    action: Action
    key: str = ""
    seconds: float = 0
    error: GatewayError | None = None  # for the client, unless it is to be sent or to wait
    failures: Mapping[str, GatewayError] = {}  # each target's latest, in the order of failing
    has_fallback: bool = False  # another target could still serve it
    tight_quota: int | None = None  # one that Azure has stated, if the output limit may exceed it


class Ticket:
    """One request, from its arrival until it ends."""

    def __init__(
        self, candidates: Sequence[Candidate], demand: Demand, number: float, now: float
    ) -> None:
        self.candidates = list(candidates)  # those that may still be tried
        self.demand = demand
        self.name = (demand.conversation, demand.opening, demand.prompt_tokens)  # as on a retry
        self.number = number  # lower ones are served first
        self.arrived_at = now
        self.was_turned_away = False
        self.expected_until = now  # by which it is sent, or its client tries again
        self.home: str | None = None  # the target that has the conversation's cache
        self.seeks_holder = False
        self.deadline: float | None = None  # for waiting inside the gateway
        self.failures: dict[str, GatewayError] = {}
        self.final_error: GatewayError | None = None  # one that no other target could avoid
        self.refusals: Counter[str] = Counter()
        self.queued_at: TargetState | None = None
        self.candidate = self.candidates[0]  # these three describe the last sending
        self.receipt = Receipt(0, now, 0)
        self.is_trial = False


class Scheduler:
    """Knows every target's state, and where each conversation's cache is."""

    def __init__(self) -> None:
        self._targets: dict[str, TargetState] = {}
        self._homes: dict[Hashable, tuple[str, float]] = {}
        self._holders: dict[str, str] = {}  # the target of each stored response
        self._numbers = itertools.count()
        self._turned_away: dict[Hashable, Ticket] = {}
        self._waiting_subagents: dict[Hashable, Ticket] = {}  # in the gateway, or turned away
        self._oversized_at: dict[Hashable, float] = {}

    def state_of(self, candidate: Candidate, now: float) -> TargetState:
        """Returns a target's state."""
        if candidate.key not in self._targets:
            self._targets[candidate.key] = TargetState(candidate, now)
        return self._targets[candidate.key]

    def open(self, candidates: Sequence[Candidate], demand: Demand, now: float) -> Ticket:
        """Returns the ticket for a request. A retry after a 429 gets its earlier place back."""
        holder = self._holders.get(demand.stored_response)
        holders = [each for each in candidates if each.key == holder]
        if holders and not demand.can_move:
            candidates = holders
        ticket = Ticket(candidates, demand, next(self._numbers), now)
        ticket.seeks_holder = not holders and not demand.can_move
        home, used_at = self._homes.get(demand.conversation, (None, now))
        if holders:
            ticket.home = holder
        elif now - used_at < CACHE_SECONDS and (demand.is_named or not demand.is_first_turn):
            ticket.home = home
        for candidate in candidates:
            state = self.state_of(candidate, now)
            state.quota.configured = candidate.tokens_per_minute
            state.queue.pop(ticket.name, None)
            state.forget_old(now)
        earlier = self._turned_away.pop(ticket.name, None)
        if earlier and now - earlier.arrived_at < CACHE_SECONDS:
            ticket.number = earlier.number
            ticket.arrived_at = earlier.arrived_at
            ticket.was_turned_away = True
        if demand.is_main_thread and self._waiting_subagents:
            self._overtake_subagents(ticket, now)
        return ticket

    def _overtake_subagents(self, ticket: Ticket, now: float) -> None:
        waiting = self._waiting_subagents.items()
        self._waiting_subagents = {key: each for key, each in waiting if each.expected_until > now}
        keys = {candidate.key for candidate in ticket.candidates}
        ahead = []
        for other in sorted(self._waiting_subagents.values(), key=lambda each: each.number):
            if other.number < ticket.number and any(each.key in keys for each in other.candidates):
                ahead.append(other)
        if ahead and now - ahead[0].arrived_at > MINUTE:
            del ahead[0]
        if ahead:  # among main threads, a later one still comes later
            ticket.number = ahead[0].number - 1 / (ticket.number + 2)

    def decide(self, ticket: Ticket, now: float) -> Decision:
        """Returns what to do with a request now."""
        self._leave_queue(ticket)
        if ticket.final_error or not ticket.candidates:
            error = ticket.final_error or failover.error_to_report(list(ticket.failures.values()))
            return Decision(Action.GIVE_UP, error=error)
        options = [self._option(ticket, candidate, now) for candidate in ticket.candidates]
        option = choose(options, ticket.home, now - ticket.arrived_at)
        state = self._targets[option.candidate.key]
        ahead = state.places_before(ticket.number, now)
        is_first = all(place.held_until is not None for place in ahead)
        is_held_by_count = option.wait > 0 and now >= state.throttled_until and option.fits
        ticket.is_trial = False
        if is_first and is_held_by_count:
            ticket.is_trial = state.quota.is_trial_due(now)
            state.quota.note_held_back(now)
        if ticket.is_trial:
            return self._send(ticket, option, now)
        if option.can_wait and not option.is_failing:
            if option.wait > 0 or (not is_first and self._patience(ticket, now) > 0):
                return self._wait(ticket, option, now)
        elif option.is_sure_to_refuse:
            return self._turn_away(ticket, option, now)
        return self._send(ticket, option, now)

    def note_headers(self, ticket: Ticket, headers: Mapping[str, str], now: float) -> None:
        """Takes the headers of a response."""
        if not ticket.candidate.is_claude:  # what Claude's would count is not known
            self._targets[ticket.candidate.key].quota.note_headers(headers, ticket.receipt, now)

    def finish(self, ticket: Ticket, outcome: Outcome, now: float) -> None:
        """Takes how the last sending ended."""
        error = outcome.error
        if error is None:
            if outcome.status == 200 or outcome.has_output:
                self._note_success(ticket, outcome, now)
            elif not outcome.has_headers and outcome.seconds > limits.FAILOVER_SECONDS:
                self._note_failure(ticket, None, now)  # the client's retry should go elsewhere
            return
        may_lack_response = ticket.seeks_holder and failover.is_plain_refusal(outcome)
        if (failover.needs_another_target(error) or may_lack_response) and not outcome.has_output:
            ticket.failures[ticket.candidate.key] = error
            self._leave_target(ticket, now)
            return
        is_targets_fault = failover.should_fail_over(error)
        if outcome.has_output or not is_targets_fault:
            ticket.final_error = error
        if not is_targets_fault:
            if not outcome.has_headers:  # it was never sent
                self._targets[ticket.candidate.key].quota.settle(ticket.receipt, 0, now)
            return
        ticket.failures.pop(ticket.candidate.key, None)
        ticket.failures[ticket.candidate.key] = error
        if error.status == 429:
            self._note_throttled(ticket, error, now)
        else:
            self._note_failure(ticket, error.wait, now)

    def close(self, ticket: Ticket) -> None:
        """Ends a ticket, however the request ended."""
        self._leave_queue(ticket)
        ticket.failures.clear()  # the one that was raised has frames again, which hold the request
        ticket.final_error = None

    def _note_success(self, ticket: Ticket, outcome: Outcome, now: float) -> None:
        """The target took the request, and so has the conversation's cache."""
        if not ticket.demand.uses_quota:
            return
        key = ticket.candidate.key
        state = self._targets[key]
        usage = outcome.bill.usage
        if ticket.candidate.is_claude and usage.input:
            state.quota.settle(ticket.receipt, usage.input - usage.cached, now)
        if ticket.is_trial:
            state.quota.note_passed_trial(ticket.receipt, now)
        state.note_success(ticket.demand, now)
        remember(self._homes, ticket.demand.conversation, (key, now))
        if outcome.stored_id:
            remember(self._holders, outcome.stored_id, key)
        self._oversized_at.pop((key, ticket.demand.conversation), None)

    def _note_failure(self, ticket: Ticket, wait: int | None, now: float) -> None:
        self._targets[ticket.candidate.key].note_failed(wait, now - ticket.receipt.charged_at, now)
        self._leave_target(ticket, now)

    def _leave_target(self, ticket: Ticket, now: float) -> None:
        self._targets[ticket.candidate.key].quota.settle(ticket.receipt, 0, now)
        ticket.candidates.remove(ticket.candidate)

    def _note_throttled(self, ticket: Ticket, error: GatewayError, now: float) -> None:
        candidate = ticket.candidate
        state = self._targets[candidate.key]
        state.quota.note_message(error, now)
        limit = state.quota.limit(now)
        if limit and state.least_charge(candidate, ticket.demand, now) > limit:
            name = (candidate.key, ticket.demand.conversation)
            remember(self._oversized_at, name, self._oversized_at.get(name, now))
            # Claude may have the history cached from before the gateway started. A minute later
            # the quota is full again, and a refusal then settles that.
            may_be_cached = candidate.is_claude and not ticket.demand.is_first_turn
            if not may_be_cached or now - self._oversized_at[name] >= MINUTE:
                self._leave_target(ticket, now)
                tokens = ticket.demand.prompt_tokens
                too_large = failover.oversized_error(candidate.name, tokens, limit)
                ticket.failures[candidate.key] = too_large
                return
        ticket.refusals[candidate.key] += 1
        state.quota.note_refusal(error, ticket.receipt, now)
        if not state.quota.explains(error, now):
            state.note_throttled(error.wait, now)
            if ticket.refusals[candidate.key] > 1:
                state.are_waits_reliable = False
                ticket.refusals[candidate.key] = _MAX_REFUSALS

    def _option(self, ticket: Ticket, candidate: Candidate, now: float) -> Option:
        state = self._targets[candidate.key]
        demand = ticket.demand
        limit = state.quota.limit(now)
        refusals = ticket.refusals[candidate.key]
        fits = not limit or state.least_charge(candidate, demand, now) <= limit
        charge = min(state.charge_for(candidate, demand, now), limit or demand.prompt_tokens)
        quota_wait = 0.0
        if charge and (fits or refusals):  # only Azure can confirm that a prompt does not fit
            quota_wait = state.seconds_until_room(charge, ticket.number, now)
        named_wait = max(state.throttled_until - now, 0)
        wait = max(quota_wait, named_wait)
        patience = self._patience(ticket, now)
        is_failing = now < state.failing_until and not refusals  # a 429 shows that it is up
        is_wait_known = named_wait == 0 or (state.are_waits_reliable and not state.is_wait_guessed)
        share = 0.0
        if candidate.is_balanced:
            share = state.share(self._typical_limit(ticket, now), now)
        return Option(
            candidate=candidate,
            charge=charge,
            wait=wait,
            cached_tokens=state.cached_tokens(demand, now),
            share=share,
            fits=fits,
            is_failing=is_failing,
            has_refused=refusals > 0,
            can_wait=wait <= patience and is_wait_known and refusals < _MAX_REFUSALS,
            is_sure_to_refuse=not is_failing and (refusals > 0 or quota_wait > patience),
        )

    def _typical_limit(self, ticket: Ticket, now: float) -> float:
        """Stands in for a quota that is not known."""
        known = [self._targets[each.key].quota.limit(now) or 0 for each in ticket.candidates]
        return max(*known, 1)

    def _patience(self, ticket: Ticket, now: float) -> float:
        return _PATIENCE_SECONDS if ticket.deadline is None else max(ticket.deadline - now, 0)

    def _send(self, ticket: Ticket, option: Option, now: float) -> Decision:
        state = self._targets[option.candidate.key]
        self._waiting_subagents.pop(ticket.name, None)
        ticket.candidate = option.candidate
        ticket.receipt = state.quota.charge(option.charge, now)
        state.note_sent(_name_for_counting(ticket), now)
        stated = state.quota.stated_limit(now)
        needed = 2 * ticket.demand.prompt_tokens + ticket.demand.output_limit  # with room for error
        return Decision(
            Action.SEND,
            option.candidate.key,
            failures=ticket.failures,
            has_fallback=len(ticket.candidates) > 1,
            tight_quota=stated if stated and needed > stated else None,
        )

    def _wait(self, ticket: Ticket, option: Option, now: float) -> Decision:
        if ticket.deadline is None:
            ticket.deadline = now + _PATIENCE_SECONDS
        ticket.queued_at = self._targets[option.candidate.key]
        ticket.queued_at.queue[ticket] = Place(ticket.number, option.charge)
        self._note_waiting(ticket, ticket.deadline)
        return Decision(Action.WAIT, option.candidate.key, max(option.wait, _SHORTEST_WAIT_SECONDS))

    def _turn_away(self, ticket: Ticket, option: Option, now: float) -> Decision:
        away_seconds = min(option.wait, LONGEST_CLIENT_WAIT_SECONDS) * _CLIENT_JITTER
        self._note_waiting(ticket, now + away_seconds + _CLIENT_GRACE_SECONDS)
        if ticket.was_turned_away and option.fits:
            place = Place(ticket.number, option.charge, ticket.expected_until)
            is_overdue = now - ticket.arrived_at > MINUTE
            candidates = ticket.candidates if is_overdue else [option.candidate]
            for candidate in candidates:
                state = self._targets[candidate.key]
                if state.quota.limit(now):
                    remember(state.queue, ticket.name, place)
        remember(self._turned_away, ticket.name, ticket)
        key = option.candidate.key
        refusal = ticket.failures.get(key)
        error = failover.throttled_error(option.candidate.name, option.wait, refusal)
        return Decision(Action.TURN_AWAY, key, option.wait, error, ticket.failures)

    def _note_waiting(self, ticket: Ticket, expected_until: float) -> None:
        ticket.expected_until = expected_until
        if ticket.demand.is_subagent:
            remember(self._waiting_subagents, ticket.name, ticket)

    def _leave_queue(self, ticket: Ticket) -> None:
        if ticket.queued_at is not None:
            ticket.queued_at.queue.pop(ticket, None)
            ticket.queued_at = None


def _name_for_counting(ticket: Ticket) -> Hashable:
    """First turns that only look alike are different conversations."""
    demand = ticket.demand
    if demand.is_first_turn and not demand.is_named:
        return (demand.conversation, ticket.number)
    return demand.conversation
