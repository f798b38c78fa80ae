"""List prices, and the cost of tokens."""

import pytest

from afclaude_translation import model_table, prices
from afclaude_translation.prices import Price
from afclaude_translation.usage import Usage

MILLION = 10**6


def test_each_kind_of_token_is_paid_once_at_its_own_price():
    price = Price(input=3, cached=0.3, cache_write=4, output=15, hour_cache_write=6)
    usage = Usage(input=10 * MILLION, cached=5 * MILLION, written=3 * MILLION, output=MILLION)
    assert price.cost(usage) == pytest.approx(2 * 3 + 5 * 0.3 + 3 * 4 + 15)
    assert price.cost(usage, MILLION) == pytest.approx(2 * 3 + 5 * 0.3 + 2 * 4 + 6 + 15)


def test_counts_that_contradict_each_other_give_no_refund():
    assert Price(3, 0, 0, 0).cost(Usage(input=10, cached=MILLION)) == 0


def test_a_model_is_found_in_any_case_and_with_a_version_date():
    price = prices.list_price("claude-haiku-4-5")
    assert price.cached < price.input < price.cache_write < price.hour_cache_write < price.output
    assert prices.list_price("Claude-Haiku-4-5-20251001") == price


@pytest.mark.parametrize("model", ["", "house-model", "gpt-4o-contoso", "claude-sonnet-99"])
def test_an_unknown_model_has_no_price_and_not_a_relatives(model):
    assert prices.list_price(model) is None


def test_without_a_price_for_the_cache_its_tokens_cost_as_input_does():
    price = prices.list_price("mistral-large-3")
    assert price.cached == price.cache_write == price.input


@pytest.mark.parametrize("model", model_table.LONG_PROMPT_PRICES)
def test_the_higher_price_starts_one_token_past_the_threshold(model):
    threshold, *long_prices = model_table.LONG_PROMPT_PRICES[model]
    usual = prices.list_price(model)
    assert prices.list_price(model, prices.size_class(threshold)) == usual
    higher = prices.list_price(model, prices.size_class(threshold + 1))
    assert [higher.input, higher.cached, higher.output] == long_prices
    assert higher.cache_write / usual.cache_write == pytest.approx(higher.input / usual.input)


def test_no_listed_model_is_free():
    free = [model for model in model_table.PRICES if not prices.list_price(model).input]
    assert free == []
