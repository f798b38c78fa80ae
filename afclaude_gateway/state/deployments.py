"""What the settings and the learned facts together say about each model and target."""

from __future__ import annotations

from typing import TYPE_CHECKING

from afclaude_translation import catalog, prices
from afclaude_translation.apis import APIS

from ..config.settings import Settings, Target
from ..net.origin import Origin
from ..recovery import retry_policy
from ..recovery.capabilities import Capabilities, CapabilityCache
from ..scheduling.targets import Candidate
from ..system.tables import move_to_front

if TYPE_CHECKING:
    from afclaude_translation.shapes import Route


class Deployments:
    """Answers questions about the configured deployments. It asks Azure nothing."""

    def __init__(self, settings: Settings) -> None:
        self.cache = CapabilityCache(settings.app.home)
        self.open_origins: dict[str, Origin] = {}  # for a resource whose usual host is closed
        self.use(settings)

    def use(self, settings: Settings) -> None:
        """Takes new settings."""
        self.settings = settings
        # What a boundary leaves out was used before, and keeps its price.
        self.by_key = {target.key: target for target in [*settings.unconfined, *settings.targets]}
        chains = [settings.unconfined, *settings.models.values()]
        for chain in chains:  # a target that is listed twice may have a Price only once
            self.by_key |= {target.key: target for target in chain if target.price}

    def capabilities_of(self, target: Target) -> Capabilities:
        """Returns what has been learned about a target."""
        return self.cache.get(target.key)

    def needs_probe(self, target: Target) -> bool:
        """Returns whether it is still unknown which API, or which model, a target serves."""
        # Responses may not name the model, and the budget does not take a project's word for it.
        needs_model = target.api in ("openai", "responses") and not target.billing.model
        is_unknown = target.api == "auto" or (needs_model and target.users_billing is not None)
        return is_unknown and not self.capabilities_of(target).vendor

    def route_of(self, target: Target) -> Route | None:
        """Returns the route that Claude Code's requests take, as far as that is known."""
        if self.needs_probe(target):
            return None
        return retry_policy.order_routes(target.dialect, target.api, self.capabilities_of(target))[
            0
        ]

    def may_be_claude(self, target: Target) -> bool:
        """Returns whether a target is Claude, or has not yet shown what it is."""
        if route := self.route_of(target):
            return route == "messages"
        return not self.model_of(target) or catalog.is_claude(self.model_of(target))

    def origin_of(self, target: Target) -> Origin:
        """Returns the host that those requests go to."""
        return self.origins_of(target, self.route_of(target) or "chat")[0]

    def origins_of(self, target: Target, route: Route) -> list[Origin]:
        """Returns the hosts of a route, with the one that last let a request in first."""
        origins = target.endpoint.origins_for(APIS[route].vendor)
        open_origin = self.open_origins.get(target.endpoint.identity)
        return move_to_front(origins, open_origin)

    def model_of(self, target: Target) -> str:
        """Returns a target's underlying model, or "" if it is not known yet."""
        return target.model or self.capabilities_of(target).model

    def limits_of(self, target: Target) -> catalog.ModelLimits:
        """Returns the limits of a target's underlying model."""
        return target.limits(self.capabilities_of(target).model)

    def window_of(self, model: str) -> int:
        """Returns the largest prompt that every target of a model takes."""
        return self.smallest_window(self.settings.models[model])

    def smallest_window(self, targets: list[Target]) -> int:
        """Returns the largest prompt that a chain takes. A fallback counts only if its is known."""
        first, *fallbacks = [self.limits_of(target).window for target in targets]
        return min([first or catalog.DEFAULT_WINDOW_TOKENS, *filter(None, fallbacks)])

    def compaction_point(self, model: str, wanted: int | None) -> int:
        """Returns the window that a client should fill: as wanted, or else up to a price step."""
        underlying = self.model_of(self.settings.models[model][0])
        if wanted is None and not catalog.is_claude(underlying):
            wanted = prices.price_step(underlying)
        return min(self.window_of(model), wanted or self.window_of(model))

    def candidates_for(self, targets: list[Target]) -> list[Candidate]:
        """Returns a model's targets as the scheduler sees them."""
        first = targets[0]
        candidates: dict[str, Candidate] = {}
        for target in targets:
            is_claude = self.route_of(target) == "messages"
            is_balanced = first.routing == target.routing == "balanced"
            candidate = Candidate(
                key=target.key,
                tokens_per_minute=target.tokens_per_minute,
                is_claude=is_claude,
                is_balanced=is_balanced and self._has_same_model(first, target),
                pool=self._pool_of(target) if is_claude else "",
                name=str(target),
            )
            candidates.setdefault(target.key, candidate)
        return list(candidates.values())

    def _has_same_model(self, one: Target, other: Target) -> bool:
        for target in (one, other):
            # A response of the Responses API names the deployment instead of the model.
            model = self.model_of(target)
            is_a_name = model == target.deployment and not catalog.limits_of(model).window
            if not model or (is_a_name and not target.model):
                return one.deployment.lower() == other.deployment.lower()
        return catalog.base_name(self.model_of(one)) == catalog.base_name(self.model_of(other))

    def _pool_of(self, target: Target) -> str:
        """A Claude model has one quota for a subscription's Global, or each zone's, deployments."""
        account = target.sign_in.subscription or target.endpoint.resource
        if not account or target.boundary is None:
            return ""
        return f"{account} {self.model_of(target)} {target.boundary}"
