"""What the scheduler knows about each target: its quota, its queue, its caches and its health."""

from __future__ import annotations

import math
from collections.abc import Hashable
from typing import NamedTuple

from ..system.tables import remember
from .demand import Demand
from .quota import Quota

CACHE_SECONDS = 600  # after this much quiet a prompt cache is gone
_ACTIVE_SECONDS = 300  # for which a conversation counts as a user of its target
_MIN_CACHED_TOKENS = 1024
_MIN_OUTPUT_TOKENS = 512  # an output limit is lowered to fit a quota, but no further than this
_FIRST_COOLDOWN_SECONDS = 20
_MAX_FAILURE_COOLDOWN_SECONDS = 300
_MAX_COOLDOWN_SECONDS = 3600


class Candidate(NamedTuple):
    """A target that may serve a request, as the settings describe it."""

    key: str
    tokens_per_minute: int | None = None
    is_claude: bool = False  # its quota counts neither cached input nor the output limit
    is_balanced: bool = False  # new conversations are spread over these
    pool: str = ""  # targets with the same name here share one quota
    name: str = ""  # for a message


class Place(NamedTuple):
    """A request's place in a target's queue."""

    number: float
    tokens: int
    held_until: float | None = None  # set while its client is away, waiting to try again

    def has_lapsed(self, now: float) -> bool:
        """Returns whether its client has not come back in time."""
        return self.held_until is not None and self.held_until < now


class TargetState:
    """One target."""

    def __init__(self, candidate: Candidate, now: float) -> None:
        self.quota = Quota(candidate.tokens_per_minute, now)
        self.queue: dict[Hashable, Place] = {}
        self.throttled_until = now
        self.failing_until = now
        self.are_waits_reliable = True  # no request has been refused again after the named wait
        self.is_wait_guessed = False  # the last 429 named none
        self._failures = 0
        self._cached: dict[Hashable, tuple[int, float]] = {}  # prompt tokens, and when
        self._last_sent: dict[Hashable, float] = {}  # by conversation, the oldest first

    def throttled_seconds(self, now: float) -> float:
        """Returns how long it will be until no request has to wait here."""
        return max(self.throttled_until - now, self.seconds_until_room(0, math.inf, now))

    def seconds_until_room(self, tokens: int, number: float, now: float) -> float:
        """Returns the wait for a request's tokens, after those of the earlier requests."""
        queued = sum(place.tokens for place in self.places_before(number, now))
        return self.quota.seconds_until(tokens + queued, now)

    def cached_tokens(self, demand: Demand, now: float) -> int:
        """Returns how much of a prompt is probably in this target's cache."""
        tokens, cached_at = self._cached.get((demand.conversation, demand.opening), (0, now))
        tokens = min(tokens, demand.prompt_tokens)
        return tokens if tokens >= _MIN_CACHED_TOKENS and now - cached_at < CACHE_SECONDS else 0

    def least_charge(self, candidate: Candidate, demand: Demand, now: float) -> int:
        """Returns the smallest quota that a request fits."""
        if candidate.is_claude:
            return demand.prompt_tokens - self.cached_tokens(demand, now)
        return demand.prompt_tokens + min(demand.output_limit, _MIN_OUTPUT_TOKENS)

    def charge_for(self, candidate: Candidate, demand: Demand, now: float) -> int:
        """Returns what a request will take from the quota."""
        if candidate.is_claude or not demand.uses_quota:
            return self.least_charge(candidate, demand, now)
        charge = demand.prompt_tokens + demand.output_limit
        limit = self.quota.limit(now)
        if limit and charge > limit:  # the output limit will be lowered to half of the room
            return (demand.prompt_tokens + limit) // 2
        return charge

    def places_before(self, number: float, now: float) -> list[Place]:
        """Returns the places of the requests that came earlier."""
        earlier = [place for place in self.queue.values() if place.number < number]
        return [place for place in earlier if not place.has_lapsed(now)]

    def share(self, typical_limit: float, now: float) -> float:
        """Returns the quota that one more conversation could expect here.

        The level alone swings too quickly, and says nothing of conversations between two turns.
        """
        limit = self.quota.limit(now)
        free = (limit + max(self.quota.level(now), 0)) / 2 if limit else typical_limit
        return free / (len(self._last_sent) + 1)

    def forget_old(self, now: float) -> None:
        """Drops the places that have lapsed, and the conversations that are no longer active."""
        self.queue = {name: each for name, each in self.queue.items() if not each.has_lapsed(now)}
        while self._last_sent and now - next(iter(self._last_sent.values())) > _ACTIVE_SECONDS:
            del self._last_sent[next(iter(self._last_sent))]

    def note_sent(self, name: Hashable, now: float) -> None:
        """Counts a conversation as active here."""
        remember(self._last_sent, name, now)

    def note_success(self, demand: Demand, now: float) -> None:
        """Notes that the target works, and now has this prompt in its cache."""
        self.failing_until = now
        self._failures = 0
        self.are_waits_reliable = True
        if self.is_wait_guessed:
            self.throttled_until = now
        remember(self._cached, (demand.conversation, demand.opening), (demand.prompt_tokens, now))

    def note_throttled(self, wait: int | None, now: float) -> None:
        """Skips the target for the wait that it named."""
        seconds = _FIRST_COOLDOWN_SECONDS if wait is None else min(wait, _MAX_COOLDOWN_SECONDS)
        self.throttled_until = now + seconds
        self.is_wait_guessed = wait is None

    def note_failed(self, wait: int | None, seconds_lost: float, now: float) -> None:
        """Skips the target: the longer, the more often it has failed and the more that cost."""
        if now >= self.failing_until:  # requests that fail together count once
            self._failures = min(self._failures + 1, 10)
        backoff = max(_FIRST_COOLDOWN_SECONDS * 2 ** (self._failures - 1), 4 * seconds_lost)
        seconds = min(backoff, _MAX_FAILURE_COOLDOWN_SECONDS) if wait is None else wait
        self.failing_until = now + min(seconds, _MAX_COOLDOWN_SECONDS)
