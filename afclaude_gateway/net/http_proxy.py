"""Finds the proxy for a host, and opens a tunnel through it."""

from __future__ import annotations

import asyncio
import base64
import contextlib
import os
import re
import sys
from types import ModuleType
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from afclaude_translation import limits
from afclaude_translation.errors import GatewayError

from .connection import Connection
from .failures import TIMEOUTS, describe, unreachable_error
from .http11 import Head, encode_head
from .origin import Origin

_URL_HINT = (
    "Set HTTPS_PROXY to http://host:port or http://user:password@host:port, "
    "with the password percent-encoded."
)


class Proxy(NamedTuple):
    """An HTTP proxy."""

    origin: Origin
    credentials: str  # USER:PASSWORD, or ""


def proxy_for(origin: Origin) -> Proxy | None:
    """Returns the proxy that the variables name, or else the one that the system has.

    Plain HTTP, which only local hosts speak, is never sent through a proxy.
    """
    has_variable = any(name.lower().endswith("_proxy") for name in os.environ)
    if not origin.tls or (sys.platform == "linux" and not has_variable):
        return None
    import urllib.request  # 20 ms that most starts do not need

    variables = urllib.request.getproxies_environment()
    if _is_bypassed(urllib.request, origin, variables.get("no", "")):
        return None
    url = variables.get("https") or variables.get("all") or _system_proxy(urllib.request, origin)
    return _parse_url(url.strip().strip('"')) if url else None


def _is_bypassed(urllib_request: ModuleType, origin: Origin, no_proxy: str) -> bool:
    # urllib knows only the forms `a,.b` and `*`.
    hosts = [host.removeprefix("*.") for host in re.split(r"[,;\s]+", no_proxy)]
    if "*" in hosts:
        return True
    return bool(urllib_request.proxy_bypass_environment(origin.address, {"no": ",".join(hosts)}))


def _system_proxy(urllib_request: ModuleType, origin: Origin) -> str | None:
    """Asks the system itself, since urllib lets even a lone NO_PROXY hide the system's setting."""
    for source in ("registry", "macosx_sysconf"):
        get_proxies = getattr(urllib_request, f"getproxies_{source}", None)
        if get_proxies and not getattr(urllib_request, f"proxy_bypass_{source}")(origin.host):
            url: str | None = get_proxies().get("https")
            # Before 3.9.13 and 3.10.5, Python labels Windows's plain proxy by what it carries.
            return url and re.sub("^https://", "http://", url)
    return None


def _parse_url(url: str) -> Proxy:
    with contextlib.suppress(ValueError):
        parts = urlsplit(url if "://" in url else f"http://{url}")
        has_unencoded_password = "@" in parts.path + parts.query + parts.fragment
        if parts.scheme == "http" and parts.hostname and not has_unencoded_password:
            credentials = ""
            if parts.username:
                credentials = f"{unquote(parts.username)}:{unquote(parts.password or '')}"
            return Proxy(Origin(parts.hostname, parts.port or 80, tls=False), credentials)
    # The setting is not quoted, since it may hold a password.
    raise unreachable_error("The proxy setting is not an http:// address.", _URL_HINT)


async def open_tunnel(connection: Connection, proxy: Proxy, origin: Origin) -> None:
    """Asks the proxy at the other end of a connection to connect it to the origin."""
    headers = {"host": origin.address}
    if proxy.credentials:
        encoded = base64.b64encode(proxy.credentials.encode(errors="replace")).decode()
        headers["proxy-authorization"] = f"Basic {encoded}"
    connection.write(encode_head(f"CONNECT {origin.address} HTTP/1.1", headers))
    try:
        head = await asyncio.wait_for(connection.read_head(), limits.CONNECT_SECONDS)
        if head is None:
            raise ConnectionResetError
    except (OSError, GatewayError, *TIMEOUTS) as error:
        message = f"The proxy {proxy.origin} failed: {describe(error)}."
        raise unreachable_error(message, "Check HTTPS_PROXY.") from None
    if head.status in (401, 407):
        raise _authentication_error(proxy, head).without_retry()  # retries can lock an account
    if not 200 <= head.status < 300:
        message = f"The proxy {proxy.origin} answered {head.status} for {origin}."
        raise unreachable_error(message, "Ask for that host to be allowed, or add it to NO_PROXY.")


def _authentication_error(proxy: Proxy, head: Head) -> GatewayError:
    schemes = head.headers.get("proxy-authenticate", "").lower()
    if "basic" not in schemes and re.search("ntlm|negotiate|kerberos", schemes):
        return unreachable_error(
            f"The proxy {proxy.origin} wants NTLM or Kerberos, which afclaude does not support.",
            "Run a local proxy that signs in for you, such as Px or Cntlm, "
            "and point HTTPS_PROXY at it.",
        )
    verb = "refused the" if proxy.credentials else "wants a"
    return unreachable_error(f"The proxy {proxy.origin} {verb} user name and password.", _URL_HINT)
