"""Serves a Chat client from a Chat Completions deployment, with as few edits as possible."""

from __future__ import annotations

import re

from .. import sse, usage
from ..errors import parse_error_body, truncated_stream_error
from ..jsonutil import JSON, Output, encode, get_object, get_objects, get_string, without
from ..model import ClientRequest
from ..pipeline import PassthroughPipeline
from .client import REASONING_STATE

_NEEDS_PARSING = re.compile(rb'"(?:finish_reason"\s*:\s*"|usage"\s*:\s*\{|error")')
_CHUNK_FIELDS = ("id", "object", "created", "model")
_EMPTY_MESSAGE = {"role": "assistant", "content": None}


def edit_request(body: JSON) -> JSON:
    """Removes afclaude's own field and asks for usage. A request that needs no edit is returned."""
    messages = get_objects(body, "messages")
    if any(REASONING_STATE in message for message in messages):
        body = {**body, "messages": [without(message, REASONING_STATE) for message in messages]}
    options = get_object(body, "stream_options")
    if body.get("stream") is True and not options.get("include_usage"):
        # For the usage log. The client does not get the extra chunk.
        body = {**body, "stream_options": {**options, "include_usage": True}}
    return body


class PassthroughChat(PassthroughPipeline):
    """Passes on a Chat Completions response, without the chunks that only Azure's filter sends."""

    content_field = "choices"

    def __init__(self, request: ClientRequest) -> None:
        super().__init__(request)
        self._chunk_fields: Output = {}
        choices = request.body.get("n")
        self._unfinished_choices = max(choices, 1) if type(choices) is int else 1
        self._wants_usage = get_object(request.body, "stream_options").get("include_usage")

    def _needs_parsing(self, frame: bytes) -> bool:
        return b'"delta"' not in frame or _NEEDS_PARSING.search(frame) is not None

    def _read_event(self, event: JSON, frame: bytes) -> bytes:
        if event.get("error"):
            raise parse_error_body(event)
        if event.get("id"):
            self._chunk_fields = {key: event.get(key) for key in _CHUNK_FIELDS}
            self.model = get_string(event, "model")
        choices = get_objects(event, "choices")
        finishing = [choice for choice in choices if choice.get("finish_reason")]
        self._unfinished_choices -= len(finishing)
        if self._unfinished_choices <= 0 or any(map(_has_content, choices)):
            self.has_output = True
        self.report = usage.report_of_openai(event, self.report)
        if event.get("usage"):
            self.decided = self._unfinished_choices <= 0

        if choices and all(choice.get("delta") is not None for choice in choices):
            return frame
        # Azure's filter sends chunks with no choice or no delta, which break many clients.
        if finishing:
            completed = [{**choice, "delta": {}} for choice in finishing]
            chunk = {**without(event, "type"), **self._chunk_fields, "choices": completed}
            return sse.encode_event(chunk)
        return frame if event.get("usage") and self._wants_usage else b""

    def _read_done(self, frame: bytes) -> bytes:
        if self._unfinished_choices > 0:
            raise truncated_stream_error()
        self.finished = True
        return frame

    def _read_end(self) -> None:
        self._output.append(self._read_done(sse.DONE))

    def _read_whole(self, body: JSON, data: bytes) -> bytes:
        super()._read_whole(body, data)
        # A filtered response may lack fields that clients take for granted.
        choices = get_objects(body, "choices")
        completed = []
        for choice in choices:
            completed.append({**choice, "message": _EMPTY_MESSAGE | get_object(choice, "message")})
        return data if completed == choices else encode({**body, "choices": completed})


def _has_content(choice: JSON) -> bool:
    return any(without(get_object(choice, "delta"), "role").values())
