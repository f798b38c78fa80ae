"""Auto mode: adds the judge's verdicts to a reply whose tool calls have none from Foundry.

Claude Code runs a call only with a verdict that passes it, so every failure here stops the call.
"""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence

from afclaude_translation import limits, sse
from afclaude_translation.errors import GatewayError, bad_request_error, bad_upstream_error
from afclaude_translation.jsonutil import (
    JSON,
    MalformedJSONError,
    Output,
    decode,
    encode,
    get_object,
    get_objects,
)
from afclaude_translation.messages.reply import Reply, ToolCall

from ..state.job import Job, ResponseSink
from ..system import terminal
from . import judge_prompt
from .judge_prompt import Verdict
from .typed_words import TypedWords

# Sends a Messages request to the judge, and returns the last bytes of its stream.
Send = Callable[[Output, ResponseSink], Awaitable[bytes]]

_KIND = "dangerous_tool_use"
_RESULTS = "safeguard_results"
_TIMED_OUT = f"It did not answer within {limits.JUDGE_SECONDS} seconds."


class HoldingSink(ResponseSink):
    """Passes a Messages stream on up to its `message_delta`, which is to carry the verdicts."""

    def __init__(self, sink: ResponseSink, is_streamed: bool) -> None:
        self._sink = sink
        self._is_streamed = is_streamed
        self.answered_by = None
        self._start_afresh()

    @property
    def has_output(self) -> bool:
        return self._sink.has_output  # which a ping sets too

    @has_output.setter
    def has_output(self, value: bool) -> None:
        self._sink.has_output = value

    def _start_afresh(self) -> None:
        self.reply = Reply()
        self.pieces = []  # those that are held
        self._splitter = sse.FrameSplitter()

    def begin_attempt(self, headers: Mapping[str, str]) -> None:
        self._start_afresh()
        self._sink.begin_attempt(headers)

    def abandon_attempt(self) -> None:
        self._sink.abandon_attempt()

    def write(self, data: bytes) -> bool:
        if not self._is_streamed:
            self.pieces.append(data)
            return False
        passed = self._pass_on(data)
        return self._sink.write(passed) if passed else False

    async def drain(self) -> None:
        await self._sink.drain()

    def _pass_on(self, data: bytes) -> bytes:
        passed: list[bytes] = []
        try:
            for frame in self._splitter.feed(data):
                event = decode(sse.data_of(frame) or b"{}")
                self.reply.read_event(event)
                if self.pieces or event.get("type") == "message_delta":
                    self.pieces.append(frame)
                else:
                    passed.append(frame)
        except MalformedJSONError as problem:
            raise bad_upstream_error(problem) from None
        return b"".join(passed)


class Judge:
    """Checks the calls of one reply."""

    def __init__(self, send: Send, window: int, on_failure: Callable[[GatewayError], None]) -> None:
        self._send = send
        self._window = window
        self._on_failure = on_failure

    async def serve(
        self,
        job: Job,
        typed_words: TypedWords,
        answer: Callable[[ResponseSink], Awaitable[bytes]],
    ) -> bytes:
        """Has a request answered, and returns the last bytes of that with the verdicts in them."""
        request, sink = job.request, job.sink
        try:
            asked = [each for each in get_objects(request.body, "safeguards") if _is_ours(each)]
            context = get_object(asked[0], "classifier_context") if asked else {}
            history = typed_words.history_of(request, job.session)
        except MalformedJSONError as problem:
            raise bad_request_error(problem) from None
        if not asked:
            return await answer(sink)
        holding = HoldingSink(sink, request.stream)
        holding.write(await answer(holding))
        sink.answered_by = holding.answered_by
        held = holding.pieces
        try:
            if request.stream:
                return await self._end_stream(held, holding.reply, history, context)
            message = decode(b"".join(held))
            holding.reply.read_whole(message)
            has_added = await self._add_verdicts([message], holding.reply.calls, history, context)
            return encode(message) if has_added else b"".join(held)
        except MalformedJSONError as problem:
            raise bad_upstream_error(problem) from None

    async def check(
        self, history: Sequence[str | ToolCall], context: JSON, call: ToolCall
    ) -> Verdict:
        """Returns the judge's verdict on one call, or raises GatewayError."""
        if call.input is None:
            raise GatewayError("The call was not whole.")
        body = judge_prompt.build_request(history, context, call, self._window)
        sink = HoldingSink(ResponseSink(), is_streamed=True)
        try:
            sink.write(await asyncio.wait_for(self._send(body, sink), limits.JUDGE_SECONDS))
        except asyncio.TimeoutError:
            raise GatewayError(_TIMED_OUT) from None
        return judge_prompt.read_verdict(sink.reply)

    async def _end_stream(
        self, frames: list[bytes], reply: Reply, history: Sequence[str | ToolCall], context: JSON
    ) -> bytes:
        events = [decode(sse.data_of(frame) or b"{}") for frame in frames]
        endings = [event for event in events if event.get("type") == "message_delta"]
        deltas = [event.setdefault("delta", {}) for event in endings]
        if deltas and await self._add_verdicts(deltas, reply.calls, history, context):
            frames[events.index(endings[-1])] = sse.encode_event(endings[-1])
        return b"".join(frames)

    async def _add_verdicts(
        self,
        holders: list[JSON],
        calls: list[ToolCall],
        history: Sequence[str | ToolCall],
        context: JSON,
    ) -> bool:
        """Completes the results in the last of the holders. Returns whether any were missing."""
        results = [each for holder in holders for each in get_objects(holder, _RESULTS)]
        verdicts: JSON = {}
        for result in filter(_is_ours, results):
            verdicts |= get_object(get_object(result, "status"), "tool_uses")
        ids = [call.id for call in calls]
        unjudged = [call for call in calls if call.id not in verdicts]
        if not unjudged:
            return False
        checks = []
        for call in unjudged:
            # One id for two calls would let the verdict on one pass the other.
            whole = call if ids.count(call.id) == 1 else call._replace(input=None)
            checks.append(self._result_for(history, context, whole))
        verdicts |= zip((call.id for call in unjudged), await asyncio.gather(*checks))
        ours = {"type": _KIND, "status": {"type": "available", "tool_uses": verdicts}}
        holders[-1][_RESULTS] = [*(each for each in results if not _is_ours(each)), ours]
        return True

    async def _result_for(
        self, history: Sequence[str | ToolCall], context: JSON, call: ToolCall
    ) -> Output:
        try:
            verdict = await self.check(history, context, call)
        except GatewayError as error:
            self._on_failure(error)
            reason = "timeout" if error.message == _TIMED_OUT else "error"
            return {"type": "unavailable", "reason": reason}
        if verdict.allow:
            return {"type": "evaluated", "outcome": "not_flagged"}
        explanation = terminal.printable(verdict.reason)
        return {"type": "evaluated", "outcome": "flagged", "explanation": explanation}


def _is_ours(safeguard: JSON) -> bool:
    return safeguard.get("type") == _KIND
