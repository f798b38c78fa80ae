"""Finds a deployment that can search the web for a model that cannot. Pure.

Claude Code's WebSearch is a request of its own, with the search as its only tool, so another model
can answer it.
"""

from __future__ import annotations

from afclaude_translation.errors import GatewayError
from afclaude_translation.model import ClientRequest

from ..azure.boundaries import ANYWHERE
from ..config.settings import Target
from . import retry_policy
from .deployments import Deployments

_MAX_SUBSTITUTES = 3


def is_refused_search(request: ClientRequest, error: GatewayError) -> bool:
    """Returns whether a request only asks for a search, and the deployment would not do it."""
    tools = request.body.get("tools")
    if request.dialect != "messages" or not isinstance(tools, list) or len(tools) != 1:
        return False
    is_search = isinstance(tools[0], dict) and str(tools[0].get("type")).startswith("web_search")
    return is_search and retry_policy.is_unexplained(error)


def substitutes_for(own: list[Target], deployments: Deployments) -> list[Target]:
    """Returns the targets that may have a search and keep the data within a model's boundary."""
    own_keys = {target.key for target in own}
    found = []
    for target in deployments.settings.targets:
        may_search = deployments.route_of(target) in ("responses", "messages", None)
        if may_search and target.key not in own_keys and _stays_within(own[0], target):
            found.append(target)
    found.sort(key=lambda target: not deployments.model_of(target).startswith(("gpt", "claude")))
    return found[:_MAX_SUBSTITUTES]


def _stays_within(first: Target, other: Target) -> bool:
    """One resource can hold deployments with different boundaries, so the SKU must be known."""
    if first.boundary and first.boundary.contains(other.boundary or ANYWHERE):
        return True
    is_same_resource = first.endpoint.identity == other.endpoint.identity
    return is_same_resource and bool(first.sku) and first.sku.lower() == other.sku.lower()
