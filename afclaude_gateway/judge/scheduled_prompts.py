"""Keeps prompts that the model or a repository scheduled from passing for typed ones. Pure.

The call that scheduled one may be in the history, and the first request of its turn is marked.
Afterwards nothing shows it, so the session stores its hash, with how often the history had that
text before. Those were typed, and stay, or the model could remove a limit by scheduling its words.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping

from afclaude_translation.jsonutil import JSON, digest, get_objects

from ..sessions.folders import texts_in
from ..system.tables import remember
from . import history
from .history import Entry
from .words import Words, words_in

_SCHEDULES_PROMPT = ("CronCreate", "ScheduleWakeup")
_SCHEDULED_TURN = "cc_workload=cron"  # in the first block of the system prompt
_MAX_PROMPTS = 1000


class ScheduledPrompts:
    """Those of one session."""

    def __init__(self, stored: Mapping[str, object]) -> None:
        self.times_typed: dict[str, int] = {}  # by hash
        for key, times in stored.items():
            self.times_typed[key] = times if isinstance(times, int) else 0

    def note_compaction(self) -> None:
        """Takes note that what was typed has left the history."""
        self.times_typed = dict.fromkeys(self.times_typed, 0)

    def note_turn(self, body: JSON, entries: list[Entry], typed_before: list[Words]) -> None:
        """Takes note of the prompt of a request that is the first of a scheduled turn."""
        if not any(_SCHEDULED_TURN in text for text in texts_in(body.get("system"))[:1]):
            return
        messages = get_objects(body, "messages")
        start = len(messages)
        while start and messages[start - 1].get("role") != "assistant":
            start -= 1
        if history.blocks_in(messages[start:], "tool_result"):
            return
        for prompt in history.only_words(history.read(messages[start:])):
            if prompt.source != "summary":
                # A typed message that got no answer stands here too.
                self._note(prompt, max(entries.count(prompt) - 1, typed_before.count(prompt)))

    def remove_from(self, entries: list[Entry]) -> list[Entry]:
        """Returns a history without them, and takes note of those that its calls schedule."""
        times_seen: Counter[Words] = Counter()
        kept = []
        for entry in entries:
            if isinstance(entry, Words):
                times_seen[entry] += 1
                if self.times_typed and times_seen[entry] > self._times_typed(entry):
                    continue
            elif entry.name in _SCHEDULES_PROMPT and entry.input:
                for prompt in words_in(str(entry.input.get("prompt"))):
                    self._note(prompt, times_seen[prompt])
            kept.append(entry)
        return kept

    def _times_typed(self, words: Words) -> float:
        return self.times_typed.get(_hash_of(words), math.inf)

    def _note(self, prompt: Words, times_before: int) -> None:
        times = int(min(times_before, self._times_typed(prompt)))
        remember(self.times_typed, _hash_of(prompt), times, _MAX_PROMPTS)


def _hash_of(words: Words) -> str:
    return digest(list(words), 16)
