"""Edits a client's settings file, and keeps the record with which that can be undone."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from afclaude_translation.errors import GatewayError
from afclaude_translation.jsonutil import (
    MalformedJSONError,
    decode,
    digest,
    encode,
    get_objects,
    get_strings,
    optional,
    require,
)

from ..system import files
from . import claude_code, codex
from .client_files import Document, parse, read, reporting, write
from .toml_document import TomlDocument

Key = tuple[str, ...]

CLIENTS = ("claude-code", "codex")
REVISION = 1  # of what `connect` writes. The service brings an older connection up to date
_VERSION = 1
_VITAL_KEYS = (
    "apiKeyHelper",
    "ANTHROPIC_BASE_URL",
    "ANTHROPIC_FOUNDRY_BASE_URL",
    "CLAUDE_CODE_USE_FOUNDRY",
    "model_provider",
    "openai_base_url",
    *codex.PROVIDERS,
)


class Change(NamedTuple):
    """One value that was set, in the file's own syntax."""

    key: Key
    before: str | None
    after: str


class Connection(NamedTuple):
    """What `connect` did to a file."""

    path: Path
    original: str | None  # the whole text before, or None if there was no file
    written_hash: str  # of the whole text after
    changes: list[Change]
    command: list[str]  # how the client runs afclaude
    port: int
    models: list[str]
    default: str = ""  # the default model at the time. Version 0.1 did not record it
    revision: int = REVISION

    @property
    def url(self) -> str:
        """The address that the client calls."""
        return f"http://127.0.0.1:{self.port}"


def connected_clients() -> list[str]:
    """Returns the clients that are connected."""
    return [client for client in CLIENTS if _record_path(client).exists()]


def find(client: str) -> Connection | None:
    """Returns a client's connection, if it has one."""
    path = _record_path(client)
    if not path.exists():
        return None
    with contextlib.suppress(MalformedJSONError):
        stored = decode(path.read_bytes())
        if stored.get("v") == _VERSION:
            changes = []
            for change in get_objects(stored, "changes"):
                key = tuple(get_strings(change, "key"))
                changes.append(
                    Change(key, optional(change, "before", str), require(change, "after", str))
                )
            return Connection(
                path=Path(require(stored, "path", str)),
                original=optional(stored, "original", str),
                written_hash=require(stored, "written_hash", str),
                changes=changes,
                command=get_strings(stored, "command"),
                port=require(stored, "port", int),
                models=get_strings(stored, "models"),
                default=optional(stored, "default", str) or "",
                revision=optional(stored, "revision", int) or 0,
            )
    hint = f"Delete that file, then run:\n  afclaude disconnect {client}"
    raise GatewayError(f"{path} is damaged, or from a newer afclaude.", hint)


def users_text(client: str, path: Path) -> str | None:
    """Returns a client's file as it would be without its connection. None stands for no file."""
    connection = find(client)
    if connection is not None and connection.path != path:
        hint = f"First run:\n  afclaude disconnect {client}"
        raise GatewayError(f"{client} is connected through another file, {connection.path}.", hint)
    text = read(path)
    if text is None:
        return None
    return _undo(connection, text) if connection else _without_leftovers(path, text)


def settings_file(client: str) -> Path:
    """Returns the file that `connect` edits."""
    path = codex.settings_file() if client == "codex" else claude_code.user_files()[0]
    return Path(os.path.abspath(path))


def model_in(path: Path) -> str:
    """Returns the model that a client's file names. Both save their picker's choice there."""
    return model_of(parse(path, read(path)))


def remove_leftovers(path: Path) -> bool:
    """Undoes a connection whose record is lost. Returns whether there was one."""
    text = read(path)
    cleaned = text and _without_leftovers(path, text)
    if cleaned != text:
        write(path, cleaned)
    return cleaned != text


def edited_text(planned: Connection, values: Mapping[Key, str]) -> str:
    """Returns what `connect` would write."""
    return _edit(planned, values)[0]


def connect(client: str, planned: Connection, values: Mapping[Key, str]) -> list[Change]:
    """Sets values in `planned.original`, writes the result, and returns the changes."""
    text, changes = _edit(planned, values)
    _save(client, planned._replace(written_hash=digest(text, 64), changes=changes), text)
    return changes


def _edit(planned: Connection, values: Mapping[Key, str]) -> tuple[str, list[Change]]:
    document = parse(planned.path, planned.original)
    changes = []
    with reporting(planned.path):
        for key, value in _in_order_of_setting(document, values).items():
            before = document.get(key)
            if before is None or not document.is_equal(before, value):
                changes.append(Change(key, before, value))
                document.set(key, value)
    return document.text, changes


def _save(client: str, connection: Connection, text: str) -> None:
    stored = connection._asdict()
    stored["path"] = str(connection.path)
    stored["changes"] = [change._asdict() for change in connection.changes]
    # The record comes first, so that no edit is ever without one.
    record_path = _record_path(client)
    earlier_record = read(record_path)
    files.replace(record_path, encode({"v": _VERSION, **stored}), durable=True)
    try:
        write(connection.path, text)
    except GatewayError:
        write(record_path, earlier_record)
        raise


def move(client: str, connection: Connection, port: int) -> bool:
    """Changes the port in the values that `connect` has set. Returns whether the file had it."""
    old_url = re.compile(rf"{re.escape(connection.url)}\b")
    new_url = connection._replace(port=port).url
    text = read(connection.path)
    if text is None or not old_url.search(text):
        return False
    document = parse(connection.path, text)
    changes = []
    for change in connection.changes:
        current = document.get(change.key) or ""
        if old_url.search(change.after) and old_url.search(current):
            document.set(change.key, old_url.sub(new_url, current))
        changes.append(change._replace(after=old_url.sub(new_url, change.after)))
    moved = connection._replace(port=port, changes=changes)
    if digest(text, 64) == connection.written_hash:
        moved = moved._replace(written_hash=digest(document.text, 64))
    _save(client, moved, document.text)
    return True


def disconnect(client: str) -> Connection | None:
    """Undoes a client's connection, and returns it."""
    connection = find(client)
    if connection is None:
        return None
    text = read(connection.path)
    if text is not None:
        write(connection.path, _undo(connection, text))
    files.delete(_record_path(client))
    return connection


def lost_keys(connection: Connection) -> list[Key]:
    """Returns the keys that lead to the service, and no longer have what `connect` gave them."""
    document = parse(connection.path, read(connection.path))
    vital = [change for change in connection.changes if change.key[-1] in _VITAL_KEYS]
    return [change.key for change in vital if not _holds(document, change.key, change.after)]


def has_other_values(path: Path, earlier_text: str | None, changes: list[Change]) -> bool:
    """Returns whether a file now differs from a text in a changed key, and not only in order."""
    earlier = parse(path, earlier_text)
    current = parse(path, read(path))
    parents = {change.key[:-1] for change in changes}
    for key in {change.key for change in changes} - parents:
        value = earlier.get(key)
        is_same = current.get(key) is None if value is None else _holds(current, key, value)
        if not is_same:
            return True
    return False


def _in_order_of_setting(document: Document, values: Mapping[Key, str]) -> dict[Key, str]:
    """JSON needs each missing parent first, and puts a new member before the others."""
    if isinstance(document, TomlDocument):
        return dict(values)
    ordered = {}
    for key in reversed(list(values)):
        for length in range(1, len(key)):
            if document.get(key[:length]) is None:
                ordered[key[:length]] = "{}"
        ordered[key] = values[key]
    return ordered


def _undo(connection: Connection, text: str) -> str | None:
    """A value that the user has changed since stays as they made it."""
    if digest(text, 64) == connection.written_hash:
        return connection.original
    document = parse(connection.path, text)
    _forget_chosen_model(document, connection)
    for change in reversed(connection.changes):
        is_own_table = isinstance(document, TomlDocument) and len(change.key) > 1
        if is_own_table or _holds(document, change.key, change.after):
            restore(document, change.key, change.before)
    return document.text


def _forget_chosen_model(document: Document, connection: Connection) -> None:
    """A choice made in the client's picker means nothing without afclaude."""
    if model_of(document) in connection.models:
        original = parse(connection.path, connection.original)
        restore(document, ("model",), original.get(("model",)))


def model_of(document: Document) -> str:
    """Returns the model that a client's settings name, or ""."""
    return (document.get(("model",)) or "")[1:-1].removesuffix("[1m]")


def _without_leftovers(path: Path, text: str) -> str:
    document = parse(path, text)
    if isinstance(document, TomlDocument):
        keys = codex.leftover_keys(document)
    else:
        keys = claude_code.leftover_keys(claude_code.parse_settings(text))
    for key in keys:
        document.remove(key)
    return document.text if keys else text


def restore(document: Document, key: Key, value: str | None) -> None:
    """Puts a value back. None stands for no value."""
    if value is None:
        document.remove(key)
    else:
        document.set(key, value)


def _holds(document: Document, key: Key, value: str) -> bool:
    current = document.get(key)
    return current is not None and document.is_equal(current, value)


def _record_path(client: str) -> Path:
    return files.home_folder() / "service" / f"{client}.json"
