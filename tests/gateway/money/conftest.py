"""Recorded requests, as the reports take them."""

import pytest
from desk import Desk

from afclaude_gateway.money import summaries
from afclaude_gateway.money.pricing import Pricing
from afclaude_gateway.money.usage_rows import Record, row_of
from afclaude_translation import model_table, prices
from afclaude_translation.usage import Usage


@pytest.fixture
def pricing(monkeypatch):
    """Prices in which the model `dear` costs $10 a million in, $1 cached, $20 written, $100 out."""
    monkeypatch.setitem(model_table.PRICES, "dear", (10, 1, 20, None, 100))
    yield Pricing(Desk("chat").dispatcher.deployments)
    prices.list_price.cache_clear()


@pytest.fixture
def priced(pricing):
    """A function that makes the row of one request. By default it costs $1."""

    def make(day=0, **fields):
        moment = 1798027200 + day * 86400
        usual = Record(moment, "sweden.services.ai.azure.com", "main", 200, 9, Usage(100_000))
        record = usual._replace(**{"model": "dear", **fields})
        (row,) = summaries.price([row_of(record)], pricing)
        return row

    return make
