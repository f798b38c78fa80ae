"""Who may use a listening afclaude. The gateway and MCP over HTTP share these checks."""

from __future__ import annotations

import hmac
import re
from collections.abc import Mapping
from typing import NamedTuple

from afclaude_dialects.errors import Fault

_LOOPBACK = r"(?:localhost|127(?:\.[0-9]{1,3}){3}|\[::1\])(?::[0-9]{1,5})?"


def is_loopback(host: str) -> bool:
    return re.fullmatch(_LOOPBACK, "[::1]" if host == "::1" else host, re.I) is not None


class Guard(NamedTuple):
    token: str
    local: bool  # it listens on loopback alone

    def check_caller(self, headers: Mapping[str, str]) -> None:
        """Keeps web pages out, DNS rebinding included. Beyond loopback any name may be ours, and the token does that job."""
        if self.local and not is_loopback(headers.get("host", "localhost")):
            raise Fault(
                "The Host header is not a loopback name.", "Use 127.0.0.1. A reverse proxy must send `Host: 127.0.0.1`.", 403
            )
        if "origin" in headers and not re.fullmatch(f"https?://{_LOOPBACK}", headers["origin"], re.I):
            raise Fault("Web pages may not use this gateway.", status=403)

    def check_token(self, headers: Mapping[str, str]) -> None:
        offered = (re.sub(r"(?i)^bearer +", "", headers.get("authorization", "")), headers.get("x-api-key", ""))
        if self.token and not sum(hmac.compare_digest(each.encode("latin-1"), self.token.encode()) for each in offered):
            fault = Fault(
                "The gateway's token is missing or wrong.",
                "Send it as a bearer token or as x-api-key (AFClaude__Http__Token).",
                401,
            )
            fault.headers = {"www-authenticate": "Bearer", "x-should-retry": "false"}
            raise fault


def guard_for(host: str, token: str) -> Guard:
    if not token and not is_loopback(host):
        raise Fault(
            f"On {host}, other machines could use your Azure identity.", "Set AFClaude__Http__Token to a long random value."
        )
    return Guard(token, is_loopback(host))
