"""Chooses who answers a question that names no model.

A second opinion from the asker's own family is worth less. So another family answers, if it has a
model that is known to lie in the default model's place.
"""

from __future__ import annotations

import os

from afclaude_translation import catalog

from ..azure import places
from ..state.deployments import Deployments

# By the start of the name that an MCP client gives. Other clients run models of any family.
_FAMILY_OF_CLIENT = {"claude": "claude", "codex": "gpt"}


def models_for(client: str, deployments: Deployments) -> list[str]:
    """Returns the model to ask, and then the default model, for a user who may not call that."""
    settings = deployments.settings
    default = settings.roles["Default"]
    own_family = _family_of_asker(client, deployments)
    if not own_family or _family_of(default, deployments) != own_family:
        return [default]
    place = settings.models[default][0].place
    others = {}
    for name in settings.chat_models:
        targets = settings.models[name]
        leaves_place = any(places.obstacle(place, target.place) for target in targets)
        if _family_of(name, deployments) not in ("", own_family) and not leaves_place:
            others[name] = deployments.model_of(targets[0])
    if not others:
        return [default]
    return [catalog.propose_roles(others)["Default"], default]


def _family_of_asker(client: str, deployments: Deployments) -> str:
    # Under `launch`, Claude Code runs on any model, and passes its name on to its MCP servers.
    launched_on = deployments.settings.find_model(os.environ.get("ANTHROPIC_MODEL", ""))
    if client == "claude-code" and launched_on:
        return _family_of(launched_on, deployments)
    for start, family in _FAMILY_OF_CLIENT.items():
        if client.lower().startswith(start):
            return family
    return ""


def _family_of(name: str, deployments: Deployments) -> str:
    target = deployments.settings.models[name][0]
    if target.api == "anthropic" and not deployments.model_of(target):
        return "claude"
    return catalog.maker_of(deployments.model_of(target))
