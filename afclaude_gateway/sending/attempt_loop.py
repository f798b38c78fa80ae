"""The one way to a deployment, for a client's request and for each of the gateway's own.

`AttemptLoop.run` checks a request's place and the budget before anything is sent, and records it
however it ends. Probes, adjustments and token refresh happen in between.
"""

from __future__ import annotations

import asyncio
import contextlib
import functools
import time
from collections.abc import Callable, Mapping

from afclaude_translation import limits, planner
from afclaude_translation.catalog import STANDALONE_APIS
from afclaude_translation.errors import GatewayError

from ..azure.tokens import credential_for
from ..config.settings import Target
from ..money.accounting import Accounting
from ..money.usage_rows import CLIENT_LEFT
from ..net.client import NO_RESPONSE, Client
from ..net.failures import UNREACHABLE
from ..net.origin import Origin
from ..recovery import error_hints, probe, retry_policy
from ..recovery.attempts import Attempts
from ..recovery.probe import RouteProbe
from ..recovery.steps import Attempt, AttemptBudget, Procedure
from ..scheduling.outcome import Outcome
from ..sessions.session import Sessions
from ..state.cost import Cost
from ..state.deployments import Deployments
from ..state.ending import Approach, Ending, Moment
from ..state.job import Job
from ..state.refusals import RefusalLog
from ..status.notices import Notices
from ..system.tasks import SingleFlight
from . import place_check, upstream

_DIRECT = Approach()


class AttemptLoop:
    """Carries out procedures."""

    def __init__(
        self,
        client: Client,
        deployments: Deployments,
        sessions: Sessions,
        notices: Notices,
        accounting: Accounting,
        on_attempt: upstream.AttemptListener | None,
    ) -> None:
        self._client = client
        self._deployments = deployments
        self._sessions = sessions
        self._notices = notices
        self._accounting = accounting
        self._on_attempt = on_attempt
        self._refusals = RefusalLog(deployments.settings.app.home)
        self._probes: dict[str, tuple[Target, SingleFlight]] = {}
        self._probe_attempts: dict[str, int] = {}

    async def run(
        self,
        job: Job,
        procedure: Procedure,
        approach: Approach = _DIRECT,
        *,
        head_seconds: float | None = None,
        on_headers: Callable[[Mapping[str, str]], None] = lambda headers: None,
        on_end: Callable[[Ending], None] = lambda ending: None,
    ) -> Ending:
        """Writes the response to the job's sink, and returns how that ended.

        `on_end` gets the same ending, also if the client leaves and nothing is returned.
        """
        target = procedure.target
        began = Moment.now()
        channel = upstream.Channel(job, head_seconds, on_headers, self._on_attempt)
        outcome = Outcome(500)
        last_bytes = b""
        is_allowed = False
        try:
            place_check.check(job, target)
            self._accounting.budget.check(job.request)
            is_allowed = True
            last_bytes = await self._carry_out(procedure, channel)
            outcome = Outcome(200)
        except asyncio.CancelledError:
            outcome = Outcome(CLIENT_LEFT)
            raise
        except GatewayError as error:
            outcome = Outcome(error.status, error.without_frames())
        finally:
            outcome = channel.complete(outcome, time.monotonic() - began.steady)
            cost = Cost()
            if is_allowed:
                cost = self._accounting.record(job, target, approach, outcome)
                asyncio.get_running_loop().call_soon(self._deployments.cache.save, target.key)
            ending = Ending(
                job=job,
                target=target,
                approach=approach,
                began=began,
                outcome=outcome,
                cost=cost,
                budget_share=self._accounting.budget.share_spent(),
                accepted=procedure.accepted,
                reductions=procedure.reductions,
                last_bytes=last_bytes,
            )
            on_end(ending)
        return ending

    def start_probe(self, target: Target) -> asyncio.Task[None]:
        """Starts to find out which API a target serves. Requests that come meanwhile share that."""
        probed, flight = self._probes.get(target.key, (None, None))
        if flight is None or probed != target:
            flight = SingleFlight(functools.partial(self._find_api, target))
            self._probes[target.key] = (target, flight)
        return flight.start()

    async def _carry_out(self, procedure: Procedure, channel: upstream.Channel) -> bytes:
        target = procedure.target
        is_chat = (
            isinstance(procedure, Attempts) and procedure.request.dialect not in STANDALONE_APIS
        )
        if is_chat and self._deployments.needs_probe(target):
            await asyncio.shield(self.start_probe(target))
            procedure.budget.used += self._probe_attempts[target.key]
        last_bytes = None
        error: GatewayError | None = None
        with contextlib.closing(procedure.steps()) as steps, contextlib.suppress(StopIteration):
            while True:
                step = steps.send(error)
                error = None
                try:
                    if isinstance(step, Attempt):
                        last_bytes = await self._send(procedure, step, channel)
                    else:
                        await self._probe(step)
                except GatewayError as failure:
                    error = failure.without_frames()
                    if channel.sink.has_output:
                        raise error_hints.add_hint(error, target) from None
        for note in procedure.notes:
            self._notices.tell_change(target, note)
        return planner.count_tokens(procedure.request) if last_bytes is None else last_bytes

    async def _send(
        self, procedure: Procedure, attempt: Attempt, channel: upstream.Channel
    ) -> bytes:
        """Sends an attempt, also to the resource's other hosts if one is closed to the user."""
        target = procedure.target
        open_origins = self._deployments.open_origins
        denials: list[GatewayError] = []
        for origin in self._deployments.origins_of(target, attempt.plan.upstream.route):
            if denials:
                open_origins[target.endpoint.identity] = origin
            try:
                return await self._send_to(origin, procedure, attempt, channel)
            except GatewayError as error:
                if not procedure.expects_refusal:
                    self._refusals.add(target.key, procedure.request, attempt.plan.upstream, error)
                is_no_way_in = bool(denials) and error.code == UNREACHABLE
                if not is_no_way_in and not retry_policy.is_behind_firewall(error):
                    raise
                denials.append(error)
        open_origins.pop(target.endpoint.identity, None)
        raise denials[0]

    async def _send_to(
        self, origin: Origin, procedure: Procedure, attempt: Attempt, channel: upstream.Channel
    ) -> bytes:
        """Sends an attempt, and once more if there is another token after a 401."""
        target = procedure.target
        credential = credential_for(target.sign_in, target.endpoint.identity)
        may_refresh = True
        while True:
            token = await credential.get()
            if time.time() > procedure.deadline:  # getting a token can take long
                raise GatewayError("It was too late to send the request.", status=408)
            procedure.budget.used += 1
            sending = upstream.Sending(target, origin, *attempt, token, procedure.budget.used)
            try:
                return await channel.send(self._client, sending)
            except GatewayError as error:
                channel.sink.abandon_attempt()
                may_refresh = may_refresh and retry_policy.needs_new_token(error)
                if not may_refresh or not await credential.refresh(rejected=token):
                    raise
                may_refresh = False

    async def _find_api(self, target: Target) -> None:
        known = self._deployments.capabilities_of(target)
        budget = AttemptBudget()
        try:
            addresses = retry_policy.list_addresses(target, known, probe.ROUTE_ORDER)
            await self._probe(RouteProbe(addresses, target, known, budget))
        except GatewayError as error:
            # One that refuses every minimal request, or is slow, may yet take the client's.
            if not retry_policy.is_unexplained(error) and error.code != NO_RESPONSE:
                raise
        self._probe_attempts[target.key] = budget.used

    async def _probe(self, procedure: Procedure) -> None:
        job = Job.of_gateway(procedure.request, self._sessions.find(""), procedure.target, "probe")
        ending = await self.run(job, procedure, head_seconds=limits.PROBE_SECONDS)
        if ending.outcome.error:
            raise ending.outcome.error
