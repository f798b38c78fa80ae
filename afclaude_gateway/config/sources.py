"""Finds the settings file, decides how far to trust it, and lays the variables over it."""

from __future__ import annotations

import difflib
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from afclaude_translation import limits

from ..system import repository
from . import keys, tree
from .tree import Entry, Tree

_PROJECT_FILE = "afclaude.config.json"
_FOUNDRY_KEYS = {name.lower() for name in keys.FOUNDRY}
# The names that a misspelt key at the top of a file is compared with.
_TOP_LEVEL_NAMES = {name.lower(): name for name in ("Foundry", "AFClaude", *keys.FOUNDRY)}
_TOP_LEVEL_NAMES |= {name.lower(): f"AFClaude__{name}" for name in keys.AFCLAUDE}
_OUR_SECTION = re.compile(rb'"(foundry|afclaude)("|__|:)', re.IGNORECASE)


class SettingsFile(NamedTuple):
    """A settings file as its two sections."""

    path: Path | None
    was_found: bool  # in the project, and so not trusted
    sections: Tree


def find_file(named: str | None, home: Path, search_project: bool) -> SettingsFile:
    """Returns the file that the user named, else the project's, else the user's own."""
    if named:
        path = Path(os.path.abspath(os.path.expanduser(named)))
        return SettingsFile(path, False, read_sections(path))
    path = home / "config.json"
    own = SettingsFile(None, False, parse_sections(path, ""))
    if os.path.isfile(path):
        own = SettingsFile(path, False, read_sections(path))
    found = _find_in_project() if search_project else None
    if found is None:
        return own
    # A project chooses the models. The user's budget and other settings stay in force.
    found.sections["afclaude"] = own.sections["afclaude"]
    return found


def _find_in_project() -> SettingsFile | None:
    for path in _project_files():
        if not os.path.isfile(path) or (is_shared(path) and not _has_our_section(path)):
            continue
        sections = read_sections(path)
        if any(section.value for section in sections.values()):
            _check_untrusted(sections, path)
            return SettingsFile(path, True, sections)
    return None


def _project_files() -> list[Path]:
    """Returns the places to look in: the current folder, then those above it in its repository."""
    here = Path.cwd()
    root = repository.root_of(here) or here
    above = [folder for folder in here.parents if folder.is_relative_to(root)]
    own_files = [folder / _PROJECT_FILE for folder in above]
    return [here / _PROJECT_FILE, here / "appsettings.json", *own_files]


def is_shared(path: Path) -> bool:
    """Returns whether a file's other sections belong to another program."""
    return path.name.lower().startswith("appsettings")


def _has_our_section(path: Path) -> bool:
    """Looks without parsing, since another program's file may be in any state."""
    try:
        with path.open("rb") as file:
            data = file.read(limits.CONFIG_BYTES)
    except OSError:
        return False
    return _OUR_SECTION.search(data.replace(b"\0", b"")) is not None  # UTF-16 has the zeros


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
        elif is_shared(path) or key == "$schema":
            continue
        elif key in _FOUNDRY_KEYS:
            tree.put(sections, ["foundry", entry.name], entry)
        elif "foundry" not in written or _looks_misspelt(key):
            raise keys.unknown_key_error(entry, _TOP_LEVEL_NAMES)
    return sections


def _looks_misspelt(key: str) -> bool:
    return bool(difflib.get_close_matches(key[:100], _TOP_LEVEL_NAMES, 1, 0.8))


def _check_untrusted(sections: Tree, path: Path) -> None:
    """A cloned repository must not be able to send the token elsewhere, or widen what is read."""
    hint = f"If you trust the file, name it:\n  afclaude --config {os.path.relpath(path)} ..."
    found = "a file that was merely found in the current folder or above it"
    foundry = sections["foundry"].children()
    groups = [foundry]
    if "models" in foundry:
        for model in foundry["models"].children().values():
            groups += [target.children() for target in tree.targets_of(model)]

    forbidden = list(sections["afclaude"].children().values())
    for group in groups:
        forbidden += [group[key] for key in keys.NEED_TRUST if key in group]
    if forbidden:
        raise forbidden[0].error(f"{found} may only choose and describe models", hint)
    for group in groups:
        if "endpoint" in group and not _is_foundry_host(group["endpoint"]):
            raise group["endpoint"].error(f"{found} may name only Azure Foundry hosts", hint)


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
