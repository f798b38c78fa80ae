"""Finds a deployment that can search the web for a model that cannot. Pure.

Claude Code's WebSearch is a request of its own, with the search as its only tool, so another model
can answer it.
"""

from __future__ import annotations

from afclaude_translation.adjustments import paths
from afclaude_translation.errors import GatewayError
from afclaude_translation.model import ClientRequest, UpstreamRequest

from ..config.settings import Settings, Target
from ..recovery import retry_policy
from ..state.deployments import Deployments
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


def leaves_boundary(target: Target, sent: UpstreamRequest) -> bool:
    """Returns whether a request lets a model with a narrow boundary send queries to Bing."""
    if sent.route == "messages" or not target.place.is_narrow:
        return False
    kinds = map(str, paths.values_at(sent.body, "tools.*.type"))
    return "web_search_options" in sent.body or any(kind.startswith("web_search") for kind in kinds)


def bing_warning(name: object) -> str:
    """Returns what the user is told about that."""
    return f"A web search on {name} sends its query to Bing, outside the data boundary."
