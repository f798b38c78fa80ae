"""Serves a Responses client from a Responses deployment, with as few edits as possible."""

from __future__ import annotations

import re

from .. import usage
from ..errors import explain_filter
from ..jsonutil import JSON, get_object, get_objects, get_string
from ..pipeline import PassthroughPipeline
from ..signatures import is_own_signature, read_reminder
from . import compaction, items, references

_NEEDS_PARSING = re.compile(rb'"(?:response\.(?:completed|incomplete|failed)|error)"')


def edit_request(body: JSON) -> JSON:
    """Undoes what other models left in the input. A request that needs no edit is returned."""
    edited = _with_namespace_descriptions(body)
    if isinstance(body.get("input"), list):
        edited = {**edited, "input": _edit_input(get_objects(body, "input"))}
    return body if edited == body else edited


def _edit_input(given: list[JSON]) -> list[JSON]:
    edited = []
    for item in given:
        if not is_own_signature(item.get("encrypted_content")):
            edited.append(_with_namespace_descriptions(item))
        elif summary := compaction.read_summary(item):
            edited.append(items.user_message(summary))
        elif reminder := read_reminder(item["encrypted_content"]):
            edited.append(items.user_message(reminder))
    return edited


def _with_namespace_descriptions(holder: JSON) -> JSON:
    """Azure, unlike OpenAI, refuses a tool namespace with an empty description."""
    if holder.get("type") == "namespace" and not holder.get("description"):
        holder = {**holder, "description": holder.get("name")}
    if not holder.get("tools"):
        return holder
    tools = [_with_namespace_descriptions(tool) for tool in get_objects(holder, "tools")]
    return {**holder, "tools": tools}


class PassthroughResponses(PassthroughPipeline):
    """Passes on a Responses response byte for byte."""

    content_field = "output"

    def _needs_parsing(self, frame: bytes) -> bool:
        return _NEEDS_PARSING.search(frame) is not None

    def _read_event(self, event: JSON, frame: bytes) -> bytes:
        if response := get_object(event, "response"):
            self.model = get_string(response, "model") or self.model
            self.report = usage.report_of_openai(response, self.report)
        if error := items.error_in(event):
            raise error
        kind = get_string(event, "type")
        if kind == "response.failed":
            self.decided = True  # the reason may follow in an `error` event
            return b""
        if kind.endswith((".delta", ".done")):
            self.has_output = True
        if kind in ("response.completed", "response.incomplete"):
            self._read_final_response(get_object(event, "response"))
        return frame

    def _read_whole(self, body: JSON, data: bytes) -> bytes:
        self._note_id(body)
        return super()._read_whole(body, data)

    def _note_id(self, response: JSON) -> None:
        if self._request.body.get("store") is not False:
            self.stored_id = get_string(response, "id")
            references.keep(self._request, response, is_relayed=True)

    def _read_final_response(self, response: JSON) -> None:
        self._note_id(response)
        if items.is_filtered(response) and self._request.is_from_codex:
            raise items.filtered_error_for_codex(explain_filter(response.get("content_filters")))
        self.finished = True
