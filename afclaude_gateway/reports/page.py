"""Usage as one self-contained page. It has no script, and fetches nothing."""

from __future__ import annotations

import datetime
import html
import math
from collections.abc import Mapping, Sequence

from afclaude_translation import prices

from ..proxy.pricing import Pricing
from ..storage.usage_rows import OTHERS
from ..system import terminal
from . import summaries
from .page_style import SERIES_COUNT, STYLE
from .summaries import PricedRow, Summary

_TOP_ROWS = 8
_MIN_DAYS_DRAWN = 7
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"


def render(
    rows: list[PricedRow], pricing: Pricing, quotas: Mapping[str, int], warnings: Sequence[str]
) -> str:
    """Returns the page. `quotas` has the configured tokens per minute, by `Target.key`."""
    period = "No request has been recorded in this period."
    sections = []
    if rows:
        days = sorted({each.row.day for each in rows})
        period = f"{days[0]} to {days[-1]}"
        sections = [
            _headline_figures(rows, pricing),
            _cost_by_day(rows),
            f'<div class="pair">{_costliest(rows, "project")}{_costliest(rows, "session")}</div>',
            _throttling(rows, quotas),
        ]
    notes = [
        f"Costs are estimates in US dollars, at the list prices of {prices.DATE}. Your agreement, "
        "a data zone or provisioned capacity can make the bill differ. A + marks a figure that "
        "leaves out a model with no known price.",
        *warnings,
    ]
    footer = "".join(f"<p>{_text(note)}</p>" for note in notes)
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<title>Azure AI Foundry usage</title>
<style>{STYLE}</style>
<h1>Azure AI Foundry usage</h1>
<p class="quiet">{_text(period)}</p>
{"".join(sections)}
<footer>{footer}</footer>
</html>
"""


def _text(value: object) -> str:
    return html.escape(terminal.printable(value))


def _headline_figures(rows: list[PricedRow], pricing: Pricing) -> str:
    total = summaries.summarize("", rows)
    totals = total.totals
    saved = total._replace(estimate=total.estimate and summaries.cache_savings(rows, pricing))
    tokens = (
        f"{terminal.abbreviate(totals.input)} tokens in, {terminal.abbreviate(totals.output)} out"
    )
    cached_share = totals.cached / max(totals.input, 1)
    figures = [
        ("Estimated cost", summaries.format_estimate(total), "at list prices"),
        ("Requests", f"{totals.requests:,}", tokens),
        (
            "Saved by the cache",
            summaries.format_estimate(saved),
            f"{cached_share:.0%} of input was cached",
        ),
        ("Lost to throttling", _duration(totals.waited_ms), "waiting for quota"),
    ]
    cards = ""
    for title, figure, detail in figures:
        cards += f'<section><div class="quiet">{title}</div><div class="figure">{figure}</div>'
        cards += f'<div class="quiet">{detail}</div></section>'
    return f'<div class="cards">{cards}</div>'


def _cost_by_day(rows: list[PricedRow]) -> str:
    models = summaries.summarize_by(rows, "model")
    series = {model.name: min(position, SERIES_COUNT - 1) for position, model in enumerate(models)}
    lines = []
    for model in models:
        swatch = f'<rect class="s{series[model.name]}" width="10" height="10" rx="2"/>'
        name = f'<svg class="swatch" aria-hidden="true">{swatch}</svg>{_text(model.name)}'
        totals = model.totals
        cached = f"{totals.cached / max(totals.input, 1):.0%}"
        counts = [terminal.abbreviate(totals.input), cached, terminal.abbreviate(totals.output)]
        lines.append([name, f"{totals.requests:,}", *counts, summaries.format_estimate(model)])
    heading = ["Model", "Requests", "Input", "Cached", "Output", "Cost"]
    table = _table(heading, lines, optional=(1, 2, 4))
    return f"<section><h2>Cost by day and model</h2>{_chart(rows, series)}{table}</section>"


def _chart(rows: list[PricedRow], series: Mapping[str, int]) -> str:
    """Only the bars are SVG, so that the labels keep their size on a narrow screen."""
    costs: dict[str, dict[str, float]] = {}
    for each in rows:
        by_model = costs.setdefault(each.row.day, dict.fromkeys(series, 0.0))
        by_model[each.model] += each.estimate or 0
    highest = max(sum(by_model.values()) for by_model in costs.values())
    if not highest:
        return ""
    top = _round_up(highest)
    last = datetime.date.fromisoformat(max(costs))
    first = datetime.date.fromisoformat(min(costs))
    first = min(first, last - datetime.timedelta(_MIN_DAYS_DRAWN - 1))
    width = (last - first).days + 1
    shapes = [f'<line x2="{width}" y1="{y}" y2="{y}"/>' for y in (0, 50, 100)]
    for day, by_model in costs.items():
        x = (datetime.date.fromisoformat(day) - first).days + 0.12
        y = 100.0
        for model, cost in by_model.items():
            if cost:
                height = 100 * cost / top
                y -= height
                box = f'x="{x:.2f}" y="{y:.2f}" width="0.76" height="{height:.2f}"'
                tip = _text(f"{day}, {model}: ${cost:,.2f}")
                shapes.append(f'<rect class="s{series[model]}" {box}><title>{tip}</title></rect>')
    amounts = "".join(f"<span>${amount:,g}</span>" for amount in (top, top / 2, 0))
    return (
        f'<div class="chart"><div class="axis up quiet">{amounts}</div>'
        f'<svg viewBox="0 0 {width} 100" preserveAspectRatio="none" role="img" '
        f'aria-label="Cost by day">{"".join(shapes)}</svg><div></div>'
        f'<div class="axis quiet"><span>{first}</span><span>{last}</span></div></div>'
    )


def _round_up(amount: float) -> float:
    """Returns a round figure for the top of the axis, whose half is round too."""
    unit = 10.0 ** math.floor(math.log10(max(amount, 0.02)))
    return next(step * unit for step in (1, 2, 3, 4, 6, 8, 10) if step * unit >= amount)


def _costliest(rows: list[PricedRow], key: str) -> str:
    named = summaries.summarize_by(rows, key)
    if key == "session":
        named = [each for each in named if each.name not in (OTHERS, summaries.UNKNOWN)]
    lines = []
    for summary in named[:_TOP_ROWS]:
        name = _session_label(summary) if key == "session" else _text(summary.name)
        lines.append([name, f"{summary.totals.requests:,}", summaries.format_estimate(summary)])
    table = _table([key.title(), "Requests", "Cost"], lines)
    content = table if lines else '<p class="quiet">No client named a session.</p>'
    return f"<section><h2>Costliest {key}s</h2>{content}</section>"


def _session_label(summary: Summary) -> str:
    detail = _text(f"{summary.totals.project} {summary.totals.day}".strip())
    short_id = _text(summary.name[:8])
    return (
        f'<span title="{_text(summary.name)}">{short_id}</span> <span class="quiet">{detail}</span>'
    )


def _throttling(rows: list[PricedRow], quotas: Mapping[str, int]) -> str:
    deployments = summaries.summarize_by(rows, "deployment")
    throttled = [each for each in deployments if each.totals.waited_ms or each.totals.throttled]
    throttled.sort(key=lambda each: (each.totals.waited_ms, each.totals.throttled), reverse=True)
    if not throttled:
        return (
            '<section><h2>Throttling</h2><p class="quiet">No request was throttled.</p></section>'
        )
    lines = []
    for summary in throttled:
        totals = summary.totals
        quota = quotas.get(f"{totals.resource} {totals.deployment}")
        quota_text = terminal.abbreviate(quota) if quota else "unknown"
        lines.append(
            [_place(summary), quota_text, f"{totals.throttled:,}", _duration(totals.waited_ms)]
        )
    advice = f"<p>The quota to raise first is that of <b>{_place(throttled[0])}</b>.</p>"
    table = _table(["Deployment", "Tokens a minute", "429s", "Time lost"], lines, optional=(2,))
    return f"<section><h2>Throttling</h2>{table}{advice}</section>"


def _place(summary: Summary) -> str:
    resource = summary.totals.resource.partition(".services.")[0]
    return _text(f"{summary.name} on {resource}")


def _table(heading: list[str], lines: list[list[str]], optional: Sequence[int] = ()) -> str:
    """The cells are HTML. The `optional` columns are hidden on a narrow screen."""

    def row(tag: str, cells: list[str]) -> str:
        markup = ""
        for column, cell in enumerate(cells):
            style = ' class="optional"' if column in optional else ""
            markup += f"<{tag}{style}>{cell}</{tag}>"
        return f"<tr>{markup}</tr>"

    body = "".join(row("td", cells) for cells in lines)
    return f"<table>{row('th', heading)}{body}</table>"


def _duration(milliseconds: int) -> str:
    seconds = round(milliseconds / 1000)
    if seconds < 90:
        return f"{seconds} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"
