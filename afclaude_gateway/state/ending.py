"""How a job ended on one target. The attempt loop makes this once, and it never changes."""

from __future__ import annotations

import time
from typing import NamedTuple

from afclaude_translation.usage import Usage

from ..config.settings import Target
from ..recovery.steps import Attempt
from ..scheduling.outcome import Outcome
from .cost import Cost
from .job import Job


class Moment(NamedTuple):
    """A time on both clocks. One may stop in sleep, and the other may be set back."""

    steady: float
    wall: float

    @classmethod
    def now(cls) -> Moment:
        """Returns the present."""
        return cls(time.monotonic(), time.time())

    def age(self) -> float:
        """Returns the seconds since then."""
        return max(time.monotonic() - self.steady, time.time() - self.wall)


class Pause(NamedTuple):
    """A pause before a turn that was longer than the lifetime of its conversation's cache."""

    tokens: int = 0  # that the cache held
    was_bridged: bool = False  # by refreshes

    def expired_tokens(self, usage: Usage) -> int:
        """Returns how much the turn had to write again because of the pause."""
        if self.was_bridged:
            return 0
        return min(usage.written, max(self.tokens - usage.cached, 0))

    def kept_tokens(self, usage: Usage) -> int:
        """Returns how much the turn read only thanks to the refreshes."""
        return min(usage.cached, self.tokens) if self.was_bridged else 0


class Approach(NamedTuple):
    """How a job came to its target."""

    seconds_waited: float = 0  # for quota
    passed_over: Target | None = None  # the one that should have answered
    pause: Pause = Pause()


class Ending(NamedTuple):
    """All that the scheduler, the user and the kept cache need to know about it."""

    job: Job
    target: Target
    approach: Approach
    began: Moment
    outcome: Outcome
    cost: Cost
    budget_share: float | None  # see `Budget.share_spent`
    accepted: Attempt | None  # what the target answered
    reductions: list[str]  # what that got less of, such as "effort"
    last_bytes: bytes  # of the response, if there was no error
