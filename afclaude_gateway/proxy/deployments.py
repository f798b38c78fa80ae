"""What the settings and the learned facts together say about each model and target."""

from __future__ import annotations

from typing import TYPE_CHECKING

from afclaude_translation import catalog
from afclaude_translation.apis import APIS

from ..config.settings import Settings, Target
from ..net.origin import Origin
from ..storage.capabilities import Capabilities, CapabilityCache
from . import retry_policy

if TYPE_CHECKING:
    from afclaude_translation.shapes import Route


class Deployments:
    """Answers questions about the configured deployments. It asks Azure nothing."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.cache = CapabilityCache(settings.app.home)

    def capabilities_of(self, target: Target) -> Capabilities:
        """Returns what has been learned about a target."""
        return self.cache.get(target.key)

    def needs_probe(self, target: Target) -> bool:
        """Returns whether it is still unknown which API a target serves."""
        return target.api == "auto" and not self.capabilities_of(target).vendor

    def route_of(self, target: Target) -> Route | None:
        """Returns the route that Claude Code's requests take, as far as that is known."""
        if self.needs_probe(target):
            return None
        routes = retry_policy.order_routes("messages", target.api, self.capabilities_of(target))
        return routes[0] if routes else "embeddings"

    def origin_of(self, target: Target) -> Origin:
        """Returns the host that those requests go to."""
        return target.endpoint.origin_for(APIS[self.route_of(target) or "chat"].vendor)

    def model_of(self, target: Target) -> str:
        """Returns a target's underlying model, or "" if it is not known yet."""
        return target.model or self.capabilities_of(target).model

    def limits_of(self, target: Target) -> catalog.ModelLimits:
        """Returns the limits of a target's underlying model."""
        return target.limits(self.capabilities_of(target).model)

    def window_of(self, model: str) -> int:
        """Returns the largest prompt that every target of a model takes."""
        windows = [self.limits_of(target).window for target in self.settings.models[model]]
        return min(window or catalog.DEFAULT_WINDOW_TOKENS for window in windows)
