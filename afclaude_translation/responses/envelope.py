"""The response object, with every field that the Open Responses specification requires."""

from __future__ import annotations

import contextlib

from .. import sse
from ..errors import GatewayError, openai_code, render_error
from ..jsonutil import JSON, MalformedJSONError, Output, decode, get_count, get_object, get_objects
from ..model import ClientRequest
from . import items

# The settings that a response repeats, with their values for a request that leaves them out.
_ECHOED: Output = {
    "instructions": None,
    "previous_response_id": None,
    "max_output_tokens": None,
    "max_tool_calls": None,
    "safety_identifier": None,
    "prompt_cache_key": None,
    "temperature": 1,
    "top_p": 1,
    "presence_penalty": 0,
    "frequency_penalty": 0,
    "top_logprobs": 0,
    "truncation": "disabled",
    "service_tier": "default",
    "tool_choice": "auto",
    "parallel_tool_calls": True,
    "metadata": {},
}
_FUNCTION_DEFAULTS = {"description": None, "parameters": None, "strict": None}


def new_response(request: ClientRequest) -> Output:
    """Returns the response to a request, as it is before any output."""
    body = request.body
    echoed = dict(_ECHOED)
    for name in _ECHOED:
        if body.get(name) is not None:
            echoed[name] = body[name]
    choice = echoed["tool_choice"]
    if isinstance(choice, dict) and choice.get("type") == "allowed_tools":
        echoed["tool_choice"] = {**choice, "mode": choice.get("mode") or "auto"}
    reasoning = get_object(body, "reasoning")
    return {
        "id": f"resp_{request.id}",
        "object": "response",
        "created_at": request.created,
        "completed_at": None,
        "model": request.model,
        "status": "in_progress",
        "output": [],
        "error": None,
        "incomplete_details": None,
        "usage": None,
        "store": False,
        "background": False,
        "tools": [_complete_tool(tool) for tool in get_objects(body, "tools")],
        "text": _complete_text_options(get_object(body, "text")),
        "reasoning": {"effort": None, "summary": None, **reasoning} if reasoning else None,
        **echoed,
    }


def _complete_tool(tool: JSON) -> JSON:
    return {**_FUNCTION_DEFAULTS, **tool} if tool.get("type") == "function" else tool


def _complete_text_options(options: JSON) -> Output:
    text_format = get_object(options, "format") or {"type": "text"}
    if text_format.get("type") == "json_schema":
        text_format = {"name": "answer", "description": None, **text_format}
        text_format["strict"] = bool(text_format.get("strict"))
    return {**options, "format": text_format}


def render_failure(error: GatewayError, request: ClientRequest, first: bytes, last: bytes) -> bytes:
    """Returns the end of a stream that failed, given its first and its last output so far.

    The SDKs raise on the `error` event, and Codex reads the reason from `response.failed`.
    """
    response: JSON = {"id": f"resp_{request.id}", "object": "response", "output": []}
    number = 0
    with contextlib.suppress(MalformedJSONError):
        for event in _events_in(last):
            number = get_count(event, "sequence_number") + 1
        response = _response_in(first) or new_response(request)
    reason = {"code": openai_code(error) or "server_error", "message": str(error)}
    if request.is_from_codex and error.is_filtered:
        reason["code"] = items.FILTERED_FOR_CODEX
    failed = {**response, "status": "failed", "error": reason}
    events = [
        {"type": "error", **reason, **render_error(error, "responses"), "sequence_number": number},
        {"type": "response.failed", "response": failed, "sequence_number": number + 1},
    ]
    return b"".join(map(sse.encode_event, events)) + sse.DONE


def _response_in(data: bytes) -> JSON:
    for event in _events_in(data):
        if response := get_object(event, "response"):
            return response
    return {}


def _events_in(data: bytes) -> list[JSON]:
    payloads = map(sse.data_of, sse.FrameSplitter().feed(data))
    return [decode(payload) for payload in payloads if payload.startswith(b"{")]
