"""What only the Chat Completions route refuses, in Azure's words."""

from __future__ import annotations

from .model import Deployment, Refusal, Seen
from .openai_rules import check_function, check_length, openai_error

CHAT_FIELDS = set(
    """model messages max_tokens max_completion_tokens stream stream_options temperature top_p
    stop tools tool_choice parallel_tool_calls reasoning_effort response_format user seed n
    presence_penalty frequency_penalty logprobs top_logprobs logit_bias store metadata
    prompt_cache_key safety_identifier verbosity service_tier""".split()
)
_MESSAGE_FIELDS = set("role content name tool_calls tool_call_id refusal annotations".split())


def check_fields_for_model(body: dict, deployment: Deployment) -> None:
    """Refuses newer fields for a legacy model, and `max_tokens` for one that reasons."""
    for key in ("max_completion_tokens", "reasoning_effort", "prompt_cache_key", "store"):
        if deployment.legacy and key in body:
            detail = {
                "type": "extra_forbidden",
                "loc": ["body", key],
                "msg": "Extra inputs are not permitted",
            }
            raise Refusal(422, {"detail": [detail]})
    if deployment.reasons and "max_tokens" in body:
        raise openai_error(
            "Unsupported parameter: 'max_tokens' is not supported with this model. "
            "Use 'max_completion_tokens' instead.",
            "max_tokens",
            "unsupported_parameter",
        )


def check_effort_beside_tools(seen: Seen, deployment: Deployment) -> None:
    """Refuses a request that has both tools and a reasoning effort."""
    has_effort = seen.body.get("reasoning_effort") not in (None, "none")
    if deployment.reasons and seen.body.get("tools") and has_effort:
        raise openai_error(
            "Function tools with reasoning_effort are not supported "
            f"for {seen.deployment} in /v1/chat/completions. "
            "To use function tools, use /v1/responses or set reasoning_effort to 'none'.",
            "reasoning_effort",
        )


def check_array_lengths(body: dict) -> None:
    """Refuses too many tools or stop sequences."""
    for key, limit in (("tools", 128), ("stop", 4)):
        if isinstance(body.get(key), list) and len(body[key]) > limit:
            raise openai_error(
                f"Invalid '{key}': array too long. Expected an array with maximum length {limit}, "
                f"but got an array with length {len(body[key])} instead.",
                key,
                "array_above_max_length",
            )


def check_tools(body: dict) -> None:
    """Refuses any tool that is not a valid function."""
    for at, tool in enumerate(body.get("tools") or []):
        path = f"tools[{at}].function"
        if tool.get("type") != "function" or "function" not in tool:
            raise openai_error(f"Missing required parameter: '{path}'.", path)
        check_function(tool["function"], path)


def check_window(seen: Seen, deployment: Deployment) -> None:
    """Refuses a prompt that is larger than the context window."""
    if seen.tokens > deployment.window:
        raise openai_error(
            f"Input tokens exceed the configured limit of {deployment.window} tokens. "
            f"Your messages resulted in {seen.tokens} tokens. "
            "Please reduce the length of the messages.",
            "messages",
            "context_length_exceeded",
        )


def check_chat_history(messages: list[dict]) -> None:
    """Refuses bad messages, and calls that are not followed by their results."""
    unanswered = openai_error(
        "An assistant message with 'tool_calls' must be followed by tool messages "
        "responding to each 'tool_call_id'.",
        "messages",
    )
    waiting: set[str] = set()  # the ids of calls that have no result yet
    for at, message in enumerate(messages):
        _check_message(message, at)
        if message.get("role") == "tool":
            if message.get("tool_call_id") not in waiting:
                raise openai_error(
                    "Invalid parameter: messages with role 'tool' must be a response "
                    "to a preceeding message with 'tool_calls'."
                )
            waiting.remove(message["tool_call_id"])
        elif waiting:
            raise unanswered
        for index, call in enumerate(message.get("tool_calls") or []):
            path = f"messages[{at}].tool_calls[{index}]"
            check_length(call["id"], 40, f"{path}.id")
            check_length(call["function"]["name"], 64, f"{path}.function.name")
            waiting.add(call["id"])
    if waiting:
        raise unanswered


def _check_message(message: dict, at: int) -> None:
    role = message.get("role")
    content = message.get("content")
    unknown = set(message) - _MESSAGE_FIELDS
    if unknown:
        path = f"messages[{at}].{min(unknown)}"
        raise openai_error(f"Unknown parameter: '{path}'.", path, "unknown_parameter")
    if content is None and not message.get("tool_calls"):
        raise openai_error(
            "Invalid value for 'content': expected a string, got null.", f"messages.[{at}].content"
        )
    if not isinstance(content, list):
        return
    allowed = ("text", "image_url", "file") if role == "user" else ("text",)
    for part in content:
        kind = part.get("type")
        if kind not in allowed:
            raise openai_error(
                f"Invalid 'messages[{at}]'. '{kind}' is not allowed for role '{role}'.",
                f"messages[{at}]",
            )
