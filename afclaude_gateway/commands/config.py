"""`afclaude config get|set|unset`: the user's settings, without an editor."""

from __future__ import annotations

import argparse
import contextlib
import json
import os
from collections.abc import Mapping
from pathlib import Path

from afclaude_translation.errors import GatewayError

from ..clients import client_files, connections
from ..config import keys, loader, names, sources, tree
from ..config.names import Steps
from ..config.settings_document import SettingsDocument
from ..money.pricing import Pricing
from ..service import control
from ..state.deployments import Deployments
from ..system import files, terminal
from . import connect

_ALWAYS_THE_USERS = (["KeepCache"], ["Roles", "Judge"], ["Boundary"])


async def run(options: argparse.Namespace) -> int:
    """Prints or changes the user's own file, or the one that `--config` names."""
    own_file = files.home_folder() / "config.json"
    path = files.parse_path(options.config) if options.config else own_file
    text = tree.read_text(path) if path.exists() else ""
    written = tree.parse(text, str(path))  # a file that is not JSON stops here, with its line
    sections = {"foundry": written._replace(value=written.children())}
    with contextlib.suppress(GatewayError):  # a misspelt key can still be removed
        sections = sources.parse_sections(path, text)
    steps = names.steps_of(options.key, sections) if options.key else []
    if options.action == "get":
        _print(sources.parse_sections(path, text), steps)
    else:
        _change(path, text, steps, options.value if options.action == "set" else None)
        _ask_for_missing_rates(path, steps)
        await _update_clients(path, steps)
    found = (
        None
        if options.config
        else sources.file_that_chooses_models(sources.project_files_for(Path.cwd()))
    )
    if found and steps[:1] != ["AFClaude"] and steps[1:] not in _ALWAYS_THE_USERS:
        terminal.say(f"In this folder, {found} chooses the models instead.")
    return 0


def _print(sections: tree.Tree, steps: Steps) -> None:
    sources.apply_variables(sections, os.environ)
    if steps:
        _check_name(steps)
    lines: list[tuple[str, str, str]] = []
    for start in [steps] if steps else [["Foundry"], ["AFClaude"]]:
        if entry := names.entry_at(sections, start):
            lines += names.lines_of(entry, start)
    if not lines:
        terminal.say(f"{names.short_name(steps)} is not set." if steps else "Nothing is set.")
    for name, value, source in lines:
        mark = f"  (from {source})" if source in os.environ else ""
        is_alone = name == names.short_name(steps)
        print(terminal.printable(value if is_alone else f"{name} = {value}{mark}"))


def _check_name(steps: Steps) -> None:
    known = {name.lower(): name for name in (*keys.FOUNDRY, *keys.AFCLAUDE)}
    if steps[1].lower() not in known:
        raise keys.unknown_key_error(tree.Entry(steps[1], None, names.short_name(steps)), known)


def _change(path: Path, text: str, steps: Steps, typed: str | None) -> None:
    """Sets a value, or removes it for None. Nothing is saved unless the result can be loaded."""
    name = names.short_name(steps)
    if typed is None:
        document = SettingsDocument(text, sources.is_shared(path))
        if not document.remove_setting(steps):
            _check_name(steps)
            terminal.say(f"{name} is not set in {path}.")
            return
        _check(path, document.text, steps)
    else:
        _check_name(steps)
        document = _with_value(path, text, steps, typed)
    encoding = json.detect_encoding(path.read_bytes()) if text else "utf-8"
    client_files.write(path, document.text, encoding)
    terminal.say(f"{'Removed' if typed is None else 'Saved'} {name}, in {path}.")
    for variable in _variables_for(steps, os.environ):
        terminal.say(f"In this shell, the variable {variable} beats that.")


def _with_value(path: Path, text: str, steps: Steps, typed: str) -> SettingsDocument:
    """What was typed is JSON if the setting takes that, and otherwise text."""
    if not typed.strip():
        name = names.short_name(steps)
        raise GatewayError("The value is empty.", f"To remove it:\n  afclaude config unset {name}")
    values: list[object] = [typed]
    with contextlib.suppress(ValueError, RecursionError):
        values.insert(0, json.loads(typed))
    errors = []
    for value in values:
        document = SettingsDocument(text, sources.is_shared(path))
        try:
            with client_files.reporting(path):
                if names.short_name(steps).lower() == "roles.default":
                    foundry = sources.parse_sections(path, text)["foundry"].children()
                    document.move_deployment_to_models(foundry)
                document.set_setting(steps, value)
            _check(path, document.text, steps)
            return document
        except GatewayError as error:
            errors.append(error)
    raise errors[0]


def _check(path: Path, text: str, steps: Steps) -> None:
    masking = _variables_for(steps, os.environ)
    masking = [name for name in masking if name.lower().endswith(steps[-1].lower())]
    environment = {name: value for name, value in os.environ.items() if name not in masking}
    try:
        sections = sources.parse_sections(path, text)
        loader.build(sources.SettingsFile(path, False, sections), environment)
    except GatewayError as error:
        raise GatewayError(
            f"Nothing was saved. With that change: {error.message}", error.hint
        ) from None


def _ask_for_missing_rates(path: Path, steps: Steps) -> None:
    """A rate that is left out follows the list price, so only a model without one needs it."""
    lowered = [step.lower() for step in steps]
    if "price" not in lowered:
        return
    setting = names.short_name(steps[: lowered.index("price") + 1])
    with contextlib.suppress(GatewayError):  # a variable may be wrong, which is not this change
        deployments = Deployments(loader.load(str(path)))
        for key in deployments.by_key:
            if question := Pricing(deployments).ask_for_rates(key, setting=setting):
                terminal.say(question)


def _variables_for(steps: Steps, environment: Mapping[str, str]) -> list[str]:
    wanted = ["__".join(steps).lower()]
    if wanted == ["foundry__roles__default"]:
        wanted.append("foundry__deployment")
    return [
        name
        for name in environment
        if "__".join(tree.path_of(name) or []).lower() in wanted and environment[name].strip()
    ]


async def _update_clients(path: Path, steps: Steps) -> None:
    startup = control.read_startup()
    for client in connections.connected_clients():
        try:
            settings = control.settings_in_force(startup)
            if settings.file != path:
                return
            if steps[1] == "Service":
                raise GatewayError("It keeps to its port until you connect it again.")
            await connect.update(client, settings)
        except GatewayError as error:
            again = f"To bring it up to date:\n  afclaude connect {client}"
            terminal.say(f"{client} is as it was. {error}\n{again}")
        for variable in _variables_for(steps, startup.variables if startup else {}):
            terminal.say(
                f"{client} was connected with the variable {variable}, which beats that. "
                f"Unset it, then run:\n  afclaude connect {client}"
            )
