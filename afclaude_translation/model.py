"""The records that pass between a client's dialect and a deployment's. `shapes` has their parts."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, NamedTuple, NoReturn, Protocol

from .jsonutil import JSON, Output, try_decode
from .signatures import ReasoningCache
from .turns import TurnStore
from .usage import Report, Usage

if TYPE_CHECKING:
    from .shapes import (
        Dialect,
        Message,
        OutputFormat,
        Route,
        StopReason,
        StreamedBlock,
        Tool,
        ToolChoice,
        WebSearch,
    )

DIALECTS: tuple[Dialect, ...] = ("messages", "chat", "responses")
EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
_MAX_SESSION_LENGTH = 100


class WrittenOut(NamedTuple):
    """A request's body with the kept history that it names in place, so that is done only once."""

    original: JSON
    body: JSON
    raw: bytes


class ClientRequest(NamedTuple):
    """A client's request. It is never changed, since failover translates it again."""

    dialect: Route
    body: JSON
    raw: bytes
    headers: Mapping[str, str]  # names in lower case
    id: str
    created: int  # seconds since 1970
    reasoning_cache: ReasoningCache
    turn_store: TurnStore
    written_out: WrittenOut | None = None

    @property
    def model(self) -> str:
        """The model that the client asked for."""
        return str(self.body.get("model") or "")

    @property
    def stream(self) -> bool:
        """Whether the client wants a stream."""
        return self.body.get("stream") is True and self.dialect in DIALECTS

    @property
    def is_from_codex(self) -> bool:
        return is_codex(self.headers) and self.dialect == "responses"

    @property
    def is_from_claude_code(self) -> bool:
        return is_claude_code(self.headers) and self.dialect in ("messages", "count_tokens")

    @property
    def conversation(self) -> str:
        """The client's own name for the conversation, or "" if it gives none."""
        name = (
            self.headers.get("x-claude-code-session-id")
            or self.body.get("prompt_cache_key")
            or self.headers.get("session-id")
        )
        return str(name or "")

    @property
    def session(self) -> str:
        """The id of a Claude Code or Codex session. Unlike `conversation`, it is never content."""
        name = self.headers.get("x-claude-code-session-id") or self.headers.get("session-id", "")
        return name[:_MAX_SESSION_LENGTH]

    @property
    def agent(self) -> str:
        """The name of the subagent that asks, or "". It has a history and a cache of its own."""
        return self.headers.get("x-claude-code-agent-id") or self.headers.get("thread-id") or ""

    @property
    def is_main_thread(self) -> bool:
        """Whether it belongs to the part of a session that the person sees, and can resume.

        Codex makes a session of its own for each subagent, and even to write a title.
        """
        if not self.session or self.headers.get("x-claude-code-agent-id"):
            return False
        return self.codex_metadata.get("thread_source") in (None, "user")

    @property
    def codex_metadata(self) -> JSON:
        """What Codex says about the request in a header. It is empty for other clients."""
        return try_decode(self.headers.get("x-codex-turn-metadata") or "{}") or {}


def is_claude_code(headers: Mapping[str, str]) -> bool:
    """Returns whether a request's headers are Claude Code's."""
    return headers.get("user-agent", "").startswith("claude-cli/")


def is_codex(headers: Mapping[str, str]) -> bool:
    """Returns whether a request's headers are Codex's."""
    return headers.get("originator", "").lower().startswith("codex")


class NormalizedRequest(NamedTuple):
    """What a request asks for, in a form that belongs to no dialect."""

    system: list[str]
    messages: list[Message]
    tools: list[Tool]
    tool_choice: ToolChoice
    forced_tool: str  # its name, when the choice is "tool"
    parallel_tool_calls: bool
    max_tokens: int | None
    temperature: float | None
    top_p: float | None
    stop_sequences: list[str]
    effort: str | None
    wants_thinking: bool
    output_format: OutputFormat | None
    web_search: WebSearch | None
    extras: Output  # tuning that only some routes take, under the name that the client gave it

    @property
    def keeps_state(self) -> bool:
        """Whether the client sends blocks back. A plain question gets none that lack text."""
        return self.wants_thinking or bool(self.tools)


class BuildOptions(NamedTuple):
    """What building a deployment's request needs, beyond the request itself."""

    issuer: str
    stream: bool
    cache_key: str


class UpstreamRequest(NamedTuple):
    """A request in the deployment's dialect, before it is encoded."""

    route: Route
    body: JSON
    betas: tuple[str, ...] = ()
    needs_search: bool = False  # the client would take any answer for search results
    translated: bool = False
    can_compact: bool = False  # the client does that by itself if the request is too large


class Finish(NamedTuple):
    """How a response ended."""

    reason: StopReason
    stop_sequence: str | None
    usage: Usage
    explanation: str  # of a refusal
    is_declined: bool = False  # the model refused in words of its own, and no filter stopped it
    announced_call: bool = False  # the deployment gave a tool call as its reason to stop
    continues_turn: bool = False  # Codex is to ask again


class TextDelta(NamedTuple):
    """All that an event did, if it only added text."""

    field: str  # the key of the text in the event
    text: str
    add: Callable[[str], None]  # does what the same event would do with another text


class ResponseWriter(Protocol):
    """Writes a response in a client's dialect. Blocks come one after another."""

    events: list[Output | bytes]  # written and not yet taken; bytes are a finished frame

    def start(self, block: StreamedBlock) -> None:
        """Begins a block."""

    def delta(self, block: StreamedBlock, text: str) -> None:
        """Adds to the block's text, or to a tool call's arguments."""

    def stop(self, block: StreamedBlock, text: str, is_cut_off: bool) -> None:
        """Ends the block. `text` is all its deltas. A call that is cut off must not be runnable."""

    def finish(self, finish: Finish) -> None:
        """Ends the response."""

    def whole(self) -> Output:
        """Returns the finished response, for a client that wants no stream."""


class ResponseParser(Protocol):
    """Reads a deployment's response into a sequencer, and raises any error that it reports."""

    decided: bool  # the outcome is known, so the rest is not worth a long wait
    model: str
    report: Report

    def event(self, event: JSON) -> TextDelta | None:
        """Reads one event of a stream. It may say that the event only added text."""

    def end(self) -> None:
        """Reads the end of a stream."""

    def whole(self, body: JSON) -> None:
        """Reads a response that was not streamed."""


def assert_never(value: NoReturn) -> NoReturn:
    """Ends a chain of cases. mypy reports the call if the chain misses one."""
    raise AssertionError(f"unhandled case: {value!r}")
