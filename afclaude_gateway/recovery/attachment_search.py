"""Finds out which attachments a deployment refuses, when its error does not say. Pure.

Each question is a minimal request with some attachments and nothing else:

1. All those of one kind. If they are taken, the cause lies elsewhere.
2. An ordinary one. If that is refused, the deployment takes none of the kind.
3. The latest ones, more or fewer, until it is known how many are taken.
4. The next older one alone. Either that one is at fault, or there are too many together.
"""

from __future__ import annotations

from collections.abc import Callable

from afclaude_translation import limits
from afclaude_translation.adjustments import actions, attachments, lessons
from afclaude_translation.adjustments.actions import Adjustment
from afclaude_translation.errors import GatewayError
from afclaude_translation.jsonutil import JSON
from afclaude_translation.model import UpstreamRequest

from .lesson_use import LessonUse
from .steps import AttemptBudget, Steps

_TRIES = 2  # for a refusal that content is removed for, since one may be chance
_ATTEMPTS_TO_FINISH = 6  # for the last questions, and the request, which may have other faults too


class AttachmentSearch:
    """The search among one kind of attachment in one refused request."""

    def __init__(
        self,
        refused: UpstreamRequest,
        kind: str,
        use: LessonUse,
        base: str,
        budget: AttemptBudget,
        is_refusal: Callable[[GatewayError], bool],
    ) -> None:
        """`is_refusal` tells an error like the request's from one that shows nothing."""
        self._refused = refused
        self._kind = kind
        self._use = use
        self._base = base
        self._budget = budget
        self._is_refusal = is_refusal
        self._found = attachments.find(refused.body, kind)

    def run(self) -> Steps[list[Adjustment]]:
        """Returns the adjustments that the request needs, or none if it has another fault."""
        if not (yield from self._refuses(self._found)):
            return []
        ordinary = lessons.ordinary_attachment(self._refused.route, self._kind)
        if (yield from self._refuses([ordinary], _TRIES)):
            return [self._keeping(0)]
        taken = yield from self._count_taken()
        needed = yield from self._blame_next(taken)
        return [each for each in needed if actions.changes([each], self._refused)]

    def _count_taken(self) -> Steps[int]:
        """Returns how many of the latest are taken together, or fewer if attempts run short."""
        taken = 0
        too_many = len(self._found)
        count = too_many - 1  # a conversation mostly passes a limit by one
        while count > taken and self._attempts_left > _ATTEMPTS_TO_FINISH:
            if (yield from self._refuses(self._found[-count:])) is False:
                taken = count
            else:
                too_many = count
            count = (taken + too_many) // 2
        return taken

    def _blame_next(self, taken: int) -> Steps[list[Adjustment]]:
        suspect = self._found[-taken - 1]
        is_at_fault = yield from self._refuses([suspect], _TRIES)
        if not is_at_fault:
            if is_at_fault is None or not (yield from self._refuses(self._found, _TRIES)):
                return []  # the refusals so far may have been chance
            return [self._keeping(max(taken, 1))]
        name = attachments.fingerprint(suspect)
        needed = [Adjustment("bad_image", self._kind, name)]
        others = [each for each in self._found if attachments.fingerprint(each) != name]
        if len(others) > taken and (yield from self._refuses(others)) is not False:
            # The next turn finds the next one that is at fault.
            needed.append(self._keeping(taken)._replace(lasting=False))
        return needed

    def _keeping(self, count: int) -> Adjustment:
        return Adjustment("attachments", self._kind, count)

    @property
    def _attempts_left(self) -> int:
        return limits.ATTEMPTS - self._budget.used

    def _refuses(self, shown: list[JSON], tries: int = 1) -> Steps[bool | None]:
        """None means that nothing can be told. One attempt is kept for the client's request."""
        if self._attempts_left <= tries:
            return None
        sample = lessons.with_attachments(self._refused.route, shown)
        tested = self._keeping(0)
        return (
            yield from self._use.is_refused(sample, tested, self._base, tries, self._is_refusal)
        )
