"""Asks a model whether tool calls may run, a few at a time."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Sequence

from afclaude_translation import limits
from afclaude_translation.errors import GatewayError
from afclaude_translation.jsonutil import JSON, Output
from afclaude_translation.messages.reply import ToolCall

from ..state.job import ResponseSink
from . import judge_prompt
from .history import Entry
from .judge_prompt import Verdict
from .sinks import HoldingSink

# Sends a Messages request to the judge, and returns the last bytes of its stream.
Send = Callable[[Output, ResponseSink], Awaitable[bytes]]

_AT_ONCE = 4  # for one reply, so that one with many calls leaves room for the others


class Judge:
    """Checks the calls of one reply."""

    def __init__(self, send: Send, window: int, gateways_slots: asyncio.Semaphore) -> None:
        """The budget sees a verdict's cost only once it has ended, so few may be in flight."""
        self._send = send
        self._window = window
        self._slots = asyncio.Semaphore(_AT_ONCE)
        self._gateways_slots = gateways_slots

    async def check(self, history: Sequence[Entry], context: JSON, call: ToolCall) -> Verdict:
        """Returns the judge's verdict on one call, or raises GatewayError."""
        if call.input is None:
            raise GatewayError("The call was not whole.")
        try:
            return await asyncio.wait_for(self._ask(history, context, call), limits.JUDGE_SECONDS)
        except asyncio.TimeoutError:
            message = f"It did not answer within {limits.JUDGE_SECONDS} seconds."
            raise GatewayError(message) from None
        except GatewayError as error:
            if error.overflow:
                message = "The call and what the user has typed are too long for its window."
                raise GatewayError(message, "Type /compact, or name a larger judge.") from None
            raise

    async def _ask(self, history: Sequence[Entry], context: JSON, call: ToolCall) -> Verdict:
        async with self._slots, self._gateways_slots:
            body = judge_prompt.build_request(history, context, call, self._window)
            sink = HoldingSink(ResponseSink(), is_streamed=True)
            sink.write(await self._send(body, sink))
        return judge_prompt.read_verdict(sink.reply)
