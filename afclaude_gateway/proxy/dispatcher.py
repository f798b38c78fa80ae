"""Gets a request answered: chooses the model, asks the scheduler, and runs the attempt loop."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import logging
import os
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import TYPE_CHECKING

from afclaude_translation import apis, limits
from afclaude_translation.errors import GatewayError, quote, render_error
from afclaude_translation.jsonutil import JSON, Output, encode
from afclaude_translation.model import ClientRequest
from afclaude_translation.responses import references
from afclaude_translation.signatures import ReasoningCache
from afclaude_translation.turns import TurnStore

from ..cache.cache_keeper import CacheKeeper, Moment
from ..config.settings import Settings, Target
from ..money.accounting import Accounting
from ..money.usage_rows import WAIT_ONLY
from ..net.client import Client
from ..recovery.attempts import Attempts
from ..scheduling import demand
from ..scheduling.choice import LONGEST_CLIENT_WAIT_SECONDS
from ..scheduling.failover import WRONG_PLACE
from ..scheduling.outcome import Outcome
from ..scheduling.scheduler import Action, Decision, Scheduler, Ticket
from ..sending import kept_history, web_search
from ..sending.attempt_loop import AttemptListener, AttemptLoop
from ..sending.session_places import SessionPlaces
from ..sending.upstream import ResponseListener
from ..sessions.projects import ProjectFinder
from ..state.deployments import Deployments
from ..state.job import Job, ResponseSink
from ..state.trace import Trace
from ..status.notices import Notices
from ..status.status_line import StatusLine

if TYPE_CHECKING:
    from afclaude_translation.shapes import Route

    from ..judge.judge import Judge
    from ..judge.typed_words import TypedWords

# Returns the settings for one request, given the user's own.
SettingsChooser = Callable[[ClientRequest, Settings], Awaitable[Settings]]

_POLL_SECONDS = 0.25  # a waiting request moves up when another leaves, or a charge is corrected


class Dispatcher:
    """Serves requests from the configured deployments. Use it in a `with` statement."""

    def __init__(
        self,
        settings: Settings,
        client: Client | None = None,
        *,
        projects: ProjectFinder | None = None,
        on_change: Callable[[bool], None] = lambda is_urgent: None,
        on_attempt: AttemptListener = lambda *_: None,
        on_response: ResponseListener | None = None,
        settings_for: SettingsChooser | None = None,
        changed_settings: Callable[[Settings], Settings | None] = lambda current: None,
    ) -> None:
        """`on_change` is called when a target's state may have changed."""
        self.client = client or Client(settings.app.strict_tls)
        self.deployments = Deployments(settings)
        self.notices = Notices()
        self.accounting = Accounting(self.deployments, self.notices, projects or ProjectFinder())
        self.scheduler = Scheduler()
        self._status_line = StatusLine(self.deployments)
        self._attempt_loop = AttemptLoop(
            self.client, self.deployments, self.notices, self.accounting, on_attempt, on_response
        )
        self._cache_keeper = CacheKeeper(
            self._attempt_loop,
            self.scheduler,
            self.notices,
            self._status_line,
            self.look_for_new_settings,
        )
        self._changed_settings = changed_settings
        self._on_change = on_change
        self._settings_for = settings_for
        self._reasoning_cache = ReasoningCache()
        self._turn_store = TurnStore()
        self._session_places = SessionPlaces(self.notices)
        self._probed_in_background: set[str] = set()
        self._running_requests = 0
        self._tell_of_settings()

    def __enter__(self) -> Dispatcher:
        return self

    def __exit__(self, *_: object) -> None:
        self._cache_keeper.stop()
        self._status_line.save()
        self.client.close()

    @property
    def settings(self) -> Settings:
        """The settings in force."""
        return self.deployments.settings

    def look_for_new_settings(self) -> None:
        """Takes the settings anew, if they have been edited."""
        if settings := self._changed_settings(self.settings):
            self.replace_settings(settings)

    def replace_settings(self, settings: Settings) -> None:
        """Uses other settings for new requests. Running ones keep their targets."""
        if settings != self.settings:
            self.deployments.use(settings)
            self.accounting.budget.count_again()
            self._cache_keeper.stop()
            self._tell_of_settings()
            self._on_change(True)

    def _tell_of_settings(self) -> None:
        self.notices.warnings.clear()
        for warning in self.settings.warnings:
            self.notices.warn(warning)

    def identify_models(self, targets: list[Target]) -> list[asyncio.Task[None]]:
        """Starts to find out the targets' unknown models, once, and returns the tasks."""
        started = []
        for target in targets:
            is_unknown = not target.model and self.deployments.needs_probe(target)
            if is_unknown and target.key not in self._probed_in_background:
                self._probed_in_background.add(target.key)
                started.append(self._attempt_loop.start_probe(target))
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
            reasoning_cache=self._reasoning_cache,
            turn_store=self._turn_store,
        )

    async def serve(
        self, request: ClientRequest, sink: ResponseSink, only: Target | None = None
    ) -> bytes:
        """Writes the response to the sink and returns its last bytes, or raises GatewayError.

        `only` names one target to use, instead of those of the requested model.
        """
        trace = Trace(self.settings.app.trace_dir)
        trace.add("1-in.json", request.raw)
        self._running_requests += 1
        try:
            last_bytes = await self._serve_model(request, sink, trace, only)
            trace.add("4-out.txt", last_bytes)
            return last_bytes
        except GatewayError as error:
            self._status_line.note_problem(request, error)
            dialect = apis.APIS[request.dialect].error_dialect
            trace.add("4-out.txt", encode(render_error(error, dialect)))
            raise
        finally:
            self._running_requests -= 1
            if not self._running_requests:
                self._status_line.save()
            asyncio.get_running_loop().call_soon(trace.save)

    def _choose_model(self, request: ClientRequest, settings: Settings) -> str:
        if found := settings.find_model(request.model, self.deployments.model_of):
            return found
        model = settings.fallback_model(request.model)
        if request.dialect == "embeddings":
            check_fallback(request.model, model, settings)
        if settings.file != self.settings.file:
            self.notices.warn(f"Work in its repository goes to {model}, as {settings.file} says.")
        elif request.model:
            self.notices.tell(
                f"No model is named {quote(request.model)}, so {model} answered. "
                "`afclaude models` lists the names."
            )
        return model

    async def _serve_model(
        self, request: ClientRequest, sink: ResponseSink, trace: Trace, only: Target | None
    ) -> bytes:
        settings = self.settings
        if settings.warnings:
            self._status_line.warn(request, "the settings need attention. Run: afclaude status")
        if self._settings_for:
            settings = await self._settings_for(references.written_out(request), settings)
        model = self._choose_model(request, settings)
        model = self._session_places.model_for(request, model, settings)
        targets = [only] if only else settings.models[model]
        request = kept_history.for_targets(request, targets, settings, self.deployments)

        def answer(into: ResponseSink) -> Awaitable[bytes]:
            return self._answer(model, settings, targets, Job(request, into, trace, targets[0]))

        if settings.judge and request.dialect == "messages" and request.body.get("safeguards"):
            judge = self.judge_for(settings, targets[0], request)
            return await judge.serve(request, sink, self._typed_words, answer)
        return await answer(sink)

    @functools.cached_property
    def _typed_words(self) -> TypedWords:
        from ..judge.typed_words import TypedWords  # like the judge, only for those who have one

        return TypedWords()

    def judge_for(self, settings: Settings, owner: Target, judged: ClientRequest) -> Judge:
        """Returns the judge for the reply to a request. `owner` is its model's first target."""
        from ..judge.judge import Judge

        chain = list(settings.judge)
        # The session's cost includes the judge's, which has a cache of its own.
        headers = {"x-claude-code-agent-id": f"judge {judged.agent}"}
        if judged.session:
            headers["x-claude-code-session-id"] = judged.session

        def send(body: Output, sink: ResponseSink) -> Awaitable[bytes]:
            request = self.new_request("messages", {**body, "model": "judge"}, headers=headers)
            return self._serve_from("judge", chain, Job(request, sink, Trace(), owner, "judge"))

        def tell(error: GatewayError) -> None:
            self.notices.warn(f"The judge gave no verdict on a call. {error}")
            self._status_line.warn(judged, "the judge gave no verdict. Run: afclaude status")
            self._on_change(True)

        return Judge(send, self.deployments.smallest_window(chain), tell)

    async def _answer(
        self, model: str, settings: Settings, targets: list[Target], job: Job
    ) -> bytes:
        request, sink = job.request, job.sink
        try:
            return await self._serve_from(model, targets, job)
        except GatewayError as error:
            if sink.has_output or not web_search.is_refused_search(request, error):
                raise
            for other in web_search.substitutes_for(targets, settings, self.deployments):
                try:
                    search = Job(request, sink, job.trace, job.owner, "search")
                    last_bytes = await self._serve_from(other.key, [other], search)
                except GatewayError:
                    if sink.has_output:
                        raise
                else:
                    self.notices.tell(f"{model} cannot search the web, so {other} does that.")
                    return last_bytes
            raise

    async def _serve_from(self, model: str, chain: list[Target], job: Job) -> bytes:
        if chain[0].routing == "balanced":  # which needs to know their models
            self.identify_models(chain)
        candidates = self.deployments.candidates_for(chain)
        targets = {target.key: target for target in reversed(chain)}
        usual = [each.key for each in candidates if each.is_balanced] or [chain[0].key]
        measured = demand.measure(job.request, model)
        ticket = self.scheduler.open(candidates, measured, time.monotonic())
        try:
            while True:
                decision = await self._wait_for_target(job, ticket, targets)
                failed = [targets[key] for key in decision.failures if key != decision.key]
                job.passed_over = failed[0] if failed else None
                if not failed and decision.key not in usual:
                    job.passed_over = chain[0]
                self._tell_of_failover(decision, targets)
                with contextlib.suppress(GatewayError):  # the scheduler decides what follows
                    return await self._try_target(job, ticket, decision, targets[decision.key])
        finally:
            self.scheduler.close(ticket)
            job.outcome = job.outcome._replace(error=None)  # its frames refer back to the job

    async def _wait_for_target(
        self, job: Job, ticket: Ticket, targets: dict[str, Target]
    ) -> Decision:
        """Returns the decision to send, or raises the error for the client."""
        job.seconds_waited = 0
        decision = self.scheduler.decide(ticket, time.monotonic())
        if decision.action is Action.WAIT and decision.seconds >= 1:
            self._status_line.note_wait(job.request, decision.seconds)
            self._on_change(False)
        while decision.action is Action.WAIT:
            started_at = time.monotonic()
            await asyncio.sleep(min(decision.seconds, _POLL_SECONDS))
            job.seconds_waited += time.monotonic() - started_at
            decision = self.scheduler.decide(ticket, time.monotonic())
        if decision.error is None:
            return decision
        if decision.action is Action.TURN_AWAY:
            wait = decision.error.wait or 0
            job.seconds_waited += min(wait, LONGEST_CLIENT_WAIT_SECONDS)
            job.outcome = Outcome(WAIT_ONLY if decision.key in decision.failures else 429)
            self.accounting.record(job, targets[decision.key])
            self._status_line.note_wait(job.request, wait)
            self._on_change(True)
        try:
            raise decision.error
        finally:
            del decision  # or the error and this frame would keep each other

    def _tell_of_failover(self, decision: Decision, targets: dict[str, Target]) -> None:
        for key, error in list(decision.failures.items())[-1:]:
            if error.blocks_target or error.code == WRONG_PLACE:
                self.notices.tell(f"{targets[key]} is passed over. {error}")
            elif key != decision.key:
                message = "Failed over from %s to %s, after status %s."
                logging.warning(message, targets[key], targets[decision.key], error.status)

    async def _try_target(
        self, job: Job, ticket: Ticket, decision: Decision, target: Target
    ) -> bytes:
        def note_headers(headers: Mapping[str, str]) -> None:
            self.scheduler.note_headers(ticket, headers, time.monotonic())

        known = self.deployments.capabilities_of(target)
        attempts = Attempts(
            job.request, target, known, job.budget, time.time(), decision.tight_quota
        )
        can_fail_over = job.request.stream and decision.has_fallback
        head_seconds = limits.FAILOVER_SECONDS if can_fail_over else None
        job.sink.answered_by = target
        had_problem = target.key in self.notices.problems
        job.pause = self._cache_keeper.pause_before(job, target, ticket.demand)
        began = Moment.now()
        try:
            return await self._attempt_loop.run(job, attempts, head_seconds, note_headers)
        finally:
            self.scheduler.finish(ticket, job.outcome, time.monotonic())
            self.notices.note_ending(target, job.outcome)
            job.reductions = attempts.reductions
            self._status_line.note_answer(job, target)
            self._cache_keeper.note_use(job, target, ticket.demand, began)
            if attempts.accepted:
                self._cache_keeper.note_turn(job, target, ticket.demand, attempts.accepted, began)
            if attempts.accepted and web_search.leaves_boundary(
                target, attempts.accepted.plan.upstream
            ):
                self.notices.warn(web_search.bing_warning(target.deployment))
                self._status_line.warn(job.request, "web search goes to Bing, outside the boundary")
            self._on_change(job.outcome.error is not None or had_problem)


def check_fallback(asked: str, fallback: str, settings: Settings) -> None:
    """Raises GatewayError if a chat model would stand in for an unknown embedding model.

    No other embedding model is chosen either, since its vectors would not fit the client's index.
    """
    names = [name for name in settings.models if name not in settings.chat_models]
    if names and fallback not in names:
        raise GatewayError(
            f"No embedding model is named {quote(asked)}.",
            f"Ask for {' or '.join(map(quote, names))}.",
            404,
            code="model_not_found",
            param="model",
        )
