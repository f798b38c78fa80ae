"""A settings file and the variables as one tree, whose entries know where they were written."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from afclaude_translation import limits
from afclaude_translation.errors import GatewayError

SECTIONS = ("foundry", "afclaude")
# Settings whose variable may hold JSON.
_STRUCTURED = ("headers", "price", "models", "roles", "modelroles", "anthropicbeta", "tokencommand")
_STRING = r'"(?:[^"\\\n]|\\.)*"?'
# Each matches strings too, in its first group, so that nothing inside a string is taken for it.
_COMMENT = re.compile(rf"({_STRING})|//[^\n]*|/\*.*?(?:\*/|$)", re.DOTALL)
_TRAILING_COMMA = re.compile(rf"({_STRING})|,(?=\s*[}}\]])")
_STRING_OR_KEY = re.compile(rf"{_STRING}(\s*:)?")


class Entry(NamedTuple):
    """One setting, or a group of them."""

    name: str
    value: Any  # a Tree, a list of entries, or a plain JSON value
    where: str  # a file and line, or a variable

    def error(self, problem: str, hint: str = "") -> GatewayError:
        """Returns an error that points to this entry."""
        return GatewayError(f"{self.where}: {problem}.", hint, code="settings")

    def children(self) -> Tree:
        """Returns the entries inside this one, which must be an object."""
        if not isinstance(self.value, dict):
            raise self.error("a JSON object is needed here")
        return self.value

    def to_json(self) -> Any:
        """Returns the value as plain JSON."""
        if isinstance(self.value, dict):
            return {child.name: child.to_json() for child in self.value.values()}
        if isinstance(self.value, list):
            return [item.to_json() for item in self.value]
        return self.value


Tree = dict[str, Entry]  # by name in lower case


class _Pairs(list[tuple[str, Any]]):
    """A JSON object with any repeated keys still in it."""


def read_text(path: Path) -> str:
    """Returns the text of a settings file."""
    try:
        with path.open("rb") as file:
            data = file.read(limits.CONFIG_BYTES + 1)
    except OSError as error:
        hint = "Check the path, or make the file with `afclaude setup`."
        raise GatewayError(f"Cannot read {path}: {error.strerror}.", hint) from None
    if len(data) > limits.CONFIG_BYTES:
        message = f"{path} is larger than {limits.CONFIG_BYTES // limits.MB} MB."
        raise GatewayError(message, "Check that it is the settings file.")
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        raise GatewayError(f"{path} is not UTF-8 or UTF-16 text.", "Save it as UTF-8.") from None


def blank_out_comments(text: str, keep_commas: bool = False) -> str:
    """Replaces comments and trailing commas with spaces, so that all else keeps its position."""

    def blank(match: re.Match[str]) -> str:
        return match[1] or re.sub(r"[^\r\n]", " ", match[0])

    text = _COMMENT.sub(blank, text)
    return text if keep_commas else _TRAILING_COMMA.sub(blank, text)


def comments_in(text: str) -> list[str]:
    """Returns the comments in a file's text."""
    return [match[0] for match in _COMMENT.finditer(text) if not match[1]]


def parse(text: str, source: str) -> Entry:
    """Parses JSON with the comments and trailing commas that .NET allows in appsettings.json."""
    text = blank_out_comments(re.sub(r"\r\n?", "\n", text))
    try:
        value = json.loads(text.rstrip() or "{}", object_pairs_hook=_Pairs)
        return _TreeBuilder(text, source).build(Entry("", value, source), 0)
    except json.JSONDecodeError as error:
        hint = "Check the commas and straight double quotes there."
        if "escape" in error.msg:
            hint = "In a Windows path, write each \\ as \\\\."
        place = f"{source}, line {error.lineno}, column {error.colno}"
        raise GatewayError(f"{place}: not valid JSON ({error.msg}).", hint) from None
    except (RecursionError, ValueError):
        message = f"{source} is nested too deeply, or holds a number that is too long."
        raise GatewayError(message) from None


class _TreeBuilder:
    """Turns parsed JSON into entries. It meets the keys in the order in which the text has them."""

    def __init__(self, text: str, source: str) -> None:
        self._source = source
        self._key_lines = _lines_of_keys(text)

    def build(self, entry: Entry, depth: int) -> Entry:
        if depth > limits.NESTING:
            raise RecursionError
        if isinstance(entry.value, _Pairs):
            return entry._replace(value=self._build_tree(entry.value, depth))
        if isinstance(entry.value, list):
            items = [self.build(entry._replace(value=item), depth + 1) for item in entry.value]
            return entry._replace(value=items)
        return entry

    def _build_tree(self, pairs: _Pairs, depth: int) -> Tree:
        tree: Tree = {}
        for key, value in pairs:
            where = f"{self._source}, line {next(self._key_lines, '?')}, key '{key}'"
            child = self.build(Entry(key.strip(), value, where), depth + 1)
            if child.name.lower() in tree:
                raise child.error("it is given twice", "Keep one of the two.")
            tree[child.name.lower()] = child
        return tree


def _lines_of_keys(text: str) -> Iterator[int]:
    for number, line in enumerate(text.split("\n"), 1):
        for match in _STRING_OR_KEY.finditer(line):
            if match[1]:
                yield number


def put(tree: Tree, path: list[str], entry: Entry) -> None:
    """Sets the entry at a path. Where an object meets an object, they are merged key by key."""
    name, *rest = path
    existing = tree.get(name.lower(), Entry(name, None, entry.where))
    if rest:
        children = as_tree(existing)
        tree[name.lower()] = existing._replace(value=children)
        put(children, rest, entry)
    elif isinstance(existing.value, dict) and isinstance(entry.value, dict):
        for child in entry.value.values():
            put(existing.value, [child.name], child)
    else:
        tree[name.lower()] = entry._replace(name=name)


def as_tree(entry: Entry) -> Tree:
    """Returns the entries inside one. A list's have numbers: Foundry__Models__main__0__Api."""
    if isinstance(entry.value, list):
        return {str(position): item for position, item in enumerate(entry.value)}
    return entry.value if isinstance(entry.value, dict) else {}


def path_of(name: str) -> list[str] | None:
    """Returns the steps of a name such as Foundry__Endpoint, or None if it is not a setting's."""
    steps = re.split("__|:", name.strip())
    if len(steps) > 1 and steps[0].lower() in SECTIONS:
        return steps
    return None


def variables(environment: Mapping[str, str]) -> Iterator[tuple[list[str], Entry]]:
    """Yields the path and the entry of each variable that is a setting."""
    for name, text in sorted(environment.items()):
        path = path_of(name)
        if path is None or not text.strip():
            continue
        if path[1].lower() in _STRUCTURED and text.lstrip().startswith(("{", "[")):
            yield path, parse(text, name)
        else:
            yield path, Entry(name, text, name)


def targets_of(model: Entry) -> list[Entry]:
    """Returns a model's targets, each as an object.

    One target may stand without a list, and a name stands for `{"Deployment": name}`. Variables
    address targets by number, and keys beside the numbers are for all of them.
    """
    keys: Tree = model.value if isinstance(model.value, dict) else {}
    numbers = sorted(filter(str.isdecimal, keys), key=int)
    shared: Tree = {}
    if numbers:
        listed = [keys[number] for number in numbers]
        shared = {key: child for key, child in keys.items() if key not in numbers}
    else:
        listed = model.value if isinstance(model.value, list) else [model]
    if not listed:
        raise model.error("a model needs at least one target")
    targets = []
    for item in listed:
        if isinstance(item.value, str):
            item = item._replace(value={"deployment": item._replace(name="Deployment")})
        targets.append(item._replace(value=item.children() | shared))
    return targets
