"""The disk under the gateways' files. It can be full, and it goes by the virtual clock."""

import contextlib
import errno
import io
import os
import time
from unittest import mock

from afclaude_gateway.system import files

_REPLACE = os.replace


def date(path):
    """Gives a file the virtual time. In real time, two of its versions could look alike."""
    os.utime(path, (time.time(), time.time()))


def dating_files():
    """Returns a context in which each file that is replaced gets the virtual time."""

    def replace(source, destination):
        date(source)
        with contextlib.suppress(FileNotFoundError):
            os.unlink(destination)  # or some file systems would wait for the disk
        _REPLACE(source, destination)

    return mock.patch.object(os, "replace", replace)


@contextlib.contextmanager
def full():
    """Lets the gateways make files, and fails each write halfway."""
    with mock.patch.object(files, "open", _FullFile, create=True):
        yield


class _FullFile(io.FileIO):
    def write(self, data):
        if data:
            super().write(data[: len(data) // 2])
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
