"""Reads and writes the settings file for `config` and `setup`, one program at a time."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path

from afclaude_translation.errors import GatewayError

from ..system import files, locks
from . import tree

_LOCK_SECONDS = 120  # the one ahead may be asking a deployment about a connected client's model


def file_to_edit(named: str | None) -> Path:
    """Returns the file that `--config` names, or else the user's own."""
    return files.parse_path(named) if named else files.home_folder() / "config.json"


@contextlib.contextmanager
def exclusively() -> Iterator[None]:
    """Keeps other edits out. Read the file inside this, or the save would undo one of them."""
    lock = locks.Lock(files.home_folder() / "settings.lock")  # and not in somebody's repository
    with contextlib.suppress(OSError):  # a file elsewhere can be edited without a writable home
        if not lock.acquire(_LOCK_SECONDS):
            raise GatewayError(
                "Nothing was saved, since another afclaude is still changing the settings.",
                "Let it finish, then run this again.",
            )
    try:
        yield
    finally:
        lock.release()


def read(path: Path) -> str:
    """Returns a file's text, which is empty if there is no file yet."""
    return tree.read_text(path) if path.exists() else ""


def write(path: Path, text: str) -> None:
    """Replaces a file, and keeps its encoding and its permissions."""
    try:
        encoding = json.detect_encoding(path.read_bytes()) if path.exists() else "utf-8"
        files.replace(path, text.encode(encoding), durable=True, keep_mode=True)
    except OSError as error:
        hint = "Name another file with --config, or another folder with --home."
        raise GatewayError(f"Cannot write {path}: {error.strerror}.", hint) from None
