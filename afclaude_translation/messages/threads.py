"""Message threads, in which Claude's server keeps a conversation and gets only its new messages.

A thread is relayed as it is, or not at all: no edit is safe on a part of a conversation. Otherwise
the client is told `thread_unsupported_request`, and sends its whole history without a thread. A
deployment that does not hold the thread says `thread_not_found`, which has the same effect.
"""

from __future__ import annotations

from ..errors import THREAD_UNSUPPORTED, GatewayError
from ..jsonutil import JSON


def is_used(body: JSON) -> bool:
    """Returns whether a Messages request begins or continues a thread."""
    return body.get("thread") is not None


def previous_id(body: JSON) -> str:
    """Returns the id of the reply that a request continues, or "" if it holds its whole history."""
    thread = body.get("thread")
    if not isinstance(thread, dict):
        return ""
    return str(thread.get("previous_message_id") or "")


def unsupported_error(reason: str) -> GatewayError:
    """Returns the error after which a client goes on without a thread."""
    return GatewayError(
        f"This request cannot use a 'thread'. {reason}",
        "Send the whole history without it.",
        code=THREAD_UNSUPPORTED,
        param="thread",
    )
