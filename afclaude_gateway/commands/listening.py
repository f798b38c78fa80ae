"""What `--http` and `mcp --port` share: a listening socket under guard."""

from __future__ import annotations

import argparse
import contextlib
import socket
import sys
from urllib.parse import urlsplit

from afclaude_dialects import limits
from afclaude_dialects.errors import Fault

from ..guards import Guard, guard_for
from ..net import server
from ..net.dial import Origin
from ..settings import Settings

_USUAL_PORT = 5277


def listen(options: argparse.Namespace, settings: Settings) -> tuple[socket.socket, Guard, str]:
    host, port = _address(options.urls) if options.urls else ("127.0.0.1", _USUAL_PORT if options.port is None else options.port)
    guard = guard_for(host, settings.option("Http", "Token", ""))
    _allow_descriptors()
    listener = server.listen(host, port, "--port")
    return listener, guard, f"http://{Origin(host, listener.getsockname()[1], tls=False).address}"


def _address(url: str) -> tuple[str, int]:
    with contextlib.suppress(ValueError):
        parts = urlsplit(url if "://" in url else f"http://{url}")
        if parts.scheme == "http" and parts.hostname and ";" not in url:
            host = "0.0.0.0" if parts.hostname in ("*", "+") else parts.hostname  # noqa: S104
            return host.encode("idna").decode(), _USUAL_PORT if parts.port is None else parts.port
    raise Fault("--urls must be one address, such as http://127.0.0.1:5277.", "For https, put a reverse proxy in front.")


def _allow_descriptors() -> None:
    """Each client takes two, and macOS starts with 256."""
    if sys.platform != "win32":
        import resource

        allowed, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = 3 * limits.CONNECTIONS if most == resource.RLIM_INFINITY else min(most, 3 * limits.CONNECTIONS)
        if 0 <= allowed < wanted:
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, most))
