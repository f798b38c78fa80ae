"""What the user is told only once."""

from __future__ import annotations

import logging
from collections import Counter

from ..config.settings import Target
from ..recovery import error_hints
from ..scheduling.outcome import Outcome

_MAX_NOTICES = 1000
_MAX_CHANGES = 50


class Notices:
    """Logs each notice the first time, and remembers what was changed for each target."""

    def __init__(self) -> None:
        self.warnings: list[str] = []
        self.problems: dict[str, str] = {}  # what stops every request, by `Target.key`
        self.repairs: dict[str, Counter[str]] = {}  # the count of each kind, by `Target.key`
        self._told: set[str] = set()
        self._changes: dict[str, list[str]] = {}

    def tell(self, notice: str) -> None:
        """Logs a notice, if it is new."""
        if notice not in self._told and len(self._told) < _MAX_NOTICES:
            self._told.add(notice)
            logging.warning("%s", notice)

    def warn(self, notice: str) -> None:
        """Tells a notice, and keeps it for `afclaude status`."""
        self.tell(notice)
        if notice not in self.warnings and len(self.warnings) < _MAX_CHANGES:
            self.warnings.append(notice)

    def note_ending(self, target: Target, outcome: Outcome) -> None:
        """Counts repairs, and remembers what stops every request until one is answered."""
        for kind in outcome.repairs:
            self.repairs.setdefault(target.key, Counter())[kind] += 1
            self.tell(f"For {target.deployment}, {kind}.")
        if outcome.error and error_hints.needs_the_user(outcome.error):
            self.problems[target.key] = str(outcome.error)
        elif outcome.has_headers and outcome.error is None:
            self.problems.pop(target.key, None)

    def tell_change(self, target: Target, change: str) -> None:
        """Tells of something that was left out of a request, or altered in it."""
        changes = self._changes.setdefault(target.key, [])
        self.tell(f"For {target.deployment}, {change}.")
        if change not in changes and len(changes) < _MAX_CHANGES:
            changes.append(change)

    def changes_for(self, target: Target) -> list[str]:
        """Returns what was left out of a target's requests, or altered in them."""
        return self._changes.get(target.key, [])
