"""One conversation written in each client dialect, and each dialect's reply read back strictly."""

from __future__ import annotations

import json
from typing import NamedTuple

import openai
from wire import events_in, fold, of_type


class Picture(NamedTuple):
    """A PNG image, in base64."""

    data: str


class Used(NamedTuple):
    """A tool call and its result."""

    id: str
    name: str
    arguments: dict
    result: list  # text and pictures


class Round(NamedTuple):
    """One turn of the assistant, and what follows it."""

    said: str  # by the assistant
    calls: list[Used]
    asked: list  # by the user, afterwards


class Talk(NamedTuple):
    """A conversation, in no particular dialect."""

    system: str
    tools: dict[str, dict]  # each name's schema
    opening: list  # the user's first text and pictures
    rounds: list[Round]


class Heard(NamedTuple):
    """A reply, in no particular dialect."""

    text: str
    thought: str
    calls: list[tuple[str, dict]]
    stop: str  # done, length or filter
    usage: tuple[int, int, int]  # input in all, of which cached, output


def _picture_part(picture: Picture, dialect: str) -> dict:
    if dialect == "messages":
        source = {"type": "base64", "media_type": "image/png", "data": picture.data}
        return {"type": "image", "source": source}
    url = f"data:image/png;base64,{picture.data}"
    if dialect == "chat":
        return {"type": "image_url", "image_url": {"url": url}}
    return {"type": "input_image", "image_url": url}


def _parts(content: list, dialect: str) -> list[dict]:
    text_type = "input_text" if dialect == "responses" else "text"
    parts = []
    for each in content:
        if isinstance(each, Picture):
            parts.append(_picture_part(each, dialect))
        else:
            parts.append({"type": text_type, "text": each})
    return parts


def as_messages(talk: Talk) -> dict:
    """Returns a conversation as a Messages body."""
    turns = [{"role": "user", "content": _parts(talk.opening, "messages")}]
    for said, calls, asked in talk.rounds:
        blocks = []
        if said:
            blocks.append({"type": "text", "text": said})
        results = []
        for call in calls:
            blocks.append(
                {"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments}
            )
            content = _parts(call.result, "messages")
            results.append({"type": "tool_result", "tool_use_id": call.id, "content": content})
        turns.append({"role": "assistant", "content": blocks})
        turns.append({"role": "user", "content": results + _parts(asked, "messages")})
    tools = [{"name": name, "input_schema": schema} for name, schema in talk.tools.items()]
    return {"max_tokens": 4000, "system": talk.system, "tools": tools, "messages": turns}


def _chat_call(call: Used) -> dict:
    function = {"name": call.name, "arguments": json.dumps(call.arguments)}
    return {"id": call.id, "type": "function", "function": function}


def as_chat(talk: Talk) -> dict:
    """Returns a conversation as a Chat Completions body."""
    turns = [
        {"role": "system", "content": talk.system},
        {"role": "user", "content": _parts(talk.opening, "chat")},
    ]
    for said, calls, asked in talk.rounds:
        message = {"role": "assistant", "content": said or None}
        if calls:
            message["tool_calls"] = [_chat_call(call) for call in calls]
        turns.append(message)
        pictures = []  # a tool message cannot hold them, so the user's next one does
        for call in calls:
            pictures += [each for each in call.result if isinstance(each, Picture)]
            words = "".join(each for each in call.result if not isinstance(each, Picture))
            turns.append({"role": "tool", "tool_call_id": call.id, "content": words})
        if pictures or asked:
            turns.append({"role": "user", "content": _parts(pictures + asked, "chat")})
    tools = [
        {"type": "function", "function": {"name": name, "parameters": schema}}
        for name, schema in talk.tools.items()
    ]
    return {"tools": tools, "messages": turns}


def as_responses(talk: Talk) -> dict:
    """Returns a conversation as a Responses body."""
    items = [{"role": "user", "content": _parts(talk.opening, "responses")}]
    for said, calls, asked in talk.rounds:
        if said:
            items.append({"role": "assistant", "content": [{"type": "output_text", "text": said}]})
        for call in calls:
            item = {
                "type": "function_call",
                "call_id": call.id,
                "name": call.name,
                "arguments": json.dumps(call.arguments),
            }
            items.append(item)
        for call in calls:
            output = _parts(call.result, "responses")
            items.append({"type": "function_call_output", "call_id": call.id, "output": output})
        if asked:
            items.append({"role": "user", "content": _parts(asked, "responses")})
    tools = [
        {"type": "function", "name": name, "parameters": schema, "strict": False}
        for name, schema in talk.tools.items()
    ]
    return {"instructions": talk.system, "tools": tools, "input": items}


def written(talk: Talk, dialect: str, stream: bool = False) -> dict:
    """Returns a conversation as a request body in any dialect."""
    writers = {"messages": as_messages, "chat": as_chat, "responses": as_responses}
    body = writers[dialect](talk)
    if stream:
        body["stream"] = True
        if dialect == "chat":
            body["stream_options"] = {"include_usage": True}
    return body


def _add_call_fragment(calls: list[dict], fragment: dict) -> None:
    if fragment["index"] == len(calls):
        assert fragment["id"]
        calls.append({"function": {"name": fragment["function"]["name"], "arguments": ""}})
    function = calls[fragment["index"]]["function"]
    function["arguments"] += fragment["function"]["arguments"]


def _fold_chat(events: list[dict]) -> dict:
    message = {"content": "", "reasoning_content": "", "tool_calls": []}
    finish_reason = None
    for event in events:
        for choice in event["choices"]:
            assert not finish_reason, "a choice follows the finish reason"
            finish_reason = choice["finish_reason"]
            for key in ("content", "reasoning_content"):
                message[key] += choice["delta"].get(key) or ""
            for fragment in choice["delta"].get("tool_calls", []):
                _add_call_fragment(message["tool_calls"], fragment)
    assert finish_reason, "the stream has no finish reason"
    choice = {"message": message, "finish_reason": finish_reason}
    return {"choices": [choice], "usage": events[-1]["usage"]}


def _check_item_events(item: dict, events: list[dict]) -> None:
    """Checks that an output item's events open it, spell it and close it."""
    assert events[0]["type"] == "response.output_item.added"
    assert events[-1]["item"] == item
    parts = item.get("content") or item.get("summary") or []
    whole = item.get("arguments") or "".join(part["text"] for part in parts)
    streamed = "".join(event.get("delta", "") for event in events)
    if "arguments" in item:
        assert streamed in (whole, "")  # arguments may come in the closing events alone
    else:
        assert streamed == whole


def _fold_responses(events: list[dict]) -> dict:
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    assert events[0]["type"] == "response.created"
    final = events[-1]["response"]
    assert events[-1]["type"] == f"response.{final['status']}"
    for at, item in enumerate(final["output"]):
        own_events = [event for event in events if event.get("output_index") == at]
        _check_item_events(item, own_events)
    return final


def _read_messages(body: dict) -> Heard:
    text = "".join(block.get("text", "") for block in body["content"])
    thought = "".join(block.get("thinking", "") for block in body["content"])
    calls = [(block["name"], block["input"]) for block in of_type(body, "tool_use")]
    normal_end = "tool_use" if calls else "end_turn"
    stops = {normal_end: "done", "max_tokens": "length", "refusal": "filter"}
    usage = body["usage"]
    cached = usage["cache_read_input_tokens"]
    counts = (usage["input_tokens"] + cached, cached, usage["output_tokens"])
    return Heard(text, thought, calls, stops[body["stop_reason"]], counts)


def _read_chat(body: dict) -> Heard:
    choice = body["choices"][0]
    message = choice["message"]
    text = message["content"] or ""
    thought = message.get("reasoning_content", "")
    functions = [call["function"] for call in message.get("tool_calls", [])]
    calls = [(function["name"], json.loads(function["arguments"])) for function in functions]
    normal_end = "tool_calls" if calls else "stop"
    stops = {normal_end: "done", "length": "length", "content_filter": "filter"}
    usage = body["usage"]
    details = usage["prompt_tokens_details"] or {}
    counts = (usage["prompt_tokens"], details.get("cached_tokens", 0), usage["completion_tokens"])
    return Heard(text, thought, calls, stops[choice["finish_reason"]], counts)


def _read_responses(body: dict) -> Heard:
    text = openai.types.responses.Response.construct(**body).output_text
    thought = ""
    calls = []
    for item in body["output"]:
        thought += "".join(part["text"] for part in item.get("summary", []))
        if item["type"] == "function_call":
            calls.append((item["name"], json.loads(item["arguments"])))
    stops = {None: "done", "max_output_tokens": "length", "content_filter": "filter"}
    incomplete = body["incomplete_details"] or {}
    usage = body["usage"]
    cached = usage["input_tokens_details"]["cached_tokens"]
    counts = (usage["input_tokens"], cached, usage["output_tokens"])
    return Heard(text, thought, calls, stops[incomplete.get("reason")], counts)


def heard(data: bytes, dialect: str, stream: bool) -> Heard:
    """Reads a reply in any dialect, and fails if a stream breaks that dialect's rules."""
    folders = {"messages": fold, "chat": _fold_chat, "responses": _fold_responses}
    readers = {"messages": _read_messages, "chat": _read_chat, "responses": _read_responses}
    if stream:
        events = list(events_in(data.splitlines()))
        body = folders[dialect](events)
        if dialect == "chat":
            assert data.rstrip().endswith(b"[DONE]")
    else:
        body = json.loads(data)
    return readers[dialect](body)
