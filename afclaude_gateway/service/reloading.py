"""Picks up an edited settings file."""

from __future__ import annotations

import os

from afclaude_translation.errors import GatewayError

from ..config import loader
from ..config.settings import Settings, not_configured_error
from ..system import files

_KEEPS_THE_LAST = "The service keeps its last good settings."
_NEED_A_RESTART = ("home", "service_port", "strict_tls")


class SettingsWatcher:
    """Reads the settings again when their file has changed."""

    def __init__(self, config: str | None) -> None:
        self._config = config
        self._version: tuple[int, int] | None = None  # so the first check covers the start

    def changed_settings(self, old: Settings) -> Settings | None:
        """Returns new settings, or the old with a warning. It is one system call a request."""
        try:
            status = os.stat(old.file or files.home_folder() / "config.json")
        except OSError:
            return None  # an editor may be replacing it
        version = (status.st_mtime_ns, status.st_size)
        if version == self._version:
            return None
        self._version = version
        try:
            new = loader.load(self._config, search_project=False)
            if not new.models:
                raise not_configured_error()
        except GatewayError as error:
            others = [each for each in old.warnings if not each.startswith(_KEEPS_THE_LAST)]
            return old._replace(warnings=(*others, f"{_KEEPS_THE_LAST} {error}"))
        if any(getattr(old.app, name) != getattr(new.app, name) for name in _NEED_A_RESTART):
            warning = "A new Home, Port or Tls setting needs a restart:\n  afclaude service stop"
            return new._replace(warnings=(*new.warnings, warning))
        return new
