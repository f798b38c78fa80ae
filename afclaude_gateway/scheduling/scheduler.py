"""The scheduler. The dispatcher opens a ticket for a request, and asks what to do with it.

ticket = scheduler.open(candidates, demand, now)
decision = scheduler.decide(ticket, now)   # again after each wait, and after each failure
scheduler.note_success(...) or scheduler.note_failure(...)
scheduler.close(ticket)
"""

from __future__ import annotations

import enum
import itertools
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

from afclaude_translation import limits
from afclaude_translation.errors import GatewayError
from afclaude_translation.usage import Usage

from .choice import LONGEST_CLIENT_WAIT_SECONDS, Option, choose
from .demand import Demand
from .quota import MINUTE, Receipt
from .targets import CACHE_SECONDS, Candidate, Place, TargetState, remember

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
    GIVE_UP = enum.auto()  # every target has failed


class Decision(NamedTuple):
    """The scheduler's answer."""

    action: Action
    key: str = ""
    seconds: float = 0


class Ticket:
    """One request, from its arrival until it ends."""

    def __init__(
        self, candidates: Sequence[Candidate], demand: Demand, number: int, now: float
    ) -> None:
        self.candidates = list(candidates)  # those that may still be tried
        self.demand = demand
        self.name = (demand.conversation, demand.opening, demand.prompt_tokens)  # as on a retry
        self.number = number  # lower ones are served first
        self.arrived_at = now
        self.was_turned_away = False
        self.home: str | None = None  # the target that has the conversation's cache
        self.deadline: float | None = None  # for waiting inside the gateway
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
        self._numbers = itertools.count()
        self._turned_away: dict[Hashable, Ticket] = {}
        self._oversized_at: dict[Hashable, float] = {}

    def state_of(self, candidate: Candidate, now: float) -> TargetState:
        """Returns a target's state."""
        if candidate.key not in self._targets:
            self._targets[candidate.key] = TargetState(candidate, now)
        return self._targets[candidate.key]

    def open(self, candidates: Sequence[Candidate], demand: Demand, now: float) -> Ticket:
        """Returns the ticket for a request. A retry after a 429 gets its earlier place back."""
        ticket = Ticket(candidates, demand, next(self._numbers), now)
        home, used_at = self._homes.get(demand.conversation, (None, now))
        if now - used_at < CACHE_SECONDS and (demand.is_named or not demand.is_first_turn):
            ticket.home = home
        for candidate in candidates:
            state = self.state_of(candidate, now)
            state.quota.configured = candidate.tokens_per_minute
            state.queue.pop(ticket.name, None)
        earlier = self._turned_away.pop(ticket.name, None)
        if earlier and now - earlier.arrived_at < CACHE_SECONDS:
            ticket.number = earlier.number
            ticket.arrived_at = earlier.arrived_at
            ticket.was_turned_away = True
        return ticket

    def decide(self, ticket: Ticket, now: float) -> Decision:
        """Returns what to do with a request now."""
        self._leave_queue(ticket)
        if not ticket.candidates:
            return Decision(Action.GIVE_UP)
        options = [self._option(ticket, candidate, now) for candidate in ticket.candidates]
        option = choose(options, ticket.home, now - ticket.arrived_at)
        state = self._targets[option.candidate.key]
        ahead = state.places_before(ticket.number, now)
        is_first = all(place.held_until is not None for place in ahead)
        is_held_by_count = option.wait > 0 and now >= state.throttled_until and option.fits
        ticket.is_trial = is_first and is_held_by_count and state.quota.is_trial_due(now)
        if ticket.is_trial:
            return self._send(ticket, option, now)
        if option.can_wait and not option.is_failing:
            if option.wait > 0 or (not is_first and self._patience(ticket, now) > 0):
                return self._wait(ticket, option, now)
        elif option.is_sure_to_refuse:
            return self._turn_away(ticket, option, now)
        return self._send(ticket, option, now)

    def tight_quota(self, ticket: Ticket, now: float) -> int | None:
        """Returns the quota that Azure has stated, if the request's output limit may exceed it."""
        limit = self._targets[ticket.candidate.key].quota.stated_limit(now)
        needed = 2 * ticket.demand.prompt_tokens + ticket.demand.output_limit  # with room for error
        return limit if limit and needed > limit else None

    def note_headers(self, ticket: Ticket, headers: Mapping[str, str], now: float) -> None:
        """Takes the headers of a response."""
        if not ticket.candidate.is_claude:  # what Claude's would count is not known
            self._targets[ticket.candidate.key].quota.note_headers(headers, ticket.receipt, now)

    def note_success(self, ticket: Ticket, usage: Usage, now: float) -> None:
        """Notes that the target took the request, and so has the conversation's cache."""
        if not ticket.demand.prompt_tokens:  # a token count shows nothing
            return
        state = self._targets[ticket.candidate.key]
        if ticket.candidate.is_claude and usage.input:
            state.quota.settle(ticket.receipt, usage.input - usage.cached, now)
        if ticket.is_trial:
            state.quota.note_passed_trial(ticket.receipt, now)
        state.note_success(ticket.demand, now)
        self.keep_on_target(ticket.demand.conversation, ticket, now)
        self._oversized_at.pop((ticket.candidate.key, ticket.demand.conversation), None)

    def keep_on_target(self, conversation: Hashable, ticket: Ticket, now: float) -> None:
        """Sends a conversation's next requests where this one went."""
        remember(self._homes, conversation, (ticket.candidate.key, now))

    def note_failure(self, ticket: Ticket, wait: int | None, now: float) -> None:
        """Notes that the target is down, or denies access. The request will not go there again."""
        state = self._targets[ticket.candidate.key]
        state.quota.settle(ticket.receipt, 0, now)
        state.note_failed(wait, now - ticket.receipt.charged_at, now)
        ticket.candidates.remove(ticket.candidate)

    def note_throttled(self, ticket: Ticket, error: GatewayError, now: float) -> bool:
        """Takes a 429. Returns False if the prompt can never fit the target's quota."""
        key = ticket.candidate.key
        state = self._targets[key]
        state.quota.note_message(error, now)
        if self._is_oversized(ticket, now):
            state.quota.settle(ticket.receipt, 0, now)
            ticket.candidates.remove(ticket.candidate)
            return False
        ticket.refusals[key] += 1
        if not state.quota.explains(error, ticket.receipt, now):
            state.note_throttled(error.wait, now)
            if ticket.refusals[key] > 1:
                state.are_waits_reliable = False
                ticket.refusals[key] = _MAX_REFUSALS
        return True

    def close(self, ticket: Ticket) -> None:
        """Ends a ticket, however the request ended."""
        self._leave_queue(ticket)

    def _is_oversized(self, ticket: Ticket, now: float) -> bool:
        state = self._targets[ticket.candidate.key]
        limit = state.quota.limit(now)
        if not limit or state.least_charge(ticket.candidate, ticket.demand, now) <= limit:
            return False
        if not ticket.candidate.is_claude or ticket.demand.is_first_turn:
            return True
        # The history may be cached from before the gateway started. A full quota will show that.
        name = (ticket.candidate.key, ticket.demand.conversation)
        first_refused_at = self._oversized_at.get(name, now)
        remember(self._oversized_at, name, first_refused_at)
        return now - first_refused_at >= MINUTE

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
        is_wait_known = named_wait == 0 or state.are_waits_reliable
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
        ticket.candidate = option.candidate
        ticket.receipt = state.quota.charge(option.charge, now)
        state.note_sent(_name_for_counting(ticket), now)
        return Decision(Action.SEND, option.candidate.key)

    def _wait(self, ticket: Ticket, option: Option, now: float) -> Decision:
        if ticket.deadline is None:
            ticket.deadline = now + _PATIENCE_SECONDS
        ticket.queued_at = self._targets[option.candidate.key]
        ticket.queued_at.queue[ticket] = Place(ticket.number, option.charge)
        return Decision(Action.WAIT, option.candidate.key, max(option.wait, _SHORTEST_WAIT_SECONDS))

    def _turn_away(self, ticket: Ticket, option: Option, now: float) -> Decision:
        """The request keeps its number. From the second time on, its tokens are held for it too.

        Smaller requests could otherwise keep it out for good. Holding them at once would make
        everybody behind it wait too long as well. After a minute they are held on every target,
        since those may share one quota without saying so.
        """
        if ticket.was_turned_away and option.fits:
            away_seconds = min(option.wait, LONGEST_CLIENT_WAIT_SECONDS) * _CLIENT_JITTER
            place = Place(ticket.number, option.charge, now + away_seconds + _CLIENT_GRACE_SECONDS)
            is_overdue = now - ticket.arrived_at > MINUTE
            candidates = ticket.candidates if is_overdue else [option.candidate]
            for candidate in candidates:
                state = self._targets[candidate.key]
                if state.quota.limit(now):
                    remember(state.queue, ticket.name, place)
        remember(self._turned_away, ticket.name, ticket)
        return Decision(Action.TURN_AWAY, option.candidate.key, option.wait)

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
