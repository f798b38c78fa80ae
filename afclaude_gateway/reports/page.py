"""Usage as one self-contained page. It has no script, and fetches nothing."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from afclaude_translation import prices

from ..proxy.pricing import Pricing
from ..storage.usage_rows import OTHERS
from ..system.terminal import abbreviate, pluralize
from . import chart, markup, summaries
from .markup import escape
from .page_style import SERIES_COUNT, STYLE
from .summaries import PricedRow, Summary, format_estimate

_TOP_ROWS = 6
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_NO_DATA = (
    "<p>No request has been recorded in this period.</p>"
    '<p class="quiet">Usage is recorded whenever a client works through afclaude.</p>'
)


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
    footer = "".join(f"<p>{escape(note)}</p>" for note in [*warnings, *_notes(rows)])
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<title>Azure AI Foundry usage</title>
<style>{STYLE}</style>
<h1>Azure AI Foundry usage</h1>
{"".join(parts)}
<footer>{footer}</footer>
</html>
"""


def _period(rows: list[PricedRow]) -> str:
    days = sorted({priced.row.day for priced in rows})
    if len(days) == 1:
        return markup.long_date(days[0])
    return f"{markup.long_date(days[0])} to {markup.long_date(days[-1])}"


def _notes(rows: list[PricedRow]) -> list[str]:
    if not rows:
        return []
    notes = [
        f"Costs are estimates in US dollars, at the list prices of {markup.long_date(prices.DATE)}."
        " Your agreement or provisioned capacity can make the bill differ."
    ]
    notes.append(summaries.unpriced_note(rows))
    notes.append(summaries.estimated_note(summaries.summarize("", rows)))
    return list(filter(None, notes))


def _headline_figures(rows: list[PricedRow], total: Summary, pricing: Pricing) -> str:
    totals = total.totals
    day_count = len({priced.row.day for priced in rows})
    savings = None if total.estimate is None else summaries.cache_savings(rows, pricing)
    cards = [
        _card(
            "Estimated cost",
            format_estimate(total),
            f"{pluralize(day_count, 'day')} of use",
        ),
        _card(
            "Requests",
            f"{totals.requests:,}",
            f"{abbreviate(totals.input)} tokens in, {abbreviate(totals.output)} out",
        ),
        _card(
            "Saved by caching",
            format_estimate(total._replace(estimate=savings)),
            f"{_cached_share(total)} of input was cached",
        ),
        _card("Lost to throttling", _duration(totals.waited_ms), "spent waiting for quota"),
    ]
    return f'<div class="cards">{"".join(cards)}</div>'


def _card(title: str, figure: str, detail: str) -> str:
    lines = [markup.quiet(title), f'<span class="figure">{escape(figure)}</span>']
    return f"<section>{''.join(lines)}{markup.quiet(detail)}</section>"


def _cost_by_model(rows: list[PricedRow], total: Summary) -> str:
    series = {}
    lines = []
    for position, model in enumerate(summaries.summarize_by(rows, "model")):
        series[model.name] = min(position, SERIES_COUNT - 1)
        swatch = f'<rect class="s{series[model.name]}" width="10" height="10" rx="2"/>'
        line = [
            f'<svg class="swatch" aria-hidden="true">{swatch}</svg>{escape(model.name)}',
            f"{model.totals.requests:,}",
            abbreviate(model.totals.input),
            _cached_share(model),
            abbreviate(model.totals.output),
            _cost_share(model, total),
            _cost(model),
        ]
        lines.append(line)
    heading = ["Model", "Requests", "Input", "Cached", "Output", "Share", "Cost"]
    table = markup.table(heading, lines, optional=("Requests", "Input", "Cached", "Output"))
    return markup.section("Cost by day and model", chart.render(rows, series), table)


def _pauses(rows: list[PricedRow], pricing: Pricing) -> str:
    note, _, command = escape(summaries.pauses_note(rows, pricing)).partition("\n")
    return markup.section("Pauses", f"<p>{note}<code>{command}</code></p>") if note else ""


def _costliest_projects(rows: list[PricedRow], total: Summary) -> str:
    projects = summaries.summarize_by(rows, "project")
    lines = []
    for project in projects[:_TOP_ROWS]:
        lines.append([escape(project.name), _cost_share(project, total), _cost(project)])
    table = markup.table(["Project", "Share", "Cost"], lines)
    return markup.section("Costliest projects", table, _how_many(len(projects), "project"))


def _costliest_sessions(rows: list[PricedRow]) -> str:
    named = [priced for priced in rows if priced.row.session not in ("", OTHERS)]
    sessions = summaries.summarize_by(named, "session")
    if not sessions:
        return markup.section("Costliest sessions", markup.quiet("No client named a session."))
    lines = []
    for session in sessions[:_TOP_ROWS]:
        short_id = markup.quiet(escape(session.name[: summaries.SESSION_ID_LENGTH]))
        label = f'<span title="{escape(session.name)}">{escape(session.project)} {short_id}</span>'
        lines.append([label, markup.long_date(session.totals.day), _cost(session)])
    table = markup.table(["Session", "Started", "Cost"], lines, optional=("Started",))
    return markup.section("Costliest sessions", table, _how_many(len(sessions), "session"))


def _how_many(count: int, noun: str) -> str:
    if count <= _TOP_ROWS:
        return ""
    return f'<p class="quiet">The first {_TOP_ROWS} of {count:,} {noun}s.</p>'


def _throttling(rows: list[PricedRow], quotas: Mapping[str, int]) -> str:
    affected = [priced for priced in rows if priced.row.waited_ms or priced.row.throttled]
    deployments = summaries.summarize_by(affected, "deployment")
    if not deployments:
        return markup.section("Throttling", markup.quiet("No request was throttled."))
    deployments.sort(key=lambda each: (each.totals.waited_ms, each.totals.throttled), reverse=True)
    lines = []
    for deployment in deployments:
        totals = deployment.totals
        quota = quotas.get(f"{totals.resource} {totals.deployment}")
        line = [
            escape(summaries.full_name_of(deployment)),
            abbreviate(quota) if quota else "unknown",
            f"{totals.throttled:,}",
            _duration(totals.waited_ms),
        ]
        lines.append(line)
    worst = escape(summaries.full_name_of(deployments[0]))
    advice = f'<p class="advice">The quota to raise first is that of <b>{worst}</b>.</p>'
    heading = ["Deployment", "Tokens a minute", "Requests refused", "Time lost"]
    table = markup.table(heading, lines, optional=("Tokens a minute", "Requests refused"))
    return markup.section("Throttling", advice, table)


def _cost(summary: Summary) -> str:
    return f"<b>{escape(format_estimate(summary))}</b>"


def _cost_share(part: Summary, total: Summary) -> str:
    if part.estimate is None or not total.estimate:
        return "-"
    return f"{part.estimate / total.estimate:.0%}"


def _cached_share(summary: Summary) -> str:
    return f"{summary.totals.cached / max(summary.totals.input, 1):.0%}"


def _duration(milliseconds: int) -> str:
    seconds = round(milliseconds / 1000)
    if seconds < 90:
        return f"{seconds} s"
    if seconds < 90 * 60:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h"
