"""Which price applies to recorded usage."""

import json

import pytest
from desk import Desk

from afclaude_gateway.azure import places
from afclaude_gateway.config import boundary
from afclaude_gateway.money.pricing import Pricing
from afclaude_gateway.money.usage_rows import Record, row_of
from afclaude_gateway.state.cost import Cost
from afclaude_translation import prices
from afclaude_translation.usage import Usage

USAGE = Usage(input=100_000)
AT_LIST_PRICE = prices.list_price("gpt-4o").cost(USAGE)
TYPED = {"Foundry__Price": '{"Input": 70, "Output": 1}'}


def pricing_with(**variables):
    return Pricing(Desk("chat", "ember", **variables).dispatcher.deployments)


def row(usage=USAGE, **fields):
    return row_of(Record(1798000000, "https://desk.test", "ember", 200, 9, usage, **fields))


def test_a_typed_price_changes_the_cost_and_not_the_estimate():
    pricing = pricing_with(**TYPED)
    assert pricing.estimate(row(model="gpt-4o")) == AT_LIST_PRICE
    assert pricing.typed_cost(row(model="gpt-4o")) == pytest.approx(7)
    assert pricing.budget_cost(row(model="gpt-4o")).usd == pytest.approx(7)


def test_a_deployment_that_a_boundary_leaves_out_keeps_its_price():
    deployments = Desk("chat", "ember", **TYPED).dispatcher.deployments
    deployments.use(boundary.confine(deployments.settings, [places.parse_boundary("eu", [])]))
    pricing = Pricing(deployments)
    assert pricing.typed_cost(row(model="gpt-4o")) == pytest.approx(7)


def test_a_typed_price_of_zero_is_a_price():
    pricing = pricing_with(Foundry__Price='{"Input": 0, "Output": 0}')
    assert pricing.budget_cost(row(model="gpt-4o")) == Cost(0)


def test_another_gateways_typed_price_comes_with_its_record():
    assert pricing_with().budget_cost(row(model="gpt-4o", typed_cost=3)).usd == 3


def test_an_unknown_model_has_no_cost_rather_than_zero():
    assert pricing_with().budget_cost(row(model="house-model")).unpriced == {"house-model"}


@pytest.mark.parametrize("recorded", ["", "ember"], ids=["released record", "deployment's name"])
def test_the_settings_name_the_model_of_a_record_that_does_not(recorded):
    assert pricing_with(Foundry__Model="gpt-4o").estimate(row(model=recorded)) == AT_LIST_PRICE


def test_a_record_keeps_its_model_when_the_deployment_gets_another():
    assert pricing_with(Foundry__Model="gpt-5").estimate(row(model="gpt-4o")) == AT_LIST_PRICE


@pytest.mark.parametrize(
    "model, relative",
    [("claude-sonnet-9", "claude-sonnet-5-6"), ("claude-haiku-6-20270101", "claude-haiku-5-5")],
)
def test_the_budget_guesses_from_the_newest_relative_and_the_estimate_does_not(model, relative):
    pricing = pricing_with()
    assert pricing.budget_cost(row(model=model)) == Cost(
        pricing.estimate(row(model=relative)), guessed={model}
    )
    assert pricing.estimate(row(model=model)) is None


@pytest.mark.parametrize(
    "model, terms, factor",
    [
        ("gpt-5.6-sol", {"tier": "priority"}, 2),
        ("gpt-5.6-sol", {"tier": "flex"}, 0.5),
        ("gpt-5.6-sol", {"zone": "EU"}, 1.1),
        ("gpt-6.1-terra", {"zone": "EU"}, 1.2),
        ("gpt-6.1-terra", {"zone": "other", "tier": "priority"}, 2.2),
        ("claude-sonnet-5-6", {"zone": "other"}, 1.1),
    ],
)
def test_the_tier_and_the_zone_change_the_price(model, terms, factor):
    pricing = pricing_with()
    usual = pricing.estimate(row(model=model))
    assert pricing.estimate(row(model=model, **terms)) == pytest.approx(factor * usual)


MIXED = Usage(input=100_000, cached=50_000, written=30_000, output=10_000)


@pytest.mark.parametrize(
    "model, typed, factor",
    [
        ("claude-opus-5-5", {"Input": 2}, 0.5),
        ("claude-opus-5-5", {"Output": 30}, 1.5),
        ("claude-opus-5-5", {"CacheWrite": 10}, 2),
        ("claude-opus-5-5", {"Input": 2, "Output": 10}, 0.5),
        ("claude-opus-5-5", {"Input": 2, "Cached": 0.1, "CacheWrite": 2.5, "Output": 10}, 0.5),
        ("gpt-5.6-sol", {"Input": 1.6}, 0.4),
        ("gpt-5.6-sol", {"Input": 1.6, "Output": 8}, 0.4),
    ],
)
@pytest.mark.parametrize(
    "fields",
    [{}, {"written_for_an_hour": 30_000}, {"usage": MIXED._replace(input=10**6)}, {"searches": 9}],
    ids=["plain", "an hour's cache", "a long prompt", "searches"],
)
def test_what_is_left_out_of_a_price_follows_the_list_price(model, typed, factor, fields):
    pricing = pricing_with(Foundry__Price=json.dumps(typed))
    used = row(model=model, **{"usage": MIXED, **fields})
    assert pricing.budget_cost(used) == Cost(pytest.approx(factor * pricing.estimate(used)))


@pytest.mark.parametrize("typed", [{"Cached": 0}, {"Output": 0}])
def test_one_free_rate_does_not_make_input_free(typed):
    pricing = pricing_with(Foundry__Price=json.dumps(typed))
    assert pricing.budget_cost(row(model="gpt-4o")).usd == AT_LIST_PRICE


@pytest.mark.parametrize("typed, cost", [({"Input": 2}, 4), ({"Input": 2, "Output": 10}, 2)])
def test_reports_take_only_a_price_with_both_rates_for_prompts_of_any_length(typed, cost):
    pricing = pricing_with(Foundry__Price=json.dumps(typed))
    assert pricing.typed_cost(row(model="gpt-5.6-sol", usage=Usage(10**6))) == cost


def test_with_no_list_price_a_missing_rate_is_unknown_and_the_budget_guesses():
    pricing = pricing_with(Foundry__Price='{"Input": 2}')
    used = row(model="house-model", usage=Usage(output=10**6))
    assert pricing.typed_cost(used) is None
    assert pricing.budget_cost(used) == Cost(10, guessed={"house-model"})
    assert pricing.budget_cost(row(model="house-model")) == Cost(0.2)  # as of embeddings
