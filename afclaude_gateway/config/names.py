"""Settings by their short names, such as `Roles.Default` and `Budget.DailyUsd`. Pure."""

from __future__ import annotations

import difflib
import json
import re
from collections.abc import Iterator

from afclaude_translation.errors import GatewayError, quote

from . import keys, tree
from .tree import Entry, Tree

Steps = list[str]  # from the section down, as in ["Foundry", "Roles", "Default"]

_HIDDEN = "[secret]"
_BY_SHORT_NAME = {".".join(steps[1:]).lower(): steps for steps in keys.ALL_STEPS}


def steps_of(name: str, sections: Tree) -> Steps:
    """Returns the steps of a short name or a variable's. A model's name may have dots in it."""
    words = re.split(r"\.|__|:", name.strip())
    if words[0].lower() in tree.SECTIONS and len(words) > 1:
        del words[0]
    if words[0].lower() == "models" and len(words) > 1:
        rest = words[1:]
        length = _length_of_model_name(rest, entry_at(sections, ["Foundry", "Models"]))
        return ["Foundry", "Models", ".".join(rest[:length]), *rest[length:]]
    for length in (2, 1):
        if known := _BY_SHORT_NAME.get(".".join(words[:length]).lower()):
            return [*known, *words[length:]]
    meant = _ending_in(".".join(words))
    return meant[0] if len(meant) == 1 else ["Foundry", *words]


def check(steps: Steps) -> None:
    """Raises GatewayError, with what may have been meant, unless some steps lead to a setting."""
    if steps[1].lower() in _BY_SHORT_NAME:
        return
    typed = short_name(steps)
    spellings = [*_BY_SHORT_NAME, *(each[-1].lower() for each in keys.ALL_STEPS)]
    (nearest,) = difflib.get_close_matches(typed.lower()[:100], spellings, 1, 0)
    meant = [_BY_SHORT_NAME[nearest]] if nearest in _BY_SHORT_NAME else _ending_in(nearest)
    hint = f"Did you mean {' or '.join(repr(short_name(each)) for each in meant)}?"
    raise GatewayError(f"There is no setting {quote(typed)}.", hint)


def members_of(steps: Steps) -> list[Steps]:
    """Returns the settings in a group, such as `Budget`."""
    return [each for each in keys.ALL_STEPS if each[:-1] == steps]


def _ending_in(word: str) -> list[Steps]:
    return [each for each in keys.ALL_STEPS if each[-1].lower() == word.lower()]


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
