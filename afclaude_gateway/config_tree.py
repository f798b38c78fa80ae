"""A settings file and the variables as one tree, in which every entry knows where it was written."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from afclaude_dialects import limits
from afclaude_dialects.errors import Fault

SECTIONS = ("foundry", "afclaude")
_STRING = r'"(?:[^"\\\n]|\\.)*"?'
_COMMENT = re.compile(rf"({_STRING})|//[^\n]*|/\*.*?(?:\*/|$)", re.S)
_TRAILING_COMMA = re.compile(rf"({_STRING})|,(?=\s*[}}\]])")
_KEY = re.compile(rf"{_STRING}(\s*:)?")


class Entry(NamedTuple):
    name: str
    value: Any  # a Tree, a list of entries, or a scalar
    where: str

    def wrong(self, what: str, cure: str = "") -> Fault:
        return Fault(f"{self.where}: {what}.", cure, code="settings")


Tree = dict[str, Entry]  # by lower-case name


class _Pairs(list[tuple[str, Any]]):
    """A JSON object with its duplicates still in it."""


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(limits.CONFIG_BYTES + 1)
        if len(data) > limits.CONFIG_BYTES:
            raise Fault(f"{path} is larger than {limits.CONFIG_BYTES // limits.MB} MB.", "Check that it is the settings file.")
        return data.decode(json.detect_encoding(data))
    except OSError as error:
        raise Fault(f"Cannot read {path}: {error.strerror}.", "Check the path, or make the file with `afclaude setup`.") from None
    except UnicodeDecodeError:
        raise Fault(f"{path} is not UTF-8 or UTF-16 text.", "Save it as UTF-8.") from None


def parse(text: str, source: str) -> Entry:
    """JSON, with the comments and trailing commas that .NET allows in an appsettings.json."""
    text = re.sub(r"\r\n?", "\n", text)
    for noise in (_COMMENT, _TRAILING_COMMA):
        text = noise.sub(lambda found: found[1] or re.sub(r"[^\n]", " ", found[0]), text)
    try:
        return _entry("", json.loads(text.rstrip() or "{}", object_pairs_hook=_Pairs), source, source, _key_lines(text), 0)
    except json.JSONDecodeError as error:
        hint = (
            "In a Windows path, write each \\ as \\\\."
            if "escape" in error.msg
            else "Check the commas and straight double quotes there."
        )
        raise Fault(f"{source}, line {error.lineno}, column {error.colno}: not valid JSON ({error.msg}).", hint) from None
    except (RecursionError, ValueError):
        raise Fault(f"{source} is nested too deeply, or holds a number that is too long.") from None


def _key_lines(text: str) -> Iterator[int]:
    return (number for number, line in enumerate(text.split("\n"), 1) for found in _KEY.finditer(line) if found[1])


def _entry(name: str, value: Any, where: str, source: str, lines: Iterator[int], depth: int) -> Entry:
    if depth > limits.NESTING:
        raise RecursionError
    if isinstance(value, _Pairs):
        tree: Tree = {}
        for key, inner in value:
            entry = _entry(key.strip(), inner, f"{source}, line {next(lines, '?')}, key '{key}'", source, lines, depth + 1)
            if entry.name.lower() in tree:
                raise entry.wrong("it is given twice", "Keep one of the two.")
            tree[entry.name.lower()] = entry
        return Entry(name, tree, where)
    if isinstance(value, list):
        return Entry(name, [_entry(name, item, where, source, lines, depth + 1) for item in value], where)
    return Entry(name, value, where)


def put(tree: Tree, path: list[str], entry: Entry) -> None:
    """Sets one entry. Sections are merged key by key."""
    key, old = path[0].lower(), tree.get(path[0].lower())
    if len(path) == 1 and not (old and isinstance(old.value, dict) and isinstance(entry.value, dict)):
        tree[key] = entry._replace(name=path[0])
        return
    if old is None or not isinstance(old.value, (dict, list)):
        old = Entry(path[0], {}, entry.where)
    # A list is addressed by number, as .NET does it: Foundry__Models__main__0__Api.
    inner = {str(at): item for at, item in enumerate(old.value)} if isinstance(old.value, list) else old.value
    tree[key] = old._replace(value=inner)
    for steps, leaf in [(path[1:], entry)] if len(path) > 1 else [([each.name], each) for each in entry.value.values()]:
        put(inner, steps, leaf)


def path_of(name: str) -> list[str] | None:
    """The steps of a name such as Foundry__Endpoint, if it is one of ours."""
    steps = re.split("__|:", name.strip())
    return steps if len(steps) > 1 and steps[0].lower() in SECTIONS else None


def variables(environment: Mapping[str, str]) -> Iterator[tuple[list[str], Entry]]:
    for name, text in sorted(environment.items()):
        if (path := path_of(name)) and text.strip():
            structured = text.lstrip().startswith(("{", "[")) and path[1].lower() in (
                "headers",
                "price",
                "models",
                "roles",
                "modelroles",
                "anthropicbeta",
            )
            yield path, parse(text, name) if structured else Entry(name, text, name)


def plain(entry: Entry) -> Any:
    if isinstance(entry.value, dict):
        return {inner.name: plain(inner) for inner in entry.value.values()}
    return [plain(item) for item in entry.value] if isinstance(entry.value, list) else entry.value
