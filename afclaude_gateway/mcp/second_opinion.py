"""Chooses who answers a question that names no model.

That is a model in the place of the conversation that asks, or of the thread. A second opinion from
the asker's own family is worth less, so another family answers, if it has a model there.
"""

from __future__ import annotations

import os

from afclaude_translation import catalog

from ..azure import places
from ..config.settings import Settings
from ..sessions import session_files
from ..state.deployments import Deployments
from ..system import files

# By the start of the name that an MCP client gives. Other clients run models of any family.
_FAMILY_OF_CLIENT = {"claude": "claude", "codex": "gpt"}


def models_for(
    client: str, deployments: Deployments, session: str = "", of_thread: str = ""
) -> list[str]:
    """Returns the model to ask, and then the default model, for a user who may not call that.

    `of_thread` is the model that last answered in the question's thread.
    """
    settings = deployments.settings
    asker = _model_of_asker(client, session, settings)
    default = settings.roles["Default"]
    own = settings.model_named(of_thread) or asker
    if own and not settings.keeps_place(settings.models[own][0].chosen_place, default):
        default = own
    own_family = _family_of(asker, deployments) if asker else _family_of_client(client)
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


def _model_of_asker(client: str, session: str, settings: Settings) -> str | None:
    home = files.home_folder()
    # After `/clear`, the same Claude Code shows another session.
    session = session_files.shown_by(home, session_files.process_of(home, session)) or session
    stored = settings.model_named(session_files.read(home, session)["current"]["model"])
    if stored or client != "claude-code":
        return stored
    return settings.find_model(os.environ.get("ANTHROPIC_MODEL", ""))  # as `launch` sets it


def _family_of_client(client: str) -> str:
    for start, family in _FAMILY_OF_CLIENT.items():
        if client.lower().startswith(start):
            return family
    return ""


def _family_of(name: str, deployments: Deployments) -> str:
    target = deployments.settings.models[name][0]
    if target.api == "anthropic" and not deployments.model_of(target):
        return "claude"
    return catalog.maker_of(deployments.model_of(target))
