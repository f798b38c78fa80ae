"""The one way to a deployment, for a client's request and for each of the gateway's own.

`AttemptLoop.run` checks a request before anything is sent, and records it however it ends. Probes,
adjustments and token refresh happen in between.
"""

from __future__ import annotations

import asyncio
import functools
import time
from collections.abc import Callable, Mapping

from afclaude_translation import limits, planner
from afclaude_translation.catalog import STANDALONE_APIS
from afclaude_translation.errors import GatewayError
from afclaude_translation.planner import Plan

from ..azure.tokens import credential_for
from ..config.settings import Target
from ..net.client import NO_RESPONSE, Client
from ..scheduling.outcome import Outcome
from ..storage.trace import Trace
from ..storage.usage_rows import CLIENT_LEFT
from ..system.tasks import SingleFlight
from . import error_hints, probe, retry_policy, upstream
from .accounting import Accounting
from .attempts import AttemptBudget, RetryState
from .deployments import Deployments
from .job import Job
from .notices import Notices
from .probe import RouteProbe
from .retry_policy import Address, RetryAction
from .sink import ResponseSink

AttemptListener = Callable[[Target, Plan, "GatewayError | None"], None]


class AttemptLoop:
    """Sends what a `RetryState` or a `RouteProbe` plans, until it succeeds or gives up."""

    def __init__(
        self,
        client: Client,
        deployments: Deployments,
        notices: Notices,
        accounting: Accounting,
        on_attempt: AttemptListener,
    ) -> None:
        self._client = client
        self._deployments = deployments
        self._notices = notices
        self._accounting = accounting
        self._on_attempt = on_attempt
        self._probes: dict[str, tuple[Target, SingleFlight]] = {}
        self._probe_attempts: dict[str, int] = {}

    async def run(
        self,
        job: Job,
        state: RetryState | RouteProbe,
        head_seconds: float | None = None,
        on_headers: Callable[[Mapping[str, str]], None] = lambda headers: None,
    ) -> bytes:
        """Writes the response to the job's sink and returns its last bytes, or raises.

        Either way, `job.outcome` says afterwards how it ended.
        """
        target = state.target
        started_at = time.monotonic()
        channel = upstream.Channel(job.sink, job.trace, head_seconds, on_headers)
        ending = Outcome(500)
        is_allowed = False
        try:
            self._accounting.budget.check(job.request)
            is_allowed = True
            last_bytes = await self._attempt(state, channel)
            ending = Outcome(200)
            return last_bytes
        except asyncio.CancelledError:
            ending = Outcome(CLIENT_LEFT)
            raise
        except GatewayError as error:
            ending = Outcome(error.status, error)
            raise
        finally:
            job.outcome = channel.complete(ending, time.monotonic() - started_at)
            del ending  # with an error in it, it would form a cycle through this frame
            if is_allowed:
                job.cost = self._accounting.record(
                    job.request, target, job.outcome, job.seconds_waited
                )
                asyncio.get_running_loop().call_soon(self._deployments.cache.save, target.key)

    def start_probe(self, target: Target) -> asyncio.Task[None]:
        """Starts to find out which API a target serves. Requests that come meanwhile share that."""
        probed, flight = self._probes.get(target.key, (None, None))
        if flight is None or probed != target:
            flight = SingleFlight(functools.partial(self._find_api, target))
            self._probes[target.key] = (target, flight)
        return flight.start()

    async def _attempt(self, state: RetryState | RouteProbe, channel: upstream.Channel) -> bytes:
        target = state.target
        is_chat = isinstance(state, RetryState) and state.request.dialect not in STANDALONE_APIS
        if is_chat and self._deployments.needs_probe(target):
            await asyncio.shield(self.start_probe(target))
            state.budget.used += self._probe_attempts[target.key]
        credential = credential_for(target.sign_in, target.endpoint.identity)
        has_refreshed = False
        while plan := state.next_plan():
            token = await credential.get()
            state.budget.used += 1
            attempt = upstream.Attempt(target, state.address.base, plan, token, state.budget.used)
            try:
                last_bytes = await channel.send(self._client, attempt)
            except GatewayError as error:
                self._on_attempt(target, plan, error)
                channel.sink.abandon_attempt()
                if channel.sink.has_output:
                    should_retry = False
                elif retry_policy.needs_new_token(error) and not has_refreshed:
                    has_refreshed = True
                    should_retry = await credential.refresh(rejected=token)
                else:
                    should_retry = await self._should_retry(state, error, plan)
                if should_retry:
                    continue
                raise state.give_up(error, plan) from None
            self._on_attempt(target, plan, None)
            for note in state.succeed(plan):
                self._notices.tell_change(target, note)
            return last_bytes
        return planner.count_tokens(state.request)

    async def _should_retry(
        self, state: RetryState | RouteProbe, error: GatewayError, plan: Plan
    ) -> bool:
        action = state.next_action(error, plan)
        if action is RetryAction.PROBE_ROUTE and isinstance(state, RetryState):
            state.note_probe(await self._is_served(state.target, state.address, state.budget))
            action = state.next_action(error, plan)
        return action is RetryAction.RETRY

    async def _find_api(self, target: Target) -> None:
        known = self._deployments.capabilities_of(target)
        budget = AttemptBudget()
        try:
            addresses = retry_policy.list_addresses(target, known, probe.ROUTE_ORDER)
            await self._probe(target, addresses, budget)
        except GatewayError as error:
            # One that refuses every minimal request, or is slow, may yet take the client's.
            if not retry_policy.is_unexplained(error) and error.code != NO_RESPONSE:
                raise
        self._probe_attempts[target.key] = budget.used

    async def _is_served(self, target: Target, address: Address, budget: AttemptBudget) -> bool:
        try:
            await self._probe(target, [address], budget)
        except GatewayError as error:
            if error.code == error_hints.MISSING_ROLE or retry_policy.may_be_wrong_route(error):
                return False
            raise
        return True

    async def _probe(self, target: Target, addresses: list[Address], budget: AttemptBudget) -> None:
        state = RouteProbe(addresses, target, self._deployments.capabilities_of(target), budget)
        await self.run(Job(state.request, ResponseSink(), Trace()), state, limits.PROBE_SECONDS)
