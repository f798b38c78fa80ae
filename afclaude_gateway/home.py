"""Where afclaude keeps its files, and the two ways in which it writes one. All are private to the user."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Mapping
from pathlib import Path


def default(environment: Mapping[str, str] = os.environ) -> Path:
    return application_data(environment) / "afclaude"


def chosen(environment: Mapping[str, str] = os.environ) -> Path:
    """The folder that the variable names, else the default. It is needed before any settings are read."""
    named = next((value.strip() for name, value in environment.items() if name.lower() == "afclaude__home"), "")
    return typed_path(named) if named else default(environment)


def typed_path(text: str) -> Path:
    """cmd.exe's `set` keeps the quotes."""
    return Path(os.path.abspath(os.path.expanduser(text.strip().strip("\"'"))))


def application_data(environment: Mapping[str, str] = os.environ) -> Path:
    if sys.platform == "win32":
        folder = environment.get("APPDATA") or "~/AppData/Roaming"
    elif sys.platform == "darwin":
        folder = "~/Library/Application Support"
    else:
        folder = environment.get("XDG_CONFIG_HOME") or "~/.config"
    return Path(os.path.expanduser(folder))


def _make_folder(folder: Path) -> None:
    if not folder.is_dir() and folder != folder.parent:
        _make_folder(folder.parent)
        folder.mkdir(0o700, exist_ok=True)


def append(path: Path, data: bytes) -> int:
    """Adds to a file in one write, and returns its size."""
    _make_folder(path.parent)
    with open(path, "ab", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(data)
        return file.tell()


def replace(path: Path, data: bytes, *, durable: bool = False) -> None:
    """Readers see the old file or the new one, never a part. A link stays a link."""
    path = Path(os.path.realpath(path))
    draft = path.with_name(f".{path.name}.{os.urandom(6).hex()}")
    try:
        append(draft, data)
        if durable:
            with open(draft, "ab") as file:
                os.fsync(file.fileno())
        os.replace(draft, path)
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()
