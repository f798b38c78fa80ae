"""The shapes of the dictionaries that pass between the translators.

Only the type checker imports this module, so it costs nothing at run time. The normalized form
follows Anthropic's content blocks. Narrow a block with `block["type"] == "text"`: mypy checks that
comparison, but sees no mistake inside `.get()` or `in (...)`.
"""

from __future__ import annotations

from typing import Literal, TypedDict, Union

from .jsonutil import JSON

# The APIs that can be translated into one another, and every API that can be called.
Dialect = Literal["messages", "chat", "responses"]
Route = Literal["messages", "chat", "responses", "count_tokens", "embeddings"]

Role = Literal["user", "assistant", "system"]
ToolChoice = Literal["auto", "any", "none", "tool"]
StopReason = Literal["end_turn", "tool_use", "stop_sequence", "max_tokens", "refusal"]


# The content of a request.


class Base64Source(TypedDict):
    type: Literal["base64"]
    media_type: str
    data: str


class UrlSource(TypedDict):
    type: Literal["url"]
    url: str


Source = Union[Base64Source, UrlSource]


class TextBlock(TypedDict):
    type: Literal["text"]
    text: str


class _ImageOptions(TypedDict, total=False):
    detail: str


class ImageBlock(_ImageOptions):
    type: Literal["image"]
    source: Source


class _DocumentOptions(TypedDict, total=False):
    title: str


class DocumentBlock(_DocumentOptions):
    type: Literal["document"]
    source: Source


Attachment = Union[ImageBlock, DocumentBlock]
ContentBlock = Union[TextBlock, ImageBlock, DocumentBlock]  # what a user or a tool can say


class ToolUseBlock(TypedDict):
    type: Literal["tool_use"]
    id: str
    name: str
    input: dict[str, object]


class _ToolResultOptions(TypedDict, total=False):
    is_error: bool


class ToolResultBlock(_ToolResultOptions):
    type: Literal["tool_result"]
    tool_use_id: str
    content: list[ContentBlock]


class ThinkingBlock(TypedDict):
    type: Literal["thinking"]
    thinking: str
    signature: str


class RedactedThinkingBlock(TypedDict):
    type: Literal["redacted_thinking"]
    data: str


ReasoningBlock = Union[ThinkingBlock, RedactedThinkingBlock]
Block = Union[ContentBlock, ToolUseBlock, ToolResultBlock, ReasoningBlock]


class Message(TypedDict):
    role: Role
    content: list[Block]


# The options of a request.


class Tool(TypedDict):
    name: str
    description: str
    input_schema: JSON
    strict: bool


class OutputFormat(TypedDict):
    name: str
    schema: JSON | None  # None asks for any JSON object
    strict: bool
    description: str


class WebSearch(TypedDict):
    name: str
    max_uses: int | None
    allowed_domains: list[str]
    blocked_domains: list[str]
    user_location: JSON | None


# The blocks of a response while it is streamed. Their text or arguments arrive apart, as deltas.


class StreamedText(TypedDict):
    type: Literal["text"]


class StreamedThinking(TypedDict):
    type: Literal["thinking"]
    signature: str


class StreamedToolUse(TypedDict):
    type: Literal["tool_use"]
    id: str
    name: str


class StreamedSearch(TypedDict):
    type: Literal["server_tool_use"]
    id: str
    name: str


class SearchResult(TypedDict):
    type: Literal["web_search_result"]
    url: str
    title: str
    encrypted_content: str
    page_age: None


class SearchError(TypedDict):
    type: Literal["web_search_tool_result_error"]
    error_code: str


class SearchResultsBlock(TypedDict):
    type: Literal["web_search_tool_result"]
    tool_use_id: str
    content: list[SearchResult] | SearchError


StreamedBlock = Union[
    StreamedText,
    StreamedThinking,
    RedactedThinkingBlock,
    StreamedToolUse,
    StreamedSearch,
    SearchResultsBlock,
]


# What an adjustment does. These strings are stored on disk, so none may be renamed.
Action = Literal[
    "drop",
    "drop_beside",
    "drop_item",
    "beta",
    "rename",
    "cap",
    "floor",
    "quota",
    "efforts",
    "effort_with_tools",
    "thinking",
    "default_thinking",
    "shorten",
    "format_in_words",
    "enforce_within",
    "whole_history",
    "fewer_tools",
    "tool_type",
    "tool_choice_in_words",
    "schema_keyword",
    "plain_tools",
    "tools_on_responses",
    "call_ids",
    "system_as_user",
    "developer_as_system",
    "answer_tools",
    "end_with_user",
    "mend_history",
    "no_reasoning",
    "latest_reasoning",
    "reasoning_placeholder",
    "no_item_ids",
    "no_compaction",
    "no_encrypted_messages",
    "complete_items",
    "outputs_as_messages",
    "server_tools_as_text",
    "truncate_arguments",
    "truncate_result",
    "attachments",
    "bad_image",
]
