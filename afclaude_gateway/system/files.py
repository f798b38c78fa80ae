"""Where afclaude keeps its files, and the ways it writes one. All are private to the user."""

from __future__ import annotations

import contextlib
import math
import os
import sys
from collections.abc import Mapping
from pathlib import Path


def home_folder(environment: Mapping[str, str] = os.environ) -> Path:
    """Returns the folder that AFClaude__Home names, or the default. It needs no settings file."""
    named = get_variable("AFClaude__Home", environment)
    return parse_path(named) if named else default_home_folder(environment)


def set_home_folder(folder: str) -> None:
    """Carries out `--home`, which is AFClaude__Home for callers that cannot set a variable."""
    for name in list(os.environ):
        if name.lower() == "afclaude__home":
            del os.environ[name]
    os.environ["AFCLAUDE__HOME"] = str(parse_path(folder))


def default_home_folder(environment: Mapping[str, str] = os.environ) -> Path:
    """Returns afclaude's folder among those of the user's applications."""
    return as_others_see(application_data(environment) / "afclaude")


def as_others_see(path: Path) -> Path:
    """Returns where a file really is, for a path that is given to a person or another program.

    What Python from the Microsoft Store makes under AppData lies in a private folder, and is at
    the usual path for that Python alone.
    """
    return Path(os.path.realpath(path))


def application_data(environment: Mapping[str, str] = os.environ) -> Path:
    """Returns the folder in which this system's applications keep their settings."""
    if sys.platform == "win32":
        folder = environment.get("APPDATA") or "~/AppData/Roaming"
    elif sys.platform == "darwin":
        folder = "~/Library/Application Support"
    else:
        folder = environment.get("XDG_CONFIG_HOME") or "~/.config"
    return Path(os.path.expanduser(folder))


def get_variable(name: str, environment: Mapping[str, str] = os.environ) -> str:
    """Returns a variable whose name may be in any letter case, or ""."""
    for given_name, value in environment.items():
        if given_name.lower() == name.lower():
            return value.strip()
    return ""


def parse_path(text: str) -> Path:
    """Returns the absolute form of a path that a user typed. cmd.exe's `set` keeps the quotes."""
    return Path(os.path.abspath(os.path.expanduser(text.strip().strip("\"'"))))


def make_folder(folder: Path) -> None:
    """Makes a private folder, and any that are missing above it."""
    if not folder.is_dir() and folder != folder.parent:
        make_folder(folder.parent)
        folder.mkdir(0o700, exist_ok=True)


def open_private(name: str, flags: int) -> int:
    """An opener for `open` that creates a file for the user alone."""
    return os.open(name, flags, 0o600)


def append(path: Path, data: bytes, max_bytes: float = math.inf) -> None:
    """Adds to a file in one write. Past `max_bytes` it becomes NAME.1, in place of the last."""
    make_folder(path.parent)
    with open(path, "ab", opener=open_private) as file:
        file.write(data)
        size = file.tell()
    if size > max_bytes:
        os.replace(path, older_copy_of(path))


def append_whole(path: Path, data: bytes) -> None:
    """Adds to a file that no other process writes. If that fails, no part of the data stays."""
    size = path.stat().st_size if path.exists() else 0
    try:
        append(path, data)
    except OSError:
        with contextlib.suppress(OSError):
            os.truncate(path, size)
        raise


def older_copy_of(path: Path) -> Path:
    """Returns what a file becomes once `append` has filled it."""
    return path.with_name(f"{path.name}.1")


def delete(path: Path) -> None:
    """Deletes a file, if it is there."""
    path.unlink(missing_ok=True)


def replace(path: Path, data: bytes, *, durable: bool = False, keep_mode: bool = False) -> None:
    """Writes a file so that readers see the old one or the new one. A link stays a link.

    `durable` also protects it against a loss of power, which takes some milliseconds.
    `keep_mode` is for another program's file, whose permissions stay as they are.
    """
    path = Path(os.path.realpath(path))
    temporary = path.with_name(f".{path.name}.{os.urandom(6).hex()}")
    make_folder(path.parent)
    try:
        with open(temporary, "wb", opener=open_private) as file:
            file.write(data)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        if keep_mode and path.exists():
            os.chmod(temporary, path.stat().st_mode & 0o777)
        os.replace(temporary, path)
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()


def replace_or_mark(path: Path, data: bytes) -> None:
    """Replaces a file, or else marks it as out of date. An empty file fits on most full disks."""
    with contextlib.suppress(OSError):
        try:
            replace(path, data)
        except OSError:
            append(mark_of(path), b"")
        else:
            delete(mark_of(path))


def mark_of(path: Path) -> Path:
    """Returns the file that exists while `replace_or_mark` has left another out of date."""
    return path.with_suffix(".unwritten")
