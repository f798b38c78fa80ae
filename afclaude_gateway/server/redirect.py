"""Sends a connected client on to the gateway of the `launch` or `exec` that it runs under.

A client's own settings beat the variables that such a gateway sets, so it comes to the service. But
it asks `afclaude token` for its token, and there gets that gateway's, which names its port.
"""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from urllib.parse import urlsplit

from afclaude_translation.errors import GatewayError

from ..net.server import Exchange
from ..status import registry
from ..system import files
from ..system.invocation import CHILD_VARIABLE

_CHILD_TOKEN = re.compile(r"afclaude-(?P<port>[0-9]{1,5})-[0-9a-f]{48}")
_PARAMETER = "afclaude-token"  # clients drop their `Authorization` header when they are redirected


def new_child_token(url: str) -> str:
    """Returns a token for one run of the gateway at an address."""
    return f"afclaude-{urlsplit(url).port}-{os.urandom(24).hex()}"


def with_token_from_address(exchange: Exchange) -> Mapping[str, str]:
    """Returns a request's headers, and among them the token that a redirect has passed on."""
    head = exchange.head
    _, separator, token = head.target.rpartition(f"{_PARAMETER}=")
    return {**head.headers, "api-key": token} if separator else head.headers


def location_for(exchange: Exchange) -> str | None:
    """Returns where a request belongs, if it has the token of a `launch` or `exec`."""
    head = exchange.head
    offered = f"{head.headers.get('authorization')} {head.headers.get('x-api-key')}"
    token = _CHILD_TOKEN.search(offered)
    if token is None:
        return None
    url = f"http://127.0.0.1:{token['port']}"
    # Another program may have taken the port since.
    if not any(each.get("url") == url for each in registry.running_gateways(files.home_folder())):
        raise GatewayError(
            "This program was started under an `afclaude launch` or `exec` that has ended, "
            "or that has another --home.",
            f"Start it again without the variable {CHILD_VARIABLE}.",
        ).without_retry()
    separator = "&" if "?" in head.target else "?"
    return f"{url}{head.target}{separator}{_PARAMETER}={token[0]}"
