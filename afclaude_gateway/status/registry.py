"""The user's running gateways. Each holds a lock, and keeps its state in a file beside it.

`afclaude status` therefore needs no connection and no token, and a killed gateway is never listed.
"""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

from afclaude_translation.jsonutil import JSON, Output, encode, try_decode

from ..system import files, locks

_VERSION = 1


class Registration:
    """This process's entry. If the folder cannot be written, the gateway is just not listed."""

    def __init__(self, home: Path) -> None:
        self._path = home / "running" / f"{os.getpid()}-{os.urandom(4).hex()}.json"
        self._lock = locks.Lock(self._path.with_suffix(".lock"))
        with contextlib.suppress(OSError):
            self._lock.acquire(timeout=1)

    def publish(self, state: Output) -> None:
        """Replaces the state."""
        files.replace_or_mark(self._path, encode({"v": _VERSION, **state}))

    def close(self) -> None:
        """Removes the entry."""
        self._lock.release()
        _remove(self._path)


def running_gateways(home: Path) -> list[JSON]:
    """Returns the state of each running gateway, and removes the entries of the others."""
    states = []
    for path in sorted((home / "running").glob("[0-9]*.json")):
        if not locks.is_held(path.with_suffix(".lock")):
            _remove(path)
            continue
        with contextlib.suppress(OSError):
            state = try_decode(path.read_bytes()) or {}
            if state.pop("v", None) == _VERSION:
                states.append(state)
    return states


def failures_to_write(home: Path) -> list[str]:
    """Returns a warning for each running gateway that could not even store its state."""
    warnings = []
    for lock in sorted((home / "running").glob("[0-9]*.lock")):
        if files.mark_of(lock).exists() and locks.is_held(lock):
            warnings.append(
                f"The gateway in process {lock.name.partition('-')[0]} cannot write its files, so "
                "this is out of date. It keeps its usage in memory, and counts it for the budget. "
                "Free some disk space before it ends."
            )
    return warnings


def _remove(path: Path) -> None:
    for each in (path.with_suffix(".lock"), files.mark_of(path), path):
        with contextlib.suppress(OSError):
            files.delete(each)
