"""The folders in which connected clients have lately asked for the token.

A request may come before any that names its folder. And a folder on another machine is looked at
only if a client really runs there, since on Windows even a look sends that machine credentials.
`afclaude token` runs often, so this module imports little.
"""

from __future__ import annotations

import contextlib
import os
import time
import zlib
from pathlib import Path

from ..system import files

_KEPT_SECONDS = 30 * 86400


def note_current() -> None:
    """Notes that a client runs in the current folder."""
    with contextlib.suppress(OSError):
        name = os.fsencode(os.getcwd())
        files.replace(_folder() / f"{zlib.crc32(name):08x}", name)


def noted_within(seconds: float = _KEPT_SECONDS) -> list[Path]:
    """Returns the folders that were noted lately, and forgets those that are long unused."""
    noted = []
    for path in _folder().glob("[0-9a-f]*"):
        with contextlib.suppress(OSError):
            age = time.time() - path.stat().st_mtime
            if age > _KEPT_SECONDS:
                files.delete(path)
            elif age <= seconds:
                noted.append(Path(os.fsdecode(path.read_bytes())))
    return noted


def is_safe_to_look_at(name: str) -> bool:
    """Returns whether a folder is on this machine, or on a share that a client has run on."""
    folder = Path(name)
    has_controls = any(character < " " for character in name)
    if has_controls or not folder.is_absolute():
        return False
    is_remote = name.replace("\\", "/").startswith("//")
    return not is_remote or any(each.anchor == folder.anchor for each in noted_within())


def _folder() -> Path:
    return files.home_folder() / "service" / "folders"
