"""Usage added up by one key, with its cost."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from afclaude_translation.usage import Usage

from ..state.cost import Cost
from ..system.terminal import pluralize
from . import usage_rows
from .pricing import Pricing
from .usage_rows import Row

UNKNOWN = "(unknown)"
SESSION_ID_LENGTH = 13  # for a person. Codex's ids start with the time, so fewer would collide


class PricedRow(NamedTuple):
    """A row with its underlying model and its costs. None is unknown."""

    row: Row
    model: str
    estimate: float | None
    typed_cost: float | None


class Summary(NamedTuple):
    """The rows that have one name."""

    name: str
    totals: Row
    estimate: float | None  # at list prices, of the tokens that have one
    unpriced_tokens: int
    typed_cost: float | None
    untyped_tokens: int  # those that `typed_cost` leaves out
    project: str  # the first that a row names


_NAMES: dict[str, Callable[[PricedRow], tuple[str, ...]]] = {
    "deployment": lambda priced: (priced.row.deployment, priced.row.resource),
    "model": lambda priced: (priced.model,),
    "project": lambda priced: (priced.row.project or UNKNOWN,),
    "session": lambda priced: (priced.row.session or UNKNOWN,),
    "day": lambda priced: (priced.row.day,),
}


def price(rows: Iterable[Row], pricing: Pricing) -> list[PricedRow]:
    """Returns the rows with their costs."""
    return [
        PricedRow(row, pricing.model_of(row), pricing.estimate(row), pricing.typed_cost(row))
        for row in rows
    ]


def group(rows: Iterable[PricedRow], key: str) -> dict[tuple[str, ...], list[PricedRow]]:
    """Returns the rows that belong together by a key."""
    name_of = _NAMES[key]
    groups: dict[tuple[str, ...], list[PricedRow]] = {}
    for priced in rows:
        groups.setdefault(name_of(priced), []).append(priced)
    return groups


def summarize_by(rows: Iterable[PricedRow], key: str) -> list[Summary]:
    """Returns a summary for each name: days in order, and anything else the costliest first."""
    groups = group(rows, key)
    summaries = [summarize(names[0], groups[names]) for names in sorted(groups)]
    if key != "day":
        summaries.sort(key=lambda summary: summary.estimate or 0, reverse=True)
    return summaries


def summarize(name: str, rows: Sequence[PricedRow]) -> Summary:
    """Adds up some rows."""
    unpriced = sum(each.row.input + each.row.output for each in rows if each.estimate is None)
    estimate = _sum_of_known([each.estimate for each in rows])
    if unpriced and not estimate:
        estimate = None
    totals = usage_rows.add_up([each.row for each in rows])
    typed_cost = _sum_of_known([each.typed_cost for each in rows])
    untyped = sum(each.row.input + each.row.output for each in rows if each.typed_cost is None)
    project = next((each.row.project for each in rows if each.row.project), "")
    return Summary(name, totals, estimate, unpriced, typed_cost, untyped, project)


def cache_savings(rows: Iterable[PricedRow], pricing: Pricing) -> float:
    """Returns how much more the priced rows would have cost with no prompt cache."""
    saved = 0.0
    for priced in rows:
        list_price = pricing.list_price(priced.row)
        if list_price and priced.estimate is not None:
            uncached = Usage(input=priced.row.input, output=priced.row.output)
            saved += list_price.cost(uncached) - priced.estimate
    return saved


def pauses_note(rows: Sequence[PricedRow], pricing: Pricing) -> str:
    """Returns what pauses have cost and what refreshes have saved, or "" if there were none."""
    expired = saved = spent = 0.0
    refreshes = 0
    for priced in rows:
        row = priced.row
        if row.purpose == "refresh":
            refreshes += row.successes
            spent += pricing.estimate(row, pricing.priced_model_of(row)) or 0
        elif row.expired or row.kept:
            expired += pricing.rewrite_premium(row, row.expired)
            saved += pricing.rewrite_premium(row, row.kept)
    sentences = []
    if refreshes:
        result = "gain" if saved >= spent else "loss"
        sentences.append(
            f"KeepCache spent {Cost(spent)} on {refreshes:,} "
            f"{'refresh' if refreshes == 1 else 'refreshes'} and saved {Cost(saved)}: "
            f"a {result} of {Cost(abs(saved - spent))}."
        )
    if expired:
        sentences.append(f"Prompt caches that expired in pauses cost {Cost(expired)}.")
    if expired and not pricing.keeps_caches:
        sentences.append("To keep them:\n  afclaude config set KeepCache claude")
    return " ".join(sentences)


def format_estimate(summary: Summary) -> str:
    """Returns a summary's cost for a person."""
    if summary.estimate is None:
        return "unknown"
    return f"{Cost(summary.estimate)}+" if summary.unpriced_tokens else str(Cost(summary.estimate))


def unpriced_note(rows: Iterable[PricedRow]) -> str:
    """Returns a sentence that names the models with no list price, or "" if there are none."""
    models = {each.model for each in rows if each.estimate is None and each.row.input}
    if not models:
        return ""
    names = ", ".join(sorted(models))
    return f"No list price is known for {names}. A + marks a cost that leaves out such a model."


def estimated_note(total: Summary) -> str:
    """Returns a sentence about the requests whose usage was not reported, or "" if none."""
    if not total.totals.estimated:
        return ""
    return f"The tokens of {pluralize(total.totals.estimated, 'request')} are afclaude's estimate."


def full_name_of(deployment: Summary) -> str:
    """Returns a deployment's name with that of its resource."""
    resource = deployment.totals.resource.partition(".services.")[0]
    return f"{deployment.name} on {resource}"


def _sum_of_known(costs: list[float | None]) -> float | None:
    known = [cost for cost in costs if cost is not None]
    return sum(known) if known else None
