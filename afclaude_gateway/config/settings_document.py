"""Sets and removes one setting in the text of afclaude's own file, wherever it is written. Pure."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

from afclaude_translation.jsonutil import JSON

from . import tree
from .json_document import JsonDocument
from .names import Steps

Key = tuple[str, ...]


class SettingsDocument(JsonDocument):
    """A settings file. A setting may stand at the top, in its section, or under a flat name."""

    def __init__(self, text: str, is_shared: bool) -> None:
        """In a file that `is_shared` with another program, only the two sections are afclaude's."""
        has_only_comments = text.strip() and not tree.blank_out_comments(text).strip()
        super().__init__(f"{text.rstrip()}\n{{}}\n" if has_only_comments else text)
        self._is_shared = is_shared

    def set_setting(self, steps: Steps, value: object) -> None:
        """Sets a value, in the deepest object on its way that exists."""
        for wanted in self._for_each_target(steps):
            places = [place for place in self._places(wanted) if _starts_with(wanted, place[1])]
            key, found = max(reversed(places), key=lambda place: len(place[1]), default=((), []))
            missing = wanted[len(found) :]
            if not found and wanted[0] == "Foundry" and not self._is_shared:
                missing = missing[1:]
            if not missing:
                self.set(key, json.dumps(value, ensure_ascii=False))
                continue
            holder = self.get(key) if key else "{"
            if (holder or "").startswith("["):
                raise ValueError(f"'{'.'.join(key)}' has no item {missing[0]}")
            if not (holder or "").startswith("{"):
                self.set(key, "{}")
            nested = value
            for name in reversed(missing[1:]):
                nested = {name: nested}
            # At the end, since the first of the models is the default where no role says otherwise.
            self.add((*key, missing[0]), nested)

    def remove_setting(self, steps: Steps) -> bool:
        """Removes a setting with all that is inside it. Returns whether it was there."""
        was_there = False
        for wanted in self._for_each_target(steps):
            for key, found in reversed(list(self._places(wanted))):
                goes_with_its_parent = len(found) > len(wanted) and len(key) > 1
                if _starts_with(found, wanted) and not goes_with_its_parent:
                    self.remove(key)
                    was_there = True
        return was_there

    def make_chain(self, model: Steps, targets: list[JSON]) -> None:
        """Writes a model as a list, if it has a short form. `targets` is what that form means."""
        keys = [key for key, found in self._places(model) if _is_same(found, model)]
        inner = [key for key, found in self._places(model) if _starts_with(found, model)]
        is_in_one_place = len(keys) == 1 and all(key[: len(keys[0])] == keys[0] for key in inner)
        written = _plain(self.get(keys[0])) if is_in_one_place else None
        if isinstance(written, list):
            return
        if isinstance(written, dict) and not any(map(str.isdecimal, written)):
            self.set(keys[0], f"[{self.get(keys[0])}]")
        elif is_in_one_place:
            self.set(keys[0], json.dumps(targets, ensure_ascii=False))
        else:
            self.remove_setting(model)
            self.set_setting(model, targets)

    def add_target(self, model: Steps, target: JSON, is_first: bool) -> None:
        """Adds a target at one end of a model that is written as a list."""
        (key,) = [key for key, found in self._places(model) if _is_same(found, model)]
        self.add((*key, ""), target, is_first)

    def move_deployment_to_models(self, foundry: tree.Tree) -> None:
        """A top-level `Deployment` is always the default. As one of the models, it need not be."""
        if "deployment" not in foundry or not foundry["deployment"].value:
            return
        own = [foundry[key] for key in ("deployment", "model", "modelversion") if key in foundry]
        name = str(foundry["deployment"].value)
        if "models" not in foundry or name.lower() not in tree.as_tree(foundry["models"]):
            self.set_setting(["Foundry", "Models", name], {each.name: each.value for each in own})
        for entry in own:
            self.remove_setting(["Foundry", entry.name])

    def _for_each_target(self, steps: Steps) -> list[Steps]:
        """A key of a model is a key of each of its targets. Their short forms are written out."""
        if len(steps) < 4 or steps[1] != "Models":
            return [steps]
        model = steps[:3]
        keys = [key for key, found in self._places(model) if _is_same(found, model)]
        if not keys:
            return [steps]
        written = _plain(self.get(keys[-1]))
        if not isinstance(written, list):
            self._write_out(keys[-1])
            is_numbered = isinstance(written, dict) and "0" in written
            return [[*model, *steps[4:]] if steps[3] == "0" and not is_numbered else steps]
        is_for_one = steps[3].isdecimal()
        numbers = [steps[3]] if is_for_one else list(map(str, range(len(written))))
        rest = steps[4:] if is_for_one else steps[3:]
        for number in numbers if rest else []:
            self._write_out((*keys[-1], number))
        return [[*model, number, *rest] for number in numbers]

    def _write_out(self, key: Key) -> None:
        text = self.get(key) or ""
        if text.startswith('"'):
            self.set(key, f'{{"Deployment": {text}}}')

    def _places(self, wanted: Steps) -> Iterator[tuple[Key, Steps]]:
        """Yields the key and the steps of each value on the way to a setting, or inside it."""
        for name, value in json.loads(self._blanked).items():
            is_foundrys = not self._is_shared and name.strip().lower() not in tree.SECTIONS
            steps = tree.path_of(name) or (["Foundry", name] if is_foundrys else [name])
            yield from _places_in(value, (name,), steps, wanted)


def _places_in(value: object, key: Key, steps: Steps, wanted: Steps) -> Iterator[tuple[Key, Steps]]:
    if not _starts_with(wanted, steps[: len(wanted)]):
        return
    yield key, steps
    if isinstance(value, list):
        value = {str(number): item for number, item in enumerate(value)}
    if isinstance(value, dict):
        for name, child in value.items():
            yield from _places_in(child, (*key, name), [*steps, name], wanted)


def _starts_with(steps: Steps, start: Steps) -> bool:
    return list(map(_simplify, steps[: len(start)])) == list(map(_simplify, start))


def _is_same(one: Steps, other: Steps) -> bool:
    return len(one) == len(other) and _starts_with(one, other)


def _simplify(step: str) -> str:
    return step.strip().lower()


def _plain(text: str | None) -> Any:
    return json.loads(tree.blank_out_comments(text or "null"))
