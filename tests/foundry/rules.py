"""What each route refuses, in Azure's words."""

from __future__ import annotations

import re

from .model import Deployment, Refusal, Seen

BETAS = set(
    """claude-code-20250219 interleaved-thinking-2025-05-14 context-management-2025-06-27 web-search-2025-03-05
    thinking-token-count-2026-05-13 advanced-tool-use-2025-11-20 effort-2025-11-24 per-turn-control-2026-07-01
    mid-conversation-tool-changes-2026-07-01 fine-grained-tool-streaming-2025-05-14 context-1m-2025-08-07
    structured-outputs-2025-11-13""".split()
)
MESSAGES_FIELDS = set(
    """model messages max_tokens system metadata stop_sequences stream temperature top_k top_p tools tool_choice
    thinking service_tier output_config cache_control""".split()
)
CHAT_FIELDS = set(
    """model messages max_tokens max_completion_tokens stream stream_options temperature top_p stop tools tool_choice
    parallel_tool_calls reasoning_effort response_format user seed n presence_penalty frequency_penalty logprobs
    top_logprobs logit_bias store metadata prompt_cache_key safety_identifier verbosity service_tier""".split()
)
RESPONSES_FIELDS = set(
    """model input instructions max_output_tokens stream stream_options temperature top_p tools tool_choice
    parallel_tool_calls reasoning include store text user metadata prompt_cache_key prompt_cache_retention
    safety_identifier truncation previous_response_id service_tier max_tool_calls background client_metadata""".split()
)
EFFORTS = ("none", "low", "medium", "high", "xhigh")
NAME = re.compile(r"^[a-zA-Z0-9_-]+$")


def claude_error(message: str) -> Refusal:
    error = {"type": "invalid_request_error", "message": message}
    return Refusal(400, {"type": "error", "error": error, "request_id": "req_sim"})


def openai_error(message: str, param: str | None = None, code: str | None = None) -> Refusal:
    return Refusal(
        400,
        {
            "error": {
                "message": message,
                "type": "invalid_request_error",
                "param": param,
                "code": code,
            }
        },
    )


def blocks(content: object) -> list[dict]:
    return content if isinstance(content, list) else [{"type": "text", "text": content}]


def check_messages(seen: Seen, deployment: Deployment, seal: str, counting: bool = False) -> None:
    body = seen.body
    if "anthropic-version" not in seen.headers:
        raise claude_error("anthropic-version: header is required")
    betas = [
        beta.strip() for beta in seen.headers.get("anthropic-beta", "").split(",") if beta.strip()
    ]
    if unknown := [beta for beta in betas if beta not in BETAS]:
        raise claude_error(
            f"Unexpected value(s) {', '.join(f'`{beta}`' for beta in unknown)} for the `anthropic-beta` header. "
            "Please consult our documentation at platform.claude.com/docs or try again without the header."
        )
    allowed = MESSAGES_FIELDS | (
        {"context_management"} if "context-management-2025-06-27" in betas else set()
    )
    for key in body:
        if key not in allowed:
            raise claude_error(f"{key}: Extra inputs are not permitted")
    if not counting and not isinstance(body.get("max_tokens"), int):
        raise claude_error("max_tokens: Field required")
    if not body.get("messages"):
        raise claude_error("messages: at least one message is required")
    if not 0 <= body.get("temperature", 1) <= 1:
        raise claude_error("temperature: range: 0..1")
    thinking = (body.get("thinking") or {}).get("type")
    if thinking == "adaptive" and deployment.legacy:
        raise claude_error("adaptive thinking is not supported on this model")
    if thinking == "enabled" and not deployment.legacy:
        raise claude_error(
            '"thinking.type.enabled" is not supported for this model. '
            'Use "thinking.type.adaptive" and "output_config.effort" to control thinking behavior.'
        )
    if (
        thinking == "enabled"
        and not counting
        and body["thinking"].get("budget_tokens", 0) >= body["max_tokens"]
    ):
        raise claude_error("`max_tokens` must be greater than `thinking.budget_tokens`.")
    for at, block in enumerate(blocks(body.get("system", []))):
        if "scope" in (block.get("cache_control") or {}):
            raise claude_error(
                f"system.{at}.cache_control.ephemeral.scope: Extra inputs are not permitted"
            )
    if (count := seen.flat.count('"cache_control": {')) > 4:
        raise claude_error(
            f"A maximum of 4 blocks with cache_control may be provided. Found {count}."
        )
    for at, tool in enumerate(body.get("tools") or []):
        if tool.get("type", "custom") != "custom":
            continue
        if deployment.legacy and "defer_loading" in tool:
            raise claude_error(f"tools.{at}.custom.defer_loading: Extra inputs are not permitted")
        if not NAME.match(tool.get("name", "")) or len(tool["name"]) > 128:
            raise claude_error(
                f"tools.{at}.custom.name: String should match pattern '^[a-zA-Z0-9_-]{{1,128}}$'"
            )
        if (tool.get("input_schema") or {}).get("type") != "object":
            raise claude_error(f"tools.{at}.custom.input_schema.type: Field required")
    check_claude_history(body["messages"], deployment, seal)
    if not counting and seen.tokens > deployment.window:
        raise claude_error(
            f"prompt is too long: {seen.tokens} tokens > {deployment.window} maximum"
        )


def check_claude_history(messages: list[dict], deployment: Deployment, seal: str) -> None:
    waiting: set[str] = set()
    for at, message in enumerate(messages):
        role = message.get("role")
        if role == "system" and at == 0:
            raise claude_error(
                "messages.0: use the top-level 'system' parameter for the initial system prompt"
            )
        if role == "system" and deployment.legacy:
            raise claude_error("role 'system' is not supported on this model")
        if role == "system":
            continue
        if role not in ("user", "assistant"):
            raise claude_error(
                f'messages: Unexpected role "{role}". Allowed roles are "user" or "assistant"'
            )
        if not message.get("content"):
            raise claude_error(f"messages.{at}: all messages must have non-empty content")
        asked = set()
        for index, block in enumerate(blocks(message["content"])):
            kind, path = block.get("type"), f"messages.{at}.content.{index}"
            if kind == "tool_result":
                if block.get("tool_use_id") not in waiting:
                    raise claude_error(
                        f"{path}: unexpected `tool_use_id` found in `tool_result` blocks"
                    )
                waiting.remove(block["tool_use_id"])
            elif waiting and not (role == "assistant" and messages[at - 1]["role"] == "assistant"):
                raise claude_error(
                    f"messages.{at - 1}: `tool_use` ids were found without `tool_result` blocks immediately after"
                )
            if kind == "text" and not block.get("text"):
                raise claude_error("messages: text content blocks must be non-empty")
            if kind == "thinking" and not str(block.get("signature")).startswith(seal):
                raise claude_error(f"{path}: Invalid `signature` in `thinking` block")
            if kind == "redacted_thinking" and not str(block.get("data")).startswith(seal):
                raise claude_error(f"{path}: Invalid `data` in `redacted_thinking` block")
            if kind == "tool_use":
                if not NAME.match(block.get("id", "")):
                    raise claude_error(
                        f"{path}.tool_use.id: String should match pattern '^[a-zA-Z0-9_-]+$'"
                    )
                if not isinstance(block.get("input"), dict):
                    raise claude_error(f"{path}.tool_use.input: Input should be a valid dictionary")
                asked.add(block["id"])
            if kind in ("image_url", "input_text", "output_text", "input_image"):
                raise claude_error(
                    f"{path}: Input tag '{kind}' found using 'type' does not match any of the expected tags"
                )
        waiting |= asked


def check_length(value: object, limit: int, path: str) -> None:
    if isinstance(value, str) and len(value) > limit:
        raise openai_error(
            f"Invalid '{path}': string too long. Expected a string with maximum length {limit}, "
            f"but got a string with length {len(value)} instead.",
            path,
            "string_above_max_length",
        )


def check_function(function: dict, path: str) -> None:
    name, schema = (
        function.get("name", ""),
        function.get("parameters") or {"type": "object", "properties": {}},
    )
    check_length(name, 64, f"{path}.name")
    if not NAME.match(name):
        raise openai_error(
            f"Invalid '{path}.name': string does not match pattern.",
            f"{path}.name",
            "invalid_value",
        )

    def refuse(why: str) -> Refusal:
        return openai_error(
            f"Invalid schema for function '{name}': {why}",
            f"{path}.parameters",
            "invalid_function_parameters",
        )

    if schema.get("type") != "object" or {"oneOf", "anyOf", "allOf", "enum", "const", "not"} & set(
        schema
    ):
        raise refuse(
            "schema must have type 'object' and not have 'oneOf'/'anyOf'/'allOf'/'enum'/'const'/'not' at the top level."
        )
    if "properties" not in schema:
        raise refuse("In context=(), object schema missing properties.")
    todo = [schema]
    while todo:
        node = todo.pop()
        if not isinstance(node, dict):
            continue
        if node.get("type") == "array" and "items" not in node:
            raise refuse("In context=('properties',), array schema missing items.")
        if isinstance(node.get("pattern"), str):
            try:
                re.compile(node["pattern"])
            except re.error:
                raise refuse(f"{node['pattern']!r} is not a 'regex'.") from None
        todo += [
            *node.get("properties", {}).values(),
            *node.get("$defs", {}).values(),
            node.get("items"),
        ]
        todo += [*node.get("anyOf", []), *node.get("oneOf", []), *node.get("allOf", [])]


def check_common(seen: Seen, deployment: Deployment, fields: set[str]) -> None:
    """What Chat Completions and Responses both refuse."""
    body = seen.body
    for key in body:
        if key not in fields:
            raise openai_error(f"Unknown parameter: '{key}'.", key, "unknown_parameter")
    for key in ("user", "prompt_cache_key"):
        check_length(body.get(key), 64, key)
    if deployment.reasons:
        for key in ("temperature", "top_p", "stop"):
            if body.get(key) not in (None, 1):
                raise openai_error(
                    f"Unsupported parameter: '{key}' is not supported with this model.", key
                )
    if (limit := seen.output_limit or 0) > deployment.output_cap:
        raise openai_error(
            f"max_tokens is too large: {limit}. This model supports at most {deployment.output_cap} "
            f"completion tokens, whereas you provided {limit}.",
            "max_tokens",
            "invalid_value",
        )
    if "tool_choice" in body and seen.route == "chat" and not body.get("tools"):
        raise openai_error(
            "Invalid value for 'tool_choice': 'tool_choice' is only allowed when 'tools' are specified.",
            "tool_choice",
        )


def check_effort(effort: object, deployment: Deployment, param: str) -> None:
    if effort is not None and not deployment.reasons:
        raise openai_error(
            f"Unsupported parameter: '{param}' is not supported with this model.",
            param,
            "unsupported_parameter",
        )
    if effort is not None and effort not in EFFORTS:
        raise openai_error(
            f"Unsupported value: '{param}' does not support '{effort}' with this model. "
            "Supported values are: 'none', 'low', 'medium', 'high', and 'xhigh'.",
            param,
            "unsupported_value",
        )


def check_chat(seen: Seen, deployment: Deployment, seal: str) -> None:
    body, tools = seen.body, seen.body.get("tools") or []
    if deployment.legacy:
        for key in ("max_completion_tokens", "reasoning_effort", "prompt_cache_key", "store"):
            if key in body:
                detail = {
                    "type": "extra_forbidden",
                    "loc": ["body", key],
                    "msg": "Extra inputs are not permitted",
                }
                raise Refusal(422, {"detail": [detail]})
    if deployment.reasons and "max_tokens" in body:
        raise openai_error(
            "Unsupported parameter: 'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead.",
            "max_tokens",
            "unsupported_parameter",
        )
    check_common(seen, deployment, CHAT_FIELDS)
    check_effort(body.get("reasoning_effort"), deployment, "reasoning_effort")
    if deployment.reasons and tools and body.get("reasoning_effort") not in (None, "none"):
        raise openai_error(
            f"Function tools with reasoning_effort are not supported for {seen.deployment} in /v1/chat/completions. "
            "To use function tools, use /v1/responses or set reasoning_effort to 'none'.",
            "reasoning_effort",
        )
    for key, limit in (("tools", 128), ("stop", 4)):
        if isinstance(body.get(key), list) and len(body[key]) > limit:
            raise openai_error(
                f"Invalid '{key}': array too long. Expected an array with maximum length {limit}, "
                f"but got an array with length {len(body[key])} instead.",
                key,
                "array_above_max_length",
            )
    for at, tool in enumerate(tools):
        if tool.get("type") != "function" or "function" not in tool:
            raise openai_error(
                f"Missing required parameter: 'tools[{at}].function'.", f"tools[{at}].function"
            )
        check_function(tool["function"], f"tools[{at}].function")
    check_chat_history(body.get("messages") or [])
    if seen.tokens > deployment.window:
        raise openai_error(
            f"Input tokens exceed the configured limit of {deployment.window} tokens. "
            f"Your messages resulted in {seen.tokens} tokens. Please reduce the length of the messages.",
            "messages",
            "context_length_exceeded",
        )


def check_chat_history(messages: list[dict]) -> None:
    unanswered = openai_error(
        "An assistant message with 'tool_calls' must be followed by tool messages responding to each 'tool_call_id'.",
        "messages",
    )
    waiting: set[str] = set()
    for at, message in enumerate(messages):
        role, content = message.get("role"), message.get("content")
        if extra := set(message) - {
            "role",
            "content",
            "name",
            "tool_calls",
            "tool_call_id",
            "refusal",
            "annotations",
        }:
            raise openai_error(
                f"Unknown parameter: 'messages[{at}].{min(extra)}'.",
                f"messages[{at}].{min(extra)}",
                "unknown_parameter",
            )
        if content is None and not message.get("tool_calls"):
            raise openai_error(
                "Invalid value for 'content': expected a string, got null.",
                f"messages.[{at}].content",
            )
        for part in content if isinstance(content, list) else []:
            if part.get("type") not in (
                ("text", "image_url", "file") if role == "user" else ("text",)
            ):
                raise openai_error(
                    f"Invalid 'messages[{at}]'. '{part.get('type')}' is not allowed for role '{role}'.",
                    f"messages[{at}]",
                )
        if role == "tool":
            if message.get("tool_call_id") not in waiting:
                raise openai_error(
                    "Invalid parameter: messages with role 'tool' must be a response to a preceeding message with 'tool_calls'."
                )
            waiting.remove(message["tool_call_id"])
        elif waiting:
            raise unanswered
        for index, call in enumerate(message.get("tool_calls") or []):
            check_length(call["id"], 40, f"messages[{at}].tool_calls[{index}].id")
            check_length(
                call["function"]["name"], 64, f"messages[{at}].tool_calls[{index}].function.name"
            )
            waiting.add(call["id"])
    if waiting:
        raise unanswered


def check_responses(seen: Seen, deployment: Deployment, seal: str) -> None:
    body = seen.body
    check_common(seen, deployment, RESPONSES_FIELDS)
    check_effort((body.get("reasoning") or {}).get("effort"), deployment, "reasoning.effort")
    if "reasoning.encrypted_content" in (body.get("include") or []) and not deployment.reasons:
        raise openai_error("Encrypted content is not supported with this model.", "include")
    if (limit := body.get("max_output_tokens")) is not None and limit < 16:
        raise openai_error(
            f"Invalid 'max_output_tokens': integer below minimum value. Expected a value >= 16, but got {limit} instead.",
            "max_output_tokens",
        )
    for at, tool in enumerate(body.get("tools") or []):
        if tool.get("type") == "function":
            check_function(tool, f"tools[{at}]")
        elif tool.get("type") == "namespace" and not tool.get("description"):
            raise openai_error(
                f"Invalid 'tools[{at}].description': empty string.",
                f"tools[{at}].description",
                "empty_string",
            )
        elif tool.get("type") not in (
            "namespace",
            "custom",
            "web_search",
            "web_search_preview",
            "tool_search",
        ):
            raise openai_error(
                f"Invalid value: '{tool.get('type')}'.", f"tools[{at}].type", "invalid_value"
            )
    waiting: set[str] = set()
    for at, item in enumerate(seen.history):
        kind, path = item.get("type", "message"), f"input[{at}]"
        check_length(item.get("call_id"), 64, f"{path}.call_id")
        if kind == "message":
            wanted = (
                ("output_text", "refusal")
                if item.get("role") == "assistant"
                else ("input_text", "input_image", "input_file")
            )
            for part in item["content"] if isinstance(item.get("content"), list) else []:
                if part.get("type") not in wanted:
                    raise openai_error(
                        f"Invalid value: '{part.get('type')}'. Supported values are: {wanted}.",
                        f"{path}.content[0]",
                        "invalid_value",
                    )
        elif kind in ("function_call", "custom_tool_call"):
            check_length(item.get("name"), 64, f"{path}.name")
            waiting.add(item["call_id"])
        elif kind in ("function_call_output", "custom_tool_call_output"):
            if item.get("call_id") not in waiting:
                raise openai_error(
                    f"No tool call found for function call output with call_id {item.get('call_id')}.",
                    "input",
                )
            waiting.remove(item["call_id"])
        elif kind == "reasoning":
            if "summary" not in item:
                raise openai_error(
                    f"Missing required parameter: '{path}.summary'.", f"{path}.summary"
                )
            if "status" in item:
                raise openai_error(
                    f"Unknown parameter: '{path}.status'.", f"{path}.status", "unknown_parameter"
                )
            if not item.get("encrypted_content"):
                raise openai_error(
                    f"Item with id '{item.get('id')}' not found. Items are not persisted when `store` is set to false.",
                    "input",
                )
            if not item["encrypted_content"].startswith(seal):
                raise openai_error(
                    "The encrypted content gAAA...AAAA could not be verified.",
                    None,
                    "invalid_encrypted_content",
                )
    if waiting:
        raise openai_error(f"No tool output found for function call {min(waiting)}.", "input")
