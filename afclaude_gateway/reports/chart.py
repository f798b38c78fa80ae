"""The page's chart of cost by day and model.

Only the bars are SVG, so that the labels keep their size on a narrow screen. In the SVG a day is
one unit wide, and the axis is 100 units high.
"""

from __future__ import annotations

import datetime
import math
from collections.abc import Mapping

from . import markup
from .summaries import PricedRow, format_dollars

_MIN_DAYS = 7
_MAX_DATE_LABELS = 5
_BAR_WIDTH = 0.76


def render(rows: list[PricedRow], series: Mapping[str, int]) -> str:
    """Returns the chart, or "" if nothing has a cost. `series` numbers each model's colour."""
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
        tip = markup.escape(f"{markup.short_date(day)}, {model}: {format_dollars(cost)}")
        pieces.append(f'<rect class="s{series[model]}" {box}><title>{tip}</title></rect>')
    return pieces


def _date_labels(days: list[datetime.date]) -> str:
    """Each label stands under the middle of its bar."""
    step = math.ceil(len(days) / _MAX_DATE_LABELS)
    labels = []
    for position in range(step // 2, len(days) - step // 3, step):
        left = (position + 0.5) / len(days)
        labels.append(f'<span style="left:{left:.1%}">{markup.short_date(days[position])}</span>')
    return "".join(labels)


def _axis_label(amount: float) -> str:
    return f"${amount:,.2f}".removesuffix(".00")


def _round_up(amount: float) -> float:
    """Returns a round figure for the top of the axis, whose half is round too."""
    amount = max(amount, 0.02)
    unit = 10.0 ** math.floor(math.log10(amount))
    return next(step * unit for step in (1, 2, 3, 4, 6, 8, 10, 20) if step * unit >= amount)
