"""Signals as callbacks in the event loop, on every platform."""

from __future__ import annotations

import asyncio
import contextlib
import signal
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def handled(handler: Callable[[int], object], *names: str) -> Iterator[None]:
    """Calls the handler for those of the named signals that this system has.

    A handler, unlike SIG_IGN, is not inherited, so a child starts with the usual behaviour.
    """
    loop = asyncio.get_running_loop()

    def pass_to_loop(number: int, frame: object) -> None:
        loop.call_soon_threadsafe(handler, number)

    previous = {}
    for name in names:
        if hasattr(signal, name):
            number = getattr(signal, name)
            previous[number] = signal.signal(number, pass_to_loop)
    try:
        yield
    finally:
        for number, previous_handler in previous.items():
            signal.signal(number, previous_handler)
