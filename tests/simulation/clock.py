"""An event loop whose time jumps to its next timer."""

import asyncio
import contextlib
import time
from unittest import mock

_DAY = (2026, 12, 23)


class VirtualLoop(asyncio.BaseEventLoop):
    """It has no sockets and no threads, so one seed always gives one order of events."""

    def __init__(self, now):
        super().__init__()
        self.now = now
        self._selector = self
        self._clock_resolution = 1e-6

    def time(self):
        return self.now

    def select(self, timeout):
        assert timeout is not None, "every task waits, and nothing will wake one"
        self.now += timeout
        return []

    def run_in_executor(self, executor, work, *arguments):
        done = self.create_future()
        done.set_result(work(*arguments))
        return done

    async def create_server(self, make_protocol, *, sock, backlog):
        sock.make_protocol = make_protocol  # it is a `pipe.Port`
        return sock

    def _process_events(self, events):
        pass

    def _write_to_self(self):
        pass


def run(main, hour=0):
    """Runs a coroutine from some hour on, with `time.time` and `time.monotonic` on its clock.

    The budget goes by local days. So that a run is the same in any time zone, `time.monotonic`
    counts from a local midnight.
    """
    midnight = time.mktime((*_DAY, 0, 0, 0, 0, 0, -1))
    with (
        contextlib.closing(VirtualLoop(hour * 3600)) as loop,
        mock.patch.object(time, "monotonic", loop.time),
        mock.patch.object(time, "time", lambda: midnight + loop.now),
    ):
        return loop.run_until_complete(main)
