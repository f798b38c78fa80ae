"""Faces a Responses deployment: builds a stateless request. `parser` parses the response."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from .. import blocks, openai_common, tools
from ..jsonutil import Output, drop_none, get_string, to_text
from ..model import BuildOptions, NormalizedRequest, assert_never
from ..signatures import decode_signature

if TYPE_CHECKING:
    from ..shapes import (
        Block,
        ContentBlock,
        Message,
        OutputFormat,
        ReasoningBlock,
        ToolResultBlock,
        ToolUseBlock,
        WebSearch,
    )

_MAX_CALL_ID_LENGTH = 64
_MIN_OUTPUT_TOKENS = 16
_EXTRAS = ("user", "safety_identifier", "service_tier")


def build_request(request: NormalizedRequest, options: BuildOptions, notes: list[str]) -> Output:
    """Returns the body of a Responses request, without its model."""
    offered: list[Output] = []
    for tool in request.tools:
        # `strict` is always stated. Left out it is on, and the model fills in every optional field.
        offered.append({"type": "function", **openai_common.build_function(tool, notes)})
    include = ["reasoning.encrypted_content"] if request.keeps_state else []
    if request.web_search:
        offered.append(_build_web_search(request.web_search))
        include.append("web_search_call.action.sources")

    body: Output = {
        "instructions": "\n\n".join(request.system) or None,
        "tools": offered or None,
        "input": _build_input(request, options.issuer) or "",
    }
    if offered:
        body["tool_choice"] = _build_tool_choice(request)
        if not request.parallel_tool_calls:
            body["parallel_tool_calls"] = False
    if request.web_search:
        body["max_tool_calls"] = request.web_search["max_uses"]
    if request.max_tokens is not None:
        body["max_output_tokens"] = max(request.max_tokens, _MIN_OUTPUT_TOKENS)
    body["temperature"] = request.temperature
    body["top_p"] = request.top_p
    body["reasoning"] = _build_reasoning_options(request) or None
    body["include"] = include or None
    body["text"] = _build_text_options(request) or None
    body["prompt_cache_key"] = options.cache_key
    body["store"] = False
    body["stream"] = options.stream or None
    for name, value in request.extras.items():
        if name in _EXTRAS:
            body[name] = value
        elif name != "verbosity":
            notes.append(f"could not pass on '{name}'")
    return drop_none(body)


def _build_web_search(search: WebSearch) -> Output:
    tool: Output = {"type": "web_search"}
    filters = {
        "allowed_domains": search["allowed_domains"] or None,
        "blocked_domains": search["blocked_domains"] or None,
    }
    if any(filters.values()):
        tool["filters"] = drop_none(filters)
    if search["user_location"] is not None:
        tool["user_location"] = search["user_location"]
    return tool


def _build_tool_choice(request: NormalizedRequest) -> Output | str | None:
    if request.tool_choice != "tool":
        return openai_common.build_tool_choice(request.tool_choice)
    if request.web_search and request.forced_tool == request.web_search["name"]:
        return {"type": "web_search"} if request.tools else "required"
    return {"type": "function", "name": tools.safe_name(request.forced_tool)}


def _build_reasoning_options(request: NormalizedRequest) -> Output:
    summary = "auto" if request.wants_thinking else None
    return drop_none({"effort": request.effort, "summary": summary})


def _build_text_options(request: NormalizedRequest) -> Output:
    text_format = _build_format(request.output_format) if request.output_format else None
    return drop_none({"format": text_format, "verbosity": request.extras.get("verbosity")})


def _build_format(output_format: OutputFormat) -> Output:
    if not output_format["schema"]:
        return {"type": "json_object"}
    return {"type": "json_schema", **openai_common.build_json_schema(output_format)}


def _build_input(request: NormalizedRequest, issuer: str) -> list[Output]:
    items: list[Output] = []
    if request.output_format and request.output_format["schema"] is None:
        # JSON mode is refused unless the input itself asks for JSON.
        instruction = blocks.text(blocks.describe_format(None))
        items += _build_other_items(blocks.message("system", [instruction]))
    for message in request.messages:
        if message["role"] == "assistant":
            items += _build_assistant_items(message["content"], issuer)
        else:
            items += _build_other_items(message)
    return items


def _build_assistant_items(content: Sequence[Block], issuer: str) -> list[Output]:
    items: list[Output] = []
    reasoning_by_id: dict[str, Output] = {}
    phase = None  # a text block has no field for it, so it travels in the block before
    for block in content:
        if block["type"] == "text":
            # As a list of parts, it would need an id, a status and annotations.
            items.append({"type": "message", "role": "assistant", "content": block["text"]})
            if phase is not None:
                items[-1]["phase"] = phase
            phase = None
        elif block["type"] == "tool_use":
            items.append(_build_call(block))
        elif block["type"] == "thinking" or block["type"] == "redacted_thinking":
            state = decode_signature(issuer, blocks.signature_of(block))
            phase = state.get("phase")
            item_id = get_string(state, "id")
            if item_id and item_id not in reasoning_by_id:
                reasoning_by_id[item_id] = _build_reasoning_item(item_id, block)
                items.append(reasoning_by_id[item_id])
            if item_id and state.get("encrypted"):  # it may come in a later block than the text
                reasoning_by_id[item_id]["encrypted_content"] = state["encrypted"]
    if not reasoning_by_id:
        return items
    if len(items) == len(reasoning_by_id):
        return []  # reasoning that led to no output is refused
    # With `store: false`, an id without its content refers to nothing.
    return [item for item in items if item["type"] != "reasoning" or "encrypted_content" in item]


def _build_call(block: ToolUseBlock) -> Output:
    return {
        "type": "function_call",
        "call_id": tools.shorten_id(block["id"], _MAX_CALL_ID_LENGTH),
        "name": tools.safe_name(block["name"]),
        "arguments": to_text(block["input"]),
    }


def _build_reasoning_item(item_id: str, block: ReasoningBlock) -> Output:
    summary = []
    if block["type"] == "thinking" and block["thinking"]:
        summary.append({"type": "summary_text", "text": block["thinking"]})
    return {"type": "reasoning", "id": item_id, "summary": summary}


def _build_other_items(message: Message) -> list[Output]:
    items = []
    parts = []
    for block in message["content"]:
        if block["type"] == "tool_result":
            items.append(_build_call_output(block))
        elif block["type"] == "text" or block["type"] == "image" or block["type"] == "document":
            parts.append(_build_part(block))
    if parts:
        items.append({"type": "message", "role": message["role"], "content": parts})
    return items


def _build_call_output(result: ToolResultBlock) -> Output:
    content = blocks.result_content(result)
    output: str | list[Output]
    if blocks.attachments_in(content):
        output = [_build_part(block) for block in content]
    else:
        output = blocks.join_text(content)
    call_id = tools.shorten_id(result["tool_use_id"], _MAX_CALL_ID_LENGTH)
    return {"type": "function_call_output", "call_id": call_id, "output": output}


def _build_part(block: ContentBlock) -> Output:
    if block["type"] == "text":
        return {"type": "input_text", "text": block["text"]}
    url = blocks.url_of(block["source"])
    if block["type"] == "image":
        return {"type": "input_image", "image_url": url, "detail": block.get("detail", "auto")}
    if block["type"] == "document":
        if block["source"]["type"] == "url":
            return {"type": "input_file", "file_url": url}
        filename = block.get("title", "document.pdf")
        return {"type": "input_file", "filename": filename, "file_data": url}
    assert_never(block)
