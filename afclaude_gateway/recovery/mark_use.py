"""Which sealed parts of its history one request goes without, and which it marks. Pure.

`adjustments.sealed` says what a mark is. A mark of another scope is *doubtful*. It is tried only
after a refusal, but before all the parts are removed, and a success confirms it.
"""

from __future__ import annotations

from collections.abc import Sequence

from afclaude_translation.adjustments import actions, sealed
from afclaude_translation.adjustments.actions import Adjustment, Edit
from afclaude_translation.model import UpstreamRequest
from afclaude_translation.planner import Plan

from .capabilities import Capabilities


class MarkUse:
    """The marks of one deployment, as one request sees them."""

    def __init__(self, known: Capabilities) -> None:
        self._known = known
        self._stored = frozenset(known.marks)
        self._marks = self._stored  # those in use
        self._has_tried_doubtful = False

    @property
    def adjustments(self) -> list[Adjustment]:
        """The adjustments for the next attempt."""
        if not self._marks:
            return []
        return [Adjustment(action, "", self._marks, lasting=False) for action in sealed.TYPES]

    def try_doubtful(self, refused: UpstreamRequest) -> bool:
        """Takes a refusal that may be of a sealed part. Returns whether to try with more marks."""
        if not self._has_tried_doubtful:
            self._has_tried_doubtful = True
            self._marks = frozenset(map(sealed.for_any_scope, self._stored))
            if actions.changes(self.adjustments, refused):
                return True
        self._marks = self._stored
        return False

    def keep(self, accepted: Plan, guesses: Sequence[Adjustment]) -> None:
        """Stores what a success has shown. `guesses` are the adjustments of an experiment."""
        for edit in accepted.edits:
            if edit.adjustment.action in sealed.TYPES:
                self._mark(edit, is_guess=edit.adjustment in guesses)
        if any(mark.endswith(sealed.NO_SCOPE) for mark in self._stored):
            for action in sealed.TYPES:
                for part in sealed.parts_in(accepted.upstream.body, action):
                    self._known.marks.pop(sealed.mark_of(part, sealed.NO_SCOPE), None)

    def _mark(self, edit: Edit, is_guess: bool) -> None:
        action, _, marks, _ = edit.adjustment
        removed = sealed.marked_parts(edit.before.body, action, marks)
        if not removed or marks == self._stored:
            return
        scope = sealed.scope_of(edit.before.body)
        if is_guess:
            scope = sealed.NO_SCOPE
        elif sealed.parts_in(edit.after.body, action):
            scope = sealed.ANY_SCOPE  # the conversation has gone on without it
        self._known.note_mark(sealed.mark_of(removed[-1], scope))
