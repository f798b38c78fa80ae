"""`doctor --deep`: a few tokens spent on what a coding agent needs of a model. Random values keep it from guessing."""

from __future__ import annotations

import base64
import random
import struct
import zlib

from afclaude_dialects import hub, signatures
from afclaude_dialects.data import JSON
from afclaude_dialects.errors import Fault

from . import questions
from .relay import Relay
from .settings import Target

_COLOURS = {"red": b"\xff\0\0", "green": b"\0\xc0\0", "blue": b"\0\0\xff", "yellow": b"\xff\xff\0"}
_SCHEMA = {"type": "object", "properties": {"key": {"type": "string"}}, "required": ["key"]}
_TOOL = {"name": "lookup", "description": "Returns the value that is stored under a key.", "input_schema": _SCHEMA}
_FOR_CHAT_ONLY = "Use another model for Claude Code and Codex. This one may still serve for questions."
_random = random.SystemRandom()


async def tools(relay: Relay, target: Target) -> str:
    await _tool_loop(relay, target, {})
    return "It called a tool in a stream, and used the result."


async def reasoning(relay: Relay, target: Target) -> str:
    first = await _tool_loop(relay, target, {"thinking": {"type": "adaptive"}, "output_config": {"effort": "high"}})
    signed = [signatures.of_block(block) for block in first["content"] if block["type"] in hub.THINKING]
    issuer = relay.known(target).issuer
    if not any(not signatures.is_ours(each) or signatures.unseal(issuer, each).keys() & {"encrypted", "echo"} for each in signed):
        return "It gave no reasoning to take back."
    if relay.has_noted(target, "earlier reasoning") or relay.has_noted(target, "reasoning_content"):
        return "It refuses its own reasoning, which is therefore left out."
    return "It took its own reasoning back."


async def image(relay: Relay, target: Target) -> str:
    colour = _random.choice(list(_COLOURS))
    picture = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": _square(_COLOURS[colour])}}
    question = hub.turn("user", [picture, hub.text("Which colour fills this image? Answer in one word.")])
    said = questions.text_of(await questions.ask(relay, {"max_tokens": 2000, "messages": [question]}, target))
    if colour not in said.lower():
        raise Fault(f"It was shown a {colour} image, and said: {said[:80]!r}.", "Use another model for work with images.")
    return "It named the colour of an image."


async def _tool_loop(relay: Relay, target: Target, options: JSON) -> JSON:
    key, value = f"k{_random.getrandbits(32):08x}", f"v{_random.getrandbits(48):012x}"
    turns = [hub.turn("user", [hub.text(f"Call the lookup tool with the key {key}, then tell me the value that it returned.")])]
    body = {"max_tokens": 4000, "tools": [_TOOL], **options}
    first = await questions.ask(relay, {**body, "messages": turns}, target)
    calls = [block for block in first["content"] if block["type"] == "tool_use"]
    if not calls or calls[0]["input"].get("key") != key:
        raise Fault(f"It did not call the tool as asked, and said: {questions.text_of(first)[:80]!r}.", _FOR_CHAT_ONLY)
    turns += [
        hub.turn("assistant", first["content"]),
        hub.turn("user", [hub.result(call["id"], [hub.text(value)]) for call in calls]),
    ]
    said = questions.text_of(await questions.ask(relay, {**body, "messages": turns}, target))
    if value not in said:
        raise Fault(f"It did not report the tool's result, and said: {said[:80]!r}.", _FOR_CHAT_ONLY)
    return first


def _square(pixel: bytes, side: int = 64) -> str:
    def chunk(kind: bytes, data: bytes) -> bytes:
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header, rows = struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0), zlib.compress((b"\0" + pixel * side) * side)
    return base64.b64encode(b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", rows) + chunk(b"IEND", b"")).decode()
