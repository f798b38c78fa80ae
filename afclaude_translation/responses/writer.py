"""Writes a Responses response for a client."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from .. import openai_common, usage
from ..jsonutil import Output, drop_none, try_decode
from ..model import ClientRequest, Finish
from . import items, references
from .envelope import new_response

if TYPE_CHECKING:
    from ..shapes import StopReason, StreamedBlock, StreamedToolUse

_INCOMPLETE_REASONS: dict[StopReason, str] = {
    "max_tokens": "max_output_tokens",
    "refusal": "content_filter",
}


class OriginalTool(NamedTuple):
    """What a plain function of the normalized request was to the client."""

    kind: str  # function, custom or tool_search
    namespace: str | None
    name: str


class ResponseWriter:
    """Writes a Responses response. See `model.ResponseWriter`."""

    def __init__(self, request: ClientRequest, original_tools: dict[str, OriginalTool]) -> None:
        self.events: list[Output | bytes] = []
        self._request = request
        self._original_tools = original_tools
        self._sequence_number = 0
        self._output: list[Output] = []
        self._item: Output = {}  # the one that is being written
        self._response = new_response(request)

    def start(self, block: StreamedBlock) -> None:
        serial = self._serial
        if block["type"] == "web_search_tool_result":
            return  # Responses has no item for it
        if block["type"] == "text":
            self._item = self._new_message()
        elif block["type"] == "server_tool_use":
            self._item = {"type": "web_search_call", "id": f"ws_{serial}", "status": "in_progress"}
        elif block["type"] == "tool_use":
            self._item = self._new_call(block, serial)
        else:
            self._item = {"type": "reasoning", "id": f"rs_{serial}", "summary": []}
        self._emit("output_item.added", output_index=len(self._output), item=self._item)
        if block["type"] == "text":
            self._emit_for_item("content_part.added", content_index=0, part=_output_text(""))
        elif block["type"] == "thinking":
            part = _summary_text("")
            self._emit_for_item("reasoning_summary_part.added", summary_index=0, part=part)

    def delta(self, block: StreamedBlock, text: str) -> None:
        if block["type"] == "text":
            self._emit_for_item("output_text.delta", content_index=0, delta=text, logprobs=[])
        elif block["type"] == "thinking":
            self._emit_for_item("reasoning_summary_text.delta", summary_index=0, delta=text)
        elif self._item["type"] == "function_call":
            self._emit_for_item("function_call_arguments.delta", delta=text)

    def stop(self, block: StreamedBlock, text: str, is_cut_off: bool) -> None:
        if block["type"] == "web_search_tool_result":
            return
        if is_cut_off:  # Codex runs a call as soon as its item is done
            self._output.append({**self._item, "status": "incomplete"})
            return
        item = dict(self._item)
        if block["type"] == "text":
            item |= self._complete_message(text)
        elif block["type"] == "tool_use":
            item |= self._complete_call(text)
        elif block["type"] == "thinking":
            item |= self._complete_reasoning(text, block["signature"])
        elif block["type"] == "redacted_thinking":
            item["encrypted_content"] = block["data"]
        elif block["type"] == "server_tool_use":
            item["status"] = "completed"
            item["action"] = {"type": "search", **(try_decode(text) or {})}
        self._add_item(item)

    def finish(self, finish: Finish) -> None:
        reason = _INCOMPLETE_REASONS.get(finish.reason)
        if finish.is_declined:
            self._write_refusal(finish.explanation)
            reason = None
        elif finish.reason == "refusal" and self._request.is_from_codex:
            raise items.filtered_error_for_codex(finish.explanation)
        status = "incomplete" if reason else "completed"
        details = drop_none({"reason": reason, "message": finish.explanation or None})
        response: Output = {
            **self._response,
            "status": status,
            "completed_at": None if reason else self._request.created,  # this code has no clock
            "incomplete_details": details if reason else None,
            "output": self._output,
            "usage": usage.to_openai(finish.usage, "input_tokens", "output_tokens"),
        }
        if finish.continues_turn:
            response["end_turn"] = False
        self._emit(status, response=response)
        self._response = response
        references.keep(self._request, response)

    def whole(self) -> Output:
        return self._response

    def _write_refusal(self, text: str) -> None:
        self._item = self._new_message()
        part = {"type": "refusal", "refusal": text}
        self._emit("output_item.added", output_index=len(self._output), item=self._item)
        self._emit_for_item("content_part.added", content_index=0, part={**part, "refusal": ""})
        self._emit_for_item("refusal.delta", content_index=0, delta=text)
        self._emit_for_item("refusal.done", content_index=0, refusal=text)
        self._emit_for_item("content_part.done", content_index=0, part=part)
        self._add_item({**self._item, "status": "completed", "content": [part]})

    def _new_message(self) -> Output:
        fields = {"role": "assistant", "status": "in_progress"}
        return {"type": "message", "id": f"msg_{self._serial}", **fields, "content": []}

    @property
    def _serial(self) -> str:
        return f"{self._request.id}{len(self._output):03}"

    def _add_item(self, item: Output) -> None:
        self._emit("output_item.done", output_index=len(self._output), item=item)
        self._output.append(item)

    def _emit(self, event_name: str, **fields: object) -> None:
        if self._sequence_number == 0 and event_name != "created":
            self._emit("created", response=self._response)
            self._emit("in_progress", response=self._response)
        number = self._sequence_number
        self.events.append({"type": f"response.{event_name}", **fields, "sequence_number": number})
        self._sequence_number += 1

    def _emit_for_item(self, event_name: str, **fields: object) -> None:
        self._emit(event_name, item_id=self._item["id"], output_index=len(self._output), **fields)

    def _new_call(self, block: StreamedToolUse, serial: str) -> Output:
        plain = OriginalTool("function", None, block["name"])
        tool = self._original_tools.get(block["name"], plain)
        call: Output = {"call_id": block["id"], "status": "in_progress"}
        if tool.kind == "tool_search":
            search = {"id": f"tsc_{serial}", "execution": "client", "arguments": {}}
            return {"type": "tool_search_call", **call, **search}
        call |= drop_none({"name": tool.name, "namespace": tool.namespace})
        if tool.kind == "custom":
            return {"type": "custom_tool_call", **call, "id": f"ctc_{serial}", "input": ""}
        return {"type": "function_call", **call, "id": f"fc_{serial}", "arguments": ""}

    def _complete_message(self, text: str) -> Output:
        part = _output_text(text)
        self._emit_for_item("output_text.done", content_index=0, text=text, logprobs=[])
        self._emit_for_item("content_part.done", content_index=0, part=part)
        return {"status": "completed", "content": [part]}

    def _complete_reasoning(self, text: str, signature: str) -> Output:
        part = _summary_text(text)
        self._emit_for_item("reasoning_summary_text.done", summary_index=0, text=text)
        self._emit_for_item("reasoning_summary_part.done", summary_index=0, part=part)
        return {"summary": [part] if text else [], "encrypted_content": signature}

    def _complete_call(self, arguments: str) -> Output:
        if self._item["type"] == "custom_tool_call":
            raw_input = openai_common.free_form_input(arguments)
            self._emit_for_item("custom_tool_call_input.delta", delta=raw_input)
            self._emit_for_item("custom_tool_call_input.done", input=raw_input)
            return {"status": "completed", "input": raw_input}
        if self._item["type"] == "tool_search_call":
            return {"status": "completed", "arguments": try_decode(arguments) or {}}
        name = self._item["name"]
        self._emit_for_item("function_call_arguments.done", name=name, arguments=arguments)
        return {"status": "completed", "arguments": arguments}


def _output_text(text: str) -> Output:
    return {"type": "output_text", "text": text, "annotations": [], "logprobs": []}


def _summary_text(text: str) -> Output:
    return {"type": "summary_text", "text": text}
