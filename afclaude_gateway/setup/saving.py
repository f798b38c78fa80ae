"""Reads and writes the file that `setup` edits, and keeps its other sections."""

from __future__ import annotations

import json
from pathlib import Path

from afclaude_translation.errors import GatewayError

from ..config import keys, sources, tree
from ..system import files
from .section import Section

_FOUNDRY_KEYS = [name.lower() for name in keys.FOUNDRY]


class SettingsDraft:
    """A settings file, with a Foundry section that can be edited and then saved."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._text = tree.read_text(path) if path.exists() else ""
        self.section = self._parse_section()
        self.had_models = bool(self.section.models)

    @property
    def is_changed(self) -> bool:
        """Whether the section now means something else than the file does."""
        return self.section.to_json() != self._parse_section().to_json()

    @property
    def has_comments(self) -> bool:
        """Whether the file has comments, which saving does not keep."""
        return tree.blank_out_comments(self._text, keep_commas=True) != self._text

    @property
    def backup_path(self) -> Path:
        """Where saving keeps the old file."""
        return self.path.with_name(f"{self.path.name}.bak")

    def render(self) -> str:
        """Returns the new text of the file."""
        written = tree.parse(self._text, str(self.path)).to_json()
        is_shared = sources.is_shared(self.path)
        replaced = ["foundry"] if is_shared else ["foundry", *_FOUNDRY_KEYS]
        others = {}
        for key, value in written.items():
            first_step = (tree.path_of(key) or [key])[0]
            if first_step.strip().lower() not in replaced:
                others[key] = value
        section = self.section.to_json()
        is_nested = is_shared or "foundry" in map(str.lower, written)
        return (
            json.dumps(others | ({"Foundry": section} if is_nested else section), indent=2) + "\n"
        )

    def save(self) -> None:
        """Writes the file."""
        try:
            if self._text:
                files.replace(self.backup_path, self._text.encode())
            files.replace(self.path, self.render().encode(), durable=True)
        except OSError as error:
            hint = "Name another file with --config, or set AFClaude__Home."
            raise GatewayError(f"Cannot write {self.path}: {error.strerror}.", hint) from None

    def _parse_section(self) -> Section:
        return Section(sources.parse_sections(self.path, self._text)["foundry"].children())
