"""What the user is told: in the log, in `afclaude status`, and in Claude Code's status line."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Callable

from ..config.settings import Target
from ..recovery import error_hints
from ..sessions.session import Session
from ..state.deployments import Deployments
from ..state.ending import Ending
from . import status_line

_MAX_NOTICES = 1000
_MAX_CHANGES = 50


class Notices:
    """Logs each notice the first time, and remembers what was changed for each target."""

    def __init__(self, deployments: Deployments, on_change: Callable[[bool], None]) -> None:
        """`on_change` hears that `status` would show something else, and whether it is urgent."""
        self._deployments = deployments
        self._on_change = on_change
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

    def warn(self, notice: str, session: Session | None = None, in_short: str = "") -> None:
        """Tells a notice and keeps it for `status`. A session's line gets the short wording."""
        self.tell(notice)
        if notice not in self.warnings and len(self.warnings) < _MAX_CHANGES:
            self.warnings.append(notice)
            self._on_change(True)
        if session:
            status_line.warn(session, in_short)

    def withdraw(self, notice: str) -> None:
        """Takes a warning that no longer holds out of `status`."""
        self._told.discard(notice)
        if notice in self.warnings:
            self.warnings.remove(notice)
        self._on_change(True)

    def note_settings(self) -> None:
        """Replaces the warnings with those of the settings that are now in force."""
        self.warnings.clear()
        for warning in self._deployments.settings.warnings:
            self.warn(warning)
        self._on_change(True)

    def note_wait(self, session: Session, seconds: float, is_turned_away: bool) -> None:
        """Shows that a request waits for quota."""
        status_line.note_wait(session, seconds)
        self._on_change(is_turned_away)

    def note(self, ending: Ending) -> None:
        """Counts repairs, and remembers what stops every request until one is answered."""
        target, outcome = ending.target, ending.outcome
        had_problem = target.key in self.problems
        status_line.note_answer(ending, self._deployments.model_of(target))
        for kind in outcome.repairs:
            self.repairs.setdefault(target.key, Counter())[kind] += 1
            self.tell(f"For {target.deployment}, {kind}.")
        if outcome.error and error_hints.needs_the_user(outcome.error):
            self.problems[target.key] = str(outcome.error)
        elif outcome.has_headers and outcome.error is None:
            self.problems.pop(target.key, None)
        self._on_change(outcome.error is not None or had_problem)

    def tell_change(self, target: Target, change: str) -> None:
        """Tells of something that was left out of a request, or altered in it."""
        changes = self._changes.setdefault(target.key, [])
        self.tell(f"For {target.deployment}, {change}.")
        if change not in changes and len(changes) < _MAX_CHANGES:
            changes.append(change)

    def changes_for(self, target: Target) -> list[str]:
        """Returns what was left out of a target's requests, or altered in them."""
        return self._changes.get(target.key, [])
