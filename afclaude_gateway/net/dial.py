"""Opens a connection: name lookup, TCP, a proxy's CONNECT, and TLS. Each step fails in its own words."""

from __future__ import annotations

import asyncio
import base64
import os
import re
import socket
import ssl
import sys
from collections.abc import Awaitable, Sequence
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from afclaude_dialects import limits
from afclaude_dialects.errors import Fault

from . import trust
from .connection import Connection
from .framing import Head, Parser, head_bytes

_TIMEOUTS = (TimeoutError, asyncio.TimeoutError)  # two classes before Python 3.11


class Origin(NamedTuple):
    host: str
    port: int
    tls: bool = True

    @property
    def address(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def __str__(self) -> str:
        return self.address.removesuffix(":443" if self.tls else ":80")


class Proxy(NamedTuple):
    origin: Origin
    credentials: str


def unreachable(message: str, cure: str) -> Fault:
    return Fault(message, cure, 502, code="unreachable")


def proxy_for(origin: Origin) -> Proxy | None:
    """From the variables, else from the operating system. Plain HTTP, which only local hosts speak, goes direct."""
    if not origin.tls or (sys.platform == "linux" and not any(name.lower().endswith("_proxy") for name in os.environ)):
        return None
    import urllib.request  # 20 ms that most starts do not need

    listed = urllib.request.getproxies_environment()
    url = listed.get("https") or listed.get("all")
    direct = [host.removeprefix("*.") for host in re.split(r"[,;\s]+", listed.get("no", ""))]  # urllib knows only `a,.b` and `*`
    if "*" in direct or urllib.request.proxy_bypass_environment(origin.address, {"no": ",".join(direct)}):  # type: ignore[attr-defined]
        return None
    # urllib would let any variable, even a lone NO_PROXY, hide the system's setting.
    for source in ("registry", "macosx_sysconf"):
        if (
            not url
            and hasattr(urllib.request, f"getproxies_{source}")
            and not getattr(urllib.request, f"proxy_bypass_{source}")(origin.host)
        ):
            url = getattr(urllib.request, f"getproxies_{source}")().get("https")
    return _parsed(url.strip().strip('"')) if url else None


def _parsed(url: str) -> Proxy:
    cure = "Set HTTPS_PROXY to http://host:port or http://user:password@host:port, with the password percent-encoded."
    try:
        parts = urlsplit(url if "://" in url else f"http://{url}")
        if parts.scheme == "http" and parts.hostname and "@" not in parts.path + parts.query + parts.fragment:
            credentials = f"{unquote(parts.username)}:{unquote(parts.password or '')}" if parts.username else ""
            return Proxy(Origin(parts.hostname, parts.port or 80, tls=False), credentials)
    except ValueError:
        pass
    raise unreachable("The proxy setting is not an http:// address.", cure)  # not quoted, as it may hold a password


async def dial(origin: Origin, context: Awaitable[ssl.SSLContext]) -> Connection:
    proxy = proxy_for(origin)
    handle = await _connect(proxy.origin if proxy else origin, is_proxy=bool(proxy))
    loop = asyncio.get_running_loop()
    try:
        if proxy:
            await _tunnel(handle, proxy, origin)
        tls = await context if origin.tls else None
    except BaseException:
        handle.close()
        raise
    try:
        name, patience = (origin.host, limits.CONNECT_SECONDS) if tls else (None, None)
        return (
            await loop.create_connection(Connection, sock=handle, ssl=tls, server_hostname=name, ssl_handshake_timeout=patience)
        )[1]
    except ssl.SSLCertVerificationError as error:
        raise trust.refusal(origin.host, error) from None
    except OSError as error:
        raise unreachable(
            f"TLS with {origin} failed: {_why(error)}.",
            "Check Foundry__Endpoint (a local host needs http://), and any firewall in between.",
        ) from None


def _cannot_reach(origin: Origin, is_proxy: bool, why: str) -> Fault:
    if is_proxy:
        return unreachable(f"Cannot reach the proxy {origin}: {why}.", "Check HTTPS_PROXY, or the system's proxy setting.")
    return unreachable(
        f"Cannot reach {origin}: {why}.", "Check Foundry__Endpoint and your network or VPN. Behind a proxy, set HTTPS_PROXY."
    )


async def look_up(origin: Origin, is_proxy: bool) -> Sequence[tuple[Any, ...]]:
    try:
        return await asyncio.get_running_loop().getaddrinfo(origin.host, origin.port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise _cannot_reach(origin, is_proxy, "DNS does not know that name") from None


async def _connect(origin: Origin, is_proxy: bool) -> socket.socket:
    loop, why = asyncio.get_running_loop(), ""
    for family, kind, protocol, _, address in await look_up(origin, is_proxy):
        handle = None
        try:
            handle = socket.socket(family, kind, protocol)
            handle.setblocking(False)
            await asyncio.wait_for(loop.sock_connect(handle, address), limits.CONNECT_SECONDS)
            connected, handle = handle, None
            return connected
        except (OSError, *_TIMEOUTS) as error:
            why = _why(error)
        finally:
            if handle:
                handle.close()
    raise _cannot_reach(origin, is_proxy, why)


def _why(error: Exception) -> str:
    if isinstance(error, ConnectionRefusedError):
        return "the connection was refused"
    return "there was no answer in time" if isinstance(error, _TIMEOUTS) else str(error) or "the connection was closed"


async def _tunnel(handle: socket.socket, proxy: Proxy, origin: Origin) -> None:
    headers = {"host": origin.address}
    if proxy.credentials:
        headers["proxy-authorization"] = "Basic " + base64.b64encode(proxy.credentials.encode(errors="replace")).decode()
    try:
        head = await asyncio.wait_for(
            _ask(handle, head_bytes(f"CONNECT {origin.address} HTTP/1.1", headers)), limits.CONNECT_SECONDS
        )
    except (OSError, Fault, *_TIMEOUTS) as error:
        raise unreachable(f"The proxy {proxy.origin} failed: {_why(error).rstrip('.')}.", "Check HTTPS_PROXY.") from None
    if 200 <= head.status < 300:
        return
    schemes = head.headers.get("proxy-authenticate", "").lower()
    if head.status not in (401, 407):
        raise unreachable(
            f"The proxy {proxy.origin} answered {head.status} for {origin}.",
            "Ask for that host to be allowed, or add it to NO_PROXY.",
        )
    if "basic" not in schemes and any(scheme in schemes for scheme in ("ntlm", "negotiate", "kerberos")):
        cure = "Run a local proxy that signs in for you, such as Px or Cntlm, and point HTTPS_PROXY at it."
        fault = unreachable(f"The proxy {proxy.origin} wants NTLM or Kerberos, which afclaude does not speak.", cure)
    else:
        cure = "Set HTTPS_PROXY to http://user:password@host:port, with the password percent-encoded."
        fault = unreachable(
            f"The proxy {proxy.origin} {'refused the' if proxy.credentials else 'wants a'} user name and password.", cure
        )
    fault.headers["x-should-retry"] = "false"  # repeated tries can lock the user's account
    raise fault


async def _ask(handle: socket.socket, request: bytes) -> Head:
    loop, parser = asyncio.get_running_loop(), Parser(reads_requests=False)
    await loop.sock_sendall(handle, request)
    while (head := parser.head()) is None:
        if not (data := await loop.sock_recv(handle, 4096)):
            raise ConnectionResetError
        parser.feed(data)
    return head
