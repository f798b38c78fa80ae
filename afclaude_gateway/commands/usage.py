"""`afclaude usage`: the usage log, by deployment and by day."""

from __future__ import annotations

import argparse
import json
import time
from collections import Counter

from afclaude_translation.jsonutil import JSON

from ..config import loader
from ..config.settings import Price
from ..storage.usage_log import Record, UsageLog
from ..system import terminal

_DAYS_SHOWN = 30
_BAR_WIDTH = 56


async def run(options: argparse.Namespace) -> int:
    loaded = loader.load(options.config)
    prices = {
        (each.endpoint.identity, each.deployment): each.price
        for chain in loaded.models.values()
        for each in chain
        if each.price
    }
    groups: dict[tuple[str, str], list[Record]] = {}
    days: Counter[str] = Counter()
    for record in UsageLog(loaded.app.home).records():
        groups.setdefault((record.resource, record.deployment), []).append(record)
        days[time.strftime("%Y-%m-%d", time.localtime(record.time))] += (
            record.usage.input + record.usage.output
        )
    rows = [_row(records, prices.get(key)) for key, records in sorted(groups.items())]
    if options.json:
        print(json.dumps(rows, indent=2))
    elif not rows:
        print("No request has been recorded yet.")
    else:
        print(_table(rows), "\nTokens by day", sep="\n")
        for day in sorted(days)[-_DAYS_SHOWN:]:
            print(
                f"{day}  {terminal.abbreviate(days[day]):>7}  {'#' * -(-days[day] * _BAR_WIDTH // max(*days.values(), 1))}"
            )
    return 0


def _row(records: list[Record], price: Price | None) -> JSON:
    times = sorted(record.milliseconds for record in records if record.status == 200)
    return {
        "deployment": records[0].deployment,
        "resource": records[0].resource,
        "requests": len(records),
        "failures": sum(record.status not in (200, 499) for record in records),
        "input_tokens": sum(record.usage.input for record in records),
        "cached_tokens": sum(record.usage.cached for record in records),
        "output_tokens": sum(record.usage.output for record in records),
        "median_ms": times[len(times) // 2] if times else None,
        "cost": round(sum(record.cost(price) for record in records), 6) if price else None,
    }


def _table(rows: list[JSON]) -> str:
    namesakes = Counter(row["deployment"] for row in rows)
    lines: list[tuple[object, ...]] = [
        ("Deployment", "Requests", "Failed", "Input", "Cached", "Output", "Median", "Cost")
    ]
    for row in rows:
        name = row["deployment"] + f" on {row['resource'].partition('.services.')[0]}" * (
            namesakes[row["deployment"]] > 1
        )
        cached = f"{row['cached_tokens'] / row['input_tokens']:.0%}" if row["input_tokens"] else "-"
        median = "-" if row["median_ms"] is None else f"{row['median_ms'] / 1000:.1f} s"
        tokens = (
            terminal.abbreviate(row["input_tokens"]),
            cached,
            terminal.abbreviate(row["output_tokens"]),
        )
        lines.append(
            (
                name,
                row["requests"],
                row["failures"],
                *tokens,
                median,
                "-" if row["cost"] is None else f"{row['cost']:.2f}",
            )
        )
    return terminal.table(lines, first_number_column=1)
