"""Whether a request's content may go to a target. The attempt loop asks before it sends. Pure."""

from __future__ import annotations

from afclaude_translation.catalog import is_claude
from afclaude_translation.errors import GatewayError

from ..azure import places
from ..azure.places import Obstacle
from ..config.settings import Target
from ..scheduling.failover import WRONG_PLACE
from ..state.job import Job, Purpose

_HINTS: dict[Purpose, str] = {
    "": "An earlier `setup` made this chain. To split it or keep it, run `afclaude setup`.",
    "judge": "Name a judge beside that model, with its Tenant, Sku and Region in the settings.",
}


def obstacle_for(owner: Target, target: Target, purpose: Purpose) -> Obstacle | None:
    """Returns what keeps the content of one target's conversation from another, if anything."""
    if target.key == owner.key:
        return None
    if purpose == "search":  # afclaude's own idea, so it must be sure
        searches_itself = target.api == "anthropic" or is_claude(target.model)
        return places.obstacle(
            owner.place, target.place if searches_itself else target.place.with_bing()
        )
    if purpose == "judge":  # the user named it, but not for this conversation
        source = owner.place._replace(is_on_azure=owner.place.is_on_azure is not False)
        is_projects = owner.users_billing is not None and source.resource != target.place.resource
        return places.obstacle(source, target.place, must_be_sure=source.is_narrow or is_projects)
    if not (owner.is_from_old_setup and target.is_from_old_setup):
        return None  # the user listed it
    found = places.obstacle(owner.place, target.place, must_be_sure=False)
    return found if found is Obstacle.TENANT else None


def check(job: Job, target: Target) -> None:
    """Raises GatewayError if a job may not go to a target."""
    if found := obstacle_for(job.owner, target, job.purpose):
        message = f"Nothing of the work on {job.owner} is sent to {target}, which {found.value}."
        raise GatewayError(message, _HINTS.get(job.purpose, ""), code=WRONG_PLACE)
