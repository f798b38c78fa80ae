"""One request on its way through the gateway."""

from __future__ import annotations

from afclaude_translation.model import ClientRequest

from ..config.settings import Target
from ..scheduling.outcome import Outcome
from ..storage.trace import Trace
from .sink import ResponseSink
from .steps import AttemptBudget


class Job:
    """A client's request, or one of the gateway's own."""

    def __init__(self, request: ClientRequest, sink: ResponseSink, trace: Trace) -> None:
        self.request = request
        self.sink = sink
        self.trace = trace
        self.budget = AttemptBudget()
        # These describe the latest target that it went to.
        self.seconds_waited = 0.0  # for quota
        self.passed_over: Target | None = None  # the one that should have answered
        self.outcome = Outcome(500)
        self.reductions: list[str] = []  # such as "effort"
        self.cost: float | None = None
