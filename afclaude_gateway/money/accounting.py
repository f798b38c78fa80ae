"""Keeps the books: the usage log, the budget and this run's totals."""

from __future__ import annotations

import asyncio
import logging
import time

from afclaude_translation import catalog, prices
from afclaude_translation.apis import APIS

from ..azure import places
from ..config.settings import Target
from ..scheduling.outcome import Outcome
from ..sessions import session_files
from ..sessions.kinds import Kind
from ..state.cost import Cost
from ..state.deployments import Deployments
from ..state.ending import Approach
from ..state.job import Job
from ..status import registry
from ..status.notices import Notices
from ..system import files
from . import usage_rows
from .budget import Budget
from .pricing import Pricing
from .usage_log import UsageLog
from .usage_rows import Record, Row

_MAX_NAME_LENGTH = 100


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

    def record(self, job: Job, target: Target, approach: Approach, outcome: Outcome) -> Cost:
        """Records how a job ended, and returns its cost. The log is written after the response."""
        request = job.request
        if not APIS[request.dialect].is_billed:
            return Cost()
        record = self._record_of(job, target, approach, outcome)
        loop = asyncio.get_running_loop()
        self._usage_log.hold(record)
        loop.call_soon(self._usage_log.flush)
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
            session_files.delete_old(self._home)
            registry.running_gateways(self._home)  # removes killed gateways' entries
        except OSError as error:
            logging.warning("Old records could not be tidied: %s.", error.strerror)
