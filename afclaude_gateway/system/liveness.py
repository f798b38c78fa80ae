"""Whether another process still runs."""

from __future__ import annotations

import os
import sys

_SYNCHRONIZE = 0x100000
_NO_SUCH_PROCESS = 87  # ERROR_INVALID_PARAMETER


def is_running(pid: int) -> bool:
    """Returns False only if the process is known to have ended."""
    if sys.platform == "win32":  # where signal 0 is Ctrl+C
        import ctypes

        kernel = ctypes.WinDLL("kernel32", use_last_error=True)
        handle = kernel.OpenProcess(_SYNCHRONIZE, False, pid)
        if not handle:
            return ctypes.get_last_error() != _NO_SUCH_PROCESS
        has_ended = kernel.WaitForSingleObject(handle, 0) == 0
        kernel.CloseHandle(handle)
        return not has_ended
    try:
        os.kill(pid, 0)
    except OSError as error:
        return not isinstance(error, ProcessLookupError)
    return True
