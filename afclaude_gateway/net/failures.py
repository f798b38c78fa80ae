"""Words for the ways in which a connection cannot be made."""

from __future__ import annotations

import asyncio

from afclaude_translation.errors import GatewayError

UNREACHABLE = "unreachable"  # the code of an error that came before any request was sent
TIMEOUTS = (TimeoutError, asyncio.TimeoutError)  # two classes before Python 3.11


def unreachable_error(message: str, hint: str) -> GatewayError:
    """Returns the error for a host that could not be reached."""
    return GatewayError(message, hint, 502, code=UNREACHABLE)


def describe(error: Exception) -> str:
    """Returns a socket's failure as the end of a sentence, without the full stop."""
    if isinstance(error, ConnectionRefusedError):
        return "the connection was refused"
    if isinstance(error, TIMEOUTS):
        return "there was no answer in time"
    return str(error).rstrip(".") or "the connection was closed"
