"""`afclaude config get|set|unset`: the user's settings, without an editor."""

from __future__ import annotations

import argparse
import contextlib
import json
import os
from collections.abc import Mapping
from pathlib import Path

from afclaude_translation.errors import GatewayError, quote

from ..clients import connections
from ..config import boundary, editing, keys, loader, names, sources, tree
from ..config.names import Steps
from ..config.settings import Problem, Settings
from ..config.settings_document import SettingsDocument
from ..money.pricing import Pricing
from ..service import control
from ..state.deployments import Deployments
from ..system import terminal
from . import client_updates

_ALWAYS_THE_USERS = (["KeepCache"], ["Roles", "Judge"], ["Boundary"])
_BEAR_ON_A_BOUNDARY = ("Boundary", "Roles", "Models", "Sku", "Region")
_MODEL = ["Foundry", "Model"]
_DEFAULT = ["Foundry", "Roles", "Default"]


async def run(options: argparse.Namespace) -> int:
    """Prints or changes the user's own file, or the one that `--config` names."""
    path = editing.file_to_edit(options.config)
    if options.action == "get":
        steps = _print(sources.parse_sections(path, editing.read(path)), options.key)
    else:
        with editing.exclusively():
            if options.action == "set":
                steps = _set(path, options.key, options.value)
            else:
                steps = _unset(path, options.key)
            problem = _tell_of_effects(path, steps)
            await _update_clients(path, steps, problem)
    if options.config or steps[:1] == ["AFClaude"] or steps[1:] in _ALWAYS_THE_USERS:
        return 0
    if found := sources.file_that_chooses_models(sources.project_files_for(Path.cwd())):
        terminal.say(f"In this folder, {found} chooses the models instead.")
    return 0


def _print(sections: tree.Tree, key: str | None) -> Steps:
    sources.apply_variables(sections, os.environ)
    steps = names.steps_of(key, sections) if key else []
    if steps == _MODEL and not names.entry_at(sections, ["Foundry", "Deployment"]):
        steps = _DEFAULT
    if steps:
        names.check(steps)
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
    return steps


def _set(path: Path, key: str, typed: str) -> Steps:
    """Saves a value, if the result can be loaded, and shows what the file now has."""
    text = editing.read(path)
    steps = _setting_meant(key, typed, _sections_in(path, text))
    _check_model_name(path, text, steps)
    text = _with_value(path, text, steps, typed)
    editing.write(path, text)

    sections = sources.parse_sections(path, text)
    saved = []
    if entry := names.entry_at(sections, steps):  # a shell may have changed it, as it does $25
        saved = [f"{name} = {value}" for name, value, _ in names.lines_of(entry, steps)]
    terminal.say(f"Saved {', '.join(saved) or names.short_name(steps)}, in {path}.")
    _tell_if_unused(sections, steps)
    return steps


def _unset(path: Path, key: str) -> Steps:
    text = editing.read(path)
    steps = names.steps_of(key, _sections_in(path, text))
    document = SettingsDocument(text, sources.is_shared(path))
    may_be_misplaced = key.lower() not in map(str.lower, keys.FOUNDRY)  # such as a lone "Judge"
    if may_be_misplaced and document.remove_setting(["Foundry", key]):
        steps = ["Foundry", key]
    elif not document.remove_setting(steps):
        names.check(steps)
        terminal.say(f"{names.short_name(steps)} is not set in {path}.")
        return steps
    if _can_load(path, text):  # several mistakes are removed one by one
        _check(path, document.text, steps)
    editing.write(path, document.text)
    terminal.say(f"Removed {names.short_name(steps)}, in {path}.")
    return steps


def _sections_in(path: Path, text: str) -> tree.Tree:
    written = tree.parse(text, str(path))  # a file that is not JSON stops here, with its line
    with contextlib.suppress(GatewayError):  # a misspelt key can still be removed
        return sources.parse_sections(path, text)
    return {"foundry": written._replace(value=written.children())}


def _setting_meant(key: str, typed: str, sections: tree.Tree) -> Steps:
    steps = names.steps_of(key, sections)
    names.check(steps)
    members = names.members_of(steps)
    if len(members) == 1 and not typed.lstrip().startswith("{"):
        return members[0]
    if steps == _MODEL:
        # In Claude Code and Codex it chooses the model. Here it describes a lone `Deployment`.
        sources.apply_variables(sections, os.environ)
        is_a_models_name = names.entry_at(sections, ["Foundry", "Models", typed.strip()])
        if is_a_models_name or not names.entry_at(sections, ["Foundry", "Deployment"]):
            return _DEFAULT
    return steps


def _check_model_name(path: Path, text: str, steps: Steps) -> None:
    """Only an address makes a new model. With any other key, its name was mistyped."""
    is_key_of_a_model = steps[1] == "Models" and len(steps) > 3
    if not is_key_of_a_model or steps[-1].lower() in ("deployment", "endpoint"):
        return
    if not _can_load(path, text):  # this change may be the repair
        return
    settings = _load(path, text, os.environ)
    known = list({**settings.models, **settings.outside})
    if steps[2].lower() not in map(str.lower, known):
        raise GatewayError(
            f"Nothing was saved: there is no model {quote(steps[2])}.",
            f"The models are: {', '.join(known) or 'none'}. To add one:\n"
            "  afclaude config set Models.NAME DEPLOYMENT",
        )


def _with_value(path: Path, text: str, steps: Steps, typed: str) -> str:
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
            if steps == _DEFAULT:
                foundry = sources.parse_sections(path, text)["foundry"].children()
                document.move_deployment_to_models(foundry)
            document.set_setting(steps, value)
            _check(path, document.text, steps)
            return document.text
        except ValueError as problem:
            errors.append(GatewayError(f"Nothing was saved. In {path}, {problem}."))
        except GatewayError as error:
            errors.append(error)
    raise errors[0]


def _load(path: Path, text: str, environment: Mapping[str, str]) -> Settings:
    sections = sources.parse_sections(path, text)
    return loader.build(sources.SettingsFile(path, False, sections), environment)


def _can_load(path: Path, text: str) -> bool:
    try:
        _load(path, text, os.environ)
    except GatewayError:
        return False
    return True


def _check(path: Path, text: str, steps: Steps) -> None:
    masking = _variables_for(steps, os.environ)
    masking = [name for name in masking if name.lower().endswith(steps[-1].lower())]
    environment = {name: value for name, value in os.environ.items() if name not in masking}
    try:
        _load(path, text, environment)
    except GatewayError as error:
        # The line of the value that was just typed is in no file that the user could open.
        where, _, problem = error.message.partition(f", key '{steps[-1]}': ")
        reason = problem if problem and where.startswith(str(path)) else error.message
        raise GatewayError(f"Nothing was saved: {reason}", error.hint) from None


def _tell_if_unused(sections: tree.Tree, steps: Steps) -> None:
    """The top level is what targets inherit, and `setup` gives each its own."""
    models = names.entry_at(sections, ["Foundry", "Models"])
    if steps[1] not in keys.TARGET or not models or not models.value:
        return
    if names.entry_at(sections, ["Foundry", "Deployment"]):
        return
    targets = [target for model in models.children().values() for target in tree.targets_of(model)]
    is_inherited = steps[1] not in ("Model", "ModelVersion")
    if not is_inherited or all(steps[1].lower() in target.children() for target in targets):
        terminal.say(
            f"None of your models uses that, since each has its own {steps[1]}. To change one:\n"
            f"  afclaude config set Models.NAME.{names.short_name(steps)} VALUE"
        )


def _tell_of_effects(path: Path, steps: Steps) -> Problem | None:
    """Returns the problem that it told of, if the settings can now serve no request."""
    for variable in _variables_for(steps, os.environ):
        terminal.say(f"In this shell, the variable {variable} beats that.")
    try:
        settings = loader.load(str(path))
    except GatewayError:  # a variable may be wrong, which is not this change
        return None
    _ask_for_missing_rates(settings, steps)
    if settings.boundaries and not settings.is_empty and steps[1] in _BEAR_ON_A_BOUNDARY:
        terminal.say(boundary.describe(settings))
    if settings.problem:
        terminal.say(GatewayError(*settings.problem))
    return settings.problem


def _ask_for_missing_rates(settings: Settings, steps: Steps) -> None:
    """A rate that is left out follows the list price, so only a model without one needs it."""
    lowered = [step.lower() for step in steps]
    if "price" not in lowered:
        return
    setting = names.short_name(steps[: lowered.index("price") + 1])
    deployments = Deployments(settings)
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


async def _update_clients(path: Path, steps: Steps, told: Problem | None) -> None:
    if steps[1] != "Service":
        await client_updates.after_change_to(path, told)
    startup = control.read_startup()
    for client in connections.connected_clients():
        again = f"\n  afclaude connect {client}"
        if steps[1] == "Service":
            terminal.say(f"{client} keeps to its port until you connect it again:{again}")
        elif variables := _variables_for(steps, startup.variables if startup else {}):
            terminal.say(
                f"{client} was connected with the variable {variables[0]}, which beats that. "
                f"Unset it, then run:{again}"
            )
