"""The order in which a model's targets are tried, and when the next one is."""

from __future__ import annotations

import time
from collections.abc import Sequence

from afclaude_translation.errors import GatewayError
from afclaude_translation.jsonutil import digest

from ..config.settings import Target
from ..net.failures import UNREACHABLE
from . import error_hints

_DEFAULT_COOLDOWN_SECONDS = 20
_MAX_COOLDOWN_SECONDS = 3600
_CACHE_SECONDS = 600  # after this much quiet the prompt cache is gone
_MAX_CONVERSATIONS = 4096


class Failover:
    """Knows which targets are cooling down, and where each conversation's prompt cache is."""

    def __init__(self) -> None:
        self._cooldown_ends: dict[str, float] = {}
        self._affinity: dict[str, tuple[str, float]] = {}

    def order(self, model: str, conversation: str, targets: list[Target]) -> list[Target]:
        """Returns the targets to try. Those that are cooling down come last."""
        if len(targets) == 1:
            return targets
        now = time.monotonic()
        preferred, used_at = self._affinity.get(digest([model, conversation], 16), ("", 0.0))
        if now - used_at >= _CACHE_SECONDS:
            preferred = ""

        def rank(target: Target) -> tuple[float, bool]:
            return max(self._cooldown_ends.get(target.key, 0) - now, 0), target.key != preferred

        return sorted(targets, key=rank)

    def note_success(self, model: str, conversation: str, target: Target) -> None:
        """Keeps the conversation on this target."""
        self._cooldown_ends.pop(target.key, None)
        name = digest([model, conversation], 16)
        self._affinity.pop(name, None)
        self._affinity[name] = target.key, time.monotonic()
        if len(self._affinity) > _MAX_CONVERSATIONS:
            del self._affinity[next(iter(self._affinity))]

    def start_cooldown(self, target: Target, wait: int | None) -> None:
        """Skips a target for the wait that it named."""
        seconds = _DEFAULT_COOLDOWN_SECONDS if wait is None else min(wait, _MAX_COOLDOWN_SECONDS)
        self._cooldown_ends[target.key] = time.monotonic() + seconds


def should_fail_over(error: GatewayError, is_fallback: bool) -> bool:
    """Returns whether the next target is tried. The first target's denial is reported instead."""
    return error.transient or (is_fallback and error_hints.denies_access(error))


def error_to_report(errors: Sequence[GatewayError]) -> GatewayError:
    """Returns the most useful error when no target is left."""
    throttled = [error for error in errors if error.status == 429]
    if throttled:
        return min(throttled, key=lambda error: float("inf") if error.wait is None else error.wait)
    transient = [error for error in errors if error.transient] or list(errors)
    answered = [error for error in transient if error.code != UNREACHABLE]
    return (answered or transient)[0]
