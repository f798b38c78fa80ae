"""Serves a Messages client from a Claude deployment, with as few edits as possible."""

from __future__ import annotations

import re

from .. import blocks, tools, usage
from ..errors import parse_error_body
from ..jsonutil import JSON, drop_none, encode, get_object, get_objects, get_string
from ..model import ClientRequest
from ..pipeline import PassthroughPipeline
from ..signatures import is_own_signature
from . import threads

_MAX_CALL_ID_LENGTH = 256
_CALL_ID_FIELDS = {"tool_use": "id", "tool_result": "tool_use_id"}
_MODEL_FIELD = re.compile(rb'"model"\s*:\s*("(?:[^"\\]|\\.)*")')
_NEEDS_PARSING = re.compile(rb'"(?:message_|error")')


def edit_request(body: JSON) -> JSON:
    """Undoes what other models left in the history. A request that needs no edit is returned."""
    messages = get_objects(body, "messages")
    edited = [_edit_message(message) for message in messages]
    if edited == messages:
        return body
    if edited[-1] is None and messages[-1].get("role") == "user":
        edited[-1] = {"role": "user", "content": [blocks.text(blocks.EMPTY_MESSAGE)]}
    return {**body, "messages": [message for message in edited if message is not None]}


def _edit_message(message: JSON) -> JSON | None:
    """Returns None for a message that is left empty, which Claude would refuse."""
    content = message.get("content")
    is_system = message.get("role") == "system"  # it may hold settings and no content
    if isinstance(content, str) and not content.strip() and not is_system:
        return None
    if not isinstance(content, list):
        return message
    edited = _edit_content(get_objects(message, "content"))
    if message.get("role") == "assistant":
        edited = _without_foreign_searches(edited)
    if not edited and not is_system:
        return None
    return message if edited == content else {**message, "content": edited}


def _edit_content(content: list[JSON]) -> list[JSON]:
    edited = []
    follows_thinking = False
    for block in content:
        kind = get_string(block, "type")
        if kind == "text":
            text = get_string(block, "text")
            # Claude puts blank text between thinking blocks, and wants that turn back as it was.
            if not text or (text.isspace() and not follows_thinking):
                continue
        elif kind in blocks.REASONING_TYPES:
            signature = block.get("signature", block.get("data"))
            if not signature or is_own_signature(signature):
                continue
            follows_thinking = True
        elif kind in _CALL_ID_FIELDS:
            block = _with_safe_call_id(block, _CALL_ID_FIELDS[kind])
        edited.append(block)
    return edited


def _with_safe_call_id(block: JSON, field: str) -> JSON:
    call_id = get_string(block, field)
    safe_id = tools.safe_name(call_id, _MAX_CALL_ID_LENGTH)
    if not call_id or safe_id == call_id:
        return block
    return {**block, field: safe_id}


def _without_foreign_searches(content: list[JSON]) -> list[JSON]:
    """Claude takes back only search results that it encrypted, so other models' become text."""
    urls_by_call = {}
    for block in content:
        if block.get("type") == "web_search_tool_result" and isinstance(block.get("content"), list):
            results = get_objects(block, "content")
            if not all(result.get("encrypted_content") for result in results):
                urls = " ".join(get_string(result, "url") for result in results)
                urls_by_call[get_string(block, "tool_use_id")] = urls
    if not urls_by_call:
        return content
    edited: list[JSON] = []
    for block in content:
        if get_string(block, "id") in urls_by_call:
            text = f"(Searched the web: {urls_by_call[block['id']]})"
            edited.append({"type": "text", "text": text})
        elif get_string(block, "tool_use_id") not in urls_by_call:
            edited.append(block)
    return edited


class PassthroughMessages(PassthroughPipeline):
    """Passes on a Messages response byte for byte, but for the name of the model."""

    content_field = "content"

    def __init__(self, request: ClientRequest) -> None:
        super().__init__(request)
        self._reported_usage: JSON = {}

    def _needs_parsing(self, frame: bytes) -> bool:
        return _NEEDS_PARSING.search(frame) is not None

    def _read_event(self, event: JSON, frame: bytes) -> bytes:
        kind = event.get("type")
        if kind == "error":
            raise parse_error_body(event)
        message = get_object(event, "message")
        self._reported_usage |= drop_none(get_object(message or event, "usage"))
        is_complete = self.report.is_complete or kind == "message_delta"
        self.report = usage.report_of_messages(self._reported_usage, is_complete)
        if kind not in ("message_start", "ping", "content_block_start"):
            self.has_output = True
        self.finished = kind == "message_stop"
        if kind != "message_start":
            return frame
        self.model = get_string(message, "model")
        self._note_id(message)
        return self._with_requested_model(frame, is_last_match=False)

    def _note_id(self, message: JSON) -> None:
        if threads.is_used(self._request.body):
            self.stored_id = get_string(message, "id")

    def _bill_in(self, body: JSON) -> usage.Report:
        return usage.report_of_messages(get_object(body, "usage"), is_complete=True)

    def _read_whole(self, body: JSON, data: bytes) -> bytes:
        super()._read_whole(body, data)
        self._note_id(body)
        # A tool's input may have a `model` too, so take the match that is outside the content.
        keys = list(body)
        is_after_content = "model" in body and keys.index("model") > keys.index("content")
        return self._with_requested_model(data, is_last_match=is_after_content)

    def _with_requested_model(self, data: bytes, is_last_match: bool) -> bytes:
        """Claude Code drops the thinking of a response that names another model."""
        matches = list(_MODEL_FIELD.finditer(data))
        if not matches or not self._request.model:
            return data
        start, end = matches[-1 if is_last_match else 0].span(1)
        return data[:start] + encode(self._request.model) + data[end:]
