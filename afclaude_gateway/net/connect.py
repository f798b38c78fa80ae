"""Opens a connection: name lookup, TCP, a proxy's tunnel, and TLS. Each step has its own error."""

from __future__ import annotations

import asyncio
import contextlib
import socket
import ssl
import sys
from collections.abc import Awaitable, Sequence
from typing import Any

from afclaude_translation import limits
from afclaude_translation.errors import GatewayError

from ..system import resources
from . import tls
from .connection import Connection
from .failures import TIMEOUTS, describe, unreachable_error
from .http_proxy import open_tunnel, proxy_for
from .origin import Origin

AddressInfo = tuple[Any, ...]  # a row of socket.getaddrinfo

# The socket module lacks some of these names. Each has its units in a second.
_RETRANSMISSION_OPTIONS = {
    "linux": (18, 1000),  # TCP_USER_TIMEOUT
    "darwin": (0x80, 1),  # TCP_RXT_CONNDROPTIME
    "win32": (5, 1),  # TCP_MAXRT
}


async def connect(origin: Origin, tls_context: Awaitable[ssl.SSLContext]) -> Connection:
    """Returns a new connection to an origin, through the proxy if there is one."""
    proxy = proxy_for(origin)
    sock = await _open_socket(proxy.origin if proxy else origin, is_proxy=bool(proxy))
    options: dict[str, Any] = {}
    try:
        if proxy:
            await open_tunnel(sock, proxy, origin)
        if origin.tls:
            options["ssl"] = await tls_context
            options["server_hostname"] = origin.host
            options["ssl_handshake_timeout"] = limits.CONNECT_SECONDS
    except BaseException:
        sock.close()
        raise
    try:
        loop = asyncio.get_running_loop()
        _, connection = await loop.create_connection(Connection, sock=sock, **options)
    except ssl.SSLCertVerificationError as error:
        raise tls.untrusted_error(origin.host, error) from None
    except OSError as error:
        raise unreachable_error(
            f"TLS with {origin} failed: {describe(error)}.",
            "Check Foundry__Endpoint (a local host needs http://), and any firewall in between.",
        ) from None
    return connection


async def look_up(origin: Origin, is_proxy: bool) -> Sequence[AddressInfo]:
    """Returns the addresses of a host."""
    loop = asyncio.get_running_loop()
    try:
        return await loop.getaddrinfo(origin.host, origin.port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        resources.check_descriptors(error)
        raise _cannot_reach(origin, is_proxy, "DNS does not know that name") from None


async def _open_socket(origin: Origin, is_proxy: bool) -> socket.socket:
    reason = ""
    for address_info in await look_up(origin, is_proxy):
        try:
            return await _connect_to(address_info)
        except (OSError, *TIMEOUTS) as error:
            resources.check_descriptors(error)
            reason = describe(error)
    raise _cannot_reach(origin, is_proxy, reason)


async def _connect_to(address_info: AddressInfo) -> socket.socket:
    family, kind, protocol, _, address = address_info
    sock = socket.socket(family, kind, protocol)
    try:
        sock.setblocking(False)
        _limit_retransmission(sock)
        connecting = asyncio.get_running_loop().sock_connect(sock, address)
        await asyncio.wait_for(connecting, limits.CONNECT_SECONDS)
    except BaseException:
        sock.close()
        raise
    return sock


def _limit_retransmission(sock: socket.socket) -> None:
    """After a change of network, the system would go on sending for a quarter of an hour."""
    if sys.platform in _RETRANSMISSION_OPTIONS:
        option, units_per_second = _RETRANSMISSION_OPTIONS[sys.platform]
        value = limits.UNACKNOWLEDGED_SECONDS * units_per_second
        with contextlib.suppress(OSError):
            sock.setsockopt(socket.IPPROTO_TCP, option, value)


def _cannot_reach(origin: Origin, is_proxy: bool, reason: str) -> GatewayError:
    if is_proxy:
        hint = "Check HTTPS_PROXY, or the system's proxy setting."
        return unreachable_error(f"Cannot reach the proxy {origin}: {reason}.", hint)
    hint = "Check Foundry__Endpoint and your network or VPN. Behind a proxy, set HTTPS_PROXY."
    return unreachable_error(f"Cannot reach {origin}: {reason}.", hint)
