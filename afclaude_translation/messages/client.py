"""Faces a Messages client, such as Claude Code: parses its request and writes the response."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from .. import blocks, tools, usage
from ..errors import quote, unsupported_error
from ..jsonutil import (
    JSON,
    MalformedJSONError,
    Output,
    drop_none,
    encode,
    get_object,
    get_objects,
    get_parts,
    get_string,
    get_strings,
    optional,
    require,
    to_text,
)
from ..model import ClientRequest, Finish, NormalizedRequest

if TYPE_CHECKING:
    from ..shapes import (
        Block,
        ContentBlock,
        Message,
        OutputFormat,
        Role,
        Source,
        StreamedBlock,
        Tool,
        ToolChoice,
        WebSearch,
    )

_BILLING_LINE = "x-anthropic-billing-header:"  # it varies, and so would spoil the prompt cache
# Claude Code offers this only to keep Claude's tool search on. Other models would see it.
_PLACEHOLDER_TOOL = "DeferredToolPlaceholder"
_ROLES: dict[str, Role] = {"user": "user", "assistant": "assistant", "system": "system"}
_CHOICES: dict[str, ToolChoice] = {"auto": "auto", "any": "any", "none": "none", "tool": "tool"}
_BLOCKS_SHOWN_AS_JSON = (
    "search_result",
    "server_tool_use",
    "mcp_tool_use",
    "tool_addition",
    "tool_removal",
)
# Deltas are most of a stream, so their frames are filled in and not encoded each time.
_DELTA_START = b'event: content_block_delta\ndata: {"type":"content_block_delta","index":%d,'
_DELTA_FRAMES = {
    "text": _DELTA_START + b'"delta":{"type":"text_delta","text":%s}}\n\n',
    "thinking": _DELTA_START + b'"delta":{"type":"thinking_delta","thinking":%s}}\n\n',
}
_ARGUMENTS_DELTA_FRAME = (
    _DELTA_START + b'"delta":{"type":"input_json_delta","partial_json":%s}}\n\n'
)


def parse_request(
    request: ClientRequest, notes: list[str]
) -> tuple[NormalizedRequest, ResponseWriter]:
    """Returns the request in normalized form, and the writer for its response."""
    body = request.body
    for key in ("mcp_servers", "container"):
        if body.get(key):
            raise unsupported_error(f"'{key}'")
    choice = get_object(body, "tool_choice")
    forced_tool = get_string(choice, "name")
    messages = _parse_messages(body)
    functions, web_search = _parse_tools(get_objects(body, "tools"), forced_tool, notes)
    normalized = NormalizedRequest(
        system=_parse_system(body),
        messages=messages,
        tools=functions,
        tool_choice=_parse_tool_choice(choice),
        forced_tool=forced_tool,
        parallel_tool_calls=not optional(choice, "disable_parallel_tool_use", bool),
        max_tokens=optional(body, "max_tokens", int),
        temperature=optional(body, "temperature", float),
        top_p=optional(body, "top_p", float),
        stop_sequences=[stop for stop in get_strings(body, "stop_sequences") if stop],
        effort=_parse_effort(body),
        wants_thinking=get_object(body, "thinking").get("type") in ("enabled", "adaptive"),
        output_format=_parse_output_format(body),
        web_search=web_search,
        extras=drop_none({"top_k": body.get("top_k")}),
    )
    return normalized, ResponseWriter(request)


def _parse_system(body: JSON) -> list[str]:
    system = []
    for block in get_parts(body, "system"):
        text = _block_as_text(block, "system")
        if text.startswith(_BILLING_LINE):
            text = text.partition("\n")[2]
        if text:
            system.append(text)
    return system


def _parse_messages(body: JSON) -> list[Message]:
    messages: list[Message] = []
    for message in get_objects(body, "messages"):
        given_role = require(message, "role", str)
        if given_role not in _ROLES:
            problem = f"the role {quote(given_role)} is not 'user', 'assistant' or 'system'"
            raise MalformedJSONError(problem)
        role = _ROLES[given_role]
        content: list[Block] = []
        for block in get_parts(message, "content"):
            content += _parse_block(block, role)
        messages.append({"role": role, "content": content})
    if messages and messages[-1]["role"] == "user" and not messages[-1]["content"]:
        messages[-1] = blocks.message("user", [blocks.text(blocks.EMPTY_MESSAGE)])
    return messages


def _parse_block(block: JSON, role: Role) -> Sequence[Block]:
    kind = block.get("type")
    parsed: Block
    if kind == "tool_use" and role == "assistant":
        parsed = {
            "type": "tool_use",
            "id": require(block, "id", str),
            "name": require(block, "name", str),
            "input": get_object(block, "input"),
        }
    elif kind == "tool_result" and role == "user":
        parsed = blocks.tool_result(require(block, "tool_use_id", str), _parse_nested(block))
        if block.get("is_error") or block.get("status") == "failed":
            parsed["is_error"] = True
    elif kind == "thinking" and role == "assistant":
        parsed = {
            "type": "thinking",
            "thinking": get_string(block, "thinking"),
            "signature": get_string(block, "signature"),
        }
    elif kind == "redacted_thinking" and role == "assistant":
        parsed = {"type": "redacted_thinking", "data": get_string(block, "data")}
    else:
        return _parse_content_block(block, role)
    return [parsed]


def _parse_nested(holder: JSON) -> list[ContentBlock]:
    content = []
    for block in get_parts(holder, "content"):
        content += _parse_content_block(block, "tool_result")
    return content


def _parse_content_block(block: JSON, place: str) -> list[ContentBlock]:
    if block.get("type") in ("image", "document") and place in ("user", "tool_result"):
        return _parse_attachment(block)
    text = _block_as_text(block, place)
    return [{"type": "text", "text": text}] if text else []


def _parse_attachment(block: JSON) -> list[ContentBlock]:
    content: list[ContentBlock] = []
    for key in ("title", "context"):
        if caption := get_string(block, key):
            content.append(blocks.text(caption))
    source = require(block, "source", dict)
    if source.get("type") == "text":
        content.append(blocks.text(require(source, "data", str)))
    elif source.get("type") == "content":
        content += _parse_nested(source)
    else:
        content.append(blocks.attachment(block["type"], _parse_source(source)))
    return content


def _parse_source(source: JSON) -> Source:
    kind = require(source, "type", str)
    if kind == "url":
        return {"type": "url", "url": require(source, "url", str)}
    if kind != "base64":
        what = f"An attachment whose source is {quote(kind)}"
        raise unsupported_error(what, "Send its content as base64.")
    media_type = require(source, "media_type", str)
    return {"type": "base64", "media_type": media_type, "data": require(source, "data", str)}


def _block_as_text(block: JSON, place: str) -> str:
    """Returns a text block's text, or words for a block that only Claude has a form for."""
    kind = require(block, "type", str)
    if kind == "text":
        return require(block, "text", str)
    if kind == "tool_reference":
        return tools.note_of_loading(tools.safe_name(require(block, "tool_name", str)))
    if kind in _BLOCKS_SHOWN_AS_JSON or kind.endswith("_tool_result"):
        return blocks.server_block_as_text(block)
    if kind == "tool_result" and place == "assistant":  # of another service's server tool
        return blocks.server_block_as_text(block)
    if kind == "compaction":
        return get_string(block, "content")
    raise unsupported_error(f"A {quote(kind)} block in {place} content")


def _parse_tools(
    offered: list[JSON], forced_tool: str, notes: list[str]
) -> tuple[list[Tool], WebSearch | None]:
    functions = []
    web_search = None
    hosted = {}
    for tool in offered:
        kind = get_string(tool, "type") or "custom"
        if tool.get("name") == _PLACEHOLDER_TOOL and tool.get("defer_loading"):
            continue
        if kind == "custom":
            functions.append(_parse_function(tool))
        elif kind.startswith("web_search_"):
            web_search = _parse_web_search(tool)
        elif not kind.startswith("tool_search_"):  # all deferred tools are offered at once
            hosted[get_string(tool, "name")] = kind
    is_forced = bool(forced_tool) and forced_tool in hosted
    has_others = bool(functions or web_search)
    tools.leave_out_hosted_tools(list(hosted.values()), is_forced or not has_others, notes)
    return functions, web_search


def _parse_function(tool: JSON) -> Tool:
    description = get_string(tool, "description")
    if tool.get("input_examples"):
        description += f"\n\nExample arguments: {to_text(tool['input_examples'])}"
    return {
        "name": require(tool, "name", str),
        "description": description,
        "input_schema": require(tool, "input_schema", dict),
        "strict": bool(tool.get("strict")),
    }


def _parse_web_search(tool: JSON) -> WebSearch:
    return {
        "name": get_string(tool, "name"),
        "max_uses": optional(tool, "max_uses", int),
        "allowed_domains": get_strings(tool, "allowed_domains"),
        "blocked_domains": get_strings(tool, "blocked_domains"),
        "user_location": optional(tool, "user_location", dict),
    }


def _parse_tool_choice(choice: JSON) -> ToolChoice:
    kind = get_string(choice, "type") or "auto"
    if kind not in _CHOICES:
        problem = "the type of 'tool_choice' must be 'auto', 'any', 'none' or 'tool'"
        raise MalformedJSONError(problem)
    return _CHOICES[kind]


def _parse_effort(body: JSON) -> str | None:
    """The last message that states an effort wins, then the request, then its thinking."""
    for holder in (*reversed(get_objects(body, "messages")), body):
        if "output_config" in holder:
            effort = optional(get_object(holder, "output_config"), "effort", str)
            if effort:
                return effort
    thinking = get_object(body, "thinking")
    style = get_string(thinking, "type")
    if style != "enabled":
        return {"disabled": "none", "adaptive": "medium"}.get(style)
    budget = require(thinking, "budget_tokens", int)
    if budget <= 2048:
        return "low"
    return "medium" if budget <= 8192 else "high"


def _parse_output_format(body: JSON) -> OutputFormat | None:
    wanted = get_object(get_object(body, "output_config"), "format")
    wanted = wanted or get_object(body, "output_format")
    if not wanted:
        return None
    schema = require(wanted, "schema", dict)
    return {"name": "answer", "schema": schema, "strict": True, "description": ""}


class ResponseWriter:
    """Writes a Messages response. See `model.ResponseWriter`."""

    def __init__(self, request: ClientRequest) -> None:
        self.events: list[Output | bytes] = []
        self._has_started = False
        self._index = 0
        self._searches = 0
        self._content: list[tuple[StreamedBlock, str]] = []
        self._message: Output = {
            "id": f"msg_{request.id}",
            "type": "message",
            "role": "assistant",
            "model": request.model,
            "content": [],
            "stop_reason": None,
            "stop_sequence": None,
            "usage": usage.to_messages(usage.Usage()),
        }

    def start(self, block: StreamedBlock) -> None:
        empty = _complete_block(block, "")
        if block["type"] == "thinking":
            empty["signature"] = ""  # it comes as the last delta
        self._emit({"type": "content_block_start", "index": self._index, "content_block": empty})

    def delta(self, block: StreamedBlock, text: str) -> None:
        frame = _DELTA_FRAMES.get(block["type"], _ARGUMENTS_DELTA_FRAME)
        self.events.append(frame % (self._index, encode(text)))

    def stop(self, block: StreamedBlock, text: str, is_cut_off: bool) -> None:
        if block["type"] == "thinking":
            delta = {"type": "signature_delta", "signature": block["signature"]}
            self._emit({"type": "content_block_delta", "index": self._index, "delta": delta})
        elif block["type"] == "server_tool_use":
            self._searches += 1
        self._emit({"type": "content_block_stop", "index": self._index})
        self._index += 1
        if not is_cut_off:
            self._content.append((block, text))

    def finish(self, finish: Finish) -> None:
        counts = usage.to_messages(finish.usage)
        if self._searches:
            searches = {"web_search_requests": self._searches, "web_fetch_requests": 0}
            counts["server_tool_use"] = searches
        delta: Output = {"stop_reason": finish.reason, "stop_sequence": finish.stop_sequence}
        if finish.explanation:
            details = {"type": "refusal", "category": None, "explanation": finish.explanation}
            delta["stop_details"] = details
        self._emit({"type": "message_delta", "delta": delta, "usage": counts})
        self._emit({"type": "message_stop"})
        self._message = {**self._message, **delta, "usage": counts}

    def whole(self) -> Output:
        content = [_complete_block(block, text) for block, text in self._content]
        return {**self._message, "content": content}

    def _emit(self, event: Output) -> None:
        if not self._has_started:
            self._has_started = True
            self.events.append({"type": "message_start", "message": self._message})
        self.events.append(event)


def _complete_block(block: StreamedBlock, text: str) -> Output:
    """Returns a streamed block together with its text or arguments."""
    if block["type"] == "text":
        return {"type": "text", "text": text}
    if block["type"] == "thinking":
        return {"type": "thinking", "thinking": text, "signature": block["signature"]}
    if block["type"] == "tool_use" or block["type"] == "server_tool_use":
        return {**blocks.tool_use(block["id"], block["name"], text), "type": block["type"]}
    return dict(block)
