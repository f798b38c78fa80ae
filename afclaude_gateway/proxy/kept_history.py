"""Keeps a history that afclaude holds for a client within the place of its model. Pure."""

from __future__ import annotations

from afclaude_translation.model import ClientRequest
from afclaude_translation.responses import references
from afclaude_translation.signatures import ReasoningCache
from afclaude_translation.turns import TurnStore

from ..azure import places
from ..azure.places import Obstacle
from ..config.settings import Settings, Target
from ..state.deployments import Deployments


def for_targets(
    request: ClientRequest, targets: list[Target], settings: Settings, deployments: Deployments
) -> ClientRequest:
    """Returns the request, cut off from its kept history if that may not go to every target."""
    for asked in references.earlier_models(request):
        model = settings.find_model(asked, deployments.model_of) or settings.guess_model(asked)
        for target in targets:
            if not any(_may_go(source, target) for source in settings.models[model]):
                return request._replace(
                    reasoning_cache=ReasoningCache(), turn_store=TurnStore(), written_out=None
                )
    return request


def loses_its_place(old: Settings, new: Settings) -> bool:
    """Returns whether a kept history's model may be in another place under new settings.

    A history is known only by its model's name, which a new `Boundary` can give to another.
    """
    if not new.models:  # after that, the old settings are no longer known
        return True
    for name, sources in old.models.items():
        successor = new.models[new.guess_model(name)][0]
        if not any(_may_go(source, successor) for source in sources):
            return True
    return False


def _may_go(source: Target, target: Target) -> bool:
    """The client chose the other model, so only a known crossing counts."""
    obstacle = places.obstacle(source.place, target.place, must_be_sure=False)
    return obstacle not in (Obstacle.TENANT, Obstacle.BOUNDARY)
