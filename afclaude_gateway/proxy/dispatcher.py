"""Gets a request answered: chooses the model, asks the scheduler, and runs the attempt loop."""

from __future__ import annotations

import asyncio
import logging
import os
import time
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from afclaude_translation import apis, limits
from afclaude_translation.error_rendering import render_error
from afclaude_translation.errors import GatewayError, quote
from afclaude_translation.jsonutil import JSON, encode
from afclaude_translation.model import ClientRequest
from afclaude_translation.signatures import ReasoningCache

from ..config.settings import Settings, Target
from ..net.client import Client
from ..scheduling import demand
from ..scheduling.choice import LONGEST_CLIENT_WAIT_SECONDS
from ..scheduling.scheduler import Action, Scheduler, Ticket
from ..storage.trace import Trace
from ..storage.usage_rows import CLIENT_LEFT, WAIT_ONLY
from . import error_hints, failover, web_search
from .accounting import Accounting, Outcome
from .attempt_loop import AttemptLoop, Channel
from .attempts import AttemptBudget, RetryState
from .deployments import Deployments
from .notices import Notices
from .sink import ResponseSink

if TYPE_CHECKING:
    from afclaude_translation.shapes import Route

_POLL_SECONDS = 0.25  # a waiting request moves up when another leaves, or a charge is corrected


class _Job:
    """One client request, on its way through a model's targets."""

    def __init__(
        self,
        request: ClientRequest,
        sink: ResponseSink,
        trace: Trace,
        targets: list[Target],
        ticket: Ticket,
    ) -> None:
        self.request = request
        self.sink = sink
        self.trace = trace
        self.first = targets[0]
        self.targets = {target.key: target for target in reversed(targets)}
        self.ticket = ticket
        self.budget = AttemptBudget()
        self.errors: dict[str, GatewayError] = {}  # each target's latest, in the order of failing
        self.seconds_waited = 0.0  # and not yet recorded


class Dispatcher:
    """Serves requests from the configured deployments. Use it in a `with` statement."""

    def __init__(self, settings: Settings, client: Client | None = None) -> None:
        self.client = client or Client(settings.app.strict_tls)
        self.deployments = Deployments(settings)
        self.notices = Notices()
        self.accounting = Accounting(self.deployments, self.notices)
        self.scheduler = Scheduler()
        self.on_change: Callable[[bool], None] = lambda is_urgent: None  # of a target's state
        self.attempt_loop = AttemptLoop(
            self.client, self.deployments, self.notices, self.accounting
        )
        self._reasoning_cache = ReasoningCache()
        self._probed_in_background: set[str] = set()

    def __enter__(self) -> Dispatcher:
        return self

    def __exit__(self, *_: object) -> None:
        self.client.close()

    @property
    def settings(self) -> Settings:
        """The settings in force."""
        return self.deployments.settings

    def replace_settings(self, settings: Settings) -> None:
        """Uses other settings for new requests. Running ones keep their targets."""
        self.deployments.settings = settings
        self.accounting.reload_prices()
        self.on_change(True)

    def identify_models(self, targets: list[Target]) -> list[asyncio.Task[None]]:
        """Starts to find out the targets' unknown models, once, and returns the tasks."""
        started = []
        for target in targets:
            is_unknown = not target.model and self.deployments.needs_probe(target)
            if is_unknown and target.key not in self._probed_in_background:
                self._probed_in_background.add(target.key)
                started.append(self.attempt_loop.start_probe(target))
        return started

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
            if request.dialect != "count_tokens":
                self.accounting.check_budget(request)
            last_bytes = await self._serve_model(request, sink, trace, only)
            trace.add("4-out.txt", last_bytes)
            return last_bytes
        except GatewayError as error:
            dialect = apis.APIS[request.dialect].error_dialect
            trace.add("4-out.txt", encode(render_error(error, dialect)))
            raise
        finally:
            asyncio.get_running_loop().call_soon(trace.save)

    def _choose_model(self, request: ClientRequest) -> str:
        if found := self.settings.find_model(request.model, self.deployments.model_of):
            return found
        model = self.settings.fallback_model(request.model)
        if request.model:
            self.notices.tell(
                f"No model is named {quote(request.model)}, so {model} answered. "
                "`afclaude models` lists the names."
            )
        return model

    async def _serve_model(
        self, request: ClientRequest, sink: ResponseSink, trace: Trace, only: Target | None
    ) -> bytes:
        model = self._choose_model(request)
        targets = [only] if only else self.settings.models[model]
        try:
            return await self._serve_from(model, targets, request, sink, trace)
        except GatewayError as error:
            if sink.has_output or not web_search.is_refused_search(request, error):
                raise
            for other in web_search.substitutes_for(targets, self.deployments):
                try:
                    last_bytes = await self._serve_from(other.key, [other], request, sink, trace)
                except GatewayError:
                    if sink.has_output:
                        raise
                else:
                    self.notices.tell(f"{model} cannot search the web, so {other} does that.")
                    return last_bytes
            raise

    async def _serve_from(
        self,
        model: str,
        targets: list[Target],
        request: ClientRequest,
        sink: ResponseSink,
        trace: Trace,
    ) -> bytes:
        if targets[0].routing == "balanced":  # which needs to know their models
            self.identify_models(targets)
        candidates = self.deployments.candidates_for(targets)
        ticket = self.scheduler.open(candidates, demand.measure(request, model), time.monotonic())
        job = _Job(request, sink, trace, targets, ticket)
        try:
            while True:
                target = await self._wait_for_target(job)
                try:
                    return await self._try_target(job, target)
                except GatewayError as error:
                    if not failover.should_fail_over(error):
                        raise
                    self._note_failure(job, target, error)
                    if sink.has_output:
                        raise
        finally:
            self.scheduler.close(ticket)
            job.errors.clear()  # their frames refer back to the job

    async def _wait_for_target(self, job: _Job) -> Target:
        """Returns the target to send to now, or raises the error for the client."""
        decision = self.scheduler.decide(job.ticket, time.monotonic())
        if decision.action is Action.WAIT and decision.seconds >= 1:
            self.accounting.note_wait(job.request, decision.seconds)
            self.on_change(False)
        while decision.action is Action.WAIT:
            started_at = time.monotonic()
            await asyncio.sleep(min(decision.seconds, _POLL_SECONDS))
            job.seconds_waited += time.monotonic() - started_at
            decision = self.scheduler.decide(job.ticket, time.monotonic())
        if decision.action is Action.GIVE_UP:
            raise failover.error_to_report(list(job.errors.values()))
        target = job.targets[decision.key]
        if decision.action is Action.TURN_AWAY:
            error = failover.throttled_error(target, decision.seconds, job.errors.get(target.key))
            seconds = job.seconds_waited + min(error.wait or 0, LONGEST_CLIENT_WAIT_SECONDS)
            is_recorded = target.key in job.errors
            outcome = Outcome(WAIT_ONLY if is_recorded else 429, seconds_waited=seconds)
            self.accounting.record(job.request, target, outcome)
            self.accounting.note_wait(job.request, error.wait or 0)
            self.on_change(True)
            raise error
        self._tell_of_failover(job, target)
        return target

    def _tell_of_failover(self, job: _Job, target: Target) -> None:
        if not job.errors:
            return
        key, error = list(job.errors.items())[-1]
        if key == target.key:
            return
        if error_hints.denies_access(error):
            self.notices.tell(f"{job.targets[key]} is passed over. {error}")
        else:
            message = "Failed over from %s to %s, after status %s."
            logging.warning(message, job.targets[key], target, error.status)

    async def _try_target(self, job: _Job, target: Target) -> bytes:
        ticket = job.ticket
        can_fail_over = job.request.stream and len(ticket.candidates) > 1
        channel = Channel(
            job.sink,
            job.trace,
            limits.FAILOVER_SECONDS if can_fail_over else None,
            lambda headers: self.scheduler.note_headers(ticket, headers, time.monotonic()),
        )
        status = 500
        try:
            await self.attempt_loop.ensure_api_is_known(target, job.request.dialect, job.budget)
            known = self.deployments.capabilities_of(target)
            quota = self.scheduler.tight_quota(ticket, time.monotonic())
            state = RetryState(job.request, target, known, job.budget, quota)
            last_bytes = await self.attempt_loop.run(state, channel)
            status = 200
        except asyncio.CancelledError:
            status = CLIENT_LEFT
            self._note_client_left(job, channel)
            raise
        except GatewayError as error:
            status = error.status
            raise
        finally:
            self._record(job, target, channel, status)
        self.scheduler.note_success(ticket, channel.pipeline.usage, time.monotonic())
        if channel.pipeline.stored_id:
            key = demand.stored_response_key(channel.pipeline.stored_id)
            self.scheduler.keep_on_target(key, ticket, time.monotonic())
        job.sink.answered_by = target
        return last_bytes

    def _note_client_left(self, job: _Job, channel: Channel) -> None:
        now = time.monotonic()
        if job.sink.has_output:  # the target works, and has the prompt in its cache
            self.scheduler.note_success(job.ticket, channel.pipeline.usage, now)
        elif (
            channel.headers is None
            and now - job.ticket.receipt.charged_at > limits.FAILOVER_SECONDS
        ):
            self.scheduler.note_failure(job.ticket, None, now)  # its retry should go elsewhere

    def _note_failure(self, job: _Job, target: Target, error: GatewayError) -> None:
        now = time.monotonic()
        ticket = job.ticket
        if error.status != 429:
            self.scheduler.note_failure(ticket, error.wait, now)
        elif not self.scheduler.note_throttled(ticket, error, now):
            limit = self.scheduler.state_of(ticket.candidate, now).quota.limit(now) or 0
            error = failover.oversized_error(target, ticket.demand.prompt_tokens, limit)
        job.errors.pop(target.key, None)
        job.errors[target.key] = error
        self.on_change(True)

    def _record(self, job: _Job, target: Target, channel: Channel, status: int) -> None:
        """Stores what was learned and used. The files are written once the response has left."""
        asyncio.get_running_loop().call_soon(self.deployments.cache.save, target.key)
        ticket = job.ticket
        is_fallback = target.key != job.first.key and not ticket.candidate.is_balanced
        passed_over = [job.targets[key] for key in job.errors if key != target.key]
        failed = passed_over[0] if passed_over else job.first
        outcome = Outcome(
            status=status,
            seconds=time.monotonic() - ticket.receipt.charged_at,
            usage=channel.pipeline.usage,
            written_for_an_hour=channel.pipeline.written_for_an_hour,
            seconds_waited=job.seconds_waited,
            region=(channel.headers or {}).get("x-ms-region", ""),
            failed_over_from=failed if is_fallback or passed_over else None,
        )
        job.seconds_waited = 0
        self.accounting.record(job.request, target, outcome)
        self.on_change(False)
