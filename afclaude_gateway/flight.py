"""Work that many requests may want at once, and that runs once for all of them."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any


class SingleFlight:
    def __init__(self, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        self._work = work
        self._task: asyncio.Task[None] | None = None

    def start(self) -> asyncio.Task[None]:
        if self._task is None or self._task.done():
            self._task = in_background(self._work())
        return self._task

    async def join(self) -> None:
        """One waiter's leaving does not cancel it for the others."""
        await asyncio.shield(self.start())


_running: set[asyncio.Task[None]] = set()  # the loop itself holds tasks only weakly


def in_background(work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
    """A failure is for whoever waits. If nobody does, the next request will meet it again."""
    task = asyncio.ensure_future(work)
    _running.add(task)
    task.add_done_callback(_running.discard)
    task.add_done_callback(lambda done: done.cancelled() or done.exception())
    return task


async def stop_all() -> None:
    """asyncio.run would cancel these too, but it hangs for good on one that is just then starting a program."""
    for task in _running:
        task.cancel()
    await asyncio.gather(*_running, return_exceptions=True)
