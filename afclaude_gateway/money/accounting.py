"""Keeps the books: the usage log, the budget and this run's totals."""

from __future__ import annotations

import asyncio
import functools
import logging
import time

from afclaude_translation import catalog, limits, prices
from afclaude_translation.apis import APIS

from ..azure import places
from ..config.settings import Target
from ..scheduling.outcome import Outcome
from ..sessions import session_files
from ..sessions.kinds import Kind
from ..sessions.session import Session
from ..state.cost import Cost
from ..state.deployments import Deployments
from ..state.ending import Approach
from ..state.job import Job
from ..status import registry, status_line
from ..status.notices import Notices
from ..system import files, terminal
from ..system.tables import remember
from . import usage_rows
from .budget import Budget
from .pricing import Pricing
from .usage_log import UsageLog
from .usage_rows import Record, Row

_MAX_NAME_LENGTH = 100
_RETRY_SECONDS = 2
_MAX_REFUSED_REQUESTS = 256
_UNWRITTEN = "usage cannot be written. Run: afclaude status"


class Accounting:
    """The books of one process."""

    def __init__(self, deployments: Deployments, notices: Notices) -> None:
        self.totals: Row | None = None
        self.cost = Cost()
        self.last_session = ""  # the one that the user would resume
        self._deployments = deployments
        self._pricing = Pricing(deployments)
        self._usage_log = UsageLog(deployments.settings.app.home)
        self.budget = Budget(deployments, self._usage_log, notices)
        self._home = files.home_folder()
        self._tidied_on = ""
        self._refusals: dict[str, list[Record]] = {}  # by request, in case it is yet answered
        self._notices = notices
        self._warning = ""  # while the log cannot be written
        self._warned_sessions: dict[str, Session] = {}
        self._retry: asyncio.TimerHandle | None = None

    def record(self, job: Job, target: Target, approach: Approach, outcome: Outcome) -> Cost:
        """Records how a job ended, and returns its cost. The log is written after the response."""
        request = job.request
        if not APIS[request.dialect].is_billed:
            return Cost()
        record = self._record_of(job, target, approach, outcome)
        loop = asyncio.get_running_loop()
        self._usage_log.hold(record)
        if job.purpose not in usage_rows.UPKEEP:
            self._follow_refusals(request.id, record)
        loop.call_soon(self._keep_writing, job.session)
        row = usage_rows.row_of(record)
        cost = self._pricing.budget_cost(row)
        self.budget.add(row, cost)
        self.totals = usage_rows.add_up([self.totals, row]) if self.totals else row
        self.cost = self.cost.plus(cost)
        if job.session.id and job.kind not in (Kind.SUBAGENT, Kind.OWN):
            self.last_session = job.session.id
        if row.day != self._tidied_on:
            self._tidied_on = row.day
            loop.run_in_executor(None, self._tidy)
        return cost

    def close(self) -> None:
        """Makes a last try to write the log, and tells what is lost if that fails."""
        self._write()
        if loss := self.describe_loss():
            logging.warning("%s", loss)

    def describe_loss(self) -> str:
        """Returns what the log will lack if the process ends now, or "" if nothing."""
        rows = self._usage_log.unwritten()
        if not rows or not self._usage_log.failure:
            return ""
        cost = functools.reduce(Cost.plus, map(self._pricing.budget_cost, rows))
        requests = terminal.pluralize(sum(row.requests for row in rows), "request")
        return (
            f"Writing failed to the end, so `afclaude usage` and the budget will lack {requests}. "
            f"{cost.in_sentences()}"
        ).rstrip()

    def _keep_writing(self, session: Session | None = None) -> None:
        """Writes the log. While that fails, it warns and tries again."""
        self._write()
        if not self._usage_log.failure:
            return
        self._warning = self._warning or (
            f"{self._usage_log.failure} It waits in memory, and counts for this gateway's budget. "
            "Free some disk space, or check the variable AFClaude__Home."
        )
        self._notices.warn(self._warning, session, _UNWRITTEN)
        if session:
            remember(self._warned_sessions, session.id, session)
        self._retry = asyncio.get_running_loop().call_later(_RETRY_SECONDS, self._keep_writing)

    def _write(self) -> None:
        if self._retry:
            self._retry.cancel()
        self._usage_log.flush()
        if self._warning and not self._usage_log.failure:
            self._notices.withdraw(self._warning)
            self._warning = ""
            logging.warning("The usage that had to wait has been written.")
            while self._warned_sessions:
                status_line.withdraw(self._warned_sessions.popitem()[1], _UNWRITTEN)

    def _follow_refusals(self, request_id: str, record: Record) -> None:
        """A refusal is recorded at once, and marked as repaired if its request gets an answer."""
        refusals = self._refusals.pop(request_id, [])
        if record.status == 200:
            for each in refusals:
                self._usage_log.hold(usage_rows.repair_of(each))
            return
        if 400 <= record.status < usage_rows.CLIENT_LEFT:
            refusals.append(record)
        if refusals:
            remember(self._refusals, request_id, refusals, _MAX_REFUSED_REQUESTS)

    def _record_of(self, job: Job, target: Target, approach: Approach, outcome: Outcome) -> Record:
        bill = outcome.bill
        billing = target.billing
        model = self._model_that_answered(target, outcome.model)
        zone = ""
        if places.is_data_zone(billing.sku):
            boundary = places.boundary_of(billing.sku, billing.region)
            zone = "EU" if str(boundary) == places.EU_ZONE else "other"
        record = Record(
            time=int(time.time()),
            resource=target.endpoint.identity,
            deployment=target.deployment,
            status=outcome.status,
            milliseconds=round(outcome.seconds * 1000),
            usage=bill.usage,
            model=model[:_MAX_NAME_LENGTH],
            project=job.session.project,
            session=job.session.id,
            waited_ms=round(approach.seconds_waited * 1000),
            written_for_an_hour=bill.written_for_an_hour,
            estimated=bill.usage.input > 0 and not bill.is_complete,
            tier=bill.tier if bill.tier in prices.TIER_FACTORS else "",
            zone=zone,
            is_routed=prices.ROUTER == (billing.model or target.deployment).lower() != model,
            searches=bill.searches,
            purpose=job.purpose,
            expired=approach.pause.expired_tokens(bill.usage),
            kept=approach.pause.kept_tokens(bill.usage),
        )
        if billing.price is None:
            return record
        # A guess is not recorded, so that it is put right once the user gives the missing rate.
        typed_cost = self._pricing.cost_at(billing.price, usage_rows.row_of(record))
        return record._replace(typed_cost=typed_cost or 0)

    def _model_that_answered(self, target: Target, named: str) -> str:
        """A response may name the deployment instead, or something that no table knows."""
        configured = target.billing.model
        is_another = catalog.base_name(named) != catalog.base_name(configured)
        is_telling = not configured or prices.nearest_relative(named)
        if named and named.lower() != target.deployment.lower() and is_another and is_telling:
            return named
        return configured or self._deployments.capabilities_of(target).model

    def _tidy(self) -> None:
        try:
            self._usage_log.compact()
            session_files.delete_old(self._home, limits.USAGE_DAYS)
            registry.running_gateways(self._home)  # removes killed gateways' entries
        except OSError as error:
            logging.warning("Old records could not be tidied: %s.", error.strerror)
