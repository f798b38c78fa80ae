"""A deployment's response on its way to the client: bytes in, bytes out, and what was seen.

Nothing comes out before the first real output, so an early failure can still become an HTTP error.
"""

from __future__ import annotations

import contextlib
import re

from . import limits, sse, usage
from .delta_template import DeltaTemplate, template_of
from .errors import (
    BAD_UPSTREAM,
    GatewayError,
    bad_upstream_error,
    parse_error_body,
    truncated_stream_error,
)
from .jsonutil import JSON, MalformedJSONError, decode, encode, get_string, require, try_decode
from .model import ClientRequest, ResponseParser, ResponseWriter
from .sequencer import Sequencer
from .usage import Report, Usage, report_of_openai

_MAX_HELD_BYTES = 1 * limits.MB  # of a stream that has had no real output yet
_MAX_PARSED_BYTES = 1 * limits.MB
_USAGE = re.compile(rb'"usage"\s*:\s*(\{[^{}]*\})')


class ResponsePipeline:
    """Passes on a response that is never streamed. Subclasses handle streams too."""

    def __init__(self) -> None:
        self._splitter = sse.FrameSplitter()
        self._output: list[bytes] = []
        self.error: GatewayError | None = None
        self.finished = False  # the finish signal has come
        self.decided = False  # the outcome is known, so the rest is not worth a long wait
        self.report = Report()
        self.has_output = False  # real output has come, and not just the opening of a stream
        self.frames = 0  # read so far
        self.model = ""  # as the deployment names it
        self.stored_id = ""  # of a response that the deployment keeps for a later request
        self.repairs: list[str] = []  # the kind of each repair of a tool call

    @property
    def usage(self) -> Usage:
        """The token counts that the client is told."""
        return self.report.usage

    @property
    def has_begun(self) -> bool:
        """Whether the model has set to work. An error before any output is a refusal."""
        return self.has_output or (self.frames > 0 and not (self.error or self.decided))

    def feed(self, data: bytes) -> bytes:
        """Takes the next bytes of a stream, and returns those for the client.

        A failure is kept in `error` instead of being raised, so the output before it is not lost.
        """
        try:
            frames = self._splitter.feed(data)
            self.frames += len(frames)
            for frame in frames:
                if not self.finished:
                    self._read_frame(frame)
        except MalformedJSONError as problem:
            self.error = bad_upstream_error(problem)
        except GatewayError as error:
            self.error = error
        return self._take_output()

    def close(self) -> bytes:
        """Returns the last bytes once a stream is over, or raises the error that ended it."""
        if self.error:
            raise self.error
        output = self.feed(b"\n\n")  # some hosts end without the last blank line
        self.frames -= 1
        # A last event that cannot be parsed was cut short, which `_read_end` reports.
        if self.error and self.error.code != BAD_UPSTREAM:
            raise self.error
        if not self.finished:
            self._read_end()
        return output + self._take_output()

    def whole(self, data: bytes) -> bytes:
        """Takes a response that was not streamed, and returns the bytes for the client."""
        try:
            body = decode(data)
            if body.get("error"):
                raise parse_error_body(body)
            output = self._read_whole(body, data)
            self.has_output = True
            return output
        except MalformedJSONError as problem:
            raise bad_upstream_error(problem) from None

    def read_refusal(self, data: bytes) -> None:
        """Takes the body of an error. Some models give a filtered answer so, with its usage."""
        with contextlib.suppress(MalformedJSONError):
            self.report = report_of_openai(decode(data), self.report)

    def _take_output(self) -> bytes:
        output = b"".join(self._output)
        self._output.clear()
        return output

    def _read_frame(self, frame: bytes) -> None:
        raise MalformedJSONError("it is a stream, and none was asked for")

    def _read_end(self) -> None:
        raise truncated_stream_error()

    def _read_whole(self, body: JSON, data: bytes) -> bytes:
        self.report = report_of_openai(body, self.report)
        return data


class TranslatingPipeline(ResponsePipeline):
    """Passes a response from one dialect's parser, through a sequencer, to another's writer."""

    def __init__(
        self,
        request: ClientRequest,
        parser: ResponseParser,
        sequencer: Sequencer,
        writer: ResponseWriter,
        repairs: list[str],
    ) -> None:
        """`repairs` is the list to which the writer adds, if it makes any."""
        super().__init__()
        self.repairs = repairs
        self._request = request
        self._is_streamed = request.stream
        self._parser = parser
        self._sequencer = sequencer
        self._writer = writer
        self._has_written_end = False
        self._template: DeltaTemplate | None = None  # of the last frame that was parsed

    def _read_frame(self, frame: bytes) -> None:
        if self._template and (text := self._template.text_in(frame)):
            self._template.add(text)
        else:
            self._parse_frame(frame)

    def _parse_frame(self, frame: bytes) -> None:
        self._template = None
        data = sse.data_of(frame)
        if data == b"[DONE]":
            self._read_end()
        elif data and (delta := self._parser.event(decode(data))):
            self._template = template_of(frame, delta)
        self.finished = self._sequencer.finished is not None

    def _read_end(self) -> None:
        if self._sequencer.matched_stop_sequence is not None and not self._parser.decided:
            self._sequencer.finish("end_turn", self._parser.report)
        else:
            self._parser.end()

    def _read_whole(self, body: JSON, data: bytes) -> bytes:
        try:
            self._parser.whole(body)
        finally:  # an answer that cannot be used is billed too
            self._note_bill()
        return self._take_output()

    @property
    def usage(self) -> Usage:
        finished = self._sequencer.finished
        return finished.usage if finished else self.report.usage

    def _note_bill(self) -> None:
        self.report = self._parser.report
        self.model = self._parser.model

    def _take_output(self) -> bytes:
        sequencer = self._sequencer
        sequencer.flush()
        self._note_bill()
        self.has_output = self.has_output or bool(self._writer.events)
        self.decided = self._parser.decided or sequencer.matched_stop_sequence is not None
        output = b""
        if self._is_streamed:
            output = b"".join(map(sse.encode_event, self._writer.events))
        self._writer.events.clear()
        if sequencer.finished is None:
            return output
        self.decided = True
        return output + self._write_end()

    def _write_end(self) -> bytes:
        if self._has_written_end or self.error:
            return b""
        self._has_written_end = True
        self.finished = True
        if not self._is_streamed:
            return encode(self._writer.whole())
        return b"" if self._request.dialect == "messages" else sse.DONE


class PassthroughPipeline(ResponsePipeline):
    """Passes on a response in the client's own dialect.

    Once output has begun, only frames that may hold usage, an error or the finish are parsed.
    """

    content_field: str  # the list that a whole response must have

    def __init__(self, request: ClientRequest) -> None:
        super().__init__()
        self._request = request
        self._is_streamed = request.stream
        self._held_bytes = 0

    def _needs_parsing(self, frame: bytes) -> bool:
        raise NotImplementedError

    def _read_event(self, event: JSON, frame: bytes) -> bytes:
        """Notes what an event says, and returns the frame to pass on."""
        raise NotImplementedError

    def _read_done(self, frame: bytes) -> bytes:
        raise truncated_stream_error()

    def _read_frame(self, frame: bytes) -> None:
        if not self._is_streamed:
            super()._read_frame(frame)
        if not self.has_output or self._needs_parsing(frame):
            frame = self._parse_frame(frame)
        self._output.append(frame)

    def _parse_frame(self, frame: bytes) -> bytes:
        self._held_bytes += len(frame)
        data = sse.data_of(frame)
        if data == b"[DONE]":
            frame = self._read_done(frame)
        elif data:
            frame = self._read_event(decode(data), frame)
        if self.finished or self._held_bytes > _MAX_HELD_BYTES:
            self.has_output = True
        self.decided = self.decided or self.finished
        return frame

    def _take_output(self) -> bytes:
        return super()._take_output() if self.has_output else b""

    def _read_whole(self, body: JSON, data: bytes) -> bytes:
        self.report = self._bill_in(body)  # an answer that cannot be used is billed too
        self.model = get_string(body, "model")
        if self._is_streamed:
            raise MalformedJSONError("a stream was asked for")
        require(body, self.content_field, list)
        return data

    def _bill_in(self, body: JSON) -> Report:
        return report_of_openai(body, self.report)


class PassthroughEmbeddings(ResponsePipeline):
    """Reads only the usage of a large batch, whose numbers would take seconds to parse."""

    def whole(self, data: bytes) -> bytes:
        if len(data) <= _MAX_PARSED_BYTES or not data.startswith(b"{"):
            return super().whole(data)
        if match := _USAGE.search(data, max(data.rfind(b'"usage"'), 0)):
            self.report = usage.report_of_openai({"usage": try_decode(match[1])}, self.report)
        self.has_output = True
        return data
