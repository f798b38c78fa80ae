"""Takes a choice in `/model` under `launch` out of the user's settings, and keeps it for `launch`.

Claude Code saves it in the file that a plain `claude` reads, which does not know afclaude's names.
"""

from __future__ import annotations

import contextlib
from pathlib import Path

from afclaude_translation.errors import GatewayError
from afclaude_translation.jsonutil import JSON, encode, try_decode

from ..config.settings import Settings
from ..system import files
from . import client_files, connections
from .claude_code import as_object
from .client_files import Document

_VERSION = 1
_KEY = ("model",)
_HELPER = ("apiKeyHelper",)


class Watcher:
    """Watches the model in Claude Code's settings during one `launch`."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._path = connections.settings_file("claude-code")
        self._users: Document | None = None  # the file when its model was last the user's own
        self._before_doubt: Document | None = None  # and before a name that may be either's
        self.put_back()

    def put_back(self, typed: str = "") -> None:
        """Undoes a new choice of one of afclaude's models. Any other is the user's, and stays.

        One of Claude Code's own names may have been chosen in a plain session. It is undone only
        once it is known to have been `typed` in this one.
        """
        with contextlib.suppress(GatewayError, OSError):  # Claude Code may be writing just now
            text = client_files.read(self._path)
            if text == "" and self._users:
                return
            document = client_files.parse(self._path, text)
            picked = connections.model_of(document)  # "" for the picker's Default row
            if text and self._users and _has_new_model(self._users, document):
                if self._is_afclaudes(picked):
                    self._take_back(document, self._users)
                else:
                    self._before_doubt = self._users
            if self._before_doubt and typed and picked == typed.removesuffix("[1m]"):
                self._take_back(document, self._before_doubt)
                self._before_doubt = None
            self._users = document

    def _is_afclaudes(self, name: str) -> bool:
        settings = self._settings
        if not name or settings.model_named(name):
            return True
        return bool(settings.find_model(name)) and not settings.model_for_stock_name(name)

    def _take_back(self, document: Document, earlier: Document) -> None:
        picked = connections.model_of(document)
        _remember(self._settings, self._settings.guess_model(picked))
        if not _is_known_to_plain_claude(picked):
            connections.restore(document, _KEY, earlier.get(_KEY))
            client_files.write(self._path, document.text)


def _has_new_model(earlier: Document, document: Document) -> bool:
    is_from_connect = earlier.get(_HELPER) != document.get(_HELPER)  # or from `disconnect`
    return not is_from_connect and earlier.get(_KEY) != document.get(_KEY)


def _is_known_to_plain_claude(model: str) -> bool:
    """Such a choice may as well come from a connected session, whose user relies on it."""
    connection = connections.find("claude-code")
    return connection is not None and model in connection.models


def remembered(settings: Settings) -> str:
    """Returns the model that was last picked in place of the present default, or ""."""
    return str(_read_choices().get(settings.roles["Default"], ""))


def _remember(settings: Settings, model: str) -> None:
    default = settings.roles["Default"]
    choices = _read_choices() | {default: model}
    files.replace(_path(), encode({"v": _VERSION, "picked": choices}))


def _read_choices() -> JSON:
    with contextlib.suppress(OSError):
        stored = try_decode(_path().read_bytes()) or {}
        if stored.get("v") == _VERSION:
            return as_object(stored.get("picked"))
    return {}


def _path() -> Path:
    return files.home_folder() / "launch.json"
