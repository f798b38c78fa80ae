"""Faces a Chat Completions deployment: builds its request and parses the response."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from .. import blocks, openai_common, tools, usage
from ..errors import explain_filter, parse_error_body, truncated_stream_error, unsupported_error
from ..jsonutil import (
    JSON,
    MalformedJSONError,
    Output,
    drop_none,
    get_object,
    get_objects,
    get_string,
    optional,
    to_text,
    try_decode,
)
from ..model import BuildOptions, NormalizedRequest, TextDelta, assert_never
from ..sequencer import PendingBlock, Sequencer, ThinkTagSplitter
from ..signatures import decode_signature, encode_signature

if TYPE_CHECKING:
    from ..shapes import (
        Block,
        ContentBlock,
        Message,
        OutputFormat,
        StopReason,
        StreamedToolUse,
        Tool,
    )

_STOP_REASONS: dict[str, StopReason] = {
    "length": "max_tokens",
    "model_length": "max_tokens",
    "content_filter": "refusal",
}
_FAILURE_REASONS = ("error", "abort", "insufficient_system_resource")


def build_request(request: NormalizedRequest, options: BuildOptions, notes: list[str]) -> Output:
    """Returns the body of a Chat Completions request, without its model."""
    if request.web_search:
        hint = "It needs a deployment that serves the Responses API."
        raise unsupported_error("Web search", hint)
    body: Output = {"messages": _build_messages(request, options.issuer)}
    if request.tools:
        body["tools"] = [_build_tool(tool, notes) for tool in request.tools]
        body["tool_choice"] = _build_tool_choice(request)
        if not request.parallel_tool_calls:
            body["parallel_tool_calls"] = False
    body["max_completion_tokens"] = request.max_tokens
    body["temperature"] = request.temperature
    body["top_p"] = request.top_p
    body["reasoning_effort"] = request.effort
    if request.output_format:
        body["response_format"] = _build_response_format(request.output_format)
    body["prompt_cache_key"] = options.cache_key
    if options.stream:
        body["stream"] = True
        body["stream_options"] = {"include_usage": True}
    for name, value in request.extras.items():
        if name in openai_common.CHAT_EXTRAS:
            body[name] = value
        else:
            notes.append(f"could not pass on '{name}'")
    return drop_none(body)


def _build_tool(tool: Tool, notes: list[str]) -> Output:
    function = openai_common.build_function(tool, notes)
    if not function["strict"]:
        del function["strict"]
    return {"type": "function", "function": function}


def _build_tool_choice(request: NormalizedRequest) -> Output | str | None:
    if request.tool_choice == "tool":
        return {"type": "function", "function": {"name": tools.safe_name(request.forced_tool)}}
    return openai_common.build_tool_choice(request.tool_choice)


def _build_response_format(output_format: OutputFormat) -> Output:
    if not output_format["schema"]:
        return {"type": "json_object"}
    return {"type": "json_schema", "json_schema": openai_common.build_json_schema(output_format)}


def _build_messages(request: NormalizedRequest, issuer: str) -> list[Output]:
    """Call ids go back as they came, since Kimi copies their form. Limits on them are learned."""
    messages: list[Output] = []
    if request.system:
        messages.append({"role": "system", "content": "\n\n".join(request.system)})
    for message in request.messages:
        if message["role"] == "assistant":
            messages += _build_assistant_message(message["content"], issuer)
        else:
            messages += _build_other_messages(message)
    return messages


def _build_assistant_message(content: Sequence[Block], issuer: str) -> list[Output]:
    calls = []
    reasoning = []
    for block in content:
        if block["type"] == "tool_use":
            name = tools.safe_name(block["name"])
            function = {"name": name, "arguments": to_text(block["input"])}
            calls.append({"id": block["id"], "type": "function", "function": function})
        elif block["type"] == "thinking":
            state = decode_signature(issuer, block["signature"])
            if state.get("echo"):
                reasoning.append(block["thinking"])
    text = blocks.join_text(content)
    if not text and not calls:
        return []
    message: Output = {"role": "assistant", "content": text or None}
    if reasoning:
        message["reasoning_content"] = "".join(reasoning)
    if calls:
        message["tool_calls"] = calls
    return [message]


def _build_other_messages(message: Message) -> list[Output]:
    """Tool messages carry text alone, so their attachments follow in one user message."""
    built: list[Output] = []
    rest: list[ContentBlock] = []
    for block in message["content"]:
        if block["type"] == "tool_result":
            call_id = block["tool_use_id"]
            content = blocks.result_content(block)
            text = blocks.join_text(content) or "The result is attached to the next message."
            built.append({"role": "tool", "tool_call_id": call_id, "content": text})
            if attachments := blocks.attachments_in(content):
                rest += [blocks.text(f"{blocks.TOOL_ATTACHMENT_LABEL} {call_id}:"), *attachments]
        elif block["type"] == "text" or block["type"] == "image" or block["type"] == "document":
            rest.append(block)
    if not rest:
        return built
    if blocks.attachments_in(rest):
        return [*built, {"role": message["role"], "content": [_build_part(part) for part in rest]}]
    return [*built, {"role": message["role"], "content": blocks.join_text(rest)}]


def _build_part(block: ContentBlock) -> Output:
    if block["type"] == "text":
        return {"type": "text", "text": block["text"]}
    if block["type"] == "image":
        image = {"url": blocks.url_of(block["source"]), "detail": block.get("detail")}
        return {"type": "image_url", "image_url": drop_none(image)}
    if block["type"] == "document":
        if block["source"]["type"] == "url":
            raise unsupported_error("A document given by URL", "Send its content as base64.")
        filename = block.get("title", "document.pdf")
        file = {"filename": filename, "file_data": blocks.url_of(block["source"])}
        return {"type": "file", "file": file}
    assert_never(block)


class _OpenCall:
    """A tool call whose fragments are still arriving."""

    def __init__(self, sequencer: Sequencer, call_id: str, name: str) -> None:
        self.block: StreamedToolUse = {"type": "tool_use", "id": call_id, "name": name}
        self.pending = sequencer.open(self.block)
        self._given_id = call_id  # the sequencer may give the block another

    def is_over(self, next_id: str, next_name: str, next_arguments: str) -> bool:
        """Returns whether a fragment starts another call.

        Some hosts give every call the same index, or none, and some give no ids.
        """
        if not next_name or not self.block["name"]:
            return False
        if next_id:
            return next_id != self._given_id
        pieces = self.pending.unsent or self.pending.sent
        # The ends are checked first, so that the arguments are not parsed for every fragment.
        if not next_arguments.startswith("{") or not pieces or "}" not in pieces[-1].rstrip()[-1:]:
            return False
        return try_decode(self.pending.text) is not None

    def add_name(self, name: str) -> None:
        """Takes more of a name that arrives in pieces."""
        if name != self.block["name"] and not self.pending.is_started:
            self.block["name"] += name

    def add_arguments(self, arguments: str) -> None:
        """Takes more of the arguments. Some hosts open with `{}` before they send any."""
        if arguments != "{}" or self.pending.is_started or self.pending.unsent:
            self.pending.add(arguments)


class ResponseParser:
    """Reads a Chat Completions response. See `model.ResponseParser`."""

    def __init__(self, sequencer: Sequencer, request: NormalizedRequest, issuer: str) -> None:
        self._sequencer = sequencer
        self._issuer = issuer
        self._is_structured = request.output_format is not None
        self._thinking: PendingBlock | None = None
        self._text: ThinkTagSplitter | None = None
        self._calls_by_index: dict[int | None, _OpenCall] = {}
        self._calls_by_id: dict[str, _OpenCall] = {}
        self.report = usage.Report()
        self._reason: StopReason | None = None
        self._explanation = ""
        self._announced_call = False
        self.decided = False
        self.model = ""

    def event(self, event: JSON) -> TextDelta | None:
        if event.get("error"):
            raise parse_error_body(event)
        model = get_string(event, "model")
        if model and model != self.model:
            self.model = model
            self._sequencer.note_model(model)
        self.report = usage.report_of_openai(event, self.report)
        choices = get_objects(event, "choices")
        for choice in choices:
            self._read_delta(get_object(choice, "delta"))
            if choice.get("finish_reason"):
                self._read_finish_reason(choice)
        if event.get("usage"):
            self.decided = self._reason is not None
        elif len(choices) == 1 and not choices[0].get("finish_reason"):
            return self._as_text_delta(get_object(choices[0], "delta"))
        return None

    def end(self) -> None:
        # Usage, and the result of Azure's asynchronous filter, come after the finish reason.
        if self._reason is None:
            raise truncated_stream_error()
        self._close_text_and_thinking()
        self._sequencer.finish(
            self._reason,
            self.report,
            explanation=self._explanation,
            announced_call=self._announced_call,
        )

    def whole(self, body: JSON) -> None:
        choices = get_objects(body, "choices")
        if not choices:
            raise MalformedJSONError("it has no choices")
        choice = dict(choices[0])
        message = get_object(choice, "message")
        calls = get_objects(message, "tool_calls")
        numbered = [{**call, "index": index} for index, call in enumerate(calls)]
        choice["delta"] = {**message, "tool_calls": numbered}
        choice["finish_reason"] = choice.get("finish_reason") or "stop"
        self.event({**body, "choices": [choice]})
        self.end()

    def _read_finish_reason(self, choice: JSON) -> None:
        given = get_string(choice, "finish_reason")
        if given in _FAILURE_REASONS:
            raise truncated_stream_error()
        if given == "tool_calls":
            self._announced_call = True
        reason = _STOP_REASONS.get(given, "end_turn")
        if reason == "refusal":
            self._explanation = explain_filter(choice)
        if self._reason is None or self._reason == "end_turn":
            self._reason = reason

    def _read_delta(self, delta: JSON) -> None:
        if delta.get("reasoning_content"):
            self._add_thinking(get_string(delta, "reasoning_content"))
        elif delta.get("reasoning"):
            self._add_thinking(get_string(delta, "reasoning"))
        content = delta.get("content")
        if delta.get("refusal") and self._is_structured:
            self._sequencer.refusal.append(get_string(delta, "refusal"))
        else:
            content = content or delta.get("refusal")
        if isinstance(content, str):
            self._add_text(content)
        elif content:  # Mistral's reasoning models answer in parts
            for part in get_objects(delta, "content"):
                for thought in get_objects(part, "thinking"):
                    self._add_thinking(get_string(thought, "text"))
                self._add_text(get_string(part, "text"))
        if delta.get("tool_calls"):
            for fragment in get_objects(delta, "tool_calls"):
                self._add_to_call(fragment)

    def _as_text_delta(self, delta: JSON) -> TextDelta | None:
        fields = [field for field, value in delta.items() if value and field != "role"]
        if fields == ["content"] and isinstance(delta["content"], str):
            return TextDelta("content", delta["content"], self._add_text)
        if fields == ["reasoning_content"]:
            return TextDelta("reasoning_content", delta["reasoning_content"], self._add_thinking)
        return None

    def _add_thinking(self, text: str) -> None:
        if not text:
            return
        if self._thinking is None:
            self._close_text_and_thinking()
            signature = encode_signature(self._issuer, {"echo": True})
            self._thinking = self._sequencer.open({"type": "thinking", "signature": signature})
        self._thinking.add(text)

    def _add_text(self, text: str) -> None:
        if not text:
            return
        if self._text is None:
            self._close_text_and_thinking()
            self._text = ThinkTagSplitter(self._sequencer, encode_signature(self._issuer, {}))
        self._text.add(text)

    def _close_text_and_thinking(self) -> None:
        if self._thinking:
            self._thinking.close()
        if self._text:
            self._text.close()
        self._thinking = None
        self._text = None

    def _add_to_call(self, fragment: JSON) -> None:
        index = optional(fragment, "index", int)
        call_id = get_string(fragment, "id")
        function = get_object(fragment, "function")
        name = get_string(function, "name")
        if isinstance(function.get("arguments"), dict):
            arguments = to_text(function["arguments"])
        else:
            arguments = get_string(function, "arguments")

        call = self._calls_by_index.get(index)
        if index is None:
            call = self._calls_by_id.get(call_id, call)
        if call is None or call.is_over(call_id, name, arguments):
            self._close_text_and_thinking()
            call = _OpenCall(self._sequencer, call_id, name)
            self._calls_by_index[index] = call
            if call_id:
                self._calls_by_id[call_id] = call
        else:
            call.add_name(name)
        call.add_arguments(arguments)
