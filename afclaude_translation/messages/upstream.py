"""Faces a Claude deployment for an OpenAI client: builds its request and parses the response.

A JSON answer loses its Markdown fence, which a model may add where no schema is enforced.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from .. import blocks, history, schemas, tools, usage
from ..errors import bad_answer_error, parse_error_body, truncated_stream_error, unsupported_error
from ..jsonutil import (
    JSON,
    MalformedJSONError,
    Output,
    drop_none,
    get_object,
    get_objects,
    get_string,
    require,
    to_text,
)
from ..model import BuildOptions, NormalizedRequest, assert_never
from ..sequencer import PendingBlock, Sequencer
from ..signatures import decode_signature, encode_signature

if TYPE_CHECKING:
    from ..shapes import Block, ContentBlock, Message, ReasoningBlock, StopReason, Tool

_DEFAULT_MAX_TOKENS = 32000  # Messages requires a limit, and OpenAI clients often give none
_STOP_REASONS: dict[str, StopReason] = {
    "stop_sequence": "stop_sequence",
    "max_tokens": "max_tokens",
    "model_context_window_exceeded": "max_tokens",
    "refusal": "refusal",
}
_OPENING = re.compile(r"\s*```(?:json)?\s*(?=[{\[])", re.IGNORECASE)
_START_OF_OPENING = re.compile(r"\s*(?:`{0,2}|```[json]{0,4}\s*)", re.IGNORECASE)
_CLOSING_CHARACTERS = "` \t\r\n"
_MAX_HELD_LENGTH = 64


def build_request(request: NormalizedRequest, options: BuildOptions, notes: list[str]) -> Output:
    """Returns the body of a Messages request, without its model."""
    if request.web_search:
        hint = "Use a deployment that serves the Responses API."
        raise unsupported_error("Web search ('web_search_options')", hint)
    system = _build_system(request)
    messages = _build_messages(request.messages, options.issuer)
    if not messages:  # OpenAI answers a lone system message, but Claude needs a user's
        messages = [blocks.message("user", system)]
        system = []
    offered = [_build_tool(tool) for tool in request.tools]

    effort = _build_effort(request.effort)
    is_forced = request.tool_choice == "any" or request.tool_choice == "tool"
    thinks = bool(effort) and not is_forced and not history.lacks_opening_thinking(messages)
    body: Output = {
        "max_tokens": request.max_tokens or _DEFAULT_MAX_TOKENS,
        "system": _with_cache_breakpoint(system) or None,
        "tools": (offered if system else _with_cache_breakpoint(offered)) or None,
        "tool_choice": _build_tool_choice(request) if offered else None,
        "messages": _with_history_breakpoints(messages),
        **_build_sampling(request, thinks, notes),
        "stop_sequences": [stop for stop in request.stop_sequences if stop.strip()] or None,
        "thinking": {"type": "adaptive", "display": "summarized"} if thinks else None,
        "output_config": _build_output_config(request, effort) or None,
        "stream": options.stream or None,
    }
    notes.extend(f"could not pass on '{name}' as given" for name in request.extras)
    return drop_none(body)


def _build_system(request: NormalizedRequest) -> list[Block]:
    system: list[Block] = [blocks.text(text) for text in request.system if text.strip()]
    if request.output_format and not request.output_format["schema"]:
        system.append(blocks.text(blocks.describe_format(None)))
    if request.output_format and request.output_format["description"].strip():
        system.append(blocks.text(f"About the answer: {request.output_format['description']}"))
    return system


def _build_messages(messages: Sequence[Message], issuer: str) -> list[Message]:
    built: list[Message] = []
    for message in messages:
        content = _build_content(message["content"], issuer)
        if content:
            built.append({"role": message["role"], "content": content})
    return built


def _build_content(content: Sequence[Block], issuer: str) -> list[Block]:
    built: list[Block] = []
    follows_thinking = False
    for block in content:
        if block["type"] == "text":
            # Claude puts blank text between thinking blocks, and wants that turn back as it was.
            if follows_thinking or block["text"].strip():
                built.append(block)
        elif block["type"] == "thinking" or block["type"] == "redacted_thinking":
            if original := _original_reasoning(block, issuer):
                built.append(original)
                follows_thinking = True
        elif block["type"] == "tool_use":
            call = block.copy()
            call["id"] = tools.safe_name(block["id"])
            call["name"] = tools.safe_name(block["name"])
            built.append(call)
        elif block["type"] == "tool_result":
            result = block.copy()
            result["tool_use_id"] = tools.safe_name(block["tool_use_id"])
            result["content"] = _build_result_content(block["content"])
            built.append(result)
        elif block["type"] == "image" or block["type"] == "document":
            built += _build_result_content([block])
        else:
            assert_never(block)
    return built


def _build_result_content(content: Sequence[ContentBlock]) -> list[ContentBlock]:
    built: list[ContentBlock] = []
    for block in content:
        if block["type"] == "image":
            built.append({"type": "image", "source": block["source"]})  # without OpenAI's `detail`
        elif block["type"] == "document" or block["text"].strip():
            built.append(block)
    return built


def _original_reasoning(block: ReasoningBlock, issuer: str) -> ReasoningBlock | None:
    """Returns the block as this deployment signed it, or None if another one issued it."""
    original = get_object(decode_signature(issuer, blocks.signature_of(block)), "block")
    if original.get("type") == "redacted_thinking":
        return {"type": "redacted_thinking", "data": get_string(original, "data")}
    if original.get("type") != "thinking":
        return None
    return {
        "type": "thinking",
        "thinking": get_string(original, "thinking"),
        "signature": get_string(original, "signature"),
    }


def _with_cache_breakpoint(items: Sequence[Block | Output]) -> list[Block | Output]:
    if not items:
        return []
    return [*items[:-1], {**items[-1], "cache_control": {"type": "ephemeral"}}]


def _with_history_breakpoints(messages: Sequence[Message]) -> list[Message | Output]:
    """Marks the last two user messages. One writes the cache; the other finds the last write."""
    marked: list[Message | Output] = list(messages)
    positions = [index for index, message in enumerate(messages) if message["role"] == "user"]
    for index in positions[-2:]:
        content = _with_cache_breakpoint(messages[index]["content"])
        marked[index] = {"role": "user", "content": content}
    return marked


def _build_tool(tool: Tool) -> Output:
    definition = {
        "name": tools.safe_name(tool["name"]),
        "description": tool["description"] or None,
        "input_schema": schemas.with_object_root(tool["input_schema"]),
        "strict": tool["strict"] or None,
    }
    return drop_none(definition)


def _build_tool_choice(request: NormalizedRequest) -> Output | None:
    if request.tool_choice == "auto" and request.parallel_tool_calls:
        return None
    choice: Output = {"type": request.tool_choice}
    if request.forced_tool:
        choice["name"] = tools.safe_name(request.forced_tool)
    if not request.parallel_tool_calls and request.tool_choice != "none":
        choice["disable_parallel_tool_use"] = True
    return choice


def _build_effort(effort: str | None) -> str | None:
    if effort == "minimal":
        return "low"
    return None if effort == "none" else effort or None


def _build_sampling(request: NormalizedRequest, thinks: bool, notes: list[str]) -> Output:
    """Newer models take one of the two settings, and neither while thinking."""
    sampling: Output = {}
    if not thinks and request.temperature is not None:
        sampling["temperature"] = min(max(request.temperature, 0), 1)
    elif not thinks:
        sampling["top_p"] = request.top_p
    for name, given in (("temperature", request.temperature), ("top_p", request.top_p)):
        if sampling.get(name) != given:
            notes.append(f"could not pass on '{name}' as given")
    return sampling


def _build_output_config(request: NormalizedRequest, effort: str | None) -> Output:
    config = drop_none({"effort": effort})
    if request.output_format and request.output_format["schema"]:
        config["format"] = {"type": "json_schema", "schema": request.output_format["schema"]}
    return config


class _OpenBlock(NamedTuple):
    pending: PendingBlock
    original: JSON  # as Claude sent it, for the signature
    fence: FenceRemover | None  # for the text of a JSON answer


class ResponseParser:
    """Reads a Messages response. See `model.ResponseParser`."""

    def __init__(self, sequencer: Sequencer, request: NormalizedRequest, issuer: str) -> None:
        self._sequencer = sequencer
        self._issuer = issuer
        self._blocks: dict[int, _OpenBlock] = {}
        self._usage: JSON = {}
        self._ending: JSON = {}
        self._has_strict_tools = any(tool["strict"] for tool in request.tools)
        self._wants_json = request.output_format is not None
        self.report = usage.Report()
        self.decided = False
        self.model = ""

    def event(self, event: JSON) -> None:
        kind = event.get("type")
        if kind == "content_block_delta":
            self._read_delta(self._block_of(event), get_object(event, "delta"))
        elif kind == "content_block_start":
            index = require(event, "index", int)
            self._blocks[index] = self._open(get_object(event, "content_block"))
        elif kind == "content_block_stop":
            self._close(self._block_of(event))
        elif kind in ("message_start", "message_delta"):
            message = get_object(event, "message")
            self.model = get_string(message, "model") or self.model
            self._usage |= drop_none(get_object(message or event, "usage"))
            self._ending |= get_object(event, "delta")
            self.report = usage.report_of_messages(self._usage, kind == "message_delta")
        elif kind == "message_stop":
            self._finish()
        elif kind == "error":
            raise parse_error_body(event)

    def end(self) -> None:
        raise truncated_stream_error()

    def whole(self, body: JSON) -> None:
        require(body, "content", list)
        self.model = get_string(body, "model")
        self.report = usage.report_of_messages(get_object(body, "usage"), is_complete=True)
        self._ending = body
        was_interrupted = self._stop_reason() in ("max_tokens", "refusal")
        content = get_objects(body, "content")
        for original in content:
            block = self._open(original)
            # A whole response shows a call that was cut off as if it were complete.
            is_cut_off = was_interrupted and original is content[-1]
            if original["type"] == "tool_use" and not is_cut_off:
                block.pending.add(to_text(get_object(original, "input")))
            self._close(block)
        self._finish()

    def _block_of(self, event: JSON) -> _OpenBlock:
        block = self._blocks.get(require(event, "index", int))
        if block is None:
            raise MalformedJSONError("an event refers to a block that never started")
        return block

    def _open(self, original: JSON) -> _OpenBlock:
        kind = require(original, "type", str)
        fence = FenceRemover() if kind == "text" and self._wants_json else None
        if kind == "tool_use":
            call_id = get_string(original, "id")
            name = require(original, "name", str)
            pending = self._sequencer.open({"type": "tool_use", "id": call_id, "name": name})
        elif kind == "text":
            pending = self._sequencer.open({"type": "text"})
            text = get_string(original, "text")
            pending.add(fence.take(text) if fence else text)
        elif kind in blocks.REASONING_TYPES:
            pending = self._sequencer.open({"type": "thinking", "signature": ""})
            pending.add(get_string(original, "thinking"))
        else:
            # The work of a server tool, which no translated request offers. It is never written.
            pending = PendingBlock({"type": "text"})
        return _OpenBlock(pending, dict(original), fence)

    def _read_delta(self, block: _OpenBlock, delta: JSON) -> None:
        text = (
            get_string(delta, "text")
            or get_string(delta, "thinking")
            or get_string(delta, "partial_json")
        )
        block.pending.add(block.fence.take(text) if block.fence else text)
        if "signature" in delta:
            so_far = get_string(block.original, "signature")
            block.original["signature"] = so_far + get_string(delta, "signature")

    def _close(self, block: _OpenBlock) -> None:
        pending, original, fence = block
        if fence:
            pending.add(fence.close())
        if pending.block["type"] == "thinking":
            if original["type"] == "thinking":
                original["thinking"] = pending.text
            pending.block["signature"] = encode_signature(self._issuer, {"block": original})
            pending.keep_if_empty = True
        # Only the stop reason shows that a strict call kept to its schema, and may be run.
        if pending.block["type"] != "tool_use" or not self._has_strict_tools:
            pending.close()

    def _stop_reason(self) -> StopReason:
        """The sequencer turns "end_turn" into "tool_use" where a call was written."""
        return _STOP_REASONS.get(get_string(self._ending, "stop_reason"), "end_turn")

    def _finish(self) -> None:
        if self._ending.get("stop_reason") == "schema_enforcement_failed":
            raise bad_answer_error("Claude could not keep to the schema that was asked for.")
        stop_sequence = get_string(self._ending, "stop_sequence") or None
        self.decided = True
        explanation = ""
        if self._stop_reason() == "refusal":
            details = get_object(self._ending, "stop_details")
            category = get_string(details, "category") or "no reason was given"
            explanation = get_string(details, "explanation") or f"Claude declined ({category})."
        self._sequencer.finish(self._stop_reason(), self.report, stop_sequence, explanation)


class FenceRemover:
    """Takes a text piece by piece. What it still holds after a fenced answer is the fence's end."""

    def __init__(self) -> None:
        self._held = ""
        self._is_fenced: bool | None = None  # None until the start of the text shows it

    def take(self, piece: str) -> str:
        """Returns what can be passed on."""
        text = self._held + piece
        self._held = ""
        if self._is_fenced is None:
            if len(text) <= _MAX_HELD_LENGTH and _START_OF_OPENING.fullmatch(text):
                self._held = text
                return ""
            opening = _OPENING.match(text)
            self._is_fenced = opening is not None
            text = text[opening.end() :] if opening else text
        if not self._is_fenced:
            return text
        end = max(len(text.rstrip(_CLOSING_CHARACTERS)), len(text) - _MAX_HELD_LENGTH)
        self._held = text[end:]
        return text[:end]

    def close(self) -> str:
        """Returns the rest."""
        return "" if self._is_fenced else self._held
