"""The order in which a model's targets are tried: which are resting, and where each conversation's prompt cache lives."""

from __future__ import annotations

import time

from afclaude_dialects.data import digest

from .settings import Target

_USUAL_REST_SECONDS = 20
_LONGEST_REST_SECONDS = 3600
_CACHE_SECONDS = 600  # after this much quiet the prompt cache is gone, and the first target is as good as any
_MOST_CONVERSATIONS = 4096


class Routing:
    def __init__(self) -> None:
        self._rests: dict[str, float] = {}
        self._homes: dict[str, tuple[str, float]] = {}

    def order(self, model: str, conversation: str, targets: list[Target]) -> list[Target]:
        """Resting targets come last: they are reached only once all are resting."""
        if len(targets) == 1:
            return targets
        now = time.monotonic()
        home, used = self._homes.get(digest([model, conversation], 16), ("", 0.0))
        home = home if now - used < _CACHE_SECONDS else ""
        return sorted(targets, key=lambda target: (max(self._rests.get(target.key, 0) - now, 0), target.key != home))

    def served(self, model: str, conversation: str, target: Target) -> None:
        self._rests.pop(target.key, None)
        name = digest([model, conversation], 16)
        self._homes.pop(name, None)
        self._homes[name] = target.key, time.monotonic()
        if len(self._homes) > _MOST_CONVERSATIONS:
            del self._homes[next(iter(self._homes))]

    def rest(self, target: Target, wait: int | None) -> None:
        self._rests[target.key] = time.monotonic() + (_USUAL_REST_SECONDS if wait is None else min(wait, _LONGEST_REST_SECONDS))
