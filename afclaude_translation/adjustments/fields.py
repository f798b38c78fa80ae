"""What afclaude knows about the fields of a request, in whichever dialect."""

from __future__ import annotations

import enum
from collections.abc import Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ..shapes import Route


class Kind(enum.Enum):
    """How readily a field may be left out. One that the table lacks is `UNFAMILIAR`."""

    ESSENTIAL = enum.auto()  # never: its refusal reaches the client
    ONLY_IF_NAMED = enum.auto()  # by a refusal, or by a candidate that is written for it
    ESTABLISHED = enum.auto()
    TUNING = enum.auto()
    UNFAMILIAR = enum.auto()  # sampling settings too; an experiment tries these first


_NAMES_BY_KIND = {
    # Without one of these, the answer would be to another question, or be made in another place.
    Kind.ESSENTIAL: """
        model messages input system instructions tools tool_choice content role type text name
        arguments function tool_calls tool_call_id call_id output input_schema parameters source
        image_url file file_data file_url file_id n previous_response_id conversation background
        prompt logprobs top_logprobs audio modalities dimensions encoding_format web_search_options
        mcp_servers container filters allowed_domains blocked_domains data_sources stop_sequences
        inference_geo thread""",
    Kind.ONLY_IF_NAMED: """
        stream stop include user safety_identifier thinking reasoning reasoning_effort effort
        output_config output_format response_format format budget_tokens functions function_call
        description id tool_use_id is_error signature data encrypted_content reasoning_content
        refusal namespace title context citations mode max_tokens max_completion_tokens
        max_output_tokens""",
    Kind.ESTABLISHED: """
        parallel_tool_calls disable_parallel_tool_use cache_control context_management truncation
        max_tool_calls defer_loading strict client_metadata status phase annotations detail""",
    Kind.TUNING: """
        prompt_cache_key prompt_cache_retention stream_options service_tier verbosity summary
        display store metadata""",
}
_KINDS = {name: kind for kind, names in _NAMES_BY_KIND.items() for name in names.split()}
_TRANSLATED = """
    temperature top_p top_k presence_penalty frequency_penalty seed logit_bias safeguards
""".split()
CONTENT = ("messages", "input", "system", "instructions")
OPTION_OBJECTS = ("thinking", "output_config", "reasoning", "text", "tool_choice")
OUTPUT_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
OTHER_LIMIT_NAME = {"max_tokens": "max_completion_tokens", "max_completion_tokens": "max_tokens"}
# The fields that Claude accepts only together with a beta flag of that family.
BY_BETA = {
    "context-management": "context_management",
    "dangerous-tool-use": "safeguards",
    "prompt-caching-scope": "system.*.cache_control.scope",
    "thinking-display": "thinking.display",
    "advanced-tool-use": "tools.*.defer_loading",
    "fast-mode": "speed",
    "task-budgets": "output_config.task_budget",
}
# Types of tools and items in a Responses request that few hosts but OpenAI's know.
RESPONSES_EXTENSIONS = (
    "namespace",
    "custom",
    "custom_tool_call",
    "tool_search",
    "additional_tools",
    "agent_message",
)


def kind_of(field: str) -> Kind:
    """Returns how readily a field may be left out."""
    return _KINDS.get(field, Kind.UNFAMILIAR)


def untranslated(body: Mapping[str, object]) -> list[str]:
    """Returns a request's top-level fields that no translation knows."""
    unfamiliar = [name for name in body if kind_of(name) is Kind.UNFAMILIAR]
    return [name for name in unfamiliar if name not in _TRANSLATED and body[name] is not None]


def is_openai(route: Route) -> bool:
    """Returns whether a route is one of OpenAI's two conversation APIs."""
    return route == "chat" or route == "responses"


def effort_path(route: Route) -> str:
    """Returns the path at which a route takes the reasoning effort."""
    if route == "chat":
        return "reasoning_effort"
    return "reasoning.effort" if route == "responses" else "output_config.effort"


def format_path(route: Route) -> str:
    """Returns the path at which a route takes the output format."""
    if route == "chat":
        return "response_format"
    return "text.format" if route == "responses" else "output_config.format"
