"""Usage as one self-contained page. It has no script, and fetches nothing.

Every name from outside reaches the page through `_escape`.
"""

from __future__ import annotations

import datetime
import html
import math
from collections.abc import Mapping, Sequence

from afclaude_translation import prices

from ..state.cost import Cost
from ..system import terminal
from ..system.terminal import abbreviate, pluralize
from . import summaries
from .pricing import Pricing
from .summaries import PricedRow, Summary, format_estimate, format_share
from .usage_rows import OTHERS

_TOP_ROWS = 6
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_NO_DATA = (
    "<p>No request has been recorded in this period.</p>"
    '<p class="quiet">Usage is recorded whenever a client works through afclaude.</p>'
)
_MIN_DAYS = 7
_MAX_DATE_LABELS = 5
_BAR_WIDTH = 0.76
_SERIES_COUNT = 6  # the last is for all other models


def render(
    rows: list[PricedRow], pricing: Pricing, quotas: Mapping[str, int], warnings: Sequence[str]
) -> str:
    """Returns the page. `quotas` has the configured tokens per minute, by `Target.key`."""
    parts = [f"<section>{_NO_DATA}</section>"]
    if rows:
        total = summaries.summarize("", rows)
        rankings = _costliest_projects(rows, total) + _costliest_sessions(rows)
        parts = [
            f'<p class="period">{_period(rows)}</p>',
            _headline_figures(rows, total, pricing),
            _cost_by_model(rows, total),
            _pauses(rows, pricing),
            f'<div class="pair">{rankings}</div>',
            _throttling(rows, quotas),
        ]
    footer = "".join(f"<p>{_escape(note)}</p>" for note in [*warnings, *_notes(rows)])
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<title>Azure AI Foundry usage</title>
<style>{_STYLE}</style>
<h1>Azure AI Foundry usage</h1>
{"".join(parts)}
<footer>{footer}</footer>
</html>
"""


def _period(rows: list[PricedRow]) -> str:
    days = sorted({priced.row.day for priced in rows})
    if len(days) == 1:
        return _long_date(days[0])
    return f"{_long_date(days[0])} to {_long_date(days[-1])}"


def _notes(rows: list[PricedRow]) -> list[str]:
    if not rows:
        return []
    notes = [
        f"Costs are estimates in US dollars, at the list prices of {_long_date(prices.DATE)}."
        " Your agreement or provisioned capacity can make the bill differ."
    ]
    notes.append(summaries.unpriced_note(rows))
    notes.append(summaries.estimated_note(summaries.summarize("", rows)))
    return list(filter(None, notes))


def _headline_figures(rows: list[PricedRow], total: Summary, pricing: Pricing) -> str:
    totals = total.totals
    day_count = len({priced.row.day for priced in rows})
    cards = [
        _card(
            "Estimated cost",
            format_estimate(total),
            f"{pluralize(day_count, 'day')} of use",
        ),
        _budget_card(rows, pricing),
        _judge_card(rows, total),
        _card(
            "Requests",
            f"{totals.requests:,}",
            f"{abbreviate(totals.input)} tokens in, {abbreviate(totals.output)} out",
        ),
        _kept_cache_card(rows, pricing),
        _card("Lost to throttling", _duration(totals.waited_ms), "spent waiting for quota"),
    ]
    return f'<div class="cards">{"".join(cards)}</div>'


def _budget_card(rows: list[PricedRow], pricing: Pricing) -> str:
    budget = pricing.daily_budget
    if budget is None:
        return _card("Daily budget", "None", "spending has no limit")
    detail = summaries.days_at_budget(summaries.spent_by_day(rows, pricing), budget)
    return _card("Daily budget", str(Cost(budget)), detail)


def _judge_card(rows: list[PricedRow], total: Summary) -> str:
    title = "Judge for auto mode"
    judge = summaries.judges_part(rows)
    if judge is None:
        return _card(title, "-", "it was not asked")
    if judge.estimate is None:
        return _card(title, "unknown", pluralize(judge.totals.requests, "request"))
    return _card(title, format_estimate(judge), f"{format_share(judge, total)} of the cost")


def _kept_cache_card(rows: list[PricedRow], pricing: Pricing) -> str:
    """Only this saving is afclaude's. The client's own cache works without it."""
    title = "Saved by KeepCache"
    pauses = summaries.add_up_pauses(rows, pricing)
    if not pauses.refreshes:
        return _card(title, "-", "no cache was refreshed")
    return _card(title, str(Cost(pauses.gain)), "after the cost of its refreshes")


def _card(title: str, figure: str, detail: str) -> str:
    lines = [_quiet(title), f'<span class="figure">{_escape(figure)}</span>']
    return f"<section>{''.join(lines)}{_quiet(detail)}</section>"


def _cost_by_model(rows: list[PricedRow], total: Summary) -> str:
    series = {}
    lines = []
    for position, model in enumerate(summaries.summarize_by(rows, "model")):
        series[model.name] = min(position, _SERIES_COUNT - 1)
        swatch = f'<rect class="s{series[model.name]}" width="10" height="10" rx="2"/>'
        line = [
            f'<svg class="swatch" aria-hidden="true">{swatch}</svg>{_escape(model.name)}',
            f"{model.totals.requests:,}",
            abbreviate(model.totals.input),
            _cached_share(model),
            abbreviate(model.totals.output),
            format_share(model, total),
            _cost(model),
        ]
        lines.append(line)
    heading = ["Model", "Requests", "Input", "Cached", "Output", "Share", "Cost"]
    table = _table(heading, lines, optional=("Requests", "Input", "Cached", "Output"))
    return _section("Cost by day and model", _chart(rows, series), table)


def _pauses(rows: list[PricedRow], pricing: Pricing) -> str:
    note, _, command = _escape(summaries.pauses_note(rows, pricing)).partition("\n")
    return _section("Pauses", f"<p>{note}<code>{command}</code></p>") if note else ""


def _costliest_projects(rows: list[PricedRow], total: Summary) -> str:
    projects = summaries.summarize_by(rows, "project")
    lines = []
    for project in projects[:_TOP_ROWS]:
        lines.append([_escape(project.name), format_share(project, total), _cost(project)])
    table = _table(["Project", "Share", "Cost"], lines)
    return _section("Costliest projects", table, _how_many(len(projects), "project"))


def _costliest_sessions(rows: list[PricedRow]) -> str:
    named = [priced for priced in rows if priced.row.session not in ("", OTHERS)]
    sessions = summaries.summarize_by(named, "session")
    if not sessions:
        return _section("Costliest sessions", _quiet("No client named a session."))
    lines = []
    for session in sessions[:_TOP_ROWS]:
        short_id = _quiet(_escape(session.name[: summaries.SESSION_ID_LENGTH]))
        label = (
            f'<span title="{_escape(session.name)}">{_escape(session.project)} {short_id}</span>'
        )
        lines.append([label, _long_date(session.totals.day), _cost(session)])
    table = _table(["Session", "Started", "Cost"], lines, optional=("Started",))
    return _section("Costliest sessions", table, _how_many(len(sessions), "session"))


def _how_many(count: int, noun: str) -> str:
    if count <= _TOP_ROWS:
        return ""
    return f'<p class="quiet">The first {_TOP_ROWS} of {count:,} {noun}s.</p>'


def _throttling(rows: list[PricedRow], quotas: Mapping[str, int]) -> str:
    affected = [priced for priced in rows if priced.row.waited_ms or priced.row.throttled]
    deployments = summaries.summarize_by(affected, "deployment")
    if not deployments:
        return _section("Throttling", _quiet("No request was throttled."))
    deployments.sort(key=lambda each: (each.totals.waited_ms, each.totals.throttled), reverse=True)
    lines = []
    for deployment in deployments:
        totals = deployment.totals
        quota = quotas.get(totals.key)
        line = [
            _escape(summaries.full_name_of(deployment)),
            abbreviate(quota) if quota else "unknown",
            f"{totals.throttled:,}",
            _duration(totals.waited_ms),
        ]
        lines.append(line)
    worst = _escape(summaries.full_name_of(deployments[0]))
    advice = f'<p class="advice">The quota to raise first is that of <b>{worst}</b>.</p>'
    heading = ["Deployment", "Tokens a minute", "Requests refused", "Time lost"]
    table = _table(heading, lines, optional=("Tokens a minute", "Requests refused"))
    return _section("Throttling", advice, table)


def _cost(summary: Summary) -> str:
    return f"<b>{_escape(format_estimate(summary))}</b>"


def _cached_share(summary: Summary) -> str:
    return f"{summary.totals.cached / max(summary.totals.input, 1):.0%}"


def _duration(milliseconds: int) -> str:
    seconds = round(milliseconds / 1000)
    if seconds < 90:
        return f"{seconds} s"
    if seconds < 90 * 60:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h"


def _chart(rows: list[PricedRow], series: Mapping[str, int]) -> str:
    """Returns the chart, or "" if nothing has a cost. `series` numbers each model's colour.

    Only the bars are SVG, so that the labels keep their size on a narrow screen. In the SVG a day
    is one unit wide, and the axis is 100 units high.
    """
    costs: dict[str, dict[str, float]] = {}
    for priced in rows:
        if priced.row.day not in costs:
            costs[priced.row.day] = dict.fromkeys(series, 0.0)
        costs[priced.row.day][priced.model] += priced.estimate or 0
    highest = max(sum(by_model.values()) for by_model in costs.values())
    if not highest:
        return ""
    top = _round_up(highest)
    days = _days_drawn(min(costs), max(costs))

    shapes = [f'<line x2="{len(days)}" y1="{y}" y2="{y}"/>' for y in (0, 50, 100)]
    for position, day in enumerate(days):
        shapes += _bar(position, day, costs.get(str(day), {}), top, series)
    amounts = "".join(f"<span>{_axis_label(amount)}</span>" for amount in (top, top / 2, 0))
    return (
        f'<div class="chart"><div class="amounts quiet">{amounts}</div>'
        f'<svg viewBox="0 0 {len(days)} 100" preserveAspectRatio="none" role="img" '
        f'aria-label="Cost by day">{"".join(shapes)}</svg>'
        f'<div class="dates quiet">{_date_labels(days)}</div></div>'
    )


def _days_drawn(first_day: str, last_day: str) -> list[datetime.date]:
    last = datetime.date.fromisoformat(last_day)
    span = last - datetime.date.fromisoformat(first_day)
    count = max(span.days + 1, _MIN_DAYS)
    return [last - datetime.timedelta(age) for age in reversed(range(count))]


def _bar(
    position: int,
    day: datetime.date,
    costs: Mapping[str, float],
    top: float,
    series: Mapping[str, int],
) -> list[str]:
    x = position + (1 - _BAR_WIDTH) / 2
    y = 100.0
    pieces = []
    for model, cost in costs.items():
        if not cost:
            continue
        height = 100 * cost / top
        y -= height
        box = f'x="{x:.2f}" y="{y:.2f}" width="{_BAR_WIDTH}" height="{height:.2f}"'
        tip = _escape(f"{_short_date(day)}, {model}: {Cost(cost)}")
        pieces.append(f'<rect class="s{series[model]}" {box}><title>{tip}</title></rect>')
    return pieces


def _date_labels(days: list[datetime.date]) -> str:
    """Each label stands under the middle of its bar."""
    step = math.ceil(len(days) / _MAX_DATE_LABELS)
    labels = []
    for position in range(step // 2, len(days) - step // 3, step):
        left = (position + 0.5) / len(days)
        labels.append(f'<span style="left:{left:.1%}">{_short_date(days[position])}</span>')
    return "".join(labels)


def _axis_label(amount: float) -> str:
    return f"${amount:,.2f}".removesuffix(".00")


def _round_up(amount: float) -> float:
    """Returns a round figure for the top of the axis, whose half is round too."""
    amount = max(amount, 0.02)
    unit = 10.0 ** math.floor(math.log10(amount))
    return next(step * unit for step in (1, 2, 3, 4, 6, 8, 10, 20) if step * unit >= amount)


def _escape(value: object) -> str:
    """Returns a value as harmless text, for an element or an attribute."""
    return html.escape(terminal.printable(value))


def _quiet(content: str) -> str:
    """Returns HTML in small grey letters."""
    return f'<span class="quiet">{content}</span>'


def _section(title: str, *contents: str) -> str:
    """Returns a card with a heading."""
    return f"<section><h2>{title}</h2>{''.join(contents)}</section>"


def _table(heading: list[str], lines: list[list[str]], optional: Sequence[str] = ()) -> str:
    """Returns a table whose cells are HTML. A narrow screen hides the `optional` columns."""
    classes = [' class="optional"' if title in optional else "" for title in heading]
    rows = [_row("th", heading, classes)]
    rows += [_row("td", cells, classes) for cells in lines]
    return f"<table>{''.join(rows)}</table>"


def _short_date(day: datetime.date) -> str:
    """Returns a date such as "3 Dec"."""
    return f"{day.day} {day:%b}"


def _long_date(day: str) -> str:
    """Returns an ISO date in a form such as "3 Dec 2026"."""
    date = datetime.date.fromisoformat(day)
    return f"{_short_date(date)} {date.year}"


def _row(tag: str, cells: list[str], classes: list[str]) -> str:
    elements = [f"<{tag}{attribute}>{cell}</{tag}>" for cell, attribute in zip(cells, classes)]
    return f"<tr>{''.join(elements)}</tr>"


# Its colours stay apart for colour-blind readers.
_STYLE = """
:root {
  color-scheme: light dark;
  --page: #f6f7f9; --card: #fff; --text: #1b2230; --quiet: #5a6475; --line: #dfe3ea;
  --s0: #0b6bcb; --s1: #e08a00; --s2: #0f9d7a; --s3: #b455a0; --s4: #5fb4e6; --s5: #8b94a3;
}
@media screen and (prefers-color-scheme: dark) {
  :root {
    --page: #11151c; --card: #1a202a; --text: #e7ebf2; --quiet: #9ca7b8; --line: #2e3745;
    --s0: #4d9bf0; --s1: #f0a733; --s2: #2cc09a; --s3: #d684c4; --s4: #a5dbf7; --s5: #7c8696;
  }
}
* { box-sizing: border-box; }
body {
  margin: 0 auto; padding: 28px 16px; max-width: 1000px; background: var(--page);
  color: var(--text); font: 15px/1.45 system-ui, "Segoe UI", sans-serif;
}
h1 { margin: 0; font-size: 26px; }
h2 { margin: 0 0 12px; font-size: 16px; }
p { margin: 4px 0 0; }
.period { color: var(--quiet); }
.advice { margin: 0 0 8px; }
.quiet, th, footer { color: var(--quiet); font-size: 13px; }
.cards, .pair { display: grid; gap: 12px; }
.cards { grid-template-columns: repeat(3, 1fr); margin-top: 16px; }
.pair { grid-template-columns: 1fr 1fr; }
section {
  min-width: 0; margin-top: 12px; padding: 16px; break-inside: avoid;
  background: var(--card); border: 1px solid var(--line); border-radius: 10px;
}
.cards section { display: flex; flex-direction: column; margin: 0; }
.figure { font-size: 26px; font-weight: 650; }
table { width: 100%; border-collapse: collapse; font-variant-numeric: tabular-nums; }
th { font-weight: 500; }
td b { font-weight: 600; }
th, td { padding: 6px 0 6px 24px; text-align: right; white-space: nowrap; }
td { border-top: 1px solid var(--line); }
th:first-child, td:first-child {
  width: 100%; padding-left: 0; text-align: left; white-space: normal; overflow-wrap: anywhere;
}
.chart { display: grid; grid-template: 200px 19px / auto 1fr; gap: 4px 8px; margin: 20px 0 14px; }
.chart svg { display: block; width: 100%; height: 100%; overflow: visible; }
.chart line { stroke: var(--line); vector-effect: non-scaling-stroke; }
.amounts {
  display: flex; flex-direction: column; justify-content: space-between; margin: -9px 0;
  text-align: right;
}
.dates { position: relative; grid-column: 2; }
.dates span { position: absolute; transform: translateX(-50%); white-space: nowrap; }
.swatch { width: 10px; height: 10px; margin-right: 7px; }
.s0 { fill: var(--s0); } .s1 { fill: var(--s1); } .s2 { fill: var(--s2); }
.s3 { fill: var(--s3); } .s4 { fill: var(--s4); } .s5 { fill: var(--s5); }
footer { margin-top: 16px; }
@media screen and (max-width: 700px) {
  .cards { grid-template-columns: 1fr 1fr; }
  .pair { grid-template-columns: 1fr; gap: 0; }
  h1, .figure { font-size: 21px; }
  .optional { display: none; }
  .dates { font-size: 11px; }
  th, td { padding-left: 14px; }
}
@media print {
  body { padding: 0; background: none; font-size: 12px; }
  section { margin-top: 8px; padding: 10px 12px; }
  h2 { margin-bottom: 4px; font-size: 14px; }
  th, td { padding-top: 3px; padding-bottom: 3px; }
  .quiet, th, footer { font-size: 11px; }
  h1, .figure { font-size: 20px; }
  .chart { grid-template-rows: 140px 15px; }
}
"""
