"""A deployment's response on its way to the client: bytes in, bytes out, and what was seen.

Nothing comes out before the first real output, so an early failure can still become an HTTP error.
"""

from __future__ import annotations

from . import limits, sse, usage
from .delta_template import DeltaTemplate, template_of
from .error_parsing import parse_error_body
from .errors import BAD_UPSTREAM, GatewayError, bad_upstream_error, truncated_stream_error
from .jsonutil import JSON, MalformedJSONError, decode, encode, get_object, get_string, require
from .model import ClientRequest, ResponseParser, ResponseWriter
from .sequencer import Sequencer

_MAX_HELD_BYTES = 1 * limits.MB  # of a stream that has had no real output yet


class ResponsePipeline:
    """Passes on a response that is never streamed. Subclasses handle streams too."""

    def __init__(self) -> None:
        self._splitter = sse.FrameSplitter()
        self._output: list[bytes] = []
        self.error: GatewayError | None = None
        self.finished = False  # the finish signal has come
        self.decided = False  # the outcome is known, so the rest is not worth a long wait
        self.usage = usage.Usage()
        self.written_for_an_hour = 0  # of the tokens that were written to the cache
        self.model = ""  # as the deployment names it
        self.stored_id = ""  # of a response that the deployment keeps for a later request

    @property
    def fault(self) -> GatewayError | None:
        """The name of `error` in version 0.1."""
        return self.error

    def feed(self, data: bytes) -> bytes:
        """Takes the next bytes of a stream, and returns those for the client.

        A failure is kept in `error` instead of being raised, so the output before it is not lost.
        """
        try:
            for frame in self._splitter.feed(data):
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
        # A last event that cannot be parsed was cut short, which `end` reports.
        if self.error and self.error.code != BAD_UPSTREAM:
            raise self.error
        return output + self.end()

    def end(self) -> bytes:
        """Returns the last bytes once a stream is over. Raises if the response was not finished."""
        if not self.finished:
            self._read_end()
        return self._take_output()

    def whole(self, data: bytes) -> bytes:
        """Takes a response that was not streamed, and returns the bytes for the client."""
        try:
            body = decode(data)
            if body.get("error"):
                raise parse_error_body(body)
            return self._read_whole(body, data)
        except MalformedJSONError as problem:
            raise bad_upstream_error(problem) from None

    def _take_output(self) -> bytes:
        output = b"".join(self._output)
        self._output.clear()
        return output

    def _read_frame(self, frame: bytes) -> None:
        raise MalformedJSONError("it is a stream, and none was asked for")

    def _read_end(self) -> None:
        raise truncated_stream_error()

    def _read_whole(self, body: JSON, data: bytes) -> bytes:
        self.usage = usage.from_openai(get_object(body, "usage"))
        return data


class TranslatingPipeline(ResponsePipeline):
    """Passes a response from one dialect's parser, through a sequencer, to another's writer."""

    def __init__(
        self,
        request: ClientRequest,
        parser: ResponseParser,
        sequencer: Sequencer,
        writer: ResponseWriter,
    ) -> None:
        super().__init__()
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
            self._sequencer.finish("end_turn", None)
        else:
            self._parser.end()

    def _read_whole(self, body: JSON, data: bytes) -> bytes:
        self._parser.whole(body)
        return self._take_output()

    def _take_output(self) -> bytes:
        sequencer = self._sequencer
        sequencer.flush()
        self.decided = self._parser.decided or sequencer.matched_stop_sequence is not None
        output = b""
        if self._is_streamed:
            output = b"".join(map(sse.encode_event, self._writer.events))
        self._writer.events.clear()
        if sequencer.finished is None:
            return output
        self.decided = True
        self.usage = sequencer.finished.usage
        self.model = self._parser.model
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
        self._has_output = False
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
        if not self._has_output or self._needs_parsing(frame):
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
            self._has_output = True
        self.decided = self.decided or self.finished
        return frame

    def _take_output(self) -> bytes:
        return super()._take_output() if self._has_output else b""

    def _read_whole(self, body: JSON, data: bytes) -> bytes:
        if self._is_streamed:
            raise MalformedJSONError("a stream was asked for")
        require(body, self.content_field, list)
        self.model = get_string(body, "model")
        return super()._read_whole(body, data)
