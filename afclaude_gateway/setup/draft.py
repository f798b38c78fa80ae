"""The file that `setup` edits. Only what has changed is written, so that its comments stay."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from afclaude_translation.errors import GatewayError
from afclaude_translation.jsonutil import JSON

from ..azure.places import Boundary
from ..config import editing, loader, sources, tree
from ..config.names import Steps
from ..config.settings import Settings
from ..config.settings_document import SettingsDocument
from ..system import files
from .section import Section, key_of

_VARIABLES_FOR_MODELS = ("foundry__deployment", "foundry__model", "foundry__roles")


class SettingsDraft:
    """A settings file, with a Foundry section that can be edited and then saved."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._text = editing.read(path)
        self.section = Section(self._foundry_in(self._text).children())
        self._original = Section(self._foundry_in(self._text).children())
        self.had_models = bool(self.section.models)

    @property
    def is_changed(self) -> bool:
        """Whether the section now means something else than the file does."""
        return self.section.to_json() != self._original.to_json()

    @property
    def loses_comments(self) -> bool:
        """Whether a comment stands inside something that is removed."""
        return len(tree.comments_in(self.render())) < len(tree.comments_in(self._text))

    @property
    def backup_path(self) -> Path:
        """Where saving keeps the old file."""
        return self.path.with_name(f"{self.path.name}.bak")

    def render(self) -> str:
        """Returns the new text of the file."""
        if not self.is_changed:
            return self._text
        document = SettingsDocument(self._text, sources.is_shared(self.path))
        foundry = self._foundry_in(self._text)
        old, new = foundry.to_json(), self.section.to_json()
        if self.had_models and (listed := foundry.children().get("models")) and listed.value:
            for entry in listed.children().values():
                if entry.name in self.section.models:
                    self._edit_chain(document, entry)
                    old[listed.name][entry.name] = self.section.models[entry.name]
        _edit(document, ["Foundry"], old, new)
        return document.text

    def load(self) -> Settings:
        """Returns the settings that the new text gives, within this folder's boundary too."""
        file = self._as_file(self.render(), sources.project_files_for(Path.cwd()))
        environment = {}
        for name, value in os.environ.items():
            if not name.lower().startswith(_VARIABLES_FOR_MODELS):
                environment[name] = value
        try:
            return loader.build(file, environment)
        except GatewayError as error:
            raise GatewayError(f"Nothing was saved. {error.message}", error.hint) from None

    def boundaries(self, regions: Sequence[str], with_folders: bool) -> list[Boundary]:
        """Returns the user's boundary and, if wanted, that of the current folder."""
        found = sources.project_files_for(Path.cwd()) if with_folders else []
        return loader.boundaries_of(self._as_file(self._text, found), os.environ, regions)

    def save(self) -> None:
        """Writes the file. Read it and save it within one `editing.exclusively`."""
        if self._text:
            editing.write(self.backup_path, self._text)
        editing.write(self.path, self.render())

    def _as_file(self, text: str, found: Sequence[Path]) -> sources.SettingsFile:
        sections = sources.parse_sections(self.path, text)
        return sources.as_named(self.path, sections, files.home_folder(), found)

    def _foundry_in(self, text: str) -> tree.Entry:
        return sources.parse_sections(self.path, text)["foundry"]

    def _edit_chain(self, document: SettingsDocument, model: tree.Entry) -> None:
        """A target that stays keeps its own text. `setup` adds new ones only at the two ends."""
        steps = ["Foundry", "Models", model.name]
        written = [target.to_json() for target in tree.targets_of(model)]
        wanted = self.section.models[model.name]
        if [{"Deployment": model.name} | target for target in written] == wanted:
            return
        document.make_chain(steps, written)
        keys = [key_of(target) for target in self._original.models[model.name]]
        wanted_keys = [key_of(target) for target in wanted]
        for number in reversed(range(len(keys))):
            if keys[number] not in wanted_keys:
                document.remove_setting([*steps, str(number)])
                del keys[number], written[number]

        first = wanted_keys.index(keys[0]) if keys else 0
        for target in reversed(wanted[:first]):
            document.add_target(steps, target, is_first=True)
        for target in wanted[first + len(written) :]:
            document.add_target(steps, target, is_first=False)
        for number, target in enumerate(written, first):
            if number < len(wanted):
                _edit(document, [*steps, str(number)], target, wanted[number])
            else:  # it was listed twice, and one has gone
                document.remove_setting([*steps, str(len(wanted))])


def _edit(document: SettingsDocument, steps: Steps, old: object, new: object) -> None:
    """Turns one value into another, key by key. Names are compared in any letter case."""
    if old == new:
        return
    if not isinstance(old, dict) or not isinstance(new, dict):
        document.set_setting(steps, new)
        return
    unmatched: JSON = {name.lower(): value for name, value in old.items()}
    for name, value in new.items():
        _edit(document, [*steps, name], unmatched.pop(name.lower(), None), value)
    for name in unmatched:
        document.remove_setting([*steps, name])
