"""What recorded usage costs, with the help of the settings and the learned facts."""

from __future__ import annotations

from afclaude_translation import prices
from afclaude_translation.prices import Price, Terms
from afclaude_translation.usage import Usage

from ..config.settings import Billing
from ..state.cost import Cost
from ..state.deployments import Deployments
from .usage_rows import Row


class Pricing:
    """Prices rows. A cost of None is unknown, which is not the same as free."""

    def __init__(self, deployments: Deployments) -> None:
        self._deployments = deployments

    def model_of(self, row: Row) -> str:
        """Returns the underlying model. Records of version 0.1 do not name it."""
        if row.model and row.model != row.deployment:
            return row.model
        configured = self._billing_of(row).model
        return configured or self._deployments.cache.get(row.key).model or row.deployment

    def list_price(self, row: Row, model: str = "") -> Price | None:
        """Returns the list price that applies to a row, or that would on another model."""
        terms = Terms(row.tier, row.zone, row.is_routed)
        return prices.price_on_terms(model or self.model_of(row), row.prompt_class, terms)

    def estimate(self, row: Row, model: str = "") -> float | None:
        """Returns the cost in US dollars at list prices."""
        model = model or self.model_of(row)
        price = self.list_price(row, model)
        if price is None:
            return None
        fees = row.searches * prices.search_fee(model) if row.searches else 0
        return price.cost(row.usage, row.written_for_an_hour) + fees

    def priced_model_of(self, row: Row) -> str:
        """Returns a row's model if it has a list price, or else its nearest relative."""
        model = self.model_of(row)
        return model if prices.list_price(model) else prices.nearest_relative(model)

    def rewrite_premium(self, row: Row, tokens: int) -> float:
        """Returns how much more some of a row's tokens cost to write to the cache than to read."""
        price = self.list_price(row, self.priced_model_of(row))
        if price is None:
            return 0
        for_an_hour = tokens * row.written_for_an_hour // max(row.written, 1)
        written = price.cost(Usage(input=tokens, written=tokens), for_an_hour)
        return written - price.cost(Usage(input=tokens, cached=tokens))

    @property
    def keeps_caches(self) -> bool:
        """Whether KeepCache is on for any target."""
        return any(target.keeps_cache for target in self._deployments.by_key.values())

    def typed_cost(self, row: Row) -> float | None:
        """Returns the cost by the `Price` in the settings, in whichever currency."""
        target = self._deployments.by_key.get(row.key)
        return target.price.cost(row.usage) if target and target.price else None

    def budget_cost(self, row: Row) -> Cost:
        """Returns the cost by the user's own price, else the list price, else a relative's."""
        if row.typed_cost or not (row.input or row.output):
            return Cost(row.typed_cost)
        if typed := self._billing_of(row).price:
            return Cost(typed.cost(row.usage))
        model = self.model_of(row)
        usd = self.estimate(row, model)
        if usd is not None:
            return Cost(usd)
        if relative := prices.nearest_relative(model):
            return Cost(self.estimate(row, relative) or 0, guessed=frozenset([model]))
        return Cost(unpriced=frozenset([model]))

    def _billing_of(self, row: Row) -> Billing:
        target = self._deployments.by_key.get(row.key)
        return target.billing if target else Billing()
