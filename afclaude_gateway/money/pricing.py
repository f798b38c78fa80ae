"""What recorded usage costs, with the help of the settings and the learned facts."""

from __future__ import annotations

from afclaude_translation import prices
from afclaude_translation.prices import Price, Terms, TypedPrice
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

    @property
    def daily_budget(self) -> float | None:
        """The limit in US dollars, if the settings have one."""
        return self._deployments.settings.app.daily_budget_usd

    def typed_cost(self, row: Row) -> float | None:
        """Returns the cost by the `Price` in the settings, in whichever currency."""
        target = self._deployments.by_key.get(row.key)
        if target is None or target.price is None:
            return None
        if not target.price.missing_rates():  # in reports, these stand for prompts of any length
            row = row._replace(prompt_class=0)
        return self.cost_at(target.price, row)

    def cost_at(self, typed: TypedPrice, row: Row) -> float | None:
        """Returns the cost by a typed price, or None if that lacks a rate which no list gives."""
        model = self.model_of(row)
        if _rates_to_ask_for(typed, model, has_output=row.output > 0):
            return None
        return _cost_in_proportion(typed, model, row)

    def budget_cost(self, row: Row) -> Cost:
        """Returns the cost by the user's own price, else the list price, else a relative's."""
        if row.typed_cost or not (row.input or row.output):
            return Cost(row.typed_cost)
        model = self.model_of(row)
        if typed := self._billing_of(row).price:
            usd = self.cost_at(typed, row)
            if usd is None:
                return Cost(_cost_in_proportion(typed, model, row), guessed=frozenset([model]))
            return Cost(usd)
        usd = self.estimate(row, model)
        if usd is not None:
            return Cost(usd)
        if relative := prices.nearest_relative(model):
            return Cost(self.estimate(row, relative) or 0, guessed=frozenset([model]))
        return Cost(unpriced=frozenset([model]))

    def ask_for_rates(self, key: str, model: str = "", setting: str = "Models.NAME.Price") -> str:
        """Returns the words that ask for what a target's typed price lacks, or "" if nothing."""
        target = self._deployments.by_key.get(key)
        if target is None or target.billing.price is None:
            return ""
        learned = self._deployments.capabilities_of(target).model
        model = model or target.billing.model or learned or target.deployment
        missing = _rates_to_ask_for(target.billing.price, model, has_output=target.can_chat)
        if not missing:
            return ""
        lines = [
            f"The Price of {target.deployment} lacks {' and '.join(missing)}, and no list price is "
            f"known for {model}. The budget has to guess until you give that, per million tokens:"
        ]
        for rate in missing:
            lines.append(f"  afclaude config set {setting}.{rate} AMOUNT")
        return "\n".join(lines)

    def _billing_of(self, row: Row) -> Billing:
        target = self._deployments.by_key.get(row.key)
        return target.billing if target else Billing()


def _rates_to_ask_for(typed: TypedPrice, model: str, has_output: bool) -> list[str]:
    if prices.price_on_terms(model, 0, Terms()):
        return []
    return typed.missing_rates(has_output)


def _cost_in_proportion(typed: TypedPrice, model: str, row: Row) -> float:
    """A typed price is the deployment's own, so the tier and the zone do not change it."""
    usual = prices.proportions_of(model)
    price = typed.completed_by(usual, prices.proportions_of(model, row.prompt_class))
    fees = row.searches * prices.search_fee(model) * typed.factor_over(usual)
    return price.cost(row.usage, row.written_for_an_hour) + fees
