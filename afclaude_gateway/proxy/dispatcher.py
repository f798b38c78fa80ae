"""Gets a request answered: chooses the model, asks the scheduler, and runs the attempt loop."""

from __future__ import annotations

import asyncio
import functools
import logging
import os
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import TYPE_CHECKING

from afclaude_translation import apis, limits, planner
from afclaude_translation.errors import GatewayError, render_error
from afclaude_translation.jsonutil import JSON, Output, encode
from afclaude_translation.model import ClientRequest
from afclaude_translation.responses import references
from afclaude_translation.signatures import ReasoningCache
from afclaude_translation.turns import TurnStore

from ..cache.cache_keeper import CacheKeeper
from ..config.settings import Settings, Target
from ..money.accounting import Accounting
from ..money.usage_rows import WAIT_ONLY
from ..net.client import Client
from ..recovery.attempts import Attempts
from ..recovery.steps import AttemptBudget, Procedure
from ..scheduling import demand
from ..scheduling.choice import LONGEST_CLIENT_WAIT_SECONDS
from ..scheduling.failover import WRONG_PLACE
from ..scheduling.outcome import Outcome
from ..scheduling.scheduler import Action, Decision, Scheduler, Ticket
from ..sending import web_search
from ..sending.attempt_loop import AttemptLoop
from ..sending.upstream import AttemptListener
from ..sessions.kinds import Kind, is_own_check
from ..sessions.session import Session, Sessions
from ..state.deployments import Deployments
from ..state.ending import Approach, Ending
from ..state.job import Job, ResponseSink
from ..state.trace import Trace
from ..status import status_line
from ..status.notices import Notices
from . import kept_history
from .model_choice import Asking, Choice, ModelChoice, own_model
from .users_word import ReadArguments, no_arguments

if TYPE_CHECKING:
    from afclaude_translation.shapes import Route

    from ..judge.auto_mode import AutoMode
    from ..judge.judge import Judge
    from ..judge.no_judge import Answer

# Returns the settings for one request, given the user's own.
SettingsChooser = Callable[[ClientRequest, Session, Settings], Awaitable[Settings]]

_POLL_SECONDS = 0.25  # a waiting request moves up when another leaves, or a charge is corrected


class Dispatcher:
    """Serves requests from the configured deployments. Use it in a `with` statement."""

    def __init__(
        self,
        settings: Settings,
        client: Client | None = None,
        *,
        sessions: Sessions | None = None,
        on_change: Callable[[bool], None] = lambda is_urgent: None,
        on_attempt: AttemptListener | None = None,
        settings_for: SettingsChooser | None = None,
        needs_folders: bool = False,
        changed_settings: Callable[[Settings], Settings | None] = lambda current: None,
    ) -> None:
        """`on_change` is called when a target's state may have changed.

        With `needs_folders`, no request is served before its session has had time to name one.
        """
        self.client = client or Client(settings.app.strict_tls)
        self.deployments = Deployments(settings)
        self.sessions = sessions or Sessions()
        self.notices = Notices(self.deployments, on_change)
        self.accounting = Accounting(self.deployments, self.notices)
        self.scheduler = Scheduler()
        self._attempt_loop = AttemptLoop(
            self.client, self.deployments, self.sessions, self.notices, self.accounting, on_attempt
        )
        self._cache_keeper = CacheKeeper(
            self._attempt_loop,
            self.deployments,
            self.scheduler,
            self.notices,
            self.look_for_new_settings,
        )
        self._changed_settings = changed_settings
        self._settings_for = settings_for
        self._needs_folders = needs_folders
        self._reasoning_cache = ReasoningCache()
        self._turn_store = TurnStore()
        self.model_choice = ModelChoice(self.deployments, self.sessions, self.notices)
        self._probed_in_background: set[str] = set()
        self._running_requests = 0
        self.notices.note_settings()

    def __enter__(self) -> Dispatcher:
        return self

    def __exit__(self, *_: object) -> None:
        self._cache_keeper.stop()
        self.accounting.close()
        self.sessions.save()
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
            if kept_history.loses_its_place(self.settings, settings):
                self._reasoning_cache = ReasoningCache()
                self._turn_store = TurnStore()
            self.deployments.use(settings)
            self.accounting.budget.count_again()
            self._cache_keeper.stop()
            self.notices.note_settings()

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
        self,
        request: ClientRequest,
        sink: ResponseSink,
        only: Target | None = None,
        read_arguments: ReadArguments = no_arguments,
    ) -> bytes:
        """Writes the response to the sink and returns its last bytes, or raises GatewayError.

        `only` names one target to use, instead of those of the requested model.
        """
        trace = Trace(self.settings.app.trace_dir)
        trace.add("1-in.json", request.raw)
        request = references.write_out_once(request)
        session, kind = self.sessions.read(references.written_out(request))
        if self.settings.has_judge and request.dialect == "messages":
            self._auto_mode.typed_words.note(request, session, kind)
        self._running_requests += 1
        try:
            asking = Asking(request, session, kind, self.settings, read_arguments)
            last_bytes = await self._serve_model(asking, sink, trace, only)
            trace.add("4-out.txt", last_bytes)
            return last_bytes
        except GatewayError as error:
            error.without_frames()  # which refer back to it
            status_line.note_problem(session, error)
            dialect = apis.APIS[request.dialect].error_dialect
            trace.add("4-out.txt", encode(render_error(error, dialect)))
            raise
        finally:
            self._running_requests -= 1
            if not self._running_requests:
                self.sessions.save()
            asyncio.get_running_loop().call_soon(trace.save)

    async def probe(
        self, procedure: Procedure, on_headers: Callable[[Mapping[str, str]], None]
    ) -> Ending:
        """Carries out a procedure of afclaude's own on its target, with no wait and no failover."""
        job = Job.of_gateway(procedure.request, self.sessions.find(""), procedure.target, "probe")
        job = job._replace(boundaries=self.settings.boundaries)
        return await self._attempt_loop.run(job, procedure, on_headers=on_headers)

    async def _choose(self, asking: Asking) -> tuple[Settings, Choice]:
        """Returns the settings that hold for a request, and its model among them."""
        request, session, kind, settings, _ = asking
        if settings.warnings:
            status_line.warn(session, "the settings need attention. Run: afclaude status")
        try:
            settings.check_usable()
            await self.model_choice.wait_for_turn(request, session, kind, self._needs_folders)
            if self._settings_for:
                settings = await self._settings_for(request, session, settings)
                settings.check_usable()
            if settings.file != asking.settings.file:
                self.notices.warn(f"Work in its repository goes where {settings.file} says.")
            return settings, await self.model_choice.choose(asking._replace(settings=settings))
        finally:
            if kind is Kind.TURN:
                session.turn_at = time.monotonic()

    async def _serve_model(
        self, asking: Asking, sink: ResponseSink, trace: Trace, only: Target | None
    ) -> bytes:
        request, session, kind, _, _ = asking
        try:
            settings, (model, place) = await self._choose(asking)
        except GatewayError:
            if request.dialect == "count_tokens" and session.id:  # an estimate goes nowhere
                return planner.count_tokens(request)
            raise
        targets = [only] if only else settings.models[model]
        request = kept_history.for_targets(request, targets, settings, self.deployments)
        job = Job(request, session, kind, sink, trace, targets[0], "", settings.boundaries, place)
        job = web_search.without_unasked_search(job, targets)
        if job.request is not request:
            self.notices.tell_change(job.owner, "left out Codex's web search, which would use Bing")

        def answer(into: ResponseSink) -> Awaitable[bytes]:
            return self._answer(model, settings, targets, job._replace(sink=into))

        asks_for_verdicts = request.dialect == "messages" and request.body.get("safeguards")
        if asks_for_verdicts or is_own_check(request):
            return await self._serve_auto_mode(job, model, settings, targets, answer)
        return await answer(sink)

    async def _serve_auto_mode(
        self, job: Job, model: str, settings: Settings, targets: list[Target], answer: Answer
    ) -> bytes:
        if not settings.has_judge:
            from ..judge import no_judge  # like the judge, only for those who use auto mode

            return await no_judge.serve(job, model, answer, self.notices, self.sessions.home)
        from ..judge.auto_mode import choose_chain

        own = settings.models.get(own_model(job.session, settings) or "", targets)
        chain = choose_chain(list(settings.judge), own, targets)
        if chain[0] not in settings.judge:
            self.notices.tell(f"{chain[0]} judges calls, since the judge is in another place.")
        judge = self.judge_for(settings, chain, job.owner, job.session, job.request.agent)
        return await self._auto_mode.serve(job, judge, answer)

    @functools.cached_property
    def _auto_mode(self) -> AutoMode:
        from ..judge.auto_mode import AutoMode

        return AutoMode(self.notices)

    def judge_for(
        self, settings: Settings, chain: list[Target], owner: Target, session: Session, agent: str
    ) -> Judge:
        """Returns a chain as the judge of a reply. `owner` is that reply's first target."""
        from ..judge.judge import Judge

        # The session's cost includes the judge's, which has a cache of its own.
        headers = {"x-claude-code-agent-id": f"judge {agent}"}
        if session.id:
            headers["x-claude-code-session-id"] = session.id

        def send(body: Output, sink: ResponseSink) -> Awaitable[bytes]:
            request = self.new_request("messages", {**body, "model": "judge"}, headers=headers)
            job = Job.of_gateway(request, session, owner, "judge")
            return self._serve_from(
                "judge", chain, job._replace(sink=sink, boundaries=settings.boundaries)
            )

        return Judge(send, self.deployments.smallest_window(chain), self._auto_mode.slots)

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
                    search = job._replace(kind=Kind.OWN, purpose="search")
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
        budget = AttemptBudget()
        try:
            while True:
                decision, waited = await self._wait_for_target(job, ticket, targets)
                target = targets[decision.key]
                passed_over = [targets[key] for key in decision.failures if key != decision.key]
                if decision.key not in usual:
                    passed_over.append(chain[0])
                self._tell_of_failover(decision, targets)
                pause = self._cache_keeper.pause_before(job, target, measured)
                approach = Approach(waited, next(iter(passed_over), None), pause)
                ending = await self._try_target(job, target, approach, ticket, decision, budget)
                if ending.outcome.error is None:  # or else the scheduler decides what follows
                    return ending.last_bytes
        finally:
            self.scheduler.close(ticket)

    async def _wait_for_target(
        self, job: Job, ticket: Ticket, targets: dict[str, Target]
    ) -> tuple[Decision, float]:
        """Returns the decision to send and the seconds waited, or raises the client's error."""
        waited = 0.0
        decision = self.scheduler.decide(ticket, time.monotonic())
        if decision.action is Action.WAIT and decision.seconds >= 1:
            self.notices.note_wait(job.session, decision.seconds, is_turned_away=False)
        while decision.action is Action.WAIT:
            started_at = time.monotonic()
            await asyncio.sleep(min(decision.seconds, _POLL_SECONDS))
            waited += time.monotonic() - started_at
            decision = self.scheduler.decide(ticket, time.monotonic())
        if decision.error is None:
            return decision, waited

        if decision.action is Action.TURN_AWAY:
            wait = decision.error.wait or 0
            approach = Approach(waited + min(wait, LONGEST_CLIENT_WAIT_SECONDS))
            outcome = Outcome(WAIT_ONLY if decision.key in decision.failures else 429)
            self.accounting.record(job, targets[decision.key], approach, outcome)
            self.notices.note_wait(job.session, wait, is_turned_away=True)
        raise decision.error

    def _tell_of_failover(self, decision: Decision, targets: dict[str, Target]) -> None:
        for key, error in list(decision.failures.items())[-1:]:
            if error.blocks_target or error.code == WRONG_PLACE:
                self.notices.tell(f"{targets[key]} is passed over. {error}")
            elif key != decision.key:
                message = "Failed over from %s to %s, after status %s."
                logging.warning(message, targets[key], targets[decision.key], error.status)

    async def _try_target(
        self,
        job: Job,
        target: Target,
        approach: Approach,
        ticket: Ticket,
        decision: Decision,
        budget: AttemptBudget,
    ) -> Ending:
        def note_headers(headers: Mapping[str, str]) -> None:
            self.scheduler.note_headers(ticket, headers, time.monotonic())

        def note_ending(ending: Ending) -> None:
            self.scheduler.finish(ticket, ending.outcome, time.monotonic())
            self.notices.note(ending)
            self._cache_keeper.note(ending, ticket.demand)
            if ending.accepted and web_search.leaves_boundary(
                target, ending.accepted.plan.upstream
            ):
                in_short = "web search goes to Bing, outside the boundary"
                self.notices.warn(web_search.bing_warning(target.deployment), job.session, in_short)

        known = self.deployments.capabilities_of(target)
        attempts = Attempts(job.request, target, known, budget, time.time(), decision.tight_quota)
        can_fail_over = job.request.stream and decision.has_fallback
        job.sink.answered_by = target
        return await self._attempt_loop.run(
            job,
            attempts,
            approach,
            head_seconds=limits.FAILOVER_SECONDS if can_fail_over else None,
            on_headers=note_headers,
            on_end=note_ending,
        )
