"""One request on its way through the gateway."""

from __future__ import annotations

from typing import Literal

from afclaude_translation.model import ClientRequest

from ..config.settings import Target
from ..scheduling.outcome import Outcome
from ..storage.trace import Trace
from .cache_policy import Pause
from .pricing import Cost
from .sink import ResponseSink
from .steps import AttemptBudget

# Why the gateway sends a request, or sends it to another model. It is empty for a client's turn.
Purpose = Literal["", "probe", "search", "judge", "refresh"]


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
