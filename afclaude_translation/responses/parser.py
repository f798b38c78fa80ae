"""Parses the response of a Responses deployment."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .. import usage
from ..errors import explain_filter, truncated_stream_error
from ..jsonutil import (
    JSON,
    Output,
    digest,
    drop_none,
    get_count,
    get_object,
    get_objects,
    get_string,
    require,
    to_text,
)
from ..model import NormalizedRequest, TextDelta
from ..sequencer import PendingBlock, Sequencer, ThinkTagSplitter
from ..signatures import encode_signature
from . import items

if TYPE_CHECKING:
    from ..shapes import SearchResult, SearchResultsBlock, StopReason

_DELTA_EVENTS = frozenset(
    (
        "response.output_text.delta",
        "response.refusal.delta",
        "response.function_call_arguments.delta",
        "response.reasoning_summary_text.delta",
        "response.reasoning_text.delta",
    )
)


class _OutputItem:
    """One output item, and how much of its content has come."""

    def __init__(self, destination: PendingBlock | ThinkTagSplitter) -> None:
        self.destination = destination
        self.length = 0
        self.summary_index = 0
        self.is_done = False

    def add(self, text: str) -> None:
        self.length += len(text)
        self.destination.add(text)

    def add_missing(self, whole_text: str) -> None:
        """Adds what the deltas left out. Short content may come in a closing event alone."""
        self.add(whole_text[self.length :])


class ResponseParser:
    """Reads a Responses response. See `model.ResponseParser`."""

    def __init__(self, sequencer: Sequencer, request: NormalizedRequest, issuer: str) -> None:
        self._sequencer = sequencer
        self._issuer = issuer
        self._keeps_state = request.keeps_state
        self._is_structured = request.output_format is not None
        self._items: dict[str | int, _OutputItem] = {}  # by id, and by output index
        self._awaiting_encrypted_content: set[str] = set()  # it may come with the last event
        self._searches_without_sources: list[SearchResultsBlock] = []
        self._citations: list[JSON] = []
        self.report = usage.Report()
        self.decided = False
        self.model = ""

    def event(self, event: JSON) -> TextDelta | None:
        kind = get_string(event, "type")
        if kind == "response.refusal.delta" and self._is_structured:
            return None  # the finished item has it whole
        if kind in _DELTA_EVENTS:
            return self._read_delta(event)
        self._note_bill(get_object(event, "response"))
        if kind == "response.output_item.added":
            self._find_or_open(event, get_object(event, "item"))
        elif kind == "response.output_item.done":
            self._complete(event, get_object(event, "item"))
        elif kind == "response.function_call_arguments.done":
            if output := self._find(event, get_string(event, "item_id")):
                output.add_missing(get_string(event, "arguments"))
        elif kind in ("response.completed", "response.incomplete"):
            self._finish(get_object(event, "response"))
        elif error := items.error_in(event):
            raise error
        elif kind == "response.failed":
            self.decided = True
        return None

    def end(self) -> None:
        raise truncated_stream_error()

    def whole(self, body: JSON) -> None:
        require(body, "output", list)
        self._note_bill(body)
        if body.get("status") not in (None, "completed", "incomplete"):
            raise truncated_stream_error()
        self._finish(body)

    def _note_bill(self, response: JSON) -> None:
        if model := get_string(response, "model"):
            self.model = model
            self._sequencer.note_model(model)
        self.report = usage.report_of_openai(response, self.report)

    def _read_delta(self, event: JSON) -> TextDelta | None:
        output = self._find(event, get_string(event, "item_id"))
        if output is None:
            return None
        if "summary_index" in event and event["summary_index"] != output.summary_index:
            output.summary_index = event["summary_index"]
            output.add("\n\n")
        text = get_string(event, "delta")
        output.add(text)
        return TextDelta("delta", text, output.add)

    def _find(self, event: JSON, item_id: str) -> _OutputItem | None:
        output = self._items.get(item_id)
        if output is None and "output_index" in event:
            return self._items.get(get_count(event, "output_index"))
        return output

    def _find_or_open(self, event: JSON, item: JSON) -> _OutputItem:
        item_id = get_string(item, "id") or get_string(item, "call_id")
        output = self._find(event, item_id)
        if output is not None:
            return output
        output = _OutputItem(self._open(item))
        if item_id:
            self._items[item_id] = output
        if "output_index" in event:
            self._items[get_count(event, "output_index")] = output
        return output

    def _open(self, item: JSON) -> PendingBlock | ThinkTagSplitter:
        kind = item.get("type")
        empty_signature = encode_signature(self._issuer, {})
        if kind == "message":
            if item.get("phase") and self._keeps_state:
                self._write_state({"phase": item["phase"]})  # a text block has no field for it
            return ThinkTagSplitter(self._sequencer, empty_signature)
        if kind == "reasoning":
            return self._sequencer.open({"type": "thinking", "signature": empty_signature})
        if kind == "function_call":
            call_id = get_string(item, "call_id")
            name = require(item, "name", str)
            return self._sequencer.open({"type": "tool_use", "id": call_id, "name": name})
        return PendingBlock({"type": "text"})  # it is never written

    def _write_state(self, state: Output) -> None:
        """Writes a block that only carries state into the client's history."""
        data = encode_signature(self._issuer, state)
        self._sequencer.open({"type": "redacted_thinking", "data": data}).close()

    def _complete(self, event: JSON, item: JSON) -> None:
        output = self._find_or_open(event, item)
        kind = item.get("type")
        is_awaited = get_string(item, "id") in self._awaiting_encrypted_content
        if is_awaited and item.get("encrypted_content"):
            self._awaiting_encrypted_content.remove(get_string(item, "id"))
            self._write_state({"id": item.get("id"), "encrypted": item["encrypted_content"]})
        if output.is_done:
            return
        output.is_done = True
        if kind == "message":
            self._complete_message(output, item)
        elif kind == "function_call":
            output.add_missing(get_string(item, "arguments"))
        elif kind == "reasoning":
            self._complete_reasoning(output, item)
        elif kind == "web_search_call":
            self._write_search(item)
        output.destination.close()

    def _complete_message(self, output: _OutputItem, item: JSON) -> None:
        texts = []
        for part in get_objects(item, "content"):
            if part.get("refusal") and self._is_structured:
                self._sequencer.refusal.append(get_string(part, "refusal"))
            else:
                texts.append(get_string(part, "text") or get_string(part, "refusal"))
            self._citations += get_objects(part, "annotations")
        output.add_missing("".join(texts))

    def _complete_reasoning(self, output: _OutputItem, item: JSON) -> None:
        pending = output.destination
        if not isinstance(pending, PendingBlock) or pending.block["type"] != "thinking":
            return  # the item was announced as another kind
        if not output.length:
            parts = get_objects(item, "summary") or get_objects(item, "content")
            output.add("\n\n".join(get_string(part, "text") for part in parts))
        state = drop_none({"id": item.get("id"), "encrypted": item.get("encrypted_content")})
        if "encrypted" not in state and self._keeps_state:
            self._awaiting_encrypted_content.add(get_string(item, "id"))
        pending.block["signature"] = encode_signature(self._issuer, state)
        pending.keep_if_empty = self._keeps_state  # even then it marks the item's place

    def _write_search(self, item: JSON) -> None:
        action = get_object(item, "action")
        call_id = f"srvtoolu_{digest(item.get('id'), 24)}"
        call = self._sequencer.open(
            {"type": "server_tool_use", "id": call_id, "name": "web_search"}
        )
        call.add(to_text({"query": action.get("query") or action.get("url") or ""}))
        call.close()

        sources = get_objects(action, "sources")
        if not sources and action.get("url"):
            sources = [action]
        results: SearchResultsBlock = {
            "type": "web_search_tool_result",
            "tool_use_id": call_id,
            "content": _search_results(sources),
        }
        pending = self._sequencer.open(results)
        if item.get("status") == "failed":
            results["content"] = {
                "type": "web_search_tool_result_error",
                "error_code": "unavailable",
            }
        elif not sources:
            self._searches_without_sources.append(results)  # the answer's citations will serve
            return
        pending.close()

    def _finish(self, response: JSON) -> None:
        for index, item in enumerate(get_objects(response, "output")):
            self._complete({"output_index": index}, item)
        for output in self._items.values():
            if not output.is_done:
                output.destination.close()
        for results in self._searches_without_sources:
            results["content"] = _search_results(self._citations)
        reason = _stop_reason_of(response)
        explanation = explain_filter(response.get("content_filters")) if reason == "refusal" else ""
        self.decided = True
        self._sequencer.finish(reason, self.report, explanation=explanation)


def _stop_reason_of(response: JSON) -> StopReason:
    reason = get_string(get_object(response, "incomplete_details"), "reason")
    if items.is_filtered(response):
        return "refusal"
    if reason or response.get("status") == "incomplete":
        return "max_tokens"
    return "end_turn"


def _search_results(sources: list[JSON]) -> list[SearchResult]:
    results: dict[str, SearchResult] = {}
    for source in sources:
        url = get_string(source, "url")
        if url:
            results[url] = {
                "type": "web_search_result",
                "url": url,
                "title": get_string(source, "title") or url,
                "encrypted_content": "",
                "page_age": None,
            }
    return list(results.values())
