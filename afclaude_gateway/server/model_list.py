"""`/v1/models`, in one form that the SDKs of both vendors read."""

from __future__ import annotations

from afclaude_translation.errors import GatewayError, quote
from afclaude_translation.jsonutil import Output, encode

from ..net.server import Exchange
from ..proxy.dispatcher import Dispatcher
from ..state.deployments import Deployments
from . import codex_catalog

_TIERS = ("Opus", "Sonnet", "Haiku")


async def serve_list(dispatcher: Dispatcher, exchange: Exchange) -> None:
    """Lists the models."""
    dispatcher.settings.check_usable()
    names = list(dispatcher.settings.models)
    body: Output = {
        "object": "list",
        "data": [_describe(dispatcher.deployments, name) for name in names],
        "has_more": False,
        "first_id": names[0],
        "last_id": names[-1],
    }
    if "client_version=" in exchange.head.target:  # only Codex sends that
        body["models"] = await codex_catalog.build(dispatcher)
    exchange.respond(200, {}, encode(body))


async def serve_one(dispatcher: Dispatcher, exchange: Exchange, model: str) -> None:
    """Describes one model."""
    name = dispatcher.settings.model_named(model)
    if name is None:
        message = f"There is no model {quote(model)}."
        raise GatewayError(message, "/v1/models lists them.", 404, code="model_not_found")
    exchange.respond(200, {}, encode(_describe(dispatcher.deployments, name)))


def _describe(deployments: Deployments, name: str) -> Output:
    first_target = deployments.settings.models[name][0]
    return {
        "id": name,
        "display_name": name,
        "object": "model",
        "type": "model",
        "created": 0,
        "created_at": "1970-01-01T00:00:00Z",
        "owned_by": "azure",
        "max_input_tokens": deployments.window_of(name),
        "max_tokens": deployments.limits_of(first_target).max_output,
        **_tier_of(deployments, name),
    }


def _tier_of(deployments: Deployments, name: str) -> Output:
    """Claude Desktop shows a model whose name is not Claude's only if it has a tier."""
    roles = deployments.settings.roles
    for tier in _TIERS:
        if roles.get(tier) == name:
            return {"anthropic_family_tier": tier.lower(), "is_family_default": True}
    if name not in deployments.settings.chat_models:
        return {}
    model = deployments.model_of(deployments.settings.models[name][0]).lower()
    tiers = [tier.lower() for tier in _TIERS if tier.lower() in model]
    return {"anthropic_family_tier": tiers[0] if tiers else "sonnet"}
