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


# For a model of which nothing is known: output as on Claude, and a cache that saves nothing.
CAUTIOUS_PROPORTIONS = Price(input=1, cached=1, cache_write=1, output=5)


class TypedPrice(NamedTuple):
    """The rates that a user gave for a million tokens. None is left out, which is not free."""

    input: float | None = None
    cached: float | None = None
    cache_write: float | None = None
    output: float | None = None

    def missing_rates(self, has_output: bool = True) -> list[str]:
        """Returns the settings without which it is no price, unless there is a list price."""
        missing = []
        if self.input is None:
            missing.append("Input")
        if self.output is None and has_output:
            missing.append("Output")
        return missing

    def factor_over(self, listed: Price) -> float:
        """Returns how many times a list price it is: by its input, or else by another rate."""
        if self.input is not None and listed.input:
            return self.input / listed.input
        for typed_rate, listed_rate in (
            (self.output, listed.output),
            (self.cache_write, listed.cache_write),
            (self.cached, listed.cached),
        ):
            if typed_rate and listed_rate:  # that one of these is free says nothing of the others
                return typed_rate / listed_rate
        return 1

    def completed_by(self, usual: Price, for_prompt: Price) -> Price:
        """Returns the whole price, in which all that was left out has a list price's proportions.

        `usual` is the list price for short prompts, and `for_prompt` that for the prompt in hand.
        """
        factor = self.factor_over(usual)

        def rate(typed_rate: float | None, usual_rate: float, prompts_rate: float) -> float:
            if typed_rate is None:
                return factor * prompts_rate
            return typed_rate * (prompts_rate / usual_rate) if usual_rate else typed_rate

        for_an_hour = for_prompt.hour_cache_write or for_prompt.cache_write
        return Price(
            input=rate(self.input, usual.input, for_prompt.input),
            cached=rate(self.cached, usual.cached, for_prompt.cached),
            cache_write=rate(self.cache_write, usual.cache_write, for_prompt.cache_write),
            output=rate(self.output, usual.output, for_prompt.output),
            hour_cache_write=rate(self.cache_write, usual.cache_write, for_an_hour),
        )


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


def price_step(model: str) -> int | None:
    """Returns the size of prompt above which a model, or else its nearest relative, costs more."""
    name = table_name(model) if list_price(model) else nearest_relative(model)
    long_prices = model_table.LONG_PROMPT_PRICES.get(name)
    return long_prices[0] if long_prices else None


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


def proportions_of(model: str, prompt_class: int = 0) -> Price:
    """Returns the list price of a model or its nearest relative, or else cautious proportions."""
    for name in (model, nearest_relative(model)):
        if price := price_on_terms(name, prompt_class, Terms()):
            return price
    return CAUTIOUS_PROPORTIONS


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
