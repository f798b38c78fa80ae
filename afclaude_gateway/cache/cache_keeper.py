"""Follows each session's prompt cache and, with Foundry__KeepCache, refreshes it during a pause.

A session has at most one `_Cache`, which its latest turn left. That is noted with the setting off
too, so that `usage` can say what pauses cost. With it on, a task for each cache waits, refreshes
and waits again, until the next turn or a reason to stop. Only that task holds the turn's request.
`cache_policy` says which requests are turns, and how many refreshes are worth their price.
"""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import Callable
from typing import NamedTuple

from afclaude_translation import limits
from afclaude_translation.errors import GatewayError
from afclaude_translation.usage import Usage

from ..config.settings import Target
from ..recovery.steps import Attempt
from ..scheduling.demand import Demand
from ..scheduling.scheduler import Action, Scheduler
from ..scheduling.targets import Candidate
from ..sending.attempt_loop import AttemptLoop
from ..sessions import session_files
from ..state.job import Job, Pause, ResponseSink
from ..state.trace import Trace
from ..status.notices import Notices
from ..status.status_line import StatusLine
from ..system import files, processes, tasks
from ..system.tables import remember
from . import cache_policy
from .cache_policy import LEAD_SECONDS, Outline
from .refresh import Refresh

_STEP_SECONDS = 5  # timers stand still while the machine sleeps, so the clock is read this often
_MARGIN_SECONDS = 2  # for a refresh to arrive
_MAX_MISSES = 2  # refreshes on one target that did not find their cache
_READS_TO_FORGIVE_A_MISS = 25  # Azure may evict an entry now and then


class Moment(NamedTuple):
    """A time on both clocks. One may stop in sleep, and the other may be set back."""

    steady: float
    wall: float

    @classmethod
    def now(cls) -> Moment:
        """Returns the present."""
        return cls(time.monotonic(), time.time())

    def age(self) -> float:
        """Returns the seconds since then."""
        return max(time.monotonic() - self.steady, time.time() - self.wall)


class _Cache:
    """What a session's latest turn left in a target's cache."""

    def __init__(
        self, job: Job, target: Target, demand: Demand, began: Moment, lifetime: int
    ) -> None:
        usage = job.outcome.bill.usage
        self.outline = Outline.of(job.request)
        self.target = target
        self.demand = demand
        self.tokens = usage.cached + usage.written
        self.lifetime = lifetime
        self.used_by_client = began  # without refreshes, its lifetime would run from here
        self.last_used = began  # by the turn or a refresh, which are sure to renew it
        self.refreshes = [Usage(usage.input, self.tokens)]  # the next, as expected, and those made
        self.keeping: asyncio.Task[None] | None = None
        self.is_sending = False
        self.kept_bytes = 0

    def seconds_left(self) -> float:
        """Returns the time in which a refresh can still be sent."""
        return self.lifetime - _MARGIN_SECONDS - self.last_used.age()

    def stop_keeping(self) -> None:
        """Ends the refreshes, and so drops the request."""
        if self.keeping and not self.is_sending:  # one that is sent is billed, so let it report
            self.keeping.cancel()
        self.keeping = None
        self.kept_bytes = 0


class CacheKeeper:
    """Knows the cache of each interactive session's main thread."""

    def __init__(
        self,
        attempt_loop: AttemptLoop,
        scheduler: Scheduler,
        notices: Notices,
        status_line: StatusLine,
        look_for_new_settings: Callable[[], None],
    ) -> None:
        self._attempt_loop = attempt_loop
        self._scheduler = scheduler
        self._notices = notices
        self._status_line = status_line
        self._look_for_new_settings = look_for_new_settings
        self._caches: dict[str, _Cache] = {}  # by session, the latest last
        self._misses: dict[str, float] = {}  # by `Target.key`
        self._locks: dict[str, asyncio.Lock] = {}
        self._stopped_at = -math.inf

    def pause_before(self, job: Job, target: Target, demand: Demand) -> Pause:
        """Returns the pause that a request ends, if its cache could not last through it."""
        cache = self._cache_for(job, target, demand)
        if cache is None or cache.used_by_client.age() < cache.lifetime:
            return Pause()
        return Pause(cache.tokens, was_bridged=cache.last_used.age() < cache.lifetime)

    def note_use(self, job: Job, target: Target, demand: Demand, began: Moment) -> None:
        """Takes any request that has ended. A side call or an interrupted turn ends a pause too."""
        cache = self._cache_for(job, target, demand)
        usage = job.outcome.bill.usage
        has_paid_for_pause = job.pause.expired_tokens(usage) or job.pause.kept_tokens(usage)
        if cache and (has_paid_for_pause or cache_policy.has_read(usage, cache.tokens)):
            cache.used_by_client = began

    def note_turn(
        self, job: Job, target: Target, demand: Demand, accepted: Attempt, began: Moment
    ) -> None:
        """Takes a request that was answered. If it is a turn, it replaces its session's last."""
        request = job.request
        if not cache_policy.is_interactive(request):
            return
        earlier = self._caches.get(request.session)
        is_compaction = cache_policy.is_compaction(request)
        last_turn = earlier.outline if earlier else None
        if cache_policy.is_side_call(request, last_turn) and not is_compaction:
            return
        if earlier:
            self._caches.pop(request.session).stop_keeping()
        usage = job.outcome.bill.usage
        plan = accepted.plan
        if (
            is_compaction
            or plan.upstream.route != "messages"
            or not (usage.cached or usage.written)
        ):
            return
        cache = _Cache(job, target, demand, began, cache_policy.lifetime_of(plan.upstream.body))
        remember(self._caches, request.session, cache)
        if not target.keeps_cache or began.steady < self._stopped_at:  # under older settings
            return
        kept = request._replace(body={"model": request.model}, raw=plan.data)
        refresh = Refresh(kept, target, accepted.base, plan.headers)
        model = target.billing.model or job.outcome.model
        cache.keeping = tasks.run_in_background(self._keep(cache, refresh, job.owner, model))
        cache.kept_bytes = len(plan.data)
        self._make_room()

    def stop(self) -> None:
        """Ends all refreshes, and drops their requests."""
        self._stopped_at = time.monotonic()
        for cache in self._caches.values():
            cache.stop_keeping()

    def _cache_for(self, job: Job, target: Target, demand: Demand) -> _Cache | None:
        """Returns the cache that a request can read, if it goes on from its session's last turn."""
        cache = self._caches.get(job.request.session)
        if cache is None or not demand.is_main_thread or cache.target.key != target.key:
            return None
        return cache if cache.demand.opening == demand.opening else None

    def _make_room(self) -> None:
        room = limits.KEPT_REQUEST_BYTES
        for cache in reversed(self._caches.values()):
            room -= cache.kept_bytes
            if room < 0:
                cache.stop_keeping()

    async def _keep(self, cache: _Cache, refresh: Refresh, owner: Target, model: str) -> None:
        # One at a time, or a deployment whose refreshes miss would be paid for many of them.
        lock = self._locks.setdefault(cache.target.key, asyncio.Lock())
        try:
            while cache.keeping and cache_policy.is_worth_a_refresh(
                model, cache.lifetime, cache.tokens, cache.refreshes
            ):
                await self._wait_until_due(cache)
                async with lock:
                    if not self._is_wanted(cache, refresh.request.session):
                        return
                    job = Job(refresh.request, ResponseSink(), Trace(), owner, "refresh")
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

    def _is_wanted(self, cache: _Cache, session: str) -> bool:
        self._look_for_new_settings()  # which end all refreshes
        if cache.keeping is None or self._is_busy(cache.target) or cache.seconds_left() <= 0:
            return False
        if self._misses_too_often(cache.target) or _has_ended(session):
            return False
        return cache.used_by_client.age() < limits.KEPT_REQUEST_SECONDS

    def _misses_too_often(self, target: Target) -> bool:
        return math.ceil(self._misses.get(target.key, 0)) >= _MAX_MISSES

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
            await self._attempt_loop.run(job, refresh, limits.FAILOVER_SECONDS)
            self._scheduler.finish(ticket, job.outcome, time.monotonic())
        except GatewayError as error:  # the scheduler is not told: no turn should move for this
            self._notices.tell(f"A prompt cache on {cache.target} was not kept. {error.message}")
            return False
        finally:
            cache.is_sending = False
            self._scheduler.close(ticket)
        self._status_line.note_answer(job, cache.target)
        usage = job.outcome.bill.usage
        cache.refreshes.append(usage)
        if not cache_policy.has_read(usage, cache.tokens):
            self._note_miss(job, cache.target)
            return False
        cache.last_used = began
        misses = self._misses.get(cache.target.key, 0)
        self._misses[cache.target.key] = max(misses - 1 / _READS_TO_FORGIVE_A_MISS, 0)
        return True

    def _note_miss(self, job: Job, target: Target) -> None:
        self._misses[target.key] = self._misses.get(target.key, 0) + 1
        if self._misses_too_often(target):
            self._notices.warn(
                f"Refreshes on {target} write the prompt cache instead of reading it, so KeepCache "
                "has stopped there until afclaude restarts. To turn it off:"
                "\n  afclaude config set KeepCache false"
            )
            self._status_line.warn(job.request, "KeepCache has stopped. Run: afclaude status")


def _candidate_for(target: Target) -> Candidate:
    return Candidate(target.key, target.tokens_per_minute, is_claude=True, name=str(target))


def _has_ended(session: str) -> bool:
    """Only the status line tells which process a session has, so some ends are not known."""
    home = files.home_folder()
    process = session_files.process_of(home, session)
    if not process:
        return False
    return session_files.shown_by(home, process) != session or not processes.is_running(process)
