"""The one attempt loop. Probes, adjustments, token refresh and failover all happen here."""

from __future__ import annotations

import asyncio
import functools
import logging
import os
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING

from afclaude_translation import apis, planner
from afclaude_translation.error_rendering import render_error
from afclaude_translation.errors import GatewayError, quote
from afclaude_translation.jsonutil import JSON, encode
from afclaude_translation.model import ClientRequest
from afclaude_translation.planner import Plan
from afclaude_translation.signatures import ReasoningCache

from ..azure.tokens import credential_for
from ..config.settings import Settings, Target
from ..net.client import Client
from ..storage.trace import Trace
from ..storage.usage_log import Record, UsageLog
from ..system.tasks import SingleFlight
from . import error_hints, failover, probe, retry_policy, upstream
from .attempts import AttemptBudget, RetryState
from .deployments import Deployments
from .probe import RouteProbe
from .retry_policy import Address, RetryAction
from .sink import ResponseSink

if TYPE_CHECKING:
    from afclaude_translation.shapes import Route

_CLIENT_LEFT = 499
_MAX_NOTICES = 1000


class Dispatcher:
    """Serves requests from the configured deployments. Use it in a `with` statement."""

    def __init__(self, settings: Settings, client: Client | None = None) -> None:
        self.settings = settings
        self.client = client or Client(settings.app.strict_tls)
        self.deployments = Deployments(settings)
        self.usage_log = UsageLog(settings.app.home)
        self._failover = failover.Failover()
        self._reasoning_cache = ReasoningCache()
        self._probes: dict[str, SingleFlight] = {}
        self._probe_attempts: dict[str, int] = {}
        self._notices: set[str] = set()

    def __enter__(self) -> Dispatcher:
        return self

    def __exit__(self, *_: object) -> None:
        self.client.close()

    def new_request(
        self, dialect: Route, body: JSON, raw: bytes = b"", headers: Mapping[str, str] | None = None
    ) -> ClientRequest:
        """Returns a request with an id of its own."""
        return ClientRequest(
            dialect=dialect,
            body=body,
            raw=raw or encode(body),
            headers=headers or {},
            id=os.urandom(12).hex(),
            created=int(time.time()),
            recall=self._reasoning_cache,
        )

    async def serve(
        self, request: ClientRequest, sink: ResponseSink, only: Target | None = None
    ) -> bytes:
        """Writes the response to the sink and returns its last bytes, or raises GatewayError.

        `only` names one target to use, instead of those of the requested model.
        """
        trace = Trace(self.settings.app.trace_dir)
        trace.add("1-in.json", request.raw)
        try:
            last_bytes = await self._try_targets(request, sink, trace, only)
            trace.add("4-out.txt", last_bytes)
            return last_bytes
        except GatewayError as error:
            dialect = apis.APIS[request.dialect].error_dialect
            trace.add("4-out.txt", encode(render_error(error, dialect)))
            raise
        finally:
            asyncio.get_running_loop().call_soon(trace.save)

    def has_told(self, target: Target, words: str) -> bool:
        """Returns whether the user was told of a change to a target's requests in these words."""
        prefix = f"For {target.deployment}, "
        return any(notice.startswith(prefix) and words in notice for notice in self._notices)

    def _choose_model(self, request: ClientRequest) -> str:
        if found := self.settings.find_model(request.model, self.deployments.model_of):
            return found
        model = self.settings.fallback_model(request.model)
        if request.model:
            self._tell_once(
                f"No model is named {quote(request.model)}, so {model} answered. "
                "`afclaude models` lists the names."
            )
        return model

    async def _try_targets(
        self, request: ClientRequest, sink: ResponseSink, trace: Trace, only: Target | None
    ) -> bytes:
        model = self._choose_model(request)
        configured = [only] if only else self.settings.models[model]
        targets = self._failover.order(model, request.conversation, configured)
        budget = AttemptBudget()
        errors: list[GatewayError] = []
        for target in targets:
            if errors:
                message = "Failed over from %s to %s, after status %s."
                logging.warning(message, targets[len(errors) - 1], target, errors[-1].status)
            try:
                last_bytes = await self._try_target(request, target, budget, sink, trace)
            except GatewayError as error:
                if not failover.should_fail_over(error, is_fallback=target is not configured[0]):
                    raise
                self._failover.start_cooldown(target, error.wait)
                if sink.has_output:
                    raise
                errors.append(error)
            else:
                self._failover.note_success(model, request.conversation, target)
                return last_bytes
        raise failover.error_to_report(errors)

    async def _try_target(
        self,
        request: ClientRequest,
        target: Target,
        budget: AttemptBudget,
        sink: ResponseSink,
        trace: Trace,
    ) -> bytes:
        if self.deployments.needs_probe(target) and not apis.is_standalone(request.dialect):
            shared_probe = SingleFlight(functools.partial(self._find_api, target))
            await self._probes.setdefault(target.key, shared_probe).join()
            budget.used += self._probe_attempts[target.key]
        state = RetryState(request, target, self.deployments.capabilities_of(target), budget)
        return await self._run_attempts(state, sink, trace)

    async def _run_attempts(
        self, state: RetryState | RouteProbe, sink: ResponseSink, trace: Trace
    ) -> bytes:
        """The attempt loop: sends what the state plans, until it succeeds or gives up."""
        target = state.target
        credential = credential_for(target.sign_in, target.endpoint.identity)
        started_at = time.monotonic()
        has_refreshed = False
        while plan := state.next_plan():
            token = await credential.get()
            state.budget.used += 1
            attempt = upstream.Attempt(target, state.address.base, plan, token, state.budget.used)
            try:
                last_bytes = await upstream.send(self.client, attempt, sink, trace)
            except asyncio.CancelledError:
                self._record(state, plan, _CLIENT_LEFT, started_at)
                raise
            except GatewayError as error:
                sink.abandon_attempt()
                if sink.has_output:
                    should_retry = False
                elif retry_policy.needs_new_token(error) and not has_refreshed:
                    has_refreshed = True
                    should_retry = await credential.refresh(rejected=token)
                else:
                    should_retry = await self._should_retry(state, error, plan)
                if should_retry:
                    continue
                final_error = state.give_up(error, plan)
                if isinstance(state, RetryState) or not retry_policy.may_be_wrong_route(error):
                    self._record(state, plan, final_error.status, started_at)
                raise final_error from None
            for note in state.succeed(plan):
                self._tell_once(f"For {target.deployment}, {note}.")
            self._record(state, plan, 200, started_at)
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
        known = self.deployments.capabilities_of(target)
        budget = AttemptBudget()
        try:
            addresses = retry_policy.list_addresses(target, known, probe.ROUTE_ORDER)
            await self._probe(target, addresses, budget)
        except GatewayError as error:
            # A deployment that refuses every minimal request may yet take the client's.
            if not retry_policy.is_unexplained(error):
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
        state = RouteProbe(addresses, target, self.deployments.capabilities_of(target), budget)
        await self._run_attempts(state, ResponseSink(), Trace())

    def _tell_once(self, notice: str) -> None:
        if notice not in self._notices and len(self._notices) < _MAX_NOTICES:
            self._notices.add(notice)
            logging.warning("%s", notice)

    def _record(
        self, state: RetryState | RouteProbe, plan: Plan, status: int, started_at: float
    ) -> None:
        """Stores what was learned and used. The files are written once the response has left."""
        target = state.target
        loop = asyncio.get_running_loop()
        loop.call_soon(self.deployments.cache.save, target.key)
        if state.request.dialect == "count_tokens":
            return
        record = Record(
            time=int(time.time()),
            resource=target.endpoint.identity,
            deployment=target.deployment,
            status=status,
            milliseconds=round((time.monotonic() - started_at) * 1000),
            usage=plan.reply.usage,
        )
        loop.call_soon(self.usage_log.add, record, target.price)
