"""How a request to one target ended. The scheduler and the books each get this once."""

from __future__ import annotations

from typing import NamedTuple

from afclaude_translation.errors import GatewayError
from afclaude_translation.usage import Report


class Outcome(NamedTuple):
    """With no error, the request was answered or its client left."""

    status: int
    error: GatewayError | None = None
    bill: Report = Report()  # an estimate, unless it is complete
    model: str = ""  # as the response named it
    seconds: float = 0
    has_headers: bool = False  # the last attempt got the head of a response
    has_output: bool = False  # the client has seen some, so nothing can be tried again
    stored_id: str = ""  # of a response that the target keeps
    region: str = ""  # as the response named it
    repairs: tuple[str, ...] = ()  # the kind of each repair of a tool call
