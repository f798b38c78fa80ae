"""Finds out what a deployment refuses when its error does not say.

First the request is sent again as it is, since a refusal may be chance. Then a *search* removes
more and more optional things, the likeliest first, until the request goes through. All that it
removed becomes a *suspect*. A client request can succeed only once, so the next requests that are
refused *narrow* the suspects down by putting some of them back. A suspect is cleared as soon as a
request succeeds without its change. It becomes a lesson when two later requests have each been
refused for it alone.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .actions import Adjustment

Change = tuple[Adjustment, ...]  # adjustments that are made together

REFUSALS_TO_CONFIRM = 2
_MAX_NARROWING_ATTEMPTS = 7  # leaves room for a new search within the limit for one request


class Suspect(NamedTuple):
    """Something optional that a deployment may be refusing."""

    options: tuple[Change, ...]  # ways around it, from the mildest to the surest
    refusals: int = 0  # requests that were refused for this alone


class Candidate(NamedTuple):
    """A suspect that a search may try."""

    stage: int  # the lowest stage is tried first
    suspect: Suspect
    is_risky: bool = False  # other deployments refuse the change itself, so it is tried alone


class Findings(NamedTuple):
    """What one successful request showed."""

    confirmed: list[Adjustment]
    tested: list[Suspect]  # as they were before the request
    remaining: list[Suspect]  # those that are still suspected, brought up to date


_Trial = dict[Suspect, Change]  # the changes of one attempt


class Experiment:
    """The attempts that follow a client request's first refusal on one route of one deployment."""

    def __init__(self, suspects: Sequence[Suspect]) -> None:
        """`suspects` are those of earlier requests that apply to this one, the likeliest first."""
        self._suspects = list(suspects)
        self._narrowing = _narrowing_trials(self._suspects)
        self._trial: _Trial = {}
        self._refused: list[set[Adjustment]] = []
        self._tried: set[Adjustment] = set()
        self._risky: Suspect | None = None
        self.has_searched = False

    @property
    def adjustments(self) -> list[Adjustment]:
        """The adjustments for the next attempt."""
        return [adjustment for change in self._trial.values() for adjustment in change]

    def narrow(self) -> bool:
        """Notes a refusal, and moves to an attempt that needs no search, if there is one."""
        self._refused.append(set(self.adjustments))
        if len(self._refused) == 1:
            return True  # the same again
        for trial in self._narrowing:
            self._trial = trial
            if set(self.adjustments) not in self._refused:
                return True
        return False

    def conclude(self) -> Findings:
        """Returns what follows from the success of the current attempt."""
        confirmed: list[Adjustment] = []
        remaining = []
        for suspect, change in self._trial.items():
            updated = self._updated(suspect, change)
            is_lasting = all(adjustment.lasting for adjustment in change)
            is_certain = updated.refusals >= REFUSALS_TO_CONFIRM and len(updated.options) == 1
            if is_lasting and is_certain:
                confirmed += change
            else:
                remaining.append(updated)
        return Findings(confirmed, self._suspects, remaining)

    def widen(self, candidates: Sequence[Candidate]) -> bool:
        """Adds the search's next stage to the attempt. Returns False if there is none."""
        self._tried.update(self.adjustments)
        untried = []
        for candidate in candidates:
            if not self._tried.issuperset(candidate.suspect.options[-1]):
                untried.append(candidate)
        if self._risky is not None:
            # What the refused request offers now may be only the undoing of that change.
            untried = [candidate for candidate in untried if candidate.is_risky]
            del self._trial[self._risky]
            self._risky = None
        if not untried:
            return False
        first = min(untried, key=lambda candidate: candidate.stage)
        if first.is_risky:
            self._risky = first.suspect
            chosen = [first]
        else:
            chosen = [candidate for candidate in untried if candidate.stage == first.stage]
        self._trial |= _surest([candidate.suspect for candidate in chosen])
        self.has_searched = True
        return True

    def _updated(self, suspect: Suspect, change: Change) -> Suspect:
        if suspect not in self._suspects:
            return suspect  # the request that starts a search proves nothing yet
        others = set(self.adjustments) - set(change)
        own = {adjustment for option in suspect.options for adjustment in option}
        # What the refused attempts did about this suspect, where they had every other change.
        refused_options = [refused & own for refused in self._refused if refused >= others]
        milder = suspect.options[: suspect.options.index(change)]
        untried = [option for option in milder if set(option) not in refused_options]
        refusals = suspect.refusals + (set() in refused_options)
        return Suspect((*untried, change), min(refusals, REFUSALS_TO_CONFIRM))


def _surest(suspects: Sequence[Suspect]) -> _Trial:
    return {suspect: suspect.options[-1] for suspect in suspects}


def _narrowing_trials(suspects: list[Suspect]) -> Iterator[_Trial]:
    """Yields the attempts that put suspects back, and last the one that is known to work."""
    for count, trial in enumerate(_partial_trials(suspects)):
        if count == _MAX_NARROWING_ATTEMPTS:
            break
        yield trial
    yield _surest(suspects)


def _partial_trials(suspects: list[Suspect]) -> Iterator[_Trial]:
    def putting_back(restored: list[Suspect]) -> _Trial:
        return _surest([suspect for suspect in suspects if suspect not in restored])

    untested = [suspect for suspect in suspects if suspect.refusals == 0]
    if not untested:
        for suspect in suspects:
            if suspect.refusals < REFUSALS_TO_CONFIRM or len(suspect.options) == 1:
                yield putting_back([suspect])
        for suspect in suspects:
            for option in suspect.options[:-1]:
                yield _surest(suspects) | {suspect: option}
    while untested:
        # Fewer and fewer of the least likely ones go back, until one alone is refused.
        count = len(untested)
        while count:
            yield putting_back(untested[-count:])
            count = count * 2 // 3
        untested.pop()
