"""All that one run of `setup` has decided. Pure.

The file may change while the user thinks, so the plan is carried out again on what is saved then.
"""

from __future__ import annotations

from typing import NamedTuple

from afclaude_translation.jsonutil import JSON

from . import generate
from .offers import Search
from .section import Section


class Plan(NamedTuple):
    """The user's answers. They chose among what a search found, or else typed a target."""

    splits_tenants: bool = False
    search: Search | None = None
    typed: JSON | None = None
    keep_cache: str = ""  # for a file that has no such setting

    def carry_out(self, section: Section) -> list[str]:
        """Edits the section, and returns a line for each change."""
        changes = []
        if self.splits_tenants:
            changes += generate.split_tenants(section)
        if self.search:
            changes += generate.update(section, self.search)
        if self.typed:
            changes += generate.add_typed(section, dict(self.typed))
        if self.keep_cache and not section.has_setting("KeepCache"):
            section.others["KeepCache"] = self.keep_cache
            changes.append(f"Set KeepCache to {self.keep_cache}.")
        return changes
