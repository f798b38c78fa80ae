"""Follows each session's prompt cache and, with Foundry__KeepCache, refreshes it during a pause.

A session has at most one `_Cache`, which its latest turn left. That is noted with the setting off
too, so that `usage` can say what pauses cost. With it on, a task for each cache waits, refreshes
and waits again, until the next turn or a reason to stop. Only that task holds the turn's request.
`cache_policy` says how many refreshes are worth their price, and in which sessions. That a
deployment's refreshes do not work is stored with its other lessons.
"""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import Callable

from afclaude_translation import limits
from afclaude_translation.usage import Usage

from ..config.settings import Target
from ..recovery.steps import Attempt
from ..scheduling.demand import Demand
from ..scheduling.scheduler import Action, Scheduler
from ..scheduling.targets import Candidate
from ..sending.attempt_loop import AttemptLoop
from ..sessions import kinds, session_files
from ..sessions.kinds import Kind
from ..sessions.session import Session
from ..state.deployments import Deployments
from ..state.ending import Ending, Moment, Pause
from ..state.job import Job
from ..status.notices import Notices
from ..system import files, processes, tasks
from . import cache_policy
from .cache_policy import LEAD_SECONDS
from .refresh import Refresh

_STEP_SECONDS = 5  # timers stand still while the machine sleeps, so the clock is read this often
_MARGIN_SECONDS = 2  # for a refresh to arrive
_MAX_MISSES = 2  # refreshes on one target that did not find their cache
_READS_TO_FORGIVE_A_MISS = 25  # Azure may evict an entry now and then
_FAULTS = {"writes": "write the prompt cache instead of reading it", "refused": "are refused"}


class _Cache:
    """What a session's latest turn left in a target's cache."""

    def __init__(self, turn: Ending, demand: Demand, lifetime: int) -> None:
        usage = turn.outcome.bill.usage
        self.target = turn.target
        self.model = turn.target.billing.model or turn.outcome.model
        self.demand = demand
        self.tokens = usage.cached + usage.written
        self.lifetime = lifetime
        self.used_by_client = turn.began  # without refreshes, its lifetime would run from here
        self.last_used = turn.began  # by the turn or a refresh, which are sure to renew it
        self.refreshes = [Usage(usage.input, self.tokens)]  # the next, as expected, and those made
        self.has_saved = False  # a request has read it only thanks to the refreshes
        self.keeping: asyncio.Task[None] | None = None
        self.is_sending = False
        self.kept_bytes = 0

    def seconds_left(self) -> float:
        """Returns the time in which a refresh can still be sent."""
        return self.lifetime - _MARGIN_SECONDS - self.last_used.age()

    def could_be_kept_for(self, seconds: float) -> bool:
        """Returns whether refreshes would be worth their price for that long."""
        expected = self.refreshes[0]
        return cache_policy.would_bridge(self.model, self.lifetime, self.tokens, expected, seconds)

    def stop_keeping(self) -> None:
        """Ends the refreshes, and so drops the request."""
        if self.keeping and not self.is_sending:  # one that is sent is billed, so let it report
            self.keeping.cancel()
        self.keeping = None
        self.kept_bytes = 0


class _Caching:
    """The kept cache's facts about a session."""

    def __init__(self) -> None:
        self.cache: _Cache | None = None
        self.patience = cache_policy.Patience()

    def drop_cache(self) -> None:
        """Forgets the last turn's cache, and notes whether its refreshes were of any use."""
        cache = self.cache
        self.cache = None
        if cache is None:
            return
        cache.stop_keeping()
        if cache.has_saved:
            self.patience.note_saving()
        elif len(cache.refreshes) > 1:
            self.patience.note_waste()


class CacheKeeper:
    """Knows the cache of each interactive session's main thread."""

    def __init__(
        self,
        attempt_loop: AttemptLoop,
        deployments: Deployments,
        scheduler: Scheduler,
        notices: Notices,
        look_for_new_settings: Callable[[], None],
    ) -> None:
        self._attempt_loop = attempt_loop
        self._deployments = deployments
        self._scheduler = scheduler
        self._notices = notices
        self._look_for_new_settings = look_for_new_settings
        self._kept: list[_Cache] = []  # those that hold a request, the latest last
        self._locks: dict[str, asyncio.Lock] = {}
        self._stopped_at = -math.inf

    def pause_before(self, job: Job, target: Target, demand: Demand) -> Pause:
        """Returns the pause that a request ends, if its cache could not last through it."""
        cache = self._cache_for(job, target, demand)
        if cache is None or cache.used_by_client.age() < cache.lifetime:
            return Pause()
        return Pause(cache.tokens, was_bridged=cache.last_used.age() < cache.lifetime)

    def note(self, ending: Ending, demand: Demand) -> None:
        """Takes a request that has ended. A turn that was answered replaces its session's last."""
        job = ending.job
        self._note_use(ending, demand)
        is_in_history = job.kind in (Kind.TURN, Kind.COMPACTION) and bool(job.session.id)
        if ending.accepted and is_in_history and kinds.is_interactive(job.request):
            self._note_turn(ending, ending.accepted, demand)

    def _note_use(self, ending: Ending, demand: Demand) -> None:
        """A side call or an interrupted turn ends a pause too."""
        cache = self._cache_for(ending.job, ending.target, demand)
        if cache is None:
            return
        usage = ending.outcome.bill.usage
        pause = ending.approach.pause
        has_read = cache_policy.has_read(usage, cache.tokens)
        if has_read and pause.was_bridged:
            cache.has_saved = True
        seconds = cache.used_by_client.age() - ending.began.age()
        if pause.expired_tokens(usage) and cache.could_be_kept_for(seconds):
            ending.job.session.facts_of(_Caching).patience.note_missed_saving()
        if has_read or pause.expired_tokens(usage) or pause.kept_tokens(usage):
            cache.used_by_client = ending.began

    def _note_turn(self, ending: Ending, accepted: Attempt, demand: Demand) -> None:
        job, target = ending.job, ending.target
        caching = job.session.facts_of(_Caching)
        caching.drop_cache()
        usage = ending.outcome.bill.usage
        plan = accepted.plan
        is_cached = plan.upstream.route == "messages" and bool(usage.cached or usage.written)
        if job.kind is Kind.COMPACTION or not is_cached:
            return

        cache = _Cache(ending, demand, cache_policy.lifetime_of(plan.upstream.body))
        caching.cache = cache
        has_older_settings = ending.began.steady < self._stopped_at
        if not target.keeps_cache or has_older_settings or caching.patience.is_lost:
            return
        kept = job.request._replace(body={"model": job.request.model}, raw=plan.data)
        refresh = Refresh(kept, target, accepted.base, plan.headers)
        refreshing = Job.of_gateway(kept, job.session, job.owner, "refresh")
        cache.keeping = tasks.run_in_background(self._keep(cache, refreshing, refresh))
        cache.kept_bytes = len(plan.data)
        self._make_room(cache)

    def stop(self) -> None:
        """Ends all refreshes, and drops their requests."""
        self._stopped_at = time.monotonic()
        for cache in self._kept:
            cache.stop_keeping()

    def _cache_for(self, job: Job, target: Target, demand: Demand) -> _Cache | None:
        """Returns the cache that a request can read, if it goes on from its session's last turn."""
        cache = job.session.facts_of(_Caching).cache
        if cache is None or not demand.is_main_thread or cache.target.key != target.key:
            return None
        return cache if cache.demand.opening == demand.opening else None

    def _make_room(self, newest: _Cache) -> None:
        self._kept = [*(cache for cache in self._kept if cache.keeping), newest]
        room = limits.KEPT_REQUEST_BYTES
        for cache in reversed(self._kept):
            room -= cache.kept_bytes
            if room < 0:
                cache.stop_keeping()

    async def _keep(self, cache: _Cache, job: Job, refresh: Refresh) -> None:
        # One at a time, or a deployment whose refreshes miss would be paid for many of them.
        lock = self._locks.setdefault(cache.target.key, asyncio.Lock())
        try:
            while cache.keeping and cache_policy.is_worth_a_refresh(
                cache.model, cache.lifetime, cache.tokens, cache.refreshes
            ):
                await self._wait_until_due(cache)
                async with lock:
                    if not self._is_wanted(cache, job.session):
                        return
                    if not await self._send(cache, job, refresh):
                        return
        finally:
            cache.keeping = None
            cache.kept_bytes = 0

    async def _wait_until_due(self, cache: _Cache) -> None:
        while (seconds := cache.lifetime - LEAD_SECONDS - cache.last_used.age()) > 0.01:
            await asyncio.sleep(min(seconds, _STEP_SECONDS))
        while cache.seconds_left() > 1 and self._is_busy(cache.target):
            await asyncio.sleep(1)

    def _is_wanted(self, cache: _Cache, session: Session) -> bool:
        self._look_for_new_settings()  # which end all refreshes
        if cache.keeping is None or self._is_busy(cache.target) or cache.seconds_left() <= 0:
            return False
        self._deployments.cache.catch_up(cache.target.key)  # on what other gateways have paid for
        if self._deployments.capabilities_of(cache.target).refresh_fault:
            self._tell_of_fault(cache.target)
            return False
        if _has_ended(session.id):
            return False
        return cache.used_by_client.age() < limits.KEPT_REQUEST_SECONDS

    def _is_busy(self, target: Target) -> bool:
        """Real requests wait there, or it has just refused or failed one."""
        now = time.monotonic()
        state = self._scheduler.state_of(_candidate_for(target), now)
        is_unwell = state.throttled_seconds(now) > 0 or state.failing_until > now
        return is_unwell or bool(state.places_before(math.inf, now))

    async def _send(self, cache: _Cache, job: Job, refresh: Refresh) -> bool:
        """Returns whether the cache was renewed."""
        began = Moment.now()
        refresh.deadline = began.wall + cache.seconds_left()
        demand = cache.demand._replace(is_main_thread=False)
        ticket = self._scheduler.open([_candidate_for(cache.target)], demand, began.steady)
        try:
            if self._scheduler.decide(ticket, began.steady).action is not Action.SEND:
                return False
            cache.is_sending = True
            seconds = limits.FAILOVER_SECONDS
            ending = await self._attempt_loop.run(job, refresh, head_seconds=seconds)
            if error := ending.outcome.error:  # the scheduler is not told: no turn should move
                message = f"A prompt cache on {cache.target} was not kept. {error.message}"
                self._notices.tell(message)
                return False
            self._scheduler.finish(ticket, ending.outcome, time.monotonic())
        finally:
            cache.is_sending = False
            self._scheduler.close(ticket)
        self._notices.note(ending)
        usage = ending.outcome.bill.usage
        cache.refreshes.append(usage)
        if not cache_policy.has_read(usage, cache.tokens):
            self._note_miss(job, cache.target)
            return False
        cache.last_used = began
        self._count_misses(cache.target, -1 / _READS_TO_FORGIVE_A_MISS)
        return True

    def _note_miss(self, job: Job, target: Target) -> None:
        self._count_misses(target, 1)
        if self._deployments.capabilities_of(target).refresh_fault:
            self._tell_of_fault(target, job.session)

    def _count_misses(self, target: Target, change: float) -> None:
        """The count is stored too, since each `launch` may see only one miss."""
        self._deployments.cache.catch_up(target.key)
        known = self._deployments.capabilities_of(target)
        known.refresh_misses = max(known.refresh_misses + change, 0.0)
        if known.refresh_misses > _MAX_MISSES - 1:
            known.note_refreshes("writes")
        self._deployments.cache.save(target.key)

    def _tell_of_fault(self, target: Target, session: Session | None = None) -> None:
        fault = _FAULTS[self._deployments.capabilities_of(target).refresh_fault]
        self._notices.warn(
            f"Refreshes on {target} {fault}, so KeepCache has stopped there for up to a week. "
            "To test them again:\n  afclaude doctor --deep\n"
            "To turn it off:\n  afclaude config set KeepCache false",
            session,
            "KeepCache has stopped. Run: afclaude status",
        )


def _candidate_for(target: Target) -> Candidate:
    return Candidate(target.key, target.tokens_per_minute, is_claude=True, name=str(target))


def _has_ended(session: str) -> bool:
    """Only the status line tells which process a session has, so some ends are not known."""
    home = files.home_folder()
    process = session_files.process_of(home, session)
    if not process:
        return False
    return session_files.shown_by(home, process) != session or not processes.is_running(process)
