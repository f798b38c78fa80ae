"""Writes the table of model limits and list prices.

    python scripts/build_model_table.py FACTS.csv DATE

DATE is the day on which the facts were collected, as in 2026-12-26. The columns of FACTS.csv are
model, max_input, max_output, images and reasons ("yes" or empty), retires, and dollars per million
tokens in usd_input, usd_cached, usd_cache_write, usd_cache_write_1h and usd_output. Past long_above
tokens, usd_long_input, usd_long_cached and usd_long_output apply.
"""

import csv
import datetime
import re
import sys
from pathlib import Path

TABLE = Path(__file__).resolve().parent.parent / "afclaude_translation" / "model_table.py"
PRICE_COLUMNS = ("usd_input", "usd_cached", "usd_cache_write", "usd_cache_write_1h", "usd_output")
LONG_PRICE_COLUMNS = ("long_above", "usd_long_input", "usd_long_cached", "usd_long_output")
TEMPLATE = '''\
"""Limits and list prices of the models that Azure offers. Read it through `catalog`.

Written by scripts/build_model_table.py; do not edit it. The facts come from the model table of
LiteLLM (MIT licence), corrected by the vendors' own lists. None means that no value is known.
"""

from __future__ import annotations

DATE = "{date}"

# Input tokens, output tokens, whether it takes images, whether it reasons, date of retirement.
LIMITS: dict[str, tuple[int | None, int | None, bool, bool, str]] = {{
{limits}
}}

# US dollars per million tokens: input, cache read, cache write, one-hour cache write, output.
PRICES: dict[str, tuple[float, float | None, float | None, float | None, float]] = {{
{prices}
}}

# The prompt size above which higher prices apply, then those of input, cache read and output.
LONG_PROMPT_PRICES: dict[str, tuple[int, float, float, float]] = {{
{long_prices}
}}
'''


def number(cell: str):
    if not cell:
        return None
    return float(cell) if "." in cell else int(cell)


def without_repeats(rows: list[dict]) -> list[dict]:
    """Leaves out a dated version that has the same facts as the name without the date."""
    by_name = {row["model"]: row for row in rows}
    kept = []
    for row in rows:
        base = re.sub(r"-\d{4}-\d\d-\d\d$", "", row["model"])
        is_repeat = base != row["model"] and by_name.get(base) == row | {"model": base}
        if not is_repeat:
            kept.append(row)
    return kept


def entry(row: dict, values: list) -> str:
    return f"    {row['model']!r}: {tuple(values)!r},".replace("'", '"')


def render(rows: list[dict], date: str) -> str:
    limits, prices, long_prices = [], [], []
    for row in without_repeats(rows):
        sizes = [number(row["max_input"]), number(row["max_output"])]
        abilities = [row["images"] == "yes", row["reasons"] == "yes"]
        limits.append(entry(row, [*sizes, *abilities, row["retires"]]))
        if row["usd_input"] and row["usd_output"]:
            prices.append(entry(row, [number(row[column]) for column in PRICE_COLUMNS]))
        if row["long_above"]:
            long_prices.append(entry(row, [number(row[column]) for column in LONG_PRICE_COLUMNS]))
    return TEMPLATE.format(
        date=date,
        limits="\n".join(limits),
        prices="\n".join(prices),
        long_prices="\n".join(long_prices),
    )


def main() -> None:
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    date = datetime.date.fromisoformat(sys.argv[2])
    with open(sys.argv[1], newline="", encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    TABLE.write_text(render(rows, date.isoformat()), encoding="utf-8")


if __name__ == "__main__":
    main()
