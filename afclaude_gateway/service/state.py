"""The service's files. `afclaude token` runs often, so this module imports little.

The service writes `state.json` once it has its port, and then holds `running.lock` for as long as
it listens. While the lock is held, whatever answers on that port is therefore the service.
"""

from __future__ import annotations

import contextlib
import json
import os
from pathlib import Path

from ..system import files, invocation, locks

TYPE_CHECKING = False  # `typing` is slow to import
if TYPE_CHECKING:
    from typing import Any

_VERSION = 1
_TOKEN_BYTES = 32


class Running:
    """A service that is listening."""

    def __init__(self, stored: dict[str, Any]) -> None:
        self.pid: int = stored["pid"]
        self.port: int = stored["port"]
        self.wanted_port: int = stored.get("wanted_port", self.port)  # the one in the settings
        self.path: str = stored["path"]
        self.stamp: list[int] = stored["stamp"]
        self.network: str = stored.get("network", "")  # version 0.1 did not record it

    @property
    def url(self) -> str:
        """The address that clients call."""
        return f"http://127.0.0.1:{self.port}"

    @property
    def is_elsewhere(self) -> bool:
        """Whether it runs on another machine or in another container that shares the folder."""
        network = _network()
        return bool(self.network and network) and self.network != network

    @property
    def is_outdated(self) -> bool:
        """Whether this copy of afclaude has replaced, or is newer than, the one that it runs."""
        stamp = invocation.build_stamp()
        if self.path == str(invocation.own_path()):
            return stamp != self.stamp
        return stamp > self.stamp


def _network() -> str:
    """Returns a name for this machine's loopback, which each container has one of its own."""
    try:
        boot_id = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot_id} {os.readlink('/proc/self/ns/net')}"
    except OSError:
        return os.environ.get("COMPUTERNAME", "")


def lock_path() -> Path:
    """Returns the file that the service holds while it listens."""
    return folder() / "running.lock"


def folder() -> Path:
    """Returns the folder of the service's files."""
    return files.home_folder() / "service"


def find_running() -> Running | None:
    """Returns the running service, if there is one."""
    return _last_announced() if locks.is_held(lock_path()) else None


def usual_port(wanted_port: int) -> int:
    """Returns the port in the settings, or the one to which the service has moved from it."""
    last = _last_announced()
    return last.port if last and last.wanted_port == wanted_port else wanted_port


def _last_announced() -> Running | None:
    with contextlib.suppress(OSError, ValueError, TypeError, LookupError):
        return Running(json.loads((folder() / "state.json").read_bytes()))
    return None


def announce(port: int, wanted_port: int) -> locks.Lock | None:
    """Makes this process the running service. Returns its lock, or None if another one is."""
    stored = {
        "v": _VERSION,
        "pid": os.getpid(),
        "port": port,
        "wanted_port": wanted_port,
        "path": str(invocation.own_path()),
        "stamp": invocation.build_stamp(),
        "network": _network(),
    }
    files.replace(folder() / "state.json", json.dumps(stored).encode())
    lock = locks.Lock(lock_path())
    return lock if lock.acquire(timeout=2) else None


def read_token() -> str:
    """Returns the service's token, or "" if there is none or it is damaged."""
    with contextlib.suppress(OSError, ValueError):
        token = bytes.fromhex((folder() / "token").read_text("ascii"))
        if len(token) == _TOKEN_BYTES:
            return token.hex()
    return ""


def token_for_client(token: str) -> str:
    """Returns the service's token or, under `launch` and `exec`, that of their gateway."""
    return os.environ.get(invocation.CHILD_VARIABLE) or token


def ensure_token() -> str:
    """Returns the token, after making one if need be. It lasts, since clients keep it."""
    if not read_token():
        replace_token()
    return read_token()


def replace_token() -> None:
    """Makes a new token, after which the old one opens nothing."""
    files.replace(folder() / "token", os.urandom(_TOKEN_BYTES).hex().encode(), durable=True)
