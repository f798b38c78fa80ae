"""Usage for a terminal, for a program and for a spreadsheet."""

from __future__ import annotations

import csv
import io
import math
import re
from collections import Counter

from afclaude_translation import prices
from afclaude_translation.jsonutil import Output

from ..system import terminal
from . import summaries
from .summaries import PricedRow, Summary
from .usage_rows import OTHERS

_DAYS_SHOWN = 30
_BAR_WIDTH = 46
_COLUMNS = """
    requests failures input_tokens cached_tokens output_tokens median_ms cost estimated_usd
    unpriced_tokens throttled waited_seconds estimated_requests judge_usd first_day last_day
""".split()


def to_json(summary: Summary, key: str) -> Output:
    """Returns one row of `--json`."""
    totals = summary.totals
    names = {key: summary.name}
    if key == "deployment":
        names["resource"] = totals.resource
    values = [
        totals.requests,
        summary.failed,
        totals.input,
        totals.cached,
        totals.output,
        totals.median_ms if totals.successes else None,
        _rounded(summary.typed_cost),
        _rounded(summary.estimate),
        summary.unpriced_tokens,
        totals.throttled,
        round(totals.waited_ms / 1000),
        totals.estimated,
        _rounded(summary.judge_estimate),
        summary.first_day,
        summary.last_day,
    ]
    return {**names, **dict(zip(_COLUMNS, values))}


def _rounded(amount: float | None) -> float | None:
    return None if amount is None else round(amount, 6)


def to_csv(rows: list[Summary], key: str, user: str) -> bytes:
    """Returns the rows with a byte order mark, without which Excel misreads UTF-8.

    Each row names its user and its days, so that several people's files can be stacked and summed.
    """
    text = io.StringIO()
    writer = csv.writer(text)
    names = [key, "resource"] if key == "deployment" else [key]
    writer.writerow([*names, *_COLUMNS, "user"])
    for summary in rows:
        writer.writerow(map(_as_cell, [*to_json(summary, key).values(), user]))
    return text.getvalue().encode("utf-8-sig", errors="replace")


def _as_cell(value: object) -> object:
    """A spreadsheet would run a name that starts like a formula, also after a `;`."""
    if isinstance(value, float):
        return f"{value:.6f}"  # and never as 1e-06
    if not isinstance(value, str):
        return value
    return re.sub(r"(^|;)(?=\s*[=+@-])", r"\1'", terminal.printable(value))


def to_text(rows: list[PricedRow], key: str) -> str:
    """Returns the table, the recent days, and what the costs mean."""
    by_key = summaries.summarize_by(rows, key)
    days = summaries.summarize_by(rows, "day")
    total = summaries.summarize("Total", rows)
    has_typed = total.typed_cost is not None
    heading = [key.title(), "Requests", "Failed", "Input", "Cached", "Output", "Median", "Estimate"]
    lines = [[*heading, "Cost"] if has_typed else heading]
    namesakes = Counter(summary.name for summary in by_key)
    for summary in by_key:
        name = summary.name
        if namesakes[name] > 1:  # deployments on several resources
            name = summaries.full_name_of(summary)
        elif key == "session" and summary.totals.session not in ("", OTHERS):
            name = f"{name[: summaries.SESSION_ID_LENGTH]} {summary.project}"
        lines.append(_table_row(name, summary, has_typed))
    if len(by_key) > 1:
        lines.append(_table_row("Total", total, has_typed))
    if key == "session":  # its names need the room
        lines = _without_columns(lines, "Failed", "Median")
    parts = [
        f"From {days[0].name} to {days[-1].name}",
        terminal.table(lines, first_number_column=1),
    ]
    if key != "day":
        parts.append(_chart(days[-_DAYS_SHOWN:]))
    note = f"Estimates are in US dollars, at the list prices of {prices.DATE}."
    if unpriced := summaries.unpriced_note(rows):
        note += f" {unpriced}"
    if estimated := summaries.estimated_note(total):
        note += f" {estimated}"
    if has_typed:
        note += " Cost is by the Price in your settings, and has a + where a target has none."
    elif unpriced:
        note += (
            " To give a Price, per million tokens:"
            "\n  afclaude config set Models.NAME.Price.Input 2"
            "\n  afclaude config set Models.NAME.Price.Output 8"
        )
    return "\n\n".join([*parts, terminal.wrap(note)])


def _without_columns(lines: list[list[str]], *titles: str) -> list[list[str]]:
    kept = [column for column, title in enumerate(lines[0]) if title not in titles]
    return [[line[column] for column in kept] for line in lines]


def _table_row(name: str, summary: Summary, has_typed: bool) -> list[str]:
    totals = summary.totals
    row = [
        name,
        str(totals.requests),
        str(summary.failed),
        terminal.abbreviate(totals.input),
        f"{totals.cached / totals.input:.0%}" if totals.input else "-",
        terminal.abbreviate(totals.output),
        f"{totals.median_ms / 1000:.1f} s" if totals.successes else "-",
        summaries.format_estimate(summary),
    ]
    if has_typed:
        mark = "+" if summary.untyped_tokens else ""
        row.append("-" if summary.typed_cost is None else f"{summary.typed_cost:.2f}{mark}")
    return row


def _chart(days: list[Summary]) -> str:
    tokens = [day.totals.input + day.totals.output for day in days]
    lines = ["Tokens by day"]
    for day, count in zip(days, tokens):
        bar = "#" * math.ceil(count * _BAR_WIDTH / max(*tokens, 1))
        estimate = summaries.format_estimate(day)
        lines.append(f"{day.name}  {estimate:>10}  {terminal.abbreviate(count):>7}  {bar}")
    return "\n".join(lines)
