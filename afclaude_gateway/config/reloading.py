"""Picks up edited settings, so that a new budget or boundary holds from the next request."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from afclaude_translation.errors import GatewayError

from ..system import files
from . import sources
from .settings import Problem, Settings

_KEEPS_THE_LAST = "The gateway keeps its last good settings."
_NEED_A_RESTART = ("home", "service_port", "strict_tls")


class SettingsWatcher:
    """Reads the settings again when one of their files has changed."""

    def __init__(self, load: Callable[[], Settings], project_files: Sequence[Path] = ()) -> None:
        """`project_files` are those that `load` would heed, whether or not they exist yet."""
        self._load = load
        self._project_files = project_files
        self._own_file = files.home_folder() / "config.json"
        self._versions: list[tuple[int, ...]] = []  # so the first check covers the start

    def changed_settings(self, old: Settings) -> Settings | None:
        """Returns new settings, or the old with a warning. It is a system call for each file."""
        paths = list(
            dict.fromkeys([old.file or self._own_file, self._own_file, *self._project_files])
        )
        versions = list(map(_version_of, paths))
        if versions == self._versions or not any(versions):  # an editor may be replacing it
            return None
        self._versions = versions

        try:
            new = self._load()
            if new.is_empty:
                new.check_usable()
        except GatewayError as error:
            return _after_failure(old, error, paths)
        if any(getattr(old.app, name) != getattr(new.app, name) for name in _NEED_A_RESTART):
            warning = "A new Home, Port or Tls setting needs a restart:\n  afclaude service stop"
            return new._replace(warnings=(*new.warnings, warning))
        return new


def _after_failure(old: Settings, error: GatewayError, paths: list[Path]) -> Settings:
    """The last good settings go on, unless the edit may have been meant to set a boundary."""
    may_be_new_boundary = not old.boundaries or "boundary" in error.message.lower()
    if may_be_new_boundary and any(map(sources.mentions_boundary, paths)):
        return old._replace(problem=Problem(error.message, error.hint))
    others = [each for each in old.warnings if not each.startswith(_KEEPS_THE_LAST)]
    return old._replace(warnings=(*others, f"{_KEEPS_THE_LAST} {error}"))


def _version_of(path: Path) -> tuple[int, ...]:
    try:
        status = os.stat(path)
    except OSError:
        return ()
    return (status.st_ino, status.st_mtime_ns, status.st_size)
