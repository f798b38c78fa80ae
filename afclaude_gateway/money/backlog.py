"""The records that have not been written yet. Pure.

While the disk is full they wait here. Past a limit they are added up, like the days of the usage
log, which keeps every token and every cost.
"""

from __future__ import annotations

from afclaude_translation import limits

from . import usage_rows
from .usage_rows import Record, Row


class Backlog:
    """Lines for the usage log, by local day."""

    def __init__(self) -> None:
        self.by_day: dict[str, list[Record | Row]] = {}

    def add(self, day: str, record: Record) -> None:
        """Keeps a record."""
        entries = self.by_day.setdefault(day, [])
        entries.append(record)
        if sum(map(len, self.by_day.values())) > limits.UNWRITTEN_RECORDS:
            most = limits.UNWRITTEN_RECORDS // (2 * len(self.by_day))  # which leaves room for more
            for each_day in self.by_day:
                self.by_day[each_day] = list(usage_rows.reduce_to(self.rows_of(each_day), most))

    def rows_of(self, day: str) -> list[Row]:
        """Returns a day's usage."""
        rows = []
        for entry in self.by_day.get(day, []):
            if isinstance(entry, Record):
                entry = usage_rows.row_of(entry)
            rows.append(entry)
        return rows
