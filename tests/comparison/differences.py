"""Finds the facts that differ, and holds them against the table of intended differences."""

from __future__ import annotations

import re
from typing import NamedTuple

from .facts import OUTCOME, Facts

ABSENT = "absent"


class Difference(NamedTuple):
    """One fact of one session, alone and through afclaude."""

    run: str  # such as "codex, launched, cut stream"
    fact: str
    alone: str
    ours: str


class Intended(NamedTuple):
    """A pattern for each part of a Difference, and a reason.

    In a pattern, `*` stands for any text, and `{a,b}` for either of its words.
    """

    run: str
    fact: str
    alone: str
    ours: str
    reason: str

    def covers(self, difference: Difference) -> bool:
        """Returns whether each part of a difference fits its pattern."""
        return all(_fits(getattr(self, part), text) for part, text in difference._asdict().items())


def _fits(pattern: str, text: str) -> bool:
    expression = re.escape(pattern).replace(r"\*", ".*")
    expression = re.sub(r"\\{(.*?)\\}", lambda found: f"({found[1].replace(',', '|')})", expression)
    return re.fullmatch(expression, text, re.DOTALL) is not None


def between(run: str, alone: Facts, ours: Facts) -> list[Difference]:
    """Returns the facts that differ. Sessions that end differently have no more to compare."""
    names = sorted({*alone, *ours})
    if alone.get(OUTCOME) != ours.get(OUTCOME):
        names = [OUTCOME]
    pairs = [
        Difference(run, name, alone.get(name, ABSENT), ours.get(name, ABSENT)) for name in names
    ]
    return [pair for pair in pairs if pair.alone != pair.ours]


def problems(differences: list[Difference], table: list[Intended]) -> list[str]:
    """Returns a paragraph for each difference that has no row, and each row that has none."""
    runs_by_change: dict[tuple[str, ...], list[str]] = {}
    for difference in differences:
        if not any(row.covers(difference) for row in table):
            run, *change = difference
            runs_by_change.setdefault(tuple(change), []).append(run)

    paragraphs = []
    for (fact, alone, ours), runs in runs_by_change.items():
        others = f" (and {len(runs) - 1} more)" if len(runs) > 1 else ""
        lines = [fact, f"in:       {runs[0]}{others}", f"alone:    {alone}", f"afclaude: {ours}"]
        paragraphs.append("\n  ".join(line[:200] for line in lines))
    for row in table:
        if not any(row.covers(difference) for difference in differences):
            paragraphs.append(f"This row no longer applies: {row.run} / {row.fact}")
    return paragraphs
