"""Settings by their short names, such as `Roles.Default` and `Budget.DailyUsd`. Pure."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator

from . import keys, tree
from .tree import Entry, Tree

Steps = list[str]  # from the section down, as in ["Foundry", "Roles", "Default"]

_HIDDEN = "[secret]"


def steps_of(name: str, sections: Tree) -> Steps:
    """Returns the steps of a short name or a variable's. A model's name may have dots in it."""
    words = re.split(r"\.|__|:", name.strip())
    if words[0].lower() in tree.SECTIONS and len(words) > 1:
        del words[0]
    spellings = {key.lower(): key for key in (*keys.FOUNDRY, *keys.AFCLAUDE)}
    first = spellings.get(words[0].lower(), words[0])
    steps = ["AFClaude" if first in keys.AFCLAUDE else "Foundry", first]
    rest = words[1:]
    if first == "Models" and rest:
        length = _length_of_model_name(rest, entry_at(sections, steps))
        rest = [".".join(rest[:length]), *rest[length:]]
    return steps + rest


def _length_of_model_name(words: list[str], models: Entry | None) -> int:
    known = models.value if models and isinstance(models.value, dict) else {}
    for length in range(len(words), 0, -1):
        if ".".join(words[:length]).lower() in known:
            return length
    target_keys = [key.lower() for key in keys.TARGET]
    ends = [position for position, word in enumerate(words) if word.lower() in target_keys]
    return next(filter(None, ends), len(words))


def short_name(steps: Steps) -> str:
    """Returns the name that `steps_of` takes."""
    return ".".join(steps[1:])


def entry_at(sections: Tree, steps: Steps) -> Entry | None:
    """Returns the setting at some steps, if it is set. A model stands for its first target."""
    entry: Entry | None = Entry("", sections, "")
    for depth, step in enumerate(steps):
        if entry and depth == 3 and steps[1] == "Models":
            targets = tree.targets_of(entry)
            entry = entry._replace(value=targets) if step.isdecimal() else targets[0]
        entry = entry and tree.as_tree(entry).get(step.lower())
    return entry


def lines_of(entry: Entry, steps: Steps) -> Iterator[tuple[str, str, str]]:
    """Yields the name, the value and the source of each setting at or below an entry."""
    is_a_chain = isinstance(entry.value, list) and steps[1:2] == ["Models"] and len(steps) == 3
    if isinstance(entry.value, dict) or is_a_chain:
        for key, child in tree.as_tree(entry).items():
            if [*steps, key][1:] != ["discovered"]:
                yield from lines_of(child, [*steps, key if is_a_chain else child.name])
    elif entry.value is not None:
        yield short_name(steps), _shown(entry, steps), entry.where


def _shown(entry: Entry, steps: Steps) -> str:
    lowered = [step.lower() for step in steps]
    if {"apikey", "headers", "token", "tokencommand"} & set(lowered):  # arguments may hold one
        return _HIDDEN
    value = entry.to_json()
    if "endpoint" in lowered:
        return re.sub(r"(?<=//)[^/]*@|(?<=[?&])(?!api-version=)[^&]*", _HIDDEN, str(value))
    return value if isinstance(value, str) else json.dumps(value)
