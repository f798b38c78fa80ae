"""The model that a client's own settings choose, which `launch` and `exec` would otherwise hide.

Such a choice may put the work in another place than the default's, so there it must stand. It may
also have been made for the client's own vendor, and then it says nothing about Foundry.
"""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Sequence
from pathlib import Path

from afclaude_translation import catalog, model_table
from afclaude_translation.errors import GatewayError
from afclaude_translation.jsonutil import JSON

from ..config.settings import Settings
from ..sessions.options import option_value
from ..system import files, repository
from . import codex, connections, picked_model
from .claude_code import as_object

_VARIABLE = "ANTHROPIC_MODEL"
_ON_ANOTHER_CLOUD = re.compile(r"arn:|(\w+\.)?anthropic[./]|claude-.*@\d+$")


def name_for_claude_code(settings: Settings, users_settings: list[JSON]) -> str:
    """Returns the name on which to start Claude Code, or "" for the default."""
    if _is_chosen_by_variables():
        return ""
    in_blocks = [as_object(each.get("env")).get(_VARIABLE) for each in users_settings]
    by_variable = _last([os.environ.get(_VARIABLE), *in_blocks])
    if name := _if_it_places(by_variable, settings):
        return name

    own, *more = [each.get("model") for each in users_settings]
    picked = picked_model.remembered(settings)
    saved = _last([_unless_connected(_last([own]), "claude-code"), picked, *more])
    return saved if saved in settings.chat_models else _if_it_places(saved, settings)


def name_for_codex(settings: Settings, arguments: Sequence[str]) -> str:
    """Returns the name on which to start Codex, or "" for the default."""
    if _is_chosen_by_variables():
        return ""
    own_file = codex.settings_file()
    folder = Path(option_value(arguments, "-C", "--cd")).absolute()
    projects = [*reversed(repository.folders_above(folder)), folder]
    paths = [project / ".codex" / "config.toml" for project in projects]
    if profile := option_value(arguments, "-p", "--profile"):
        paths.append(own_file.parent / f"{profile}.config.toml")

    names = [_unless_connected(_model_in(own_file), "codex")]
    names += [_model_in(path) for path in paths if path != own_file]
    return _if_it_places(_last(names), settings)


def resolve(settings: Settings, name: str) -> str:
    """Returns the model with a name from the functions above, or raises GatewayError."""
    settings.check_usable()
    try:
        return settings.resolve(name)
    except GatewayError as error:
        raise GatewayError(
            f"The client's own settings or variables choose a model. {error.message}",
            f"{error.hint} Correct the name there, or give one with --model.",
        ) from None


def _is_chosen_by_variables() -> bool:
    return any(map(files.get_variable, ("Foundry__Deployment", "Foundry__Roles__Default")))


def _last(names: Sequence[object]) -> str:
    """A later setting beats an earlier one."""
    given = [str(name) for name in names if name]
    return given[-1].removesuffix("[1m]") if given else ""


def _unless_connected(name: str, client: str) -> str:
    """Nobody chose the model that `connect` wrote."""
    with contextlib.suppress(GatewayError):
        connection = connections.find(client)
        if connection and name == connection.default:
            return ""
    return name


def _model_in(path: Path) -> str:
    return connections.model_of(codex.read_leniently(path))


def _if_it_places(name: str, settings: Settings) -> str:
    """Returns a name if the place of the work may depend on it, and otherwise ""."""
    if not name or not settings.roles:
        return ""
    if not _is_a_vendors_name(name, settings):
        may_matter = settings.has_several_places or settings.outside_error(name)
        return settings.stand_in_for(name) or (name if may_matter else "")
    found = settings.find_model(name)
    if not found or not settings.has_several_places:
        return ""
    default = settings.models[settings.roles["Default"]][0]
    return found if settings.keeps_place(default.chosen_place, found) else ""


def _is_a_vendors_name(name: str, settings: Settings) -> bool:
    is_listed = catalog.table_name(name) in model_table.LIMITS
    return is_listed or bool(settings.model_for_stock_name(name) or _ON_ANOTHER_CLOUD.match(name))
