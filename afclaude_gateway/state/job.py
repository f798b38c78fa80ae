"""One request on its way through the gateway, and where its response goes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal, NamedTuple

from afclaude_translation.model import ClientRequest

from ..azure.places import Boundary, Place
from ..config.settings import Target
from ..sessions.kinds import Kind
from ..sessions.session import Session
from .trace import Trace

# Why the gateway sends a request, or sends it to another model. It is empty for a client's turn.
Purpose = Literal["", "probe", "search", "judge", "refresh"]


class Job(NamedTuple):
    """A client's request, or one of the gateway's own."""

    request: ClientRequest
    session: Session
    kind: Kind
    sink: ResponseSink
    trace: Trace
    owner: Target  # the one that the user chose for the content
    purpose: Purpose = ""
    boundaries: tuple[Boundary, ...] = ()
    place: Place | None = None  # its conversation's, if the user did not choose this chain for it

    @classmethod
    def of_gateway(
        cls, request: ClientRequest, session: Session, owner: Target, purpose: Purpose
    ) -> Job:
        """Returns a job whose response no client waits for."""
        return cls(request, session, Kind.OWN, ResponseSink(), Trace(), owner, purpose)


class ResponseSink:
    """Collects a response in memory. The HTTP server has a subclass that sends it on."""

    def __init__(self) -> None:
        self.has_output = False  # the caller has seen some, so nothing can be tried again
        self.pieces: list[bytes] = []
        self.answered_by: Target | None = None

    def begin_attempt(self, headers: Mapping[str, str]) -> None:
        """Takes the headers of a deployment that has answered 200."""

    def abandon_attempt(self) -> None:
        """Says that the attempt has failed, or is over."""

    def write(self, data: bytes) -> bool:
        """Takes output. Returns True if more should wait for `drain`."""
        self.has_output = True
        self.pieces.append(data)
        return False

    async def drain(self) -> None:
        """Waits for a slow reader."""
