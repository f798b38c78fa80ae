"""The two ways in which auto mode stands between a reply and its client."""

from __future__ import annotations

from collections.abc import Mapping

from afclaude_translation import sse
from afclaude_translation.errors import bad_upstream_error
from afclaude_translation.jsonutil import MalformedJSONError, decode
from afclaude_translation.messages.reply import Reply

from ..state.job import ResponseSink


class WatchingSink(ResponseSink):
    """Passes a response on, and sees whether it has verdicts."""

    def __init__(self, sink: ResponseSink) -> None:
        self._sink = sink
        self.answered_by = None
        self.has_verdicts = False

    @property
    def has_output(self) -> bool:
        return self._sink.has_output  # which a ping sets too

    @has_output.setter
    def has_output(self, value: bool) -> None:
        self._sink.has_output = value

    def begin_attempt(self, headers: Mapping[str, str]) -> None:
        self._sink.begin_attempt(headers)

    def abandon_attempt(self) -> None:
        self._sink.abandon_attempt()

    def watch(self, data: bytes) -> None:
        """Looks at whole events. Inside a text, the quotation marks would be escaped."""
        self.has_verdicts = self.has_verdicts or b'"dangerous_tool_use"' in data

    def write(self, data: bytes) -> bool:
        self.watch(data)
        return self._sink.write(data)

    async def drain(self) -> None:
        await self._sink.drain()


class HoldingSink(WatchingSink):
    """Passes a Messages stream on up to its `message_delta`, which is to carry the verdicts."""

    def __init__(self, sink: ResponseSink, is_streamed: bool) -> None:
        super().__init__(sink)
        self._is_streamed = is_streamed
        self._start_afresh()

    def _start_afresh(self) -> None:
        self.reply = Reply()
        self.pieces = []  # those that are held
        self._splitter = sse.FrameSplitter()

    def begin_attempt(self, headers: Mapping[str, str]) -> None:
        self._start_afresh()
        super().begin_attempt(headers)

    def write(self, data: bytes) -> bool:
        if not self._is_streamed:
            self.pieces.append(data)
            return False
        passed = self._pass_on(data)
        return self._sink.write(passed) if passed else False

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
