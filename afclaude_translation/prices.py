"""What tokens cost, by a price that the user typed or by the list prices in `model_table`."""

from __future__ import annotations

import functools
import re
from typing import NamedTuple

from . import model_table
from .catalog import is_claude, is_gpt, table_name, version_of
from .usage import Usage

DATE = model_table.DATE
ROUTER = "model-router"  # its own price is only a fee, beside that of the model that it chose
TIER_FACTORS = {"priority": 2, "flex": 0.5}
_ZONE_FACTOR = 1.1
_EU_FACTOR_FROM_GPT_6 = 1.2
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

    def scaled(self, factor: float, fee: float = 0) -> Price:
        """Returns the price times a factor, with a fee on every million tokens of input."""
        hour = self.hour_cache_write and self.hour_cache_write * factor + fee
        inputs = [each * factor + fee for each in (self.input, self.cached, self.cache_write)]
        return Price(inputs[0], inputs[1], inputs[2], self.output * factor, hour)


class Terms(NamedTuple):
    """What changes a model's list price."""

    tier: str = ""
    zone: str = ""  # "EU" or "other" for a data zone
    is_routed: bool = False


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


def price_on_terms(model: str, prompt_class: int, terms: Terms) -> Price | None:
    """Returns a model's list price in a tier and a data zone, with the router's fee if any."""
    price = list_price(model, prompt_class)
    if price is None or table_name(model) == ROUTER:
        return None  # of the router, the fee alone would pass for the whole
    if terms == Terms():
        return price
    factor: float = 1 if is_claude(model) else TIER_FACTORS.get(terms.tier, 1)
    if terms.zone == "EU" and is_gpt(model) and version_of(model) >= [6]:
        factor *= _EU_FACTOR_FROM_GPT_6
    elif terms.zone and (is_claude(model) or is_gpt(model)):
        factor *= _ZONE_FACTOR
    return price.scaled(factor, model_table.PRICES[ROUTER][0] if terms.is_routed else 0)


def search_fee(model: str) -> float:
    """Returns what one web search costs, in US dollars."""
    return 0.010 if is_claude(model) else 0.014


@functools.lru_cache(maxsize=256)
def nearest_relative(model: str) -> str:
    """Returns the newest model of a model's family that has a price, or "" if there is none.

    A family is a name without its numbers. If the table has none like it, its last word goes too.
    """
    words = _family_words(model)
    while words and words != _family_words(ROUTER)[: len(words)]:
        alike = [name for name in model_table.PRICES if _family_words(name) == words]
        kin = [name for name in model_table.PRICES if _family_words(name)[: len(words)] == words]
        if kin:
            return max(
                alike or kin, key=lambda name: (version_of(name), model_table.PRICES[name][0])
            )
        words = words[:-1]
    return ""


def _family_words(model: str) -> list[str]:
    return re.findall("[a-z]+", table_name(model))
