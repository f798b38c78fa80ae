"""What only the Responses route refuses, in Azure's words."""

from __future__ import annotations

from .model import Deployment
from .openai_rules import check_function, check_length, openai_error

RESPONSES_FIELDS = set(
    """model input instructions max_output_tokens stream stream_options temperature top_p tools
    tool_choice parallel_tool_calls reasoning include store text user metadata prompt_cache_key
    prompt_cache_retention safety_identifier truncation previous_response_id service_tier
    max_tool_calls background client_metadata""".split()
)
_OTHER_TOOLS = ("namespace", "custom", "web_search", "web_search_preview", "tool_search")


def check_options(body: dict, deployment: Deployment) -> None:
    """Refuses encrypted reasoning from a model that has none, and a tiny output limit."""
    included = body.get("include") or []
    if "reasoning.encrypted_content" in included and not deployment.reasons:
        raise openai_error("Encrypted content is not supported with this model.", "include")
    limit = body.get("max_output_tokens")
    if limit is not None and limit < 16:
        raise openai_error(
            "Invalid 'max_output_tokens': integer below minimum value. "
            f"Expected a value >= 16, but got {limit} instead.",
            "max_output_tokens",
        )


def check_tools(body: dict) -> None:
    """Refuses a bad function, a namespace without a description, and an unknown kind of tool."""
    for at, tool in enumerate(body.get("tools") or []):
        kind = tool.get("type")
        if kind == "function":
            check_function(tool, f"tools[{at}]")
        elif kind == "namespace" and not tool.get("description"):
            path = f"tools[{at}].description"
            raise openai_error(f"Invalid '{path}': empty string.", path, "empty_string")
        elif kind not in _OTHER_TOOLS:
            raise openai_error(f"Invalid value: '{kind}'.", f"tools[{at}].type", "invalid_value")


def check_history(items: list[dict], seal: str) -> None:
    """Refuses bad input items, and calls and outputs that do not pair up."""
    waiting: set[str] = set()  # the ids of calls that have no output yet
    for at, item in enumerate(items):
        kind = item.get("type", "message")
        call_id = item.get("call_id")
        path = f"input[{at}]"
        check_length(call_id, 64, f"{path}.call_id")
        if kind == "message":
            _check_message(item, path)
        elif kind in ("function_call", "custom_tool_call"):
            check_length(item.get("name"), 64, f"{path}.name")
            waiting.add(item["call_id"])
        elif kind in ("function_call_output", "custom_tool_call_output"):
            if call_id not in waiting:
                raise openai_error(
                    f"No tool call found for function call output with call_id {call_id}.", "input"
                )
            waiting.remove(call_id)
        elif kind == "reasoning":
            _check_reasoning(item, path, seal)
    if waiting:
        raise openai_error(f"No tool output found for function call {min(waiting)}.", "input")


def _check_message(item: dict, path: str) -> None:
    if not isinstance(item.get("content"), list):
        return
    if item.get("role") == "assistant":
        allowed = ("output_text", "refusal")
    else:
        allowed = ("input_text", "input_image", "input_file")
    for part in item["content"]:
        if part.get("type") not in allowed:
            raise openai_error(
                f"Invalid value: '{part.get('type')}'. Supported values are: {allowed}.",
                f"{path}.content[0]",
                "invalid_value",
            )


def _check_reasoning(item: dict, path: str, seal: str) -> None:
    if "summary" not in item:
        raise openai_error(f"Missing required parameter: '{path}.summary'.", f"{path}.summary")
    if "status" in item:
        raise openai_error(
            f"Unknown parameter: '{path}.status'.", f"{path}.status", "unknown_parameter"
        )
    if not item.get("encrypted_content"):
        raise openai_error(
            f"Item with id '{item.get('id')}' not found. "
            "Items are not persisted when `store` is set to false.",
            "input",
        )
    if not item["encrypted_content"].startswith(seal):
        raise openai_error(
            "The encrypted content gAAA...AAAA could not be verified.",
            None,
            "invalid_encrypted_content",
        )
