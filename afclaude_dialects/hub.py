"""The vocabulary between fronts and backs. It knows no dialect but Messages' content blocks.

A turn is `{"role": "user" | "assistant" | "system", "content": [block, ...]}`. Fronts hand over only these
blocks, already checked: text, image, document, tool_use, tool_result, thinking and redacted_thinking.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple, Protocol

from .data import JSON, as_text, object_in
from .errors import not_carried
from .signatures import Recall
from .usage import Usage

THINKING = ("thinking", "redacted_thinking")
EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
OPENAI_EXTRAS = "seed presence_penalty frequency_penalty logit_bias verbosity user safety_identifier service_tier".split()
EMPTY_MESSAGE = "(empty message)"  # without it, the model would go on with its last answer
UNPARSED = "__unparsedToolInput"  # how Claude Code records arguments that were not JSON


class Request(NamedTuple):
    """A client's request. Never mutated, since failover translates it again."""

    dialect: str  # messages, chat, responses, count_tokens or embeddings
    body: JSON
    raw: bytes
    headers: Mapping[str, str]
    id: str
    created: int
    recall: Recall

    @property
    def model(self) -> str:
        return str(self.body.get("model") or "")

    @property
    def stream(self) -> bool:
        return self.body.get("stream") is True and self.dialect not in ("count_tokens", "embeddings")

    @property
    def is_from_codex(self) -> bool:
        return self.dialect == "responses" and self.headers.get("originator", "").lower().startswith("codex")

    @property
    def conversation(self) -> str:
        named = (
            self.headers.get("x-claude-code-session-id") or self.body.get("prompt_cache_key") or self.headers.get("session-id")
        )
        return str(named or "")


class Prompt(NamedTuple):
    system: list[str]
    turns: list[JSON]
    tools: list[JSON]  # name, description, input_schema, strict
    choice: str  # auto, any, none or tool
    forced: str  # the tool's name, when the choice is "tool"
    parallel: bool
    max_tokens: int | None
    temperature: float | None
    top_p: float | None
    stops: list[str]
    effort: str | None
    thinking: bool  # the client wants to see it
    format: JSON | None  # name, schema and strict; with no schema, any JSON object
    search: JSON | None  # Messages' web search tool
    extras: JSON  # tuning that only some routes take, under the name that the client gave it

    @property
    def keeps_state(self) -> bool:
        """Whether the client replays blocks. A plain question is spared those that hold no text."""
        return self.thinking or bool(self.tools)


class Ending(NamedTuple):
    reason: str  # a Messages stop reason
    stop_sequence: str | None
    usage: Usage
    explanation: str


class Writer(Protocol):
    """A front's reply half. Blocks come one after another; a call's `arguments` are text, valid or not."""

    events: list[JSON]

    def start(self, block: JSON) -> None: ...
    def delta(self, block: JSON, piece: str) -> None: ...
    def stop(self, block: JSON) -> None: ...
    def finish(self, ending: Ending) -> None: ...
    def whole(self) -> JSON: ...


class Reader(Protocol):
    """A back's reply half. It feeds a sequencer, and raises the Fault that a reply reports."""

    decided: bool  # whatever else arrives is not worth a long wait
    model: str

    def event(self, event: JSON) -> None: ...
    def whole(self, body: JSON) -> None: ...
    def end(self) -> None: ...


def text(words: str) -> JSON:
    return {"type": "text", "text": words}


def turn(role: str, content: list[JSON]) -> JSON:
    return {"role": role, "content": content}


def call(call_id: str, name: str, arguments: str) -> JSON:
    parsed = object_in(arguments.strip() or "{}")
    given = {UNPARSED: {"raw": arguments, "len": len(arguments)}} if parsed is None else parsed
    return {"type": "tool_use", "id": call_id, "name": name, "input": given}


def result(call_id: str, content: list[JSON]) -> JSON:
    return {"type": "tool_result", "tool_use_id": call_id, "content": content}


def media(kind: str, url: str, **fields: object) -> JSON:
    found = re.match(r"data:([^;,]+)(?:;[^;,]*)*?;base64,", url[:200])
    if not found and url.startswith("data:"):
        raise not_carried("A data URL that is not base64", "Encode it as base64.")
    source = {"type": "base64", "media_type": found[1], "data": url[found.end() :]} if found else {"type": "url", "url": url}
    return {"type": kind, "source": source, **{key: value for key, value in fields.items() if value}}


def url_of(block: JSON) -> str:
    source = block["source"]
    return str(source["url"]) if source["type"] == "url" else f"data:{source['media_type']};base64,{source['data']}"


def text_in(blocks: list[JSON]) -> str:
    return "\n\n".join([block["text"] for block in blocks if block["type"] == "text"])


def media_in(blocks: list[JSON]) -> list[JSON]:
    return [block for block in blocks if block["type"] in ("image", "document")]


def result_content(block: JSON) -> list[JSON]:
    """A tool result for a dialect that has no error flag, and in which an empty one reads as a fault."""
    content = block["content"] or [text("(no output)")]
    return [text("The tool call failed."), *content] if block.get("is_error") else content


def format_in_words(schema: object) -> str:
    """For a deployment that cannot enforce a format."""
    return "Answer with one JSON object and nothing else." + (
        f" It must match this JSON Schema: {as_text(schema)}" if schema else ""
    )


def check_hosted(hosted: list[str], others: bool, forced: bool, notes: list[str]) -> None:
    """A hosted tool that cannot be carried may go missing only from a request that does not depend on it."""
    if hosted and (forced or not others):
        raise not_carried(f"The hosted tool '{hosted[0]}'", "Use a deployment that offers it.")
    notes.extend(f"left out the hosted tool '{name}'" for name in hosted)
