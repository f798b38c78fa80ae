"""Signals as callbacks in the event loop, on every platform."""

from __future__ import annotations

import asyncio
import contextlib
import signal
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def handled(handler: Callable[[int], object], *names: str) -> Iterator[None]:
    """A handler, unlike SIG_IGN, is not inherited, so a child starts with the usual behaviour."""
    loop = asyncio.get_running_loop()
    numbers = [getattr(signal, name) for name in names if hasattr(signal, name)]
    before = {number: signal.signal(number, lambda number, _: loop.call_soon_threadsafe(handler, number)) for number in numbers}
    try:
        yield
    finally:
        for number, old in before.items():
            signal.signal(number, old)
