"""Keeps the books: the usage log, the budget and this run's totals."""

from __future__ import annotations

import asyncio
import logging
import time

from afclaude_translation.apis import APIS
from afclaude_translation.jsonutil import try_decode
from afclaude_translation.model import ClientRequest

from ..config.settings import Target
from ..scheduling.outcome import Outcome
from ..storage import registry, sessions, usage_rows
from ..storage.usage_log import UsageLog
from ..storage.usage_rows import Record, Row
from ..system import files
from .budget import Budget
from .deployments import Deployments
from .notices import Notices
from .pricing import Pricing
from .projects import ProjectFinder

_MAX_NAME_LENGTH = 100


class Accounting:
    """The books of one process."""

    def __init__(self, deployments: Deployments, notices: Notices, projects: ProjectFinder) -> None:
        self.totals: Row | None = None
        self.cost: float | None = None  # of the requests that have a price
        self.last_session = ""  # the one that the user would resume
        self._deployments = deployments
        self._projects = projects
        self._pricing = Pricing(deployments)
        self._usage_log = UsageLog(deployments.settings.app.home)
        self.budget = Budget(deployments, self._usage_log, notices)
        self._home = files.home_folder()
        self._tidied_on = ""

    def record(
        self, request: ClientRequest, target: Target, outcome: Outcome, seconds_waited: float
    ) -> float | None:
        """Records a request, and returns its cost. The log is written after the response."""
        if not APIS[request.dialect].is_billed:
            return 0
        record = Record(
            time=int(time.time()),
            resource=target.endpoint.identity,
            deployment=target.deployment,
            status=outcome.status,
            milliseconds=round(outcome.seconds * 1000),
            usage=outcome.usage,
            model=self._deployments.model_of(target)[:_MAX_NAME_LENGTH],
            project=self._projects.project_of(request),
            session=request.session,
            waited_ms=round(seconds_waited * 1000),
            written_for_an_hour=outcome.written_for_an_hour,
            typed_cost=target.price.cost(outcome.usage) if target.price else 0,
        )
        loop = asyncio.get_running_loop()
        loop.call_soon(self._usage_log.add, record)
        row = usage_rows.row_of(record)
        cost = self._pricing.best_cost(row)
        self.budget.add(row, cost)
        self.totals = usage_rows.add_up([self.totals, row]) if self.totals else row
        if cost is not None:
            self.cost = (self.cost or 0) + cost
        if request.session and _is_from_the_user(request):
            self.last_session = request.session
        if row.day != self._tidied_on:
            self._tidied_on = row.day
            loop.run_in_executor(None, self._tidy)
        return cost

    def _tidy(self) -> None:
        try:
            self._usage_log.compact()
            sessions.delete_old(self._home)
            registry.running_gateways(self._home)  # removes killed gateways' entries
        except OSError as error:
            logging.warning("Old records could not be tidied: %s.", error.strerror)


def _is_from_the_user(request: ClientRequest) -> bool:
    """Codex makes a session of its own even to write a title, and that one cannot be resumed."""
    if request.headers.get("x-claude-code-agent-id"):
        return False
    metadata = request.headers.get("x-codex-turn-metadata")
    if not metadata:
        return True
    return (try_decode(metadata) or {}).get("thread_source") in (None, "user")
