"""What `--http` and `mcp --port` share: a listening socket with its access checks."""

from __future__ import annotations

import argparse
import contextlib
from urllib.parse import urlsplit

from afclaude_translation.errors import GatewayError

from ..config.settings import Settings
from ..net import server
from ..server.access import AccessPolicy, policy_for

_DEFAULT_PORT = 5277


def listen(options: argparse.Namespace, settings: Settings) -> tuple[server.Listener, AccessPolicy]:
    """Listens where `--port` or `--urls` says, and returns the socket with its checks."""
    host = "127.0.0.1"
    port = _DEFAULT_PORT if options.port is None else options.port
    if options.urls:
        host, port = _parse_url(options.urls)
    access = policy_for(host, settings.app.http_token)
    return server.listen(host, port, "--port"), access


def _parse_url(url: str) -> tuple[str, int]:
    with contextlib.suppress(ValueError):
        parts = urlsplit(url if "://" in url else f"http://{url}")
        if parts.scheme == "http" and parts.hostname and ";" not in url:
            host = "0.0.0.0" if parts.hostname in ("*", "+") else parts.hostname  # noqa: S104
            port = _DEFAULT_PORT if parts.port is None else parts.port
            return host.encode("idna").decode(), port
    message = "--urls must be one address, such as http://127.0.0.1:5277."
    raise GatewayError(message, "For https, put a reverse proxy in front.")
