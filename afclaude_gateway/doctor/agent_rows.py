"""What `doctor --agent` found, as one row for each model."""

from __future__ import annotations

import statistics
from collections import Counter
from typing import NamedTuple

from afclaude_translation.jsonutil import Output

from ..config.settings import Target
from ..state.cost import Cost
from ..system import terminal


class Run(NamedTuple):
    """One run of the task."""

    seconds: float
    failure: str = ""  # in afclaude's own words, or empty for a pass
    detail: str = ""  # which may quote the model or Azure


class AgentRow(NamedTuple):
    """The runs of one model."""

    name: str
    target: Target
    runs: list[Run]
    cost: Cost
    repairs: dict[str, int]  # the count of each kind

    @property
    def passes(self) -> int:
        """How many runs did the task."""
        return sum(not run.failure for run in self.runs)

    @property
    def failures(self) -> dict[str, int]:
        """How many runs failed in each way."""
        return dict(Counter(run.failure for run in self.runs if run.failure))

    @property
    def median_seconds(self) -> float | None:
        """The median time of all runs, or None if there was none."""
        if not self.runs:
            return None
        return round(statistics.median(run.seconds for run in self.runs), 1)

    def figures(self) -> Output:
        """Returns the row for a program. It holds no name, and no words but afclaude's."""
        return {
            "passes": self.passes,
            "runs": len(self.runs),
            "median_seconds": self.median_seconds,
            "cost_usd": None if self.cost.unpriced else round(self.cost.usd, 6),
            "is_cost_a_guess": bool(self.cost.guessed),
            "repairs": self.repairs,
            "failures": self.failures,
        }

    def describe_failures(self) -> str:
        """Returns how it failed, or "" if it did not."""
        if not self.runs:
            return "not tried"
        if len(self.failures) == 1:
            return next(iter(self.failures))
        return "; ".join(f"{failure} ({count})" for failure, count in self.failures.items())


def table(rows: list[AgentRow]) -> str:
    """Returns the rows for a person."""
    lines = [["Model", "Passes", "Median", "Cost", "Repairs", "How it failed"]]
    for row in rows:
        figures = ["-"] * 4
        if row.runs:
            figures = [
                f"{row.passes} of {len(row.runs)}",
                f"{row.median_seconds:.0f} s",
                str(row.cost),
                str(sum(row.repairs.values())),
            ]
        lines.append([row.name, *figures, row.describe_failures()])
    return terminal.table(lines)
