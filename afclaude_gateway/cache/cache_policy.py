"""For how long a prompt cache is kept through a pause, and with what request. Pure.

Claude's cache lasts five minutes or an hour from the start of the request that last used it. A
*refresh* reads it shortly before then, which renews it for a small part of the price of a write.
"""

from __future__ import annotations

import math

from afclaude_translation import limits, prices
from afclaude_translation.jsonutil import JSON, objects_in
from afclaude_translation.usage import Usage

from ..sessions.kinds import cache_marks_in

LEAD_SECONDS = 15  # by which a refresh comes before the expiry
_LIFETIME_SECONDS = 300
_HOUR_SECONDS = 3600
# Most pauses that end at all end soon. In real sessions, shares from 0.2 to 0.3 did about equally.
_SHARE_OF_A_REWRITE = 0.25
_SHARE_OF_A_HIT = 0.9  # the tools and system prompt alone can be most of a short conversation
_TYPICAL_MODEL = "claude-sonnet"
_CHANCES = 3  # pauses in a row whose refreshes save nothing; together they cost under one rewrite


class Patience:
    """Whether a session's pauses are worth refreshes, by how its earlier ones went.

    Refreshes stop once they have saved nothing in several pauses in a row, as in a loop that wakes
    every hour. They begin again after a pause that they would have bridged. Each time that they
    stop again without having saved anything, twice as many such pauses are needed.
    """

    def __init__(self) -> None:
        self._chances = _CHANCES
        self._pauses_awaited = 0
        self._pauses_after_next_stop = 1

    @property
    def is_lost(self) -> bool:
        """Whether refreshes have stopped."""
        return self._pauses_awaited > 0

    def note_saving(self) -> None:
        """Notes a pause whose refreshes spared a rewrite."""
        self._chances = _CHANCES
        self._pauses_after_next_stop = 1

    def note_waste(self) -> None:
        """Notes a pause whose refreshes did not, for whatever reason."""
        self._chances -= 1
        if self._chances == 0:
            self._chances = _CHANCES
            self._pauses_awaited = self._pauses_after_next_stop
            self._pauses_after_next_stop *= 2

    def note_missed_saving(self) -> None:
        """Notes a rewrite that refreshes would have spared."""
        if self.is_lost:
            self._pauses_awaited -= 1


def lifetime_of(body: JSON) -> int:
    """Returns the seconds for which Claude caches the whole of a request's cached prefix."""
    for holder in [body, *reversed(objects_in(body.get("messages")))]:
        if marks := cache_marks_in(holder):
            return _seconds_of(marks[-1])
    marks = cache_marks_in({"content": body.get("system")})
    return _seconds_of(marks[-1]) if marks else _LIFETIME_SECONDS


def is_worth_a_refresh(model: str, lifetime: int, tokens: int, spent: list[Usage]) -> bool:
    """Returns whether to refresh once more. `spent` includes what that one would use."""
    price = prices.list_price(model) or prices.list_price(
        prices.nearest_relative(model if model.startswith("claude") else _TYPICAL_MODEL)
    )
    if price is None:
        return False
    for_an_hour = tokens if lifetime == _HOUR_SECONDS else 0
    rewrite = price.cost(Usage(input=tokens, written=tokens), for_an_hour)
    return sum(map(price.cost, spent)) <= _SHARE_OF_A_REWRITE * rewrite


def would_bridge(model: str, lifetime: int, tokens: int, refresh: Usage, seconds: float) -> bool:
    """Returns whether a cache would be kept through a pause. `refresh` is what each one uses."""
    if seconds >= limits.KEPT_REQUEST_SECONDS + lifetime:
        return False
    count = math.ceil((seconds - lifetime) / (lifetime - LEAD_SECONDS))
    return is_worth_a_refresh(model, lifetime, tokens, [refresh] * count)


def refresh_options(body: JSON) -> list[JSON]:
    """Returns the changes that may make a request a refresh, the cheapest first.

    Thinking, effort and the choice of tool belong to the cached prefix, and so stay as they are.
    """
    thinking = body.get("thinking")
    budget = thinking.get("budget_tokens") if isinstance(thinking, dict) else None
    one_token = {"max_tokens": 1, "stream": False}
    if isinstance(budget, int):  # the limit may have to exceed it, so the stream is left early
        return [one_token, {"max_tokens": budget + 1, "stream": True}]
    return [{"max_tokens": 0, "stream": False}, one_token]


def has_read(usage: Usage, tokens: int) -> bool:
    """Returns whether a request found a cache of that many tokens."""
    return usage.cached >= _SHARE_OF_A_HIT * tokens


def _seconds_of(mark: JSON) -> int:
    return _HOUR_SECONDS if mark.get("ttl") == "1h" else _LIFETIME_SECONDS
