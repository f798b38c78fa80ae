"""A deployment's reply on its way to the client: bytes in, bytes out, and what was seen on the way.

Nothing comes out before the first real output, so that an early failure can still become an HTTP error.
"""

from __future__ import annotations

import re

from . import errors, hub, limits, responses_back, sse, usage
from .data import JSON, Malformed, decode, encode, need, objects, present, section, string
from .sequencer import Sequencer

_MODEL = re.compile(rb'"model"\s*:\s*("(?:[^"\\]|\\.)*")')


class Reply:
    """A failure is kept in `fault` instead of being raised, so that the output which came before it is not lost."""

    def __init__(self) -> None:
        self._splitter = sse.Splitter()
        self._out: list[bytes] = []
        self.fault: errors.Fault | None = None
        self.finished = False  # the finish signal has come
        self.decided = False  # whatever else arrives is not worth a long wait
        self.usage = usage.Usage()
        self.model = ""

    def feed(self, data: bytes) -> bytes:
        try:
            for frame in self._splitter.feed(data):
                if not self.finished:
                    self._frame(frame)
        except Malformed as error:
            self.fault = errors.unusable(error)
        except errors.Fault as fault:
            self.fault = fault
        return self._take()

    def end(self) -> bytes:
        """The last bytes, once the stream is over. Raises unless that was the end of the reply too."""
        if not self.finished:
            self._end()
        return self._take()

    def whole(self, data: bytes) -> bytes:
        try:
            body = decode(data)
            if body.get("error"):
                raise errors.from_body(body)
            return self._whole(body, data)
        except Malformed as error:
            raise errors.unusable(error) from None

    def _take(self) -> bytes:
        out, self._out = self._out, []
        return b"".join(out)

    def _frame(self, frame: bytes) -> None:
        raise Malformed("it is a stream, and none was asked for")

    def _end(self) -> None:
        raise errors.unfinished()

    def _whole(self, body: JSON, data: bytes) -> bytes:
        self.usage = usage.from_openai(section(body, "usage"))
        return data


class Translated(Reply):
    def __init__(self, request: hub.Request, reader: hub.Reader, sequencer: Sequencer, writer: hub.Writer) -> None:
        super().__init__()
        self._request, self._reader, self._sequencer, self._writer = request, reader, sequencer, writer
        self._closed = False

    def _frame(self, frame: bytes) -> None:
        data = sse.data_of(frame)
        if data == b"[DONE]":
            self._end()
        elif data:
            self._reader.event(decode(data))
        self.finished = self._sequencer.ending is not None

    def _end(self) -> None:
        if self._sequencer.stopped_at is not None and not self._reader.decided:
            self._sequencer.finish("end_turn", None)
        else:
            self._reader.end()

    def _whole(self, body: JSON, data: bytes) -> bytes:
        self._reader.whole(body)
        return self._take()

    def _take(self) -> bytes:
        self._sequencer.flush()
        ending = self._sequencer.ending
        self.decided = self._reader.decided or ending is not None or self._sequencer.stopped_at is not None
        out = [sse.frame_of(event) for event in self._writer.events] if self._request.stream else []
        self._writer.events.clear()
        if ending and self.fault:
            self.usage = ending.usage
        elif ending and not self._closed:
            self._closed, self.finished, self.usage, self.model = True, True, ending.usage, self._reader.model
            if not self._request.stream:
                out.append(encode(self._writer.whole()))
            elif self._request.dialect == "chat":
                out.append(sse.DONE)
        return b"".join(out)


class Relayed(Reply):
    """Between equals. Once output has begun, only the few frames that match `_NOTABLE` are parsed."""

    _NOTABLE: re.Pattern[bytes]

    def __init__(self, request: hub.Request) -> None:
        super().__init__()
        self._request = request
        self._begun = False
        self._held = 0

    def _frame(self, frame: bytes) -> None:
        if not self._request.stream:
            super()._frame(frame)
        if not self._begun or self._notable(frame):
            self._held += len(frame)
            if data := sse.data_of(frame):
                frame = self._done(frame) if data == b"[DONE]" else self._inspect(decode(data), frame)
            self._begun = self._begun or self.finished or self._held > limits.MB
            self.decided = self.decided or self.finished
        self._out.append(frame)

    def _take(self) -> bytes:
        return super()._take() if self._begun else b""

    def _notable(self, frame: bytes) -> bool:
        return self._NOTABLE.search(frame) is not None

    def _done(self, frame: bytes) -> bytes:
        raise errors.unfinished()

    def _inspect(self, event: JSON, frame: bytes) -> bytes:
        raise NotImplementedError

    def _whole(self, body: JSON, data: bytes) -> bytes:
        if self._request.stream:
            raise Malformed("a stream was asked for")
        need(body, {"messages": "content", "chat": "choices", "responses": "output"}[self._request.dialect], list)
        self.model = string(body, "model")
        return super()._whole(body, data)


class RelayedMessages(Relayed):
    _NOTABLE = re.compile(rb'"(?:message_|error")')

    def __init__(self, request: hub.Request) -> None:
        super().__init__(request)
        self._counts: JSON = {}

    def _inspect(self, event: JSON, frame: bytes) -> bytes:
        kind = event.get("type")
        if kind == "error":
            raise errors.from_body(event)
        message = section(event, "message")
        self._counts |= present(**section(message or event, "usage"))
        self.usage = usage.from_messages(self._counts)
        self._begun = self._begun or kind not in ("message_start", "ping", "content_block_start")
        self.finished = kind == "message_stop"
        if kind != "message_start":
            return frame
        self.model = string(message, "model")
        return self._renamed(frame, last=False)

    def _whole(self, body: JSON, data: bytes) -> bytes:
        super()._whole(body, data)
        self.usage = usage.from_messages(section(body, "usage"))
        keys = list(body)
        return self._renamed(data, last="model" in body and keys.index("model") > keys.index("content"))

    def _renamed(self, data: bytes, last: bool) -> bytes:
        """Claude Code drops thinking from a reply that names another model. A tool's input may have a `model` too."""
        found = list(_MODEL.finditer(data))
        if not found or not self._request.model:
            return data
        start, end = found[-1 if last else 0].span(1)
        return data[:start] + encode(self._request.model) + data[end:]


class RelayedChat(Relayed):
    _NOTABLE = re.compile(rb'"(?:finish_reason"\s*:\s*"|usage"\s*:\s*\{|error")')

    def __init__(self, request: hub.Request) -> None:
        super().__init__(request)
        self._head: JSON = {}
        self._unfinished = max(request.body["n"], 1) if type(request.body.get("n")) is int else 1
        self._wants_usage = section(request.body, "stream_options").get("include_usage")

    def _notable(self, frame: bytes) -> bool:
        return b'"delta"' not in frame or super()._notable(frame)

    def _inspect(self, event: JSON, frame: bytes) -> bytes:
        if event.get("error"):
            raise errors.from_body(event)
        choices = objects(event, "choices")
        if event.get("id"):
            self._head = {key: event.get(key) for key in ("id", "object", "created", "model")}
            self.model = string(event, "model")
        self._unfinished -= sum(bool(choice.get("finish_reason")) for choice in choices)
        said = any(value for choice in choices for key, value in section(choice, "delta").items() if key != "role")
        self._begun = self._begun or said or self._unfinished <= 0
        if event.get("usage"):
            self.usage, self.decided = usage.from_openai(section(event, "usage")), self._unfinished <= 0
        if choices and all(choice.get("delta") is not None for choice in choices):
            return frame
        # Azure's filter speaks in chunks with no choice or no delta, which break many clients.
        if verdicts := [{**choice, "delta": {}} for choice in choices if choice.get("finish_reason")]:
            return sse.frame_of(
                {**{key: value for key, value in event.items() if key != "type"}, **self._head, "choices": verdicts}
            )
        return frame if event.get("usage") and self._wants_usage else b""

    def _whole(self, body: JSON, data: bytes) -> bytes:
        super()._whole(body, data)
        choices = objects(body, "choices")
        if all(section(choice, "message").keys() >= {"role", "content"} for choice in choices):
            return data
        # A filtered reply may lack these, which clients take for granted.
        empty = {"role": "assistant", "content": None}
        return encode({**body, "choices": [{**choice, "message": empty | section(choice, "message")} for choice in choices]})

    def _done(self, frame: bytes) -> bytes:
        if self._unfinished > 0:
            raise errors.unfinished()
        self.finished = True
        return frame

    def _end(self) -> None:
        self._out.append(self._done(sse.DONE))


class RelayedResponses(Relayed):
    _NOTABLE = re.compile(rb'"(?:response\.(?:completed|incomplete|failed)|error)"')

    def _inspect(self, event: JSON, frame: bytes) -> bytes:
        if fault := responses_back.failure_in(event):
            raise fault
        kind = string(event, "type")
        if kind == "response.failed":
            self.decided = True
            return b""
        self._begun = self._begun or kind.endswith((".delta", ".done"))
        if kind in ("response.completed", "response.incomplete"):
            response = section(event, "response")
            if self._request.is_from_codex and section(response, "incomplete_details").get("reason") == "content_filter":
                self.usage = usage.from_openai(section(response, "usage"))
                raise errors.filtered_for_codex(errors.filter_verdict(response.get("content_filters")))
            self.finished, self.model, self.usage = True, string(response, "model"), usage.from_openai(section(response, "usage"))
        return frame
