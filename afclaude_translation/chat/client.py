"""Faces a Chat Completions client: parses its request and writes the response."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .. import blocks, openai_common, tools, usage
from ..errors import unsupported_error
from ..jsonutil import (
    JSON,
    Output,
    get_count,
    get_object,
    get_objects,
    get_string,
    get_strings,
    optional,
    require,
)
from ..model import ClientRequest, Finish, NormalizedRequest
from ..signatures import decode_signature, encode_signature
from .memory import ReasoningMemory

if TYPE_CHECKING:
    from ..shapes import (
        Block,
        ContentBlock,
        Message,
        SearchResult,
        StopReason,
        StreamedBlock,
        StreamedToolUse,
        Tool,
        ToolUseBlock,
        WebSearch,
    )

# A field of afclaude's own, which comes back from a client that echoes whole messages.
REASONING_STATE = "reasoning_state"
_STATE_ISSUER = "chat"  # the blocks inside name their own issuers
_FINISH_REASONS: dict[StopReason, str] = {
    "tool_use": "tool_calls",
    "max_tokens": "length",
    "refusal": "content_filter",
}


def parse_request(
    request: ClientRequest, notes: list[str]
) -> tuple[NormalizedRequest, ResponseWriter]:
    """Returns the request in normalized form, and the writer for its response."""
    body = request.body
    if get_count(body, "n") > 1:
        raise unsupported_error("'n' above 1", "Send one request for each answer.", param="n")
    openai_common.refuse_fields(
        body, "audio", "logprobs", "functions", "function_call", "data_sources"
    )
    memory = ReasoningMemory(request)
    system, messages = _parse_messages(request, memory, notes)
    functions, free_form_names = _parse_tools(get_objects(body, "tools"), notes)
    choice = openai_common.parse_tool_choice(body)
    if choice.allowed is not None:
        names = [require(tool, "name", str) for tool in choice.allowed]
        functions = openai_common.only_allowed(functions, names)
    response_format = get_object(body, "response_format")
    effort = optional(body, "reasoning_effort", str)
    max_tokens = optional(body, "max_completion_tokens", int) or optional(body, "max_tokens", int)
    normalized = NormalizedRequest(
        system=system,
        messages=messages,
        tools=functions,
        tool_choice=choice.mode,
        forced_tool=require(choice.forced, "name", str) if choice.forced else "",
        parallel_tool_calls=optional(body, "parallel_tool_calls", bool) is not False,
        max_tokens=max_tokens,
        temperature=optional(body, "temperature", float),
        top_p=optional(body, "top_p", float),
        stop_sequences=_parse_stop(body),
        effort=effort,
        wants_thinking=effort not in (None, "none"),
        output_format=openai_common.parse_output_format(
            get_string(response_format, "type"), get_object(response_format, "json_schema")
        ),
        web_search=_parse_web_search(body),
        extras=openai_common.parse_extras(body),
    )
    return normalized, ResponseWriter(request, free_form_names, memory)


def _parse_messages(
    request: ClientRequest, memory: ReasoningMemory, notes: list[str]
) -> tuple[list[str], list[Message]]:
    system: list[str] = []
    messages: list[Message] = []
    for position, message in enumerate(get_objects(request.body, "messages")):
        role = require(message, "role", str)
        if message.get("name") and role != "tool":
            notes.append("could not pass on the 'name' of a message")
        if role == "assistant":
            messages.append(
                blocks.message("assistant", _parse_assistant(message, position, memory))
            )
        elif role == "tool":
            content = openai_common.parse_content(message, "content", role)
            result = blocks.tool_result(require(message, "tool_call_id", str), content)
            messages.append(blocks.message("user", [result]))
        else:
            openai_common.add_message(message, system, messages)
    return system, messages


def _parse_assistant(message: JSON, position: int, memory: ReasoningMemory) -> list[Block]:
    openai_common.refuse_fields(message, "audio")  # the id of an answer that a server keeps
    calls = [_parse_call(call) for call in get_objects(message, "tool_calls")]
    state = decode_signature(_STATE_ISSUER, message.get(REASONING_STATE))
    reasoning = get_objects(state, "blocks")
    if calls and not reasoning:
        reasoning = memory.find(position, calls[0]["id"])
    field = "content" if message.get("content") else "refusal"
    said = openai_common.parse_content(message, field, "assistant")
    return [*_with_reasoning(reasoning, said), *calls]


def _parse_call(call: JSON) -> ToolUseBlock:
    call_id = require(call, "id", str)
    if custom := get_object(call, "custom"):
        name = require(custom, "name", str)
        return openai_common.free_form_call(call_id, name, get_string(custom, "input"))
    function = require(call, "function", dict)
    name = require(function, "name", str)
    return blocks.tool_use(call_id, name, get_string(function, "arguments"))


def _with_reasoning(reasoning: list[JSON], said: list[ContentBlock]) -> list[Block]:
    """Puts thinking blocks back in place. Any text that stood between them was kept with them."""
    text = blocks.join_text(said)
    text_between = "".join(get_string(block, "text") for block in reasoning)
    is_unedited = text.startswith(text_between) or text_between.isspace()
    content: list[Block] = []
    for block in reasoning:
        if block.get("type") != "text":
            thinking = get_string(block, "thinking")
            signature = get_string(block, "signature") or get_string(block, "data")
            content.append({"type": "thinking", "thinking": thinking, "signature": signature})
        elif is_unedited:
            content.append(blocks.text(get_string(block, "text")))
    if not text_between or not is_unedited:
        content += said
    elif rest := text.removeprefix(text_between):
        content.append(blocks.text(rest))
    return content


def _parse_tools(offered: list[JSON], notes: list[str]) -> tuple[list[Tool], set[str]]:
    """Returns the tools as functions, and the names of those that are really free-form."""
    functions = []
    free_form_names = set()
    hosted = []
    for tool in offered:
        kind = require(tool, "type", str)
        if kind not in ("function", "custom"):
            hosted.append(kind)
            continue
        definition = require(tool, kind, dict)
        name = require(definition, "name", str)
        if kind == "function":
            functions.append(openai_common.parse_function(definition, name))
        else:
            functions.append(openai_common.parse_free_form_tool(definition, name))
            free_form_names.add(name)
    tools.leave_out_hosted_tools(hosted, not functions, notes)
    return functions, free_form_names


def _parse_stop(body: JSON) -> list[str]:
    stop = body.get("stop")
    sequences = [stop] if isinstance(stop, str) else get_strings(body, "stop")
    return [sequence for sequence in sequences if sequence]


def _parse_web_search(body: JSON) -> WebSearch | None:
    options = optional(body, "web_search_options", dict)
    if options is None:
        return None
    place = get_object(get_object(options, "user_location"), "approximate")
    return {
        "name": "web_search",
        "max_uses": None,
        "allowed_domains": [],
        "blocked_domains": [],
        "user_location": {"type": "approximate", **place} if place else None,
    }


class ResponseWriter:
    """Writes a Chat Completions response. See `model.ResponseWriter`."""

    def __init__(
        self, request: ClientRequest, free_form_names: set[str], memory: ReasoningMemory
    ) -> None:
        self.events: list[Output | bytes] = []
        self._memory = memory
        self._free_form_names = free_form_names
        self._chunk_fields: Output = {
            "id": f"chatcmpl-{request.id}",
            "object": "chat.completion.chunk",
            "created": request.created,
            "model": request.model,
        }
        self._wants_usage = get_object(request.body, "stream_options").get("include_usage")
        self._has_started = False
        self._text: list[str] = []
        self._thinking: list[str] = []
        self._calls: list[Output] = []
        self._citations: list[Output] = []
        self._reasoning: list[Block] = []  # with any text that stands between its blocks
        self._text_since_reasoning: list[Block] = []
        self._whole: Output = {}

    def start(self, block: StreamedBlock) -> None:
        if block["type"] == "tool_use" and block["name"] not in self._free_form_names:
            self._emit_call(_function_call(block, ""))

    def delta(self, block: StreamedBlock, text: str) -> None:
        if block["type"] == "text":
            self._emit({"content": text})
        elif block["type"] == "thinking":
            self._emit({"reasoning_content": text})
        elif block["type"] == "tool_use" and block["name"] not in self._free_form_names:
            self._emit_call({"function": {"arguments": text}})

    def stop(self, block: StreamedBlock, text: str, is_cut_off: bool) -> None:
        if block["type"] == "text":
            self._text.append(text)
            if self._reasoning:
                self._text_since_reasoning.append(blocks.text(text))
        elif block["type"] == "thinking":
            self._thinking.append(text)
            signature = block["signature"]
            self._keep_reasoning({"type": "thinking", "thinking": text, "signature": signature})
        elif block["type"] == "redacted_thinking":
            self._keep_reasoning(block)
        elif block["type"] == "tool_use":
            self._stop_call(block, text, is_cut_off)
        elif block["type"] == "web_search_tool_result" and isinstance(block["content"], list):
            self._citations += map(_citation, block["content"])

    def finish(self, finish: Finish) -> None:
        last_delta: Output = {}
        if self._reasoning and self._calls:
            state = {"blocks": self._reasoning}
            last_delta[REASONING_STATE] = encode_signature(_STATE_ISSUER, state)
            self._memory.keep(str(self._calls[0]["id"]), self._reasoning)
        if self._citations:
            last_delta["annotations"] = self._citations
        if finish.explanation:
            last_delta["refusal"] = finish.explanation
        reason = "stop" if finish.is_declined else _FINISH_REASONS.get(finish.reason, "stop")
        counts = usage.to_openai(finish.usage, "prompt_tokens", "completion_tokens")
        self._emit(last_delta, reason)
        if self._wants_usage:
            self.events.append({**self._chunk_fields, "choices": [], "usage": counts})
        message = self._whole_message() | last_delta
        choice = {"index": 0, "message": message, "finish_reason": reason, "logprobs": None}
        self._whole = {"object": "chat.completion", "choices": [choice], "usage": counts}

    def whole(self) -> Output:
        return self._chunk_fields | self._whole

    def _emit(self, delta: Output, finish_reason: str | None = None) -> None:
        if not self._has_started:
            self._has_started = True
            delta = {"role": "assistant", **delta}
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        self.events.append({**self._chunk_fields, "choices": [choice]})

    def _emit_call(self, fragment: Output) -> None:
        self._emit({"tool_calls": [{"index": len(self._calls), **fragment}]})

    def _keep_reasoning(self, block: Block) -> None:
        self._reasoning += [*self._text_since_reasoning, block]
        self._text_since_reasoning = []

    def _stop_call(self, block: StreamedToolUse, arguments: str, is_cut_off: bool) -> None:
        if block["name"] not in self._free_form_names:
            self._calls.append(_function_call(block, arguments))
        elif not is_cut_off:
            custom = {"name": block["name"], "input": openai_common.free_form_input(arguments)}
            call: Output = {"id": block["id"], "type": "custom", "custom": custom}
            self._emit_call(call)
            self._calls.append(call)

    def _whole_message(self) -> Output:
        content = "".join(self._text) or None
        message: Output = {"role": "assistant", "content": content, "refusal": None}
        if any(self._thinking):
            message["reasoning_content"] = "".join(self._thinking)
        if self._calls:
            message["tool_calls"] = self._calls
        return message


def _function_call(block: StreamedToolUse, arguments: str) -> Output:
    function = {"name": block["name"], "arguments": arguments}
    return {"id": block["id"], "type": "function", "function": function}


def _citation(result: SearchResult) -> Output:
    source = {"url": result["url"], "title": result["title"], "start_index": 0, "end_index": 0}
    return {"type": "url_citation", "url_citation": source}
