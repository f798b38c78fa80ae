"""One request on its way through the gateway, and where its response goes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal, NamedTuple

from afclaude_translation.model import ClientRequest
from afclaude_translation.usage import Usage

from ..config.settings import Target
from ..recovery.steps import AttemptBudget
from ..scheduling.outcome import Outcome
from .cost import Cost
from .trace import Trace

# Why the gateway sends a request, or sends it to another model. It is empty for a client's turn.
Purpose = Literal["", "probe", "search", "judge", "refresh"]


class Pause(NamedTuple):
    """A pause before a turn that was longer than the lifetime of its conversation's cache."""

    tokens: int = 0  # that the cache held
    was_bridged: bool = False  # by refreshes

    def expired_tokens(self, usage: Usage) -> int:
        """Returns how much the turn had to write again because of the pause."""
        if self.was_bridged:
            return 0
        return min(usage.written, max(self.tokens - usage.cached, 0))

    def kept_tokens(self, usage: Usage) -> int:
        """Returns how much the turn read only thanks to the refreshes."""
        return min(usage.cached, self.tokens) if self.was_bridged else 0


class Job:
    """A client's request, or one of the gateway's own."""

    def __init__(
        self,
        request: ClientRequest,
        sink: ResponseSink,
        trace: Trace,
        owner: Target,
        purpose: Purpose = "",
    ) -> None:
        """`owner` is the target that the user chose for the content."""
        self.request = request
        self.sink = sink
        self.trace = trace
        self.owner = owner
        self.purpose = purpose
        self.budget = AttemptBudget()
        # These describe the latest target that it went to.
        self.seconds_waited = 0.0  # for quota
        self.passed_over: Target | None = None  # the one that should have answered
        self.pause = Pause()
        self.outcome = Outcome(500)
        self.reductions: list[str] = []  # such as "effort"
        self.cost = Cost()
        self.budget_share: float | None = None  # of the day, if there is a budget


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
