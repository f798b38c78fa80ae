"""The one attempt loop, for one target. Probes, adjustments and token refresh all happen here."""

from __future__ import annotations

import asyncio
import functools
import time
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from afclaude_translation import apis, limits, planner
from afclaude_translation.errors import GatewayError
from afclaude_translation.pipeline import ResponsePipeline
from afclaude_translation.planner import Plan

from ..azure.tokens import credential_for
from ..config.settings import Target
from ..net.client import NO_RESPONSE, Client
from ..storage.trace import Trace
from ..system.tasks import SingleFlight
from . import error_hints, probe, retry_policy, upstream
from .accounting import Accounting, Outcome
from .attempts import AttemptBudget, RetryState
from .deployments import Deployments
from .notices import Notices
from .probe import RouteProbe
from .retry_policy import Address, RetryAction
from .sink import ResponseSink

if TYPE_CHECKING:
    from afclaude_translation.shapes import Route


class Channel:
    """The way back for one run of the loop, and what the run has seen so far."""

    def __init__(
        self,
        sink: ResponseSink,
        trace: Trace,
        head_seconds: float | None = None,
        on_headers: Callable[[Mapping[str, str]], None] | None = None,
    ) -> None:
        self.sink = sink
        self.trace = trace
        self.head_seconds = head_seconds
        self.pipeline = ResponsePipeline()  # of the latest attempt
        self.headers: Mapping[str, str] | None = None  # of its response, once they have come
        self._on_headers = on_headers

    def take_headers(self, headers: Mapping[str, str]) -> None:
        """Notes the headers of a response."""
        self.headers = headers
        if self._on_headers:
            self._on_headers(headers)


class AttemptLoop:
    """Sends what a `RetryState` or a `RouteProbe` plans, until it succeeds or gives up."""

    def __init__(
        self, client: Client, deployments: Deployments, notices: Notices, accounting: Accounting
    ) -> None:
        self._client = client
        self._deployments = deployments
        self._notices = notices
        self._accounting = accounting
        self._probes: dict[str, tuple[Target, SingleFlight]] = {}
        self._probe_attempts: dict[str, int] = {}
        self.on_attempt: Callable[[Target, Plan, GatewayError | None], None] = lambda *_: None

    def start_probe(self, target: Target) -> asyncio.Task[None]:
        """Starts to find out which API a target serves. Requests that come meanwhile share that."""
        probed, flight = self._probes.get(target.key, (None, None))
        if flight is None or probed != target:
            flight = SingleFlight(functools.partial(self._find_api, target))
            self._probes[target.key] = (target, flight)
        return flight.start()

    async def ensure_api_is_known(
        self, target: Target, dialect: Route, budget: AttemptBudget
    ) -> None:
        """Probes a target if that is needed. The probe counts against the request's attempts."""
        if self._deployments.needs_probe(target) and not apis.is_standalone(dialect):
            await asyncio.shield(self.start_probe(target))
            budget.used += self._probe_attempts[target.key]

    async def run(self, state: RetryState | RouteProbe, channel: Channel) -> bytes:
        """Writes the response to the channel's sink and returns its last bytes, or raises."""
        target = state.target
        credential = credential_for(target.sign_in, target.endpoint.identity)
        has_refreshed = False
        while plan := state.next_plan():
            channel.pipeline = plan.reply
            channel.headers = None
            token = await credential.get()
            state.budget.used += 1
            attempt = upstream.Attempt(
                target=target,
                base=state.address.base,
                plan=plan,
                token=token,
                number=state.budget.used,
                head_seconds=channel.head_seconds,
                on_headers=channel.take_headers,
            )
            try:
                last_bytes = await upstream.send(self._client, attempt, channel.sink, channel.trace)
            except GatewayError as error:
                self.on_attempt(target, plan, error)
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
            self.on_attempt(target, plan, None)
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
        channel = Channel(ResponseSink(), Trace(), limits.PROBE_SECONDS)
        started_at = time.monotonic()
        await self.run(state, channel)
        self._deployments.cache.save(target.key)
        outcome = Outcome(200, time.monotonic() - started_at, channel.pipeline.usage)
        self._accounting.record(state.request, target, outcome)
