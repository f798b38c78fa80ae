"""Keeps a web search in its conversation's place. Pure.

GPT's search sends its query to Bing, outside every boundary. Claude Code's WebSearch is a request
of its own, with the search as its only tool, so another model can answer it.
"""

from __future__ import annotations

from afclaude_translation.adjustments import paths
from afclaude_translation.errors import GatewayError
from afclaude_translation.jsonutil import encode
from afclaude_translation.model import ClientRequest, UpstreamRequest

from ..config.settings import Settings, Target
from ..recovery import retry_policy
from ..state.deployments import Deployments
from ..state.job import Job
from . import place_check

_MAX_SUBSTITUTES = 3


def is_refused_search(request: ClientRequest, error: GatewayError) -> bool:
    """Returns whether a request only asks for a search, and the deployment would not do it."""
    tools = request.body.get("tools")
    if request.dialect != "messages" or not isinstance(tools, list) or len(tools) != 1:
        return False
    is_search = isinstance(tools[0], dict) and str(tools[0].get("type")).startswith("web_search")
    return is_search and retry_policy.is_unexplained(error)


def substitutes_for(
    own: list[Target], settings: Settings, deployments: Deployments
) -> list[Target]:
    """Returns the targets that may have a search, and to which a model's query may go."""
    own_keys = {target.key for target in own}
    found = []
    for target in settings.targets:
        may_search = deployments.route_of(target) in ("responses", "messages", None)
        may_go = place_check.obstacle_for(own[0], target, "search") is None
        if may_search and may_go and target.key not in own_keys:
            found.append(target)
    found.sort(key=lambda target: not deployments.model_of(target).startswith(("gpt", "claude")))
    return found[:_MAX_SUBSTITUTES]


def without_unasked_search(job: Job, targets: list[Target]) -> Job:
    """Returns Codex's job without the search that it offers, if that may not go to Bing."""
    request = job.request
    if not request.is_from_codex or not any(map(place_check.may_use_bing, targets)):
        return job
    if not place_check.must_not_use_bing(job) or not place_check.offers_search(request.body):
        return job

    def unless_search(tool: object) -> object:
        return paths.REMOVE if paths.type_of(tool).startswith("web_search") else tool

    body = paths.edit(request.body, "tools.*", unless_search)
    body = paths.edit(body, "input.*.tools.*", unless_search)
    return job._replace(request=request._replace(body=body, raw=encode(body)))


def leaves_boundary(target: Target, sent: UpstreamRequest) -> bool:
    """Returns whether a request lets a model with a narrow boundary send queries to Bing."""
    is_narrow_gpt = sent.route != "messages" and target.place.is_narrow
    return is_narrow_gpt and place_check.offers_search(sent.body)


def bing_warning(name: object) -> str:
    """Returns what the user is told about that."""
    return f"A web search on {name} sends its query to Bing, outside the data boundary."
