"""What tokens cost, by a price that the user typed or by the list prices in `model_table`."""

from __future__ import annotations

import functools
from typing import NamedTuple

from . import model_table
from .catalog import table_name
from .usage import Usage

DATE = model_table.DATE
_THRESHOLDS = sorted({prices[0] for prices in model_table.LONG_PROMPT_PRICES.values()})


class Price(NamedTuple):
    """What a million tokens cost."""

    input: float
    cached: float
    cache_write: float
    output: float
    hour_cache_write: float | None = None  # None if the cache's lifetime makes no difference

    def cost(self, usage: Usage, written_for_an_hour: int = 0) -> float:
        """Returns the cost of some tokens. `written_for_an_hour` is a part of `usage.written`."""
        total = max(usage.input - usage.cached - usage.written, 0) * self.input
        total += usage.cached * self.cached
        total += usage.written * self.cache_write
        total += usage.output * self.output
        if self.hour_cache_write is not None:
            total += written_for_an_hour * (self.hour_cache_write - self.cache_write)
        return total / 1e6


def size_class(prompt_tokens: int) -> int:
    """Returns the highest threshold of any model's long-prompt price that a prompt is above.

    Requests of one class have one price on every model, so their tokens can be added up.
    """
    passed = 0
    for threshold in _THRESHOLDS:
        if prompt_tokens > threshold:
            passed = threshold
    return passed


@functools.lru_cache(maxsize=1024)
def list_price(model: str, prompt_class: int = 0) -> Price | None:
    """Returns a model's price in US dollars for prompts of a `size_class`, or None if unknown."""
    name = table_name(model)
    if name not in model_table.PRICES:
        return None
    input_price, cached, cache_write, hour_cache_write, output = model_table.PRICES[name]
    cached = input_price if cached is None else cached
    cache_write = cache_write or input_price
    hour_cache_write = hour_cache_write or cache_write
    long_prices = model_table.LONG_PROMPT_PRICES.get(name)
    if long_prices is None or prompt_class < long_prices[0]:
        return Price(input_price, cached, cache_write, output, hour_cache_write)
    _, long_input, long_cached, long_output = long_prices
    factor = long_input / input_price  # the table has no long-prompt price for cache writes
    return Price(
        long_input, long_cached, cache_write * factor, long_output, hour_cache_write * factor
    )
