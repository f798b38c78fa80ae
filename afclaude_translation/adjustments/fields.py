"""What afclaude knows about the fields of a request, in whichever dialect."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ..shapes import Route

# Without one of these the answer would be to another question, so their refusal reaches the client.
ESSENTIAL = frozenset(
    """
    model messages input system instructions tools tool_choice content role type text name
    arguments function tool_calls tool_call_id call_id output input_schema parameters source
    image_url file file_data file_url file_id n previous_response_id conversation background prompt
    logprobs top_logprobs audio modalities dimensions encoding_format web_search_options mcp_servers
    container filters allowed_domains blocked_domains data_sources stop_sequences
    """.split()
)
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
