"""File locks. The system releases one when its process ends, so none is ever stale."""

from __future__ import annotations

import contextlib
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from . import files

if sys.platform == "win32":
    import msvcrt
else:
    import fcntl

_POLL_SECONDS = 0.005


class Lock:
    """An exclusive lock on a file."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._descriptor: int | None = None

    def acquire(self, timeout: float = 0) -> bool:
        """Returns whether the lock was got in time. Raises OSError if the file cannot be made."""
        files.make_folder(self._path.parent)
        descriptor = files.open_private(str(self._path), os.O_RDWR | os.O_CREAT)
        deadline = time.monotonic() + timeout
        while not _try_to_lock(descriptor):
            if time.monotonic() >= deadline:
                os.close(descriptor)
                return False
            time.sleep(_POLL_SECONDS)
        self._descriptor = descriptor
        return True

    @property
    def is_deleted(self) -> bool:
        """Whether the file has gone, so that no other process can see the lock."""
        return self._descriptor is not None and os.fstat(self._descriptor).st_nlink == 0

    def release(self) -> None:
        """Releases the lock, if it is held."""
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None


@contextlib.contextmanager
def holding(path: Path, timeout: float) -> Iterator[bool]:
    """Holds a lock for a `with` block, which is told whether the lock was got."""
    lock = Lock(path)
    try:
        is_acquired = lock.acquire(timeout)
    except OSError:
        is_acquired = False
    try:
        yield is_acquired
    finally:
        lock.release()


def is_held(path: Path) -> bool:
    """Returns whether a running process holds a lock."""
    try:
        descriptor = os.open(path, os.O_RDWR)
    except OSError:
        return False
    try:
        if _try_to_lock(descriptor, is_shared=True):
            return False
        if sys.platform == "win32":  # it has no shared lock, so another look may be in the way
            time.sleep(_POLL_SECONDS)
            return not _try_to_lock(descriptor)
        return True
    finally:
        os.close(descriptor)


def _try_to_lock(descriptor: int, is_shared: bool = False) -> bool:
    try:
        if sys.platform == "win32":
            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        else:
            fcntl.flock(descriptor, (fcntl.LOCK_SH if is_shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except OSError:
        return False
    return True
