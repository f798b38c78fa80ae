"""The rule that chooses a target: stay with the cache, unless moving costs less than waiting."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from .targets import Candidate

# The exchange rate between time and money. At $3 a million tokens, it values an hour at about $20.
_LOST_TOKENS_PER_SECOND = 2000
LONGEST_CLIENT_WAIT_SECONDS = 60  # Claude Code gives up at a longer `retry-after`


class Option(NamedTuple):
    """What sending one request to one target would mean, now."""

    candidate: Candidate
    charge: int
    wait: float  # in seconds
    cached_tokens: int
    share: float
    fits: bool  # the quota can ever take it
    is_failing: bool
    has_refused: bool  # this very request
    can_wait: bool  # inside the gateway; also true if there is no need to
    is_sure_to_refuse: bool


def choose(options: Sequence[Option], home_key: str | None, seconds_waited: float) -> Option:
    """Returns the best option. `home_key` names the target that has the conversation's cache."""
    options = [option for option in options if option.fits] or options
    healthy = [option for option in options if not option.is_failing]
    available = [option for option in healthy if option.can_wait]
    home = next((option for option in healthy if option.candidate.key == home_key), None)
    if home is not None and home.can_wait:
        return home
    if home is not None and _has_cache_to_keep(home):
        cheaper = [option for option in available if _is_cheaper(option, home, seconds_waited)]
        return _place(cheaper) if cheaper else home
    if available:
        return _place(available)
    # Nothing is ready. Trying is better than refusing, wherever the refusal is not certain.
    uncertain = [option for option in options if not option.is_sure_to_refuse]
    return min(uncertain or options, key=lambda option: (option.is_failing, option.wait))


def _has_cache_to_keep(home: Option) -> bool:
    return home.cached_tokens > 0 and home.wait <= LONGEST_CLIENT_WAIT_SECONDS


def _is_cheaper(other: Option, home: Option, seconds_waited: float) -> bool:
    cost_of_moving = (
        other.wait + (home.cached_tokens - other.cached_tokens) / _LOST_TOKENS_PER_SECOND
    )
    if home.candidate.pool and other.candidate.pool == home.candidate.pool:
        cost_of_moving += home.wait  # the same quota is just as empty there
    return cost_of_moving < seconds_waited + home.wait


def _place(options: Sequence[Option]) -> Option:
    """Returns the target for a conversation that has none. Of equals, the earlier one wins."""
    balanced = [option for option in options if option.candidate.is_balanced]
    if balanced:
        return min(balanced, key=lambda option: (option.wait, option.has_refused, -option.share))
    return min(options, key=lambda option: (option.wait, option.has_refused))
