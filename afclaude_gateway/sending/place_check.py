"""Whether a request's content may go to a target. The attempt loop asks before it sends. Pure."""

from __future__ import annotations

from afclaude_translation.adjustments import paths
from afclaude_translation.catalog import is_claude
from afclaude_translation.errors import GatewayError
from afclaude_translation.jsonutil import JSON

from ..azure import places
from ..azure.places import Obstacle
from ..config.settings import Target
from ..scheduling.failover import WRONG_PLACE
from ..state.job import Job, Purpose

_OLD_CHAIN = "An earlier `setup` made this chain. To split it or keep it, run `afclaude setup`."


def obstacle_for(owner: Target, target: Target, purpose: Purpose) -> Obstacle | None:
    """Returns what keeps the content of one target's conversation from another, if anything."""
    if target.key == owner.key:
        return None
    if purpose == "search":  # afclaude's own idea, so it must be sure
        destination = target.place.with_bing() if may_use_bing(target) else target.place
        return places.obstacle(owner.place, destination)
    if purpose == "judge":  # the user named it, but not for this conversation
        source = owner.place._replace(is_on_azure=owner.place.is_on_azure is not False)
        is_projects = owner.users_billing is not None and source.resource != target.place.resource
        return places.obstacle(source, target.place, must_be_sure=source.is_narrow or is_projects)
    if owner.users_billing is not None:  # a project's file listed it, which cannot widen a place
        return places.obstacle_for_conversation(owner.chosen_place, target.place)
    if not (owner.is_from_old_setup and target.is_from_old_setup):
        return None  # the user listed it
    found = places.obstacle(owner.place, target.place, must_be_sure=False)
    return found if found is Obstacle.TENANT else None


def check(job: Job, target: Target) -> None:
    """Raises GatewayError if a job may not go to a target."""
    if target.is_unlisted:
        raise _refusal(f"Nothing is sent to {target}, which only a project's file names.")
    if not target.is_within(job.boundaries):
        raise _refusal(f"Nothing is sent to {target}, which may lie outside the Boundary.")
    found = obstacle_for(job.owner, target, job.purpose)
    if job.place and not found:
        found = places.obstacle_for_conversation(job.place, target.place)
    if found:
        hint = _OLD_CHAIN if target.is_from_old_setup and not job.purpose else ""
        message = f"Nothing of the work on {job.owner} is sent to {target}, which {found.value}."
        raise _refusal(message, hint)
    if may_use_bing(target) and must_not_use_bing(job) and offers_search(job.request.body):
        raise _refusal(
            f"A web search on {target} would send its query to Bing, outside the data boundary.",
            "Only Claude searches without Bing.",
        )


def may_use_bing(target: Target) -> bool:
    """Returns whether a web search on a target may be carried out by Bing."""
    return not (target.api == "anthropic" or is_claude(target.model))


def offers_search(body: JSON) -> bool:
    """Returns whether a request, in any dialect, lets its deployment search the web."""
    kinds = [*paths.values_at(body, "tools.*.type"), *paths.values_at(body, "input.*.tools.*.type")]
    return "web_search_options" in body or any(str(kind).startswith("web_search") for kind in kinds)


def must_not_use_bing(job: Job) -> bool:
    """Returns whether a search is kept from Bing. Only `Boundary` overrules an express wish."""
    if job.boundaries:
        return True
    request = job.request
    is_asked_for = not request.session or _asks_for_live_search(request.body)
    return job.owner.place.is_narrow and not is_asked_for


def _asks_for_live_search(body: JSON) -> bool:
    """Returns whether Codex's user has turned its search on. Otherwise it offers one unasked."""
    return True in paths.values_at(body, "tools.*.external_web_access")


def _refusal(message: str, hint: str = "") -> GatewayError:
    return GatewayError(message, hint, code=WRONG_PLACE).without_retry()
