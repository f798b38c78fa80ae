"""Makes and reads the content blocks of a normalized request."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from .errors import unsupported_error
from .jsonutil import to_text, try_decode

if TYPE_CHECKING:
    from .shapes import (
        Attachment,
        Block,
        ContentBlock,
        Message,
        ReasoningBlock,
        Role,
        Source,
        TextBlock,
        ToolResultBlock,
        ToolUseBlock,
    )

REASONING_TYPES = ("thinking", "redacted_thinking")
# Stands in for an empty user message. Without one, the model would continue its last answer.
EMPTY_MESSAGE = "(empty message)"
# Starts the user message in which a tool's attachments travel on Chat Completions.
TOOL_ATTACHMENT_LABEL = "Attached by the tool call"
_UNPARSED_INPUT = "__unparsedToolInput"  # how Claude Code records arguments that were not JSON
_BASE64_DATA_URL = re.compile(r"data:([^;,]+)(?:;[^;,]*)*?;base64,")


def message(role: Role, content: Sequence[Block]) -> Message:
    """Returns a message."""
    return {"role": role, "content": list(content)}


def text(value: str) -> TextBlock:
    """Returns a text block."""
    return {"type": "text", "text": value}


def tool_use(call_id: str, name: str, arguments: str) -> ToolUseBlock:
    """Returns a tool call whose arguments were given as text, which need not be valid JSON."""
    parsed = try_decode(arguments.strip() or "{}")
    if parsed is None:
        parsed = {_UNPARSED_INPUT: {"raw": arguments, "len": len(arguments)}}
    return {"type": "tool_use", "id": call_id, "name": name, "input": parsed}


def tool_result(call_id: str, content: list[ContentBlock]) -> ToolResultBlock:
    """Returns a tool's result."""
    return {"type": "tool_result", "tool_use_id": call_id, "content": content}


def source_from_url(url: str) -> Source:
    """Returns the source of an attachment that was given as a web URL or a data URL."""
    header = _BASE64_DATA_URL.match(url[:200])
    if header:
        return {"type": "base64", "media_type": header[1], "data": url[header.end() :]}
    if url.startswith("data:"):
        raise unsupported_error("A data URL that is not base64", "Encode it as base64.")
    return {"type": "url", "url": url}


def url_of(source: Source) -> str:
    """Returns an attachment's source as a web URL or a data URL."""
    if source["type"] == "url":
        return source["url"]
    return f"data:{source['media_type']};base64,{source['data']}"


def signature_of(block: ReasoningBlock) -> str:
    """Returns the opaque part of a reasoning block."""
    if block["type"] == "thinking":
        return block["signature"]
    return block["data"]


def join_text(content: Sequence[Block]) -> str:
    """Returns the text blocks as one text."""
    return "\n\n".join([block["text"] for block in content if block["type"] == "text"])


def attachments_in(content: Sequence[Block]) -> list[Attachment]:
    """Returns the images and documents."""
    return [block for block in content if block["type"] == "image" or block["type"] == "document"]


def result_content(result: ToolResultBlock) -> list[ContentBlock]:
    """Returns a tool's result for a dialect that has no error flag and needs some content."""
    content = result["content"] or [text("(no output)")]
    if result.get("is_error"):
        return [text("The tool call failed."), *content]
    return content


def describe_format(schema: object) -> str:
    """Returns the instruction that asks for JSON where a deployment cannot enforce it."""
    instruction = "Answer with one JSON object and nothing else."
    if schema:
        instruction += f" It must match this JSON Schema: {to_text(schema)}"
    return instruction
