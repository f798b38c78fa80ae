"""Where the attempt loop puts a response."""

from __future__ import annotations

from collections.abc import Mapping

from ..config.settings import Target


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
