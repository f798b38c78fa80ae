"""Picks up an edited settings file."""

from __future__ import annotations

import logging
import os

from afclaude_translation.errors import GatewayError

from ..config import loader
from ..config.settings import not_configured_error
from ..proxy.dispatcher import Dispatcher
from ..system import files

_NEED_A_RESTART = ("home", "service_port", "strict_tls")


class SettingsWatcher:
    """Gives the dispatcher new settings when the file has changed, if they are good."""

    def __init__(self, dispatcher: Dispatcher, config: str | None) -> None:
        self._dispatcher = dispatcher
        self._config = config
        self._path = dispatcher.settings.file or files.home_folder() / "config.json"
        self._version: tuple[int, int] | None = None  # so the first check covers the start

    def check(self) -> None:
        """Looks at the file. This is one system call, so it can be done for every request."""
        try:
            status = os.stat(self._path)
        except OSError:
            return  # an editor may be replacing it
        version = (status.st_mtime_ns, status.st_size)
        if version == self._version:
            return
        self._version = version
        try:
            self._reload()
        except GatewayError as error:
            logging.warning("The service keeps its last good settings. %s", error)

    def _reload(self) -> None:
        old = self._dispatcher.settings
        new = loader.load(self._config, search_project=False)
        if not new.models:
            raise not_configured_error()
        if any(getattr(old.app, name) != getattr(new.app, name) for name in _NEED_A_RESTART):
            logging.warning("A new Home, Port or Tls setting needs a restart of the service.")
        if new != old:
            self._dispatcher.replace_settings(new)
