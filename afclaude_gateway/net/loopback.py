"""A request to another afclaude on this machine, from a command that has no gateway."""

from __future__ import annotations

import contextlib
import re
import socket
from collections.abc import Mapping

from .http11 import encode_head


def post(port: int, path: str, headers: Mapping[str, str], seconds: float) -> int | None:
    """Posts an empty request. Returns the status, 0 for no answer, or None if nothing listens."""
    try:
        connection = socket.create_connection(("127.0.0.1", port), seconds)
    except OSError:
        return None
    with connection, contextlib.suppress(OSError):
        all_headers = {"host": "127.0.0.1", "connection": "close", **headers}
        connection.sendall(encode_head(f"POST {path} HTTP/1.1", all_headers))
        if match := re.match(rb"HTTP/1\.1 (\d{3})", connection.recv(1024)):
            return int(match[1])
    return 0
