"""Background tasks, and work that runs once for all the requests that need it."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from typing import Any, TypeVar

T = TypeVar("T")
Work = Coroutine[Any, Any, None]

_STEP_SECONDS = 0.25
_running: set[asyncio.Task[None]] = set()  # the loop itself holds tasks only weakly


class SingleFlight:
    """Runs some work at most once at a time, however many callers ask for it."""

    def __init__(self, work: Callable[[], Work]) -> None:
        self._work = work
        self._task: asyncio.Task[None] | None = None

    def start(self) -> asyncio.Task[None]:
        """Starts the work, unless it is running."""
        if self._task is None or self._task.done():
            self._task = run_in_background(self._work())
        return self._task

    async def join(self) -> None:
        """Starts the work if need be, and waits for it. A caller that leaves does not cancel it."""
        await asyncio.shield(self.start())


class Turns:
    """Lets only some callers work at once. The others wait in order."""

    def __init__(self, count: int, seconds: float) -> None:
        """After `seconds` the next caller starts anyway, so one that hangs does not stop all."""
        self._count = count
        self._seconds = seconds
        self._loop: asyncio.AbstractEventLoop | None = None

    @contextlib.asynccontextmanager
    async def take(self) -> AsyncIterator[None]:
        """Waits for a turn, and holds it for an `async with` block."""
        loop = asyncio.get_running_loop()
        if self._loop is not loop:  # a semaphore belongs to one loop
            self._loop = loop
            self._semaphore = asyncio.Semaphore(self._count)
        with contextlib.ExitStack() as turn:  # closing it a second time does nothing
            await self._semaphore.acquire()
            turn.callback(self._semaphore.release)
            timer = loop.call_later(self._seconds, turn.close)
            turn.callback(timer.cancel)
            yield


def run_in_background(work: Work) -> asyncio.Task[None]:
    """Starts a task. If it fails and nobody waits, the next request meets the same failure."""
    task = asyncio.ensure_future(work)
    _running.add(task)
    task.add_done_callback(_forget)
    return task


def _forget(task: asyncio.Task[None]) -> None:
    _running.discard(task)
    if not task.cancelled():
        task.exception()  # or asyncio would print it


async def cancel_all() -> None:
    """Cancels the background tasks. asyncio.run would hang on one that is starting a program."""
    for task in _running:
        task.cancel()
    await asyncio.gather(*_running, return_exceptions=True)


async def wait_while_awake(work: Awaitable[T], seconds: float) -> T:
    """Like `asyncio.wait_for`, but time in which the machine slept does not count."""
    task = asyncio.ensure_future(work)
    try:
        while seconds > 0:
            await asyncio.wait([task], timeout=min(seconds, _STEP_SECONDS))
            if task.done():
                return task.result()
            seconds -= _STEP_SECONDS
        raise asyncio.TimeoutError
    finally:
        task.cancel()
