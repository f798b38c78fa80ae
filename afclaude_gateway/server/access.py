"""Who may use a listening afclaude. The gateway and MCP over HTTP share these checks."""

from __future__ import annotations

import hmac
import re
from collections.abc import Mapping
from typing import NamedTuple

from afclaude_translation.errors import GatewayError

from ..net.peer import Peer

_LOOPBACK = r"(?:localhost|127(?:\.[0-9]{1,3}){3}|\[::1\])(?::[0-9]{1,5})?"
_FROM_CONTAINER = re.compile(r"host\.docker\.internal(?::[0-9]{1,5})?", re.IGNORECASE)
_TOKEN_HEADERS = ("authorization", "x-api-key", "api-key")


class AccessPolicy(NamedTuple):
    """The checks of one listening socket."""

    token: str  # if it is empty, only the user's own programs are served
    is_loopback_only: bool

    def check_origin(self, headers: Mapping[str, str]) -> None:
        """Keeps web pages out, also after DNS rebinding.

        Beyond loopback any host name may be the gateway's, and the token does this job.
        """
        if self.is_loopback_only:
            self._check_host(headers)
        origin = headers.get("origin")
        if origin is not None and not re.fullmatch(f"(?i)https?://{_LOOPBACK}", origin):
            raise GatewayError("Web pages may not use this gateway.", status=403)

    def _check_host(self, headers: Mapping[str, str]) -> None:
        host = headers.get("host", "localhost")
        is_from_container = _FROM_CONTAINER.fullmatch(host) is not None
        if is_from_container and self.token:
            self._check_token(headers)  # on every route
        elif not is_loopback(host):
            hint = "Use 127.0.0.1. A reverse proxy must send `Host: 127.0.0.1`."
            if is_from_container:
                hint = "For a container, set AFClaude__Http__Token and give it that as its key."
            raise GatewayError("The Host header is not a loopback name.", hint, 403)

    async def check_caller(self, headers: Mapping[str, str], peer: Peer) -> None:
        """Requires the token or, if there is none, a program of the same user."""
        if self.token:
            self._check_token(headers)
        elif not await peer.is_same_user():
            raise _unauthorized_error(
                "With no token set, afclaude serves only the user who started it. "
                "This program runs as another user, or its user could not be found.",
                "To let it in, set AFClaude__Http__Token, "
                "and give the program that token as its key.",
            )

    def _check_token(self, headers: Mapping[str, str]) -> None:
        """Takes the token in any of the headers that clients use for it."""
        for name in _TOKEN_HEADERS:
            offered = re.sub(r"(?i)^bearer +", "", headers.get(name, ""))
            if hmac.compare_digest(offered.encode("latin-1"), self.token.encode()):
                return
        hint = (
            "Send it as a bearer token, x-api-key or api-key. "
            "It is AFClaude__Http__Token or, for the service, what `afclaude token` prints."
        )
        raise _unauthorized_error("The gateway's token is missing or wrong.", hint)


def _unauthorized_error(message: str, hint: str) -> GatewayError:
    error = GatewayError(message, hint, 401)
    error.headers["www-authenticate"] = "Bearer"
    return error.without_retry()


def is_loopback(host: str) -> bool:
    """Returns whether a host name, with or without a port, can only mean this machine."""
    return host == "::1" or re.fullmatch(_LOOPBACK, host, re.IGNORECASE) is not None


def policy_for(host: str, token: str) -> AccessPolicy:
    """Returns the checks for a listening address. Beyond loopback a token is required."""
    if not token and not is_loopback(host):
        hint = "Set AFClaude__Http__Token:\n  afclaude config set Http.Token A_LONG_RANDOM_VALUE"
        raise GatewayError(f"On {host}, other machines could use your Azure identity.", hint)
    return AccessPolicy(token, is_loopback(host))
