"""Usage added up by one key, with its cost."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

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
    failed: int  # requests, without repaired refusals and afclaude's own upkeep
    judge_estimate: float | None  # a part of `estimate`
    first_day: str
    last_day: str


class Pauses(NamedTuple):
    """What the pauses of a period came to, in US dollars."""

    refreshes: int
    spent: float  # on those
    saved: float  # by those, before their cost
    expired: float  # the cost of the caches that were not kept

    @property
    def gain(self) -> float:
        """The saving less the cost, in whole cents, so that the three add up as shown."""
        return round(self.saved, 2) - round(self.spent, 2)


_NAMES: dict[str, Callable[[PricedRow], tuple[str, ...]]] = {
    "deployment": lambda priced: (priced.row.deployment, priced.row.resource),
    "model": lambda priced: (priced.model,),
    "project": lambda priced: (priced.row.project or UNKNOWN,),
    "session": lambda priced: (priced.row.session or UNKNOWN,),
    "day": lambda priced: (priced.row.day,),
    "month": lambda priced: (priced.row.day[: len("2026-01")],),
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
    """Returns a summary for each name: dates in order, and anything else the costliest first."""
    groups = group(rows, key)
    summaries = [summarize(names[0], groups[names]) for names in sorted(groups)]
    if key not in ("day", "month"):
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
    work = [each.row for each in rows if each.row.purpose not in usage_rows.UPKEEP]
    judges_estimates = [each.estimate for each in rows if each.row.purpose == "judge"]
    days = [each.row.day for each in rows]
    return Summary(
        name=name,
        totals=totals,
        estimate=estimate,
        unpriced_tokens=unpriced,
        typed_cost=typed_cost,
        untyped_tokens=untyped,
        project=project,
        failed=max(sum(row.failures - row.repaired for row in work), 0),
        judge_estimate=_sum_of_known(judges_estimates or [0]),
        first_day=min(days),
        last_day=max(days),
    )


def add_up_pauses(rows: Iterable[PricedRow], pricing: Pricing) -> Pauses:
    """Returns what pauses and refreshes came to. What the client's own cache saves is left out."""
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
    return Pauses(refreshes, spent, saved, expired)


def pauses_note(rows: Sequence[PricedRow], pricing: Pricing) -> str:
    """Returns what pauses have cost and what refreshes have saved, or "" if there were none."""
    pauses = add_up_pauses(rows, pricing)
    refreshes, spent, saved, expired = pauses
    sentences = []
    if refreshes:
        result = "gain" if saved >= spent else "loss"
        sentences.append(
            f"KeepCache spent {Cost(spent)} on {refreshes:,} "
            f"{'refresh' if refreshes == 1 else 'refreshes'} and saved {Cost(saved)}: "
            f"a {result} of {Cost(abs(pauses.gain))}."
        )
    if expired:
        sentences.append(f"Prompt caches that expired in pauses cost {Cost(expired)}.")
    if expired and not pricing.keeps_caches:
        sentences.append("To keep them:\n  afclaude config set KeepCache claude")
    return " ".join(sentences)


def judges_part(rows: Iterable[PricedRow]) -> Summary | None:
    """Returns what the judge of auto mode used, or None if it was never asked."""
    judged = [priced for priced in rows if priced.row.purpose == "judge"]
    return summarize("judge", judged) if judged else None


def judge_note(rows: Sequence[PricedRow]) -> str:
    """Returns a sentence about the judge's share of the cost, or "" if it was never asked."""
    judge = judges_part(rows)
    if judge is None:
        return ""
    requests = pluralize(judge.totals.requests, "request")
    if judge.estimate is None:
        return f"The judge for auto mode took {requests}, whose cost is unknown."
    share = format_share(judge, summarize("", rows))
    return f"The judge for auto mode took {requests} and {format_estimate(judge)}: {share} of all."


def spent_by_day(rows: Iterable[PricedRow], pricing: Pricing) -> dict[str, Cost]:
    """Returns each day's cost as the budget counts it, which is by the user's own prices."""
    spent: dict[str, Cost] = {}
    for priced in rows:
        day = priced.row.day
        spent[day] = spent.get(day, Cost()).plus(pricing.budget_cost(priced.row))
    return spent


def days_at_budget(spent: Mapping[str, Cost], budget: float) -> str:
    """Returns on how many days the present budget would have been reached."""
    count = sum(cost.usd >= budget for cost in spent.values())
    return f"reached on {count} of {pluralize(len(spent), 'day')}"


def budget_note(rows: Iterable[PricedRow], pricing: Pricing, today: str) -> str:
    """Returns how the days compare with the budget, or "" if there is none."""
    budget = pricing.daily_budget
    if budget is None:
        return ""
    spent = spent_by_day(rows, pricing)
    note = f"The daily budget is {Cost(budget)}, {days_at_budget(spent, budget)}."
    if today in spent:
        note += f" Spent today: {spent[today]}."
    return note


def format_share(part: Summary, total: Summary) -> str:
    """Returns a part of the cost as a percentage, or a dash if that is unknown."""
    if part.estimate is None or not total.estimate:
        return "-"
    return f"{part.estimate / total.estimate:.0%}"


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
