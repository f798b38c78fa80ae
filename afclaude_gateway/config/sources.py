"""Finds the settings file, decides how far to trust it, and lays the variables over it."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from afclaude_translation import limits

from ..system import repository
from . import keys, tree
from .tree import Entry, Tree

# Where `mcp install` of version 0.2 copied a project's file for each client, in afclaude's folder.
PROJECT_COPIES = {client: f"{client}.json" for client in ("claude-code", "claude-desktop")}
_OWN_FILE = "config.json"
_PROJECT_FILE = "afclaude.config.json"
_FOUNDRY_KEYS = {name.lower() for name in keys.FOUNDRY}
# The names that a misspelt key at the top of a file is compared with.
_TOP_LEVEL_NAMES = {steps[-1].lower(): "__".join(steps) for steps in keys.ALL_STEPS}
_TOP_LEVEL_NAMES |= {".".join(steps[1:]).lower(): "__".join(steps) for steps in keys.ALL_STEPS}
_TOP_LEVEL_NAMES |= {name.lower(): name for name in ("Foundry", "AFClaude", *keys.FOUNDRY)}
# An editor's key, and what the file of the .NET AFClaude has for its web host.
_OTHER_PROGRAMS_KEYS = ("$schema", "logging", "allowedhosts", "kestrel")
_BOUNDARY = re.compile(rb"bou?nd\w*[\"']?\s*:", re.IGNORECASE)
_BUDGET = re.compile(rb"dailyusd", re.IGNORECASE)
_OUR_SECTION = re.compile(rb'"(foundry|afclaude)("|__|:)', re.IGNORECASE)


class SettingsFile(NamedTuple):
    """A settings file as its two sections."""

    path: Path | None
    was_found: bool  # in the project, and so not trusted
    sections: Tree
    own: SettingsFile | None = None  # the user's, beside one that was found
    boundaries: tuple[Entry, ...] = ()  # of other files, which hold too


def find_file(named: str | None, home: Path, folders: Sequence[Path]) -> SettingsFile:
    """Returns the file that the user named, else that of a project's folder, else their own."""
    found = [path for folder in folders for path in project_files_for(folder)]
    path = Path(os.path.abspath(os.path.expanduser(named))) if named else None
    if path and _is_project_copy(path, home):
        home = path.parent
        if path.name == PROJECT_COPIES["claude-desktop"]:  # which has no project but that one
            return as_found(path, own_file(home))
        path = None

    if path:
        return as_named(path, read_sections(path), home, found)
    own = own_file(home)
    chooser = file_that_chooses_models(found)
    file = as_found(chooser, own) if chooser else own
    return file._replace(boundaries=boundaries_in(found))


def as_named(path: Path, sections: Tree, home: Path, found: Sequence[Path]) -> SettingsFile:
    """Returns a file that the user named. The boundaries of the project's files hold with it.

    So do the user's own boundary and budget, unless the file has another.
    """
    has_budget = "budget" in sections["afclaude"].children()
    if not has_budget and _holds(home / _OWN_FILE, _BUDGET):
        own = own_file(home).sections["afclaude"].children()
        if budget := own.get("budget"):
            tree.put(sections, ["afclaude", budget.name], budget)
    others = list(found)
    if path in found or "boundary" not in sections["foundry"].children():
        others.append(home / _OWN_FILE)
    boundaries = boundaries_in([other for other in others if other != path])
    return SettingsFile(path, False, sections, boundaries=boundaries)


def _is_project_copy(path: Path, home: Path) -> bool:
    is_in_a_home = path.parent == home or (path.parent / _OWN_FILE).is_file()
    return path.name in PROJECT_COPIES.values() and is_in_a_home


def own_file(home: Path) -> SettingsFile:
    """Returns the user's own file, which is empty if there is none."""
    path = home / _OWN_FILE
    if os.path.isfile(path):
        return SettingsFile(path, False, read_sections(path))
    return SettingsFile(None, False, parse_sections(path, ""))


def as_found(path: Path, own: SettingsFile) -> SettingsFile:
    """Returns a project's file. It chooses the models, and the user's other settings stay."""
    sections = read_sections(path)
    _check_untrusted(sections, path)
    sections["afclaude"] = own.sections["afclaude"]
    if keeps_cache := own.sections["foundry"].children().get("keepcache"):
        tree.put(sections, ["foundry", keeps_cache.name], keeps_cache)
    return SettingsFile(path, True, sections, own)


def possible_files_for(folder: Path) -> list[Path]:
    """Returns where a folder and its repositories may have settings, the nearest first."""
    paths = [folder / _PROJECT_FILE, folder / "appsettings.json"]
    paths += [each / _PROJECT_FILE for each in repository.folders_above(folder)]
    return list(dict.fromkeys(paths))


def project_files_for(folder: Path) -> list[Path]:
    """Returns those of `possible_files_for` that exist, and are meant for afclaude."""
    present = filter(os.path.isfile, possible_files_for(folder))
    return [path for path in present if not is_shared(path) or _holds(path, _OUR_SECTION)]


def file_that_chooses_models(paths: Sequence[Path]) -> Path | None:
    """Returns the first of some projects' files that says more than where the work must stay."""
    for path in paths:
        sections = read_sections(path)
        says = sections["foundry"].children().keys() - {"boundary", "version"}
        if says or sections["afclaude"].value:
            return path
    return None


def boundaries_in(paths: Sequence[Path]) -> tuple[Entry, ...]:
    """Returns the `Boundary` of each file that has one. Only such a file has to be readable."""
    entries = []
    for path in filter(mentions_boundary, paths):
        foundry = read_sections(path)["foundry"]
        if entry := keys.read(foundry, keys.FOUNDRY, "Foundry__").get("Boundary"):
            entries.append(entry)
        elif "boundary" in foundry.children() and may_be_found(path):
            hint = "Write eu, us or a region such as swedencentral, or remove the key."
            raise foundry.children()["boundary"].error("the Boundary is empty", hint)
    return tuple(entries)


def mentions_boundary(path: Path) -> bool:
    """Returns whether a file may be meant to set a boundary, however it is mistyped."""
    return _holds(path, _BOUNDARY)


def without_billing(entry: Entry, path: Path) -> Entry:
    """Returns settings without what a file says about prices. The variables' entries stay."""
    if isinstance(entry.value, list):
        return entry._replace(value=[without_billing(item, path) for item in entry.value])
    if not isinstance(entry.value, dict):
        return entry
    kept = {}
    for key, child in entry.value.items():
        is_a_model = entry.name.lower() == "models"
        if is_a_model or key not in keys.BILLING or not child.where.startswith(str(path)):
            kept[key] = without_billing(child, path)
    return entry._replace(value=kept)


def is_shared(path: Path) -> bool:
    """Returns whether a file's other sections belong to another program."""
    return path.name.lower().startswith("appsettings")


def may_be_found(path: Path) -> bool:
    """Returns whether a file has a name under which a project's settings are looked for."""
    return path.name == _PROJECT_FILE or is_shared(path)


def _holds(path: Path, pattern: re.Pattern[bytes]) -> bool:
    """Looks without parsing, since another program's file may be in any state."""
    try:
        with path.open("rb") as file:
            data = file.read(limits.CONFIG_BYTES)
    except OSError:
        return False
    return pattern.search(data.replace(b"\0", b"")) is not None  # UTF-16 has the zeros


def read_sections(path: Path) -> Tree:
    """Returns a file's two sections, Foundry and AFClaude."""
    return parse_sections(path, tree.read_text(path))


def parse_sections(path: Path, text: str) -> Tree:
    """Returns the two sections in a file's text. Foundry's keys may also stand at the top."""
    written = tree.parse(text, str(path)).children()
    sections = {name: Entry(name, {}, str(path)) for name in tree.SECTIONS}
    for key, entry in written.items():
        if key in tree.SECTIONS:
            tree.put(sections, [key], entry._replace(value=entry.children()))
        elif steps := tree.path_of(entry.name):
            tree.put(sections, steps, entry)
        elif is_shared(path) or key in _OTHER_PROGRAMS_KEYS:
            continue
        elif key in _FOUNDRY_KEYS:
            tree.put(sections, ["foundry", entry.name], entry)
        else:
            raise keys.unknown_key_error(entry, _TOP_LEVEL_NAMES)
    return sections


def how_to_trust(path: Path) -> str:
    """Returns the hint for a project's file that asks for more than it may."""
    return f"If you trust the file, name it:\n  afclaude --config {path} ..."


def _check_untrusted(sections: Tree, path: Path) -> None:
    """A cloned repository must not be able to send the token elsewhere, or widen what is read."""
    hint = how_to_trust(path)
    found = "a file that was merely found in the current folder or above it"
    foundry = sections["foundry"].children()
    groups = [foundry]
    groups += [
        foundry[key].children() for key in ("roles", "modelroles") if _is_group(foundry, key)
    ]
    if "models" in foundry:
        for model in foundry["models"].children().values():
            groups += [target.children() for target in tree.targets_of(model)]

    forbidden = list(sections["afclaude"].children().values())
    for group in groups:
        forbidden += [group[key] for key in keys.NEED_TRUST if key in group]
    if forbidden:
        raise forbidden[0].error(
            f"{found} may only choose and describe models, and set Boundary", hint
        )
    for group in groups:
        if "endpoint" in group and not _is_foundry_host(group["endpoint"]):
            raise group["endpoint"].error(f"{found} may name only Azure Foundry hosts", hint)


def _is_group(entries: Tree, key: str) -> bool:
    return key in entries and isinstance(entries[key].value, dict)


def _is_foundry_host(entry: Entry) -> bool:
    values = keys.read(entry._replace(value={"endpoint": entry}), keys.TARGET, "Foundry__")
    return "Endpoint" not in values or bool(values["Endpoint"].resource)


def apply_variables(sections: Tree, environment: Mapping[str, str]) -> None:
    """Lays the variables over a file's sections, key by key."""
    for path, entry in tree.variables(environment):
        if len(path) > 3 and path[1].lower() == "models":
            _expand_model(sections["foundry"].children(), path[2].lower())
        tree.put(sections, path, entry)


def _expand_model(foundry: Tree, name: str) -> None:
    """Turns a model's short forms into a list of targets, so that a variable can change one key."""
    models = foundry["models"].children() if "models" in foundry else {}
    if name in models:
        models[name] = models[name]._replace(value=tree.targets_of(models[name]))
