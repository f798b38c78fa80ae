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
    plain = await _connect_by_tcp(proxy.origin if proxy else origin, is_proxy=bool(proxy))
    try:
        if proxy:
            await open_tunnel(plain, proxy, origin)
        return await _start_tls(plain, origin, await tls_context) if origin.tls else plain
    except BaseException:
        plain.transport.abort()
        raise


async def look_up(origin: Origin, is_proxy: bool) -> Sequence[AddressInfo]:
    """Returns the addresses of a host."""
    loop = asyncio.get_running_loop()
    try:
        return await loop.getaddrinfo(origin.host, origin.port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        resources.check_descriptors(error)
        reason = f"DNS gave no address ({getattr(error, 'strerror', None) or error})"
        raise _cannot_reach(origin, is_proxy, reason) from None


async def _connect_by_tcp(origin: Origin, is_proxy: bool) -> Connection:
    """Each address gets a time limit of its own, so that a dead one does not hide the next."""
    loop = asyncio.get_running_loop()
    reason = ""
    for *_, (address, *_) in await look_up(origin, is_proxy):
        try:
            connecting = loop.create_connection(Connection, address, origin.port)
            transport, connection = await asyncio.wait_for(connecting, limits.CONNECT_SECONDS)
        except (OSError, *TIMEOUTS) as error:
            resources.check_descriptors(error)
            reason = describe(error)
        else:
            _limit_retransmission(transport.get_extra_info("socket"))
            return connection
    raise _cannot_reach(origin, is_proxy, reason)


async def _start_tls(plain: Connection, origin: Origin, context: ssl.SSLContext) -> Connection:
    """The encrypted side has a parser of its own, which sees nothing from before TLS."""
    encrypted = Connection()
    try:
        if plain.is_ended:
            raise ConnectionResetError
        transport = await asyncio.get_running_loop().start_tls(
            plain.transport,
            encrypted,
            context,
            server_hostname=origin.host,
            ssl_handshake_timeout=limits.CONNECT_SECONDS,
        )
        if transport is None or transport.is_closing():
            raise ConnectionResetError
    except ssl.SSLCertVerificationError as error:
        raise tls.untrusted_error(origin.host, error) from None
    except OSError as error:
        raise unreachable_error(
            f"TLS with {origin} failed: {describe(error)}.",
            "Check Foundry__Endpoint (a local host needs http://), and any firewall in between.",
        ) from None
    encrypted.connection_made(transport)
    return encrypted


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
