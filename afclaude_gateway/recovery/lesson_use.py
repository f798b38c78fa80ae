"""Which of a deployment's lessons one request gets, and what that request adds to them. Pure.

`adjustments.lessons` has the rules.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from afclaude_translation.adjustments import lessons
from afclaude_translation.adjustments.actions import Adjustment, Edit, costs_quality
from afclaude_translation.adjustments.lessons import EVERY_REQUEST
from afclaude_translation.errors import GatewayError
from afclaude_translation.model import UpstreamRequest

from . import retry_policy
from .capabilities import Capabilities
from .probe import FeatureProbe
from .steps import Procedure, Steps

if TYPE_CHECKING:
    from afclaude_translation.shapes import Route

_ATTEMPTS_FOR_TESTS = 6  # of a request's attempts; further lessons wait for the next request


class LessonUse:
    """The lessons of one deployment, as one request sees them."""

    def __init__(self, owner: Procedure, known: Capabilities, now: float) -> None:
        self._owner = owner
        self._known = known
        self._now = now
        self._decided: set[tuple[Route, Adjustment]] = set()
        self._withheld: dict[Route, list[Adjustment]] = {}
        self._on_trial: list[tuple[Route, Adjustment]] = []  # withheld since a test was due
        self._new: dict[Route, dict[Adjustment, str]] = {}  # each with its scope

    def adjustments_for(self, route: Route) -> list[Adjustment]:
        """Returns those to try. `settle` may yet withhold some."""
        withheld = self.withheld_on(route)
        stored = [each for each in self._known.lessons.get(route, ()) if each not in withheld]
        return list(dict.fromkeys([*stored, *self._new.get(route, ())]))

    def certain_on(self, route: Route) -> list[Adjustment]:
        """Returns those that may decide which route is taken, and so escape their next test."""
        stored = self._known.lessons.get(route, {})
        certain = []
        for each in self.adjustments_for(route):
            is_new = each in self._new.get(route, ())
            if is_new or not (stored[each].is_narrow or stored[each].is_due(self._now)):
                certain.append(each)
        return certain

    def withheld_on(self, route: Route) -> list[Adjustment]:
        """Returns the lessons that this request is sent without."""
        return self._withheld.get(route, [])

    def settle(self, edits: Sequence[Edit], base: str) -> Steps[bool]:
        """Decides on one lesson that may not hold for this request. False means none is left."""
        for edit in edits:
            name = (edit.before.route, edit.adjustment)
            evidence = self._known.lessons.get(edit.before.route, {}).get(edit.adjustment)
            if evidence is None or name in self._decided or not costs_quality(edit.adjustment):
                continue
            self._decided.add(name)
            scope = evidence.scope_for(edit, self._owner.request)
            can_test = self._owner.budget.used < _ATTEMPTS_FOR_TESTS
            is_due = evidence.is_due(self._now) and can_test
            if evidence.covers(scope) and not is_due:
                continue
            sample = lessons.sample_for(edit) if can_test and not evidence.is_narrow else None
            if sample is None or not (yield from self._still_holds(edit, sample, scope, base)):
                self._withheld.setdefault(edit.before.route, []).append(edit.adjustment)
                if evidence.covers(scope):
                    self._on_trial.append(name)
            return True
        return False

    def is_refused(
        self,
        sample: UpstreamRequest,
        tested: Adjustment,
        base: str,
        tries: int = 2,
        is_refusal: Callable[[GatewayError], bool] = retry_policy.is_unexplained,
    ) -> Steps[bool | None]:
        """Sends a sample without one adjustment. None means that nothing can be told from it."""
        stored = self._known.lessons.get(sample.route, {})
        narrow = [each for each in stored if stored[each].is_narrow]
        others = [
            each for each in self.adjustments_for(sample.route) if each not in (tested, *narrow)
        ]
        error = yield FeatureProbe(sample, others, self._owner, base, tries, is_refusal)
        if error is None:
            return False
        return True if is_refusal(error) else None

    def add(self, edit: Edit, was_named: bool) -> None:
        """Takes an adjustment that this request needs."""
        route = edit.before.route
        earlier = self._known.lessons.get(route, {}).get(edit.adjustment)
        was_named = was_named and not (earlier and earlier.is_narrow)
        scope = lessons.first_scope(edit, self._owner.request, was_named)
        self._new.setdefault(route, {})[edit.adjustment] = scope
        self._decided.add((route, edit.adjustment))

    def keep(self, route: Route, needed: Sequence[Adjustment]) -> None:
        """Stores what a request has shown that succeeded on a route, with some adjustments."""
        for each_route, new in self._new.items():
            for adjustment, scope in new.items():
                if adjustment.lasting and adjustment.action != "quota":
                    self._known.learn(each_route, adjustment, scope, self._now)
        for each_route, adjustment in self._on_trial:
            if each_route == route and adjustment not in needed:
                self._known.forget(route, adjustment)

    def _still_holds(
        self, edit: Edit, sample: UpstreamRequest, scope: str, base: str
    ) -> Steps[bool]:
        """Tests a lesson with a sample, and stores the result."""
        route, adjustment = edit.before.route, edit.adjustment
        evidence = self._known.lessons[route][adjustment]
        is_covered = evidence.covers(scope)
        is_refused = yield from self.is_refused(sample, adjustment, base, 1 if is_covered else 2)
        if is_refused is False:
            self._known.lessons.setdefault(route, {})[adjustment] = evidence.narrowed()
            return False
        if is_refused and lessons.stands_for_any_value(adjustment):
            scope = EVERY_REQUEST
        if is_refused or is_covered:
            self._known.learn(route, adjustment, scope, self._now)
        return is_refused or is_covered
