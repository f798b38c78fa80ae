"""Makes and reads the content blocks of a normalized request."""

from __future__ import annotations

import base64
import json
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

from .errors import unsupported_error
from .jsonutil import JSON, get_objects, to_text, try_decode, without

if TYPE_CHECKING:
    from .shapes import (
        Attachment,
        Block,
        ContentBlock,
        DocumentBlock,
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
_MEDIA_TYPES = {
    rb"\x89PNG\r\n": "image/png",
    rb"\xff\xd8\xff": "image/jpeg",
    rb"GIF8[79]a": "image/gif",
    rb"(?s)RIFF....WEBP": "image/webp",
    rb"%PDF-": "application/pdf",
}
_SIGNATURE_LENGTH = 16  # in base64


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


def media_type_of(data: bytes) -> str:
    """Returns the type of an image or a PDF by its first bytes, or "" for anything else."""
    for signature, media_type in _MEDIA_TYPES.items():
        if re.match(signature, data):
            return media_type
    return ""


def text_in(data: bytes) -> str | None:
    """Returns the text of a file in UTF-8 or UTF-16, or None if it is no such text."""
    try:
        decoded = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        return None
    return None if "\0" in decoded else decoded


def attachment(kind: Literal["image", "document"], source: Source, name: str = "") -> ContentBlock:
    """Returns the block for what an attachment really is. Programs often label one wrongly."""
    if source["type"] == "base64":
        media_type = media_type_of(_decode_base64(source["data"].lstrip()[:_SIGNATURE_LENGTH]))
        if media_type:
            source = {**source, "media_type": media_type}
            kind = "image" if media_type.startswith("image/") else "document"
        elif kind == "document":  # which Claude and Chat Completions take only as a PDF
            data = _decode_base64(source["data"])
            words = text_in(data)
            if data and words is None and source["media_type"].startswith("text/"):
                words = data.decode(errors="replace")
            if data and words is not None:
                return text(f"{name or 'File'}:\n{words}")
    if kind == "image":
        return {"type": "image", "source": source}
    document: DocumentBlock = {"type": "document", "source": source}
    if name:
        document["title"] = name
    return document


def _decode_base64(data: str) -> bytes:
    try:
        return base64.b64decode(data + "==")
    except ValueError:
        return b""  # the deployment will say what is wrong with it


def server_block_as_text(block: JSON) -> str:
    """Returns words for a block that only the service which made it has a form for."""
    if block.get("type") == "web_search_tool_result" and isinstance(block.get("content"), list):
        results = get_objects(block, "content")
        readable = [without(result, "type", "encrypted_content") for result in results]
        return f"Search results: {to_text(readable)}"
    return to_text(without(block, "cache_control"))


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
