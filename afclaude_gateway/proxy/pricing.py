"""What recorded usage costs, with the help of the settings and the learned facts."""

from __future__ import annotations

from afclaude_translation import prices
from afclaude_translation.prices import Price

from ..storage.usage_rows import Row
from .deployments import Deployments


class Pricing:
    """Prices rows. A cost of None is unknown, which is not the same as free."""

    def __init__(self, deployments: Deployments) -> None:
        self._deployments = deployments

    def model_of(self, row: Row) -> str:
        """Returns the underlying model. Records of version 0.1 do not name it."""
        if row.model and row.model != row.deployment:
            return row.model
        target = self._deployments.by_key.get(_key_of(row))
        configured = target.model if target else ""
        return configured or self._deployments.cache.get(_key_of(row)).model or row.deployment

    def list_price(self, row: Row) -> Price | None:
        """Returns the list price that applies to a row."""
        return prices.list_price(self.model_of(row), row.prompt_class)

    def estimate(self, row: Row) -> float | None:
        """Returns the cost in US dollars at list prices."""
        price = self.list_price(row)
        return price.cost(row.usage, row.written_for_an_hour) if price else None

    def typed_cost(self, row: Row) -> float | None:
        """Returns the cost by the `Price` in the settings."""
        target = self._deployments.by_key.get(_key_of(row))
        return target.price.cost(row.usage) if target and target.price else None

    def best_cost(self, row: Row) -> float | None:
        """Returns the cost by a typed price where there is one, and else by the list price."""
        typed = row.typed_cost or self.typed_cost(row)
        return self.estimate(row) if typed is None else typed


def _key_of(row: Row) -> str:
    return f"{row.resource} {row.deployment}"
