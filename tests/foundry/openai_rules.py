"""What Chat Completions and Responses both refuse, in Azure's words."""

from __future__ import annotations

import re

from .model import NAME, Deployment, Refusal, Seen

EFFORTS = ("none", "low", "medium", "high", "xhigh")
_NOT_AT_THE_TOP = {"oneOf", "anyOf", "allOf", "enum", "const", "not"}


def openai_error(message: str, param: str | None = None, code: str | None = None) -> Refusal:
    """Returns a 400 in OpenAI's envelope."""
    error = {"message": message, "type": "invalid_request_error", "param": param, "code": code}
    return Refusal(400, {"error": error})


def check_length(value: object, limit: int, path: str) -> None:
    """Refuses a string that is longer than the limit."""
    if isinstance(value, str) and len(value) > limit:
        raise openai_error(
            f"Invalid '{path}': string too long. Expected a string with maximum length {limit}, "
            f"but got a string with length {len(value)} instead.",
            path,
            "string_above_max_length",
        )


def check_function(function: dict, path: str) -> None:
    """Refuses a function tool with a bad name or schema."""
    name = function.get("name", "")
    check_length(name, 64, f"{path}.name")
    if not NAME.match(name):
        raise openai_error(
            f"Invalid '{path}.name': string does not match pattern.",
            f"{path}.name",
            "invalid_value",
        )
    schema = function.get("parameters") or {"type": "object", "properties": {}}
    problem = _find_schema_problem(schema)
    if problem:
        raise openai_error(
            f"Invalid schema for function '{name}': {problem}",
            f"{path}.parameters",
            "invalid_function_parameters",
        )


def _find_schema_problem(schema: dict) -> str | None:
    if schema.get("type") != "object" or _NOT_AT_THE_TOP & set(schema):
        return (
            "schema must have type 'object' and not have "
            "'oneOf'/'anyOf'/'allOf'/'enum'/'const'/'not' at the top level."
        )
    if "properties" not in schema:
        return "In context=(), object schema missing properties."
    todo = [schema]
    while todo:
        node = todo.pop()
        if not isinstance(node, dict):
            continue
        if node.get("type") == "array" and "items" not in node:
            return "In context=('properties',), array schema missing items."
        if isinstance(node.get("pattern"), str):
            try:
                re.compile(node["pattern"])
            except re.error:
                return f"{node['pattern']!r} is not a 'regex'."
        todo += node.get("properties", {}).values()
        todo += node.get("$defs", {}).values()
        todo.append(node.get("items"))
        for keyword in ("anyOf", "oneOf", "allOf"):
            todo += node.get(keyword, [])
    return None


def check_common(seen: Seen, deployment: Deployment, fields: set[str]) -> None:
    """Refuses top-level fields that are not among `fields`, or that the model does not take."""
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
    limit = seen.output_limit or 0
    if limit > deployment.output_cap:
        raise openai_error(
            f"max_tokens is too large: {limit}. "
            f"This model supports at most {deployment.output_cap} completion tokens, "
            f"whereas you provided {limit}.",
            "max_tokens",
            "invalid_value",
        )
    if "tool_choice" in body and seen.route == "chat" and not body.get("tools"):
        raise openai_error(
            "Invalid value for 'tool_choice': "
            "'tool_choice' is only allowed when 'tools' are specified.",
            "tool_choice",
        )


def check_effort(effort: object, deployment: Deployment, param: str) -> None:
    """Refuses an unknown reasoning effort, and any effort for a model that does not reason."""
    if effort is None:
        return
    if not deployment.reasons:
        raise openai_error(
            f"Unsupported parameter: '{param}' is not supported with this model.",
            param,
            "unsupported_parameter",
        )
    if effort not in EFFORTS:
        raise openai_error(
            f"Unsupported value: '{param}' does not support '{effort}' with this model. "
            "Supported values are: 'none', 'low', 'medium', 'high', and 'xhigh'.",
            param,
            "unsupported_value",
        )
