"""One target's tokens per minute, as a bucket that refills evenly.

That is only a model of what Azure does, so whatever Azure states replaces the gateway's own count.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple

from afclaude_translation.errors import GatewayError

MINUTE = 60
_STATED_LIMIT_SECONDS = 600  # Azure lowers and raises limits by itself
_LIMIT_IN_MESSAGE = re.compile(r"limit of ([1-9]\d{0,11}) per 60s exceeded for \w*InputTokens")
_ABOUT_PROMPT_TOKENS = re.compile(r"InputTokens|token rate limit", re.IGNORECASE)


class Receipt(NamedTuple):
    """What was charged for one request."""

    tokens: int
    charged_at: float
    spent_so_far: int  # by all requests up to and including this one


class Quota:
    """What is known about a quota. With no known limit, nothing has to wait."""

    def __init__(self, configured: int | None, now: float) -> None:
        self.configured = configured
        self._stated: int | None = None  # by Azure
        self._stated_at = now
        self._raised: int | None = None  # a guess, after a request went through against the count
        self._level = float(configured or 0)
        self._level_at = now
        self._spent = 0
        self._observed_at = float("-inf")  # when the last request that showed the level was sent
        self._holding_since: float | None = None  # with no word from Azure that this is right

    def stated_limit(self, now: float) -> int | None:
        """Returns the limit that Azure has stated lately."""
        return self._stated if now - self._stated_at < _STATED_LIMIT_SECONDS else None

    def limit(self, now: float) -> int | None:
        """Returns the tokens per minute, as far as they are known."""
        return self._raised or self.stated_limit(now) or self.configured

    def level(self, now: float) -> float:
        """Returns the tokens that are free. It is negative after more was used than expected."""
        limit = self.limit(now) or 0
        return min(limit, self._level + (now - self._level_at) * limit / MINUTE)

    def seconds_until(self, tokens: int, now: float) -> float:
        """Returns how long it takes until this many tokens have been free."""
        limit = self.limit(now)
        if not limit or not tokens:
            return 0
        return max(tokens - self.level(now), 0) * MINUTE / limit

    def charge(self, tokens: int, now: float) -> Receipt:
        """Takes the tokens of a request that is being sent."""
        self._set_level(self.level(now) - tokens, now)
        self._spent += tokens
        return Receipt(tokens, now, self._spent)

    def settle(self, receipt: Receipt, used: int, now: float) -> None:
        """Corrects a charge, unless Azure has since stated what is left."""
        if receipt.charged_at > self._observed_at:
            self._set_level(self.level(now) + receipt.tokens - used, now)

    def note_headers(self, headers: Mapping[str, str], receipt: Receipt, now: float) -> None:
        """Takes what the rate-limit headers of a response say."""
        limit = _number(headers.get("x-ratelimit-limit-tokens"))
        if limit:
            self._note_limit(limit, now)
        remaining = _number(headers.get("x-ratelimit-remaining-tokens"))
        if remaining is not None:
            self._observe(remaining, receipt, now)

    def note_message(self, error: GatewayError, now: float) -> None:
        """Takes the limit that the text of Claude's 429 names."""
        if match := _LIMIT_IN_MESSAGE.search(error.message):
            self._note_limit(int(match[1]), now)

    def note_refusal(self, error: GatewayError, receipt: Receipt, now: float) -> None:
        """Takes a 429. If it is about this quota, the wait that it names shows the level."""
        self._raised = None
        self._holding_since = None
        limit = self.limit(now)
        if limit and error.wait is not None and self.explains(error, now):
            self._observed_at = max(self._observed_at, receipt.charged_at)
            self._set_level(receipt.tokens - min(error.wait, 2 * MINUTE) * limit / MINUTE, now)
        else:
            self.settle(receipt, 0, now)

    def explains(self, error: GatewayError, now: float) -> bool:
        """Returns whether a 429 is about this quota, and not about another limit."""
        is_about_prompt = _ABOUT_PROMPT_TOKENS.search(error.message) is not None
        return is_about_prompt and error.wait is not None and bool(self.limit(now))

    def is_trial_due(self, now: float) -> bool:
        """Returns whether requests have been held back for so long that one should be sent."""
        return self._holding_since is not None and now - self._holding_since >= MINUTE

    def note_held_back(self, now: float) -> None:
        """Notes that the count alone keeps a request back. A trial starts the minute afresh."""
        if self._holding_since is None or self.is_trial_due(now):
            self._holding_since = now

    def note_passed_trial(self, receipt: Receipt, now: float) -> None:
        """Assumes a higher limit, until a 429 or a header says otherwise."""
        if receipt.charged_at > self._observed_at:
            self._raised = 2 * (self.limit(now) or 0)
            self._set_level(self._raised / 2, now)
            self._holding_since = now - MINUTE

    def _note_limit(self, limit: int, now: float) -> None:
        level = self.level(now) + limit - (self.limit(now) or 0)
        self._stated = limit
        self._stated_at = now
        self._raised = None
        self._set_level(max(level, min(self._level, 0)), now)

    def _observe(self, remaining: int, receipt: Receipt, now: float) -> None:
        """Takes the level as it was when a request arrived, and adds what has happened since."""
        if receipt.charged_at < self._observed_at:
            return
        self._observed_at = receipt.charged_at
        self._holding_since = None
        self._set_level(remaining - (self._spent - receipt.spent_so_far), receipt.charged_at)

    def _set_level(self, level: float, at: float) -> None:
        self._level = level
        self._level_at = at


def _number(text: str | None) -> int | None:
    return int(text) if text and re.fullmatch(r"[0-9]{1,12}", text) else None
