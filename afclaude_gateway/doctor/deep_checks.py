"""`doctor --deep`: spends a few tokens on what a coding agent needs of a model.

Each check returns what it saw, or raises GatewayError. Random values keep the model from guessing.
"""

from __future__ import annotations

import base64
import random
import struct
import zlib
from typing import TYPE_CHECKING

from afclaude_translation import blocks
from afclaude_translation.errors import GatewayError
from afclaude_translation.jsonutil import JSON, Output
from afclaude_translation.signatures import decode_signature, is_own_signature

from ..config.settings import Target
from ..proxy import internal_requests
from ..proxy.dispatcher import Dispatcher
from ..proxy.internal_requests import Answer
from ..recovery import retry_policy

if TYPE_CHECKING:
    from afclaude_translation.shapes import ImageBlock

_COLORS = {"red": b"\xff\0\0", "green": b"\0\xc0\0", "blue": b"\0\0\xff", "yellow": b"\xff\xff\0"}
_TOOL = {
    "name": "lookup",
    "description": "Returns the value that is stored under a key.",
    "input_schema": {
        "type": "object",
        "properties": {"key": {"type": "string"}},
        "required": ["key"],
    },
}
_NO_TOOLS_HINT = "Use another model for Claude Code and Codex. This one may still answer questions."
_random = random.SystemRandom()


async def check_tools(dispatcher: Dispatcher, target: Target) -> str:
    """Checks that the model calls a tool and uses its result."""
    await _run_tool_loop(dispatcher, target, {})
    return "It called a tool in a stream, and used the result."


async def check_reasoning(dispatcher: Dispatcher, target: Target) -> str:
    """Checks whether the model accepts its own reasoning on the next turn."""
    options: Output = {"thinking": {"type": "adaptive"}, "output_config": {"effort": "high"}}
    answer = await _run_tool_loop(dispatcher, target, options)
    if not any(_is_sent_back(block, target) for block in answer.content):
        return "It gave no reasoning to send back."
    for words in ("earlier reasoning", "reasoning_content"):
        if any(words in change for change in dispatcher.notices.changes_for(target)):
            return "It refuses its own reasoning, which is therefore left out."
    return "It took its own reasoning back."


async def check_image(dispatcher: Dispatcher, target: Target) -> str:
    """Checks that the model can see an image."""
    color = _random.choice(list(_COLORS))
    prompt = blocks.text("Which colour fills this image? Answer in one word.")
    question = blocks.message("user", [_square_image(_COLORS[color]), prompt])
    body: Output = {"max_tokens": 2000, "messages": [question]}
    answer = await internal_requests.ask(dispatcher, body, target)
    if color not in answer.text.lower():
        message = f"It was shown a {color} image, and said: {answer.text[:80]!r}."
        raise GatewayError(message, "Use another model for work with images.")
    return "It named the colour of an image."


CHECKS = {"tools": check_tools, "image": check_image, "reasoning": check_reasoning}


def _is_sent_back(block: JSON, target: Target) -> bool:
    if block.get("type") not in blocks.REASONING_TYPES:
        return False
    signature = block.get("signature", block.get("data"))
    if not is_own_signature(signature):
        return True
    state = decode_signature(retry_policy.issuer_of(target), signature)
    return "encrypted" in state or "echo" in state


async def _run_tool_loop(dispatcher: Dispatcher, target: Target, options: Output) -> Answer:
    """Returns the answer that called the tool."""
    key = f"k{_random.getrandbits(32):08x}"
    value = f"v{_random.getrandbits(48):012x}"
    prompt = f"Call the lookup tool with the key {key}, then tell me the value that it returned."
    messages: list[object] = [blocks.message("user", [blocks.text(prompt)])]
    body = {"max_tokens": 4000, "tools": [_TOOL], **options}

    first = await internal_requests.ask(dispatcher, {**body, "messages": messages}, target)
    calls = [block for block in first.content if block.get("type") == "tool_use"]
    if not calls or calls[0]["input"].get("key") != key:
        message = f"It did not call the tool as asked, and said: {first.text[:80]!r}."
        raise GatewayError(message, _NO_TOOLS_HINT)

    results = [blocks.tool_result(call["id"], [blocks.text(value)]) for call in calls]
    messages += [{"role": "assistant", "content": first.content}, blocks.message("user", results)]
    second = await internal_requests.ask(dispatcher, {**body, "messages": messages}, target)
    if value not in second.text:
        message = f"It did not report the tool's result, and said: {second.text[:80]!r}."
        raise GatewayError(message, _NO_TOOLS_HINT)
    return first


def _square_image(pixel: bytes, side: int = 64) -> ImageBlock:
    """Returns a PNG of one color."""
    header = struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)
    rows = zlib.compress((b"\0" + pixel * side) * side)
    png = b"\x89PNG\r\n\x1a\n"
    for chunk in (b"IHDR" + header, b"IDAT" + rows, b"IEND"):
        png += struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
    data = base64.b64encode(png).decode()
    return {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}}
