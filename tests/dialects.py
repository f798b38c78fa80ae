"""One conversation written in each client dialect, and each dialect's reply read back strictly."""

from __future__ import annotations

import json
from typing import NamedTuple

import openai
from wire import events_in, fold


class Picture(NamedTuple):
    data: str


class Used(NamedTuple):
    id: str
    name: str
    arguments: dict
    result: list  # text and pictures


class Round(NamedTuple):
    said: str  # by the assistant
    calls: list[Used]
    asked: list  # by the user, afterwards


class Talk(NamedTuple):
    system: str
    tools: dict[str, dict]
    opening: list
    rounds: list[Round]


class Heard(NamedTuple):
    text: str
    thought: str
    calls: list[tuple[str, dict]]
    stop: str  # done, length or filter
    usage: tuple[int, int, int]


def _parts(content: list, dialect: str) -> list[dict]:
    def picture(data: str) -> dict:
        url = f"data:image/png;base64,{data}"
        return {
            "messages": {
                "type": "image",
                "source": {"type": "base64", "media_type": "image/png", "data": data},
            },
            "chat": {"type": "image_url", "image_url": {"url": url}},
            "responses": {"type": "input_image", "image_url": url},
        }[dialect]

    kind = "input_text" if dialect == "responses" else "text"
    return [
        picture(each.data) if isinstance(each, Picture) else {"type": kind, "text": each}
        for each in content
    ]


def as_messages(talk: Talk) -> dict:
    turns = [{"role": "user", "content": _parts(talk.opening, "messages")}]
    for said, calls, asked in talk.rounds:
        uses = [
            {"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments}
            for call in calls
        ]
        results = [
            {
                "type": "tool_result",
                "tool_use_id": call.id,
                "content": _parts(call.result, "messages"),
            }
            for call in calls
        ]
        turns.append(
            {"role": "assistant", "content": _parts([said] if said else [], "messages") + uses}
        )
        turns.append({"role": "user", "content": results + _parts(asked, "messages")})
    tools = [{"name": name, "input_schema": schema} for name, schema in talk.tools.items()]
    return {"max_tokens": 4000, "system": talk.system, "tools": tools, "messages": turns}


def as_chat(talk: Talk) -> dict:
    turns = [
        {"role": "system", "content": talk.system},
        {"role": "user", "content": _parts(talk.opening, "chat")},
    ]
    for said, calls, asked in talk.rounds:
        uses = [
            {
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": json.dumps(call.arguments)},
            }
            for call in calls
        ]
        turns.append(
            {"role": "assistant", "content": said or None} | ({"tool_calls": uses} if uses else {})
        )
        pictures = [
            each for call in calls for each in call.result if isinstance(each, Picture)
        ]  # a tool message has no room
        for call in calls:
            words = "".join(each for each in call.result if not isinstance(each, Picture))
            turns.append({"role": "tool", "tool_call_id": call.id, "content": words})
        turns += (
            [{"role": "user", "content": _parts(pictures + asked, "chat")}]
            if pictures + asked
            else []
        )
    tools = [
        {"type": "function", "function": {"name": name, "parameters": schema}}
        for name, schema in talk.tools.items()
    ]
    return {"tools": tools, "messages": turns}


def as_responses(talk: Talk) -> dict:
    items = [{"role": "user", "content": _parts(talk.opening, "responses")}]
    for said, calls, asked in talk.rounds:
        items += (
            [{"role": "assistant", "content": [{"type": "output_text", "text": said}]}]
            if said
            else []
        )
        items += [
            {
                "type": "function_call",
                "call_id": c.id,
                "name": c.name,
                "arguments": json.dumps(c.arguments),
            }
            for c in calls
        ]
        items += [
            {
                "type": "function_call_output",
                "call_id": c.id,
                "output": _parts(c.result, "responses"),
            }
            for c in calls
        ]
        items += [{"role": "user", "content": _parts(asked, "responses")}] if asked else []
    tools = [
        {"type": "function", "name": name, "parameters": schema, "strict": False}
        for name, schema in talk.tools.items()
    ]
    return {"instructions": talk.system, "tools": tools, "input": items}


def written(talk: Talk, dialect: str, stream: bool = False) -> dict:
    body = {"messages": as_messages, "chat": as_chat, "responses": as_responses}[dialect](talk)
    options = {"stream_options": {"include_usage": True}} if dialect == "chat" else {}
    return body | ({"stream": True, **options} if stream else {})


def _fold_chat(events: list[dict]) -> dict:
    message, calls, finishes = {"content": "", "reasoning_content": ""}, [], []
    for choice in (choice for event in events for choice in event["choices"]):
        assert not finishes, "a choice follows the finish reason"
        finishes += [choice["finish_reason"]] if choice["finish_reason"] else []
        for key in message:
            message[key] += choice["delta"].get(key) or ""
        for fragment in choice["delta"].get("tool_calls", []):
            if fragment["index"] == len(calls):
                assert fragment["id"]
                calls.append({"function": {"name": fragment["function"]["name"], "arguments": ""}})
            calls[fragment["index"]]["function"]["arguments"] += fragment["function"]["arguments"]
    choice = {"message": message | {"tool_calls": calls}, "finish_reason": finishes[0]}
    return {"choices": [choice], "usage": events[-1]["usage"]}


def _fold_responses(events: list[dict]) -> dict:
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    assert events[0]["type"] == "response.created"
    final = events[-1]["response"]
    assert events[-1]["type"] == f"response.{final['status']}"
    for at, item in enumerate(final["output"]):
        own = [event for event in events if event.get("output_index") == at]
        assert own[0]["type"] == "response.output_item.added" and own[-1]["item"] == item
        whole = item.get("arguments") or "".join(
            part["text"] for part in item.get("content") or item.get("summary") or []
        )
        assert "".join(event.get("delta", "") for event in own) in (
            whole,
            "" if "arguments" in item else whole,
        )
    return final


def heard(data: bytes, dialect: str, stream: bool) -> Heard:
    folder = {"messages": fold, "chat": _fold_chat, "responses": _fold_responses}[dialect]
    body = folder(list(events_in(data.splitlines()))) if stream else json.loads(data)
    usage = body["usage"]
    if dialect == "messages":
        text, thought = (
            "".join(block.get(key, "") for block in body["content"]) for key in ("text", "thinking")
        )
        calls = [
            (block["name"], block["input"])
            for block in body["content"]
            if block["type"] == "tool_use"
        ]
        stop = {
            "tool_use" if calls else "end_turn": "done",
            "max_tokens": "length",
            "refusal": "filter",
        }[body["stop_reason"]]
        cached = usage["cache_read_input_tokens"]
        return Heard(
            text,
            thought,
            calls,
            stop,
            (usage["input_tokens"] + cached, cached, usage["output_tokens"]),
        )
    if dialect == "chat":
        assert not stream or data.rstrip().endswith(b"[DONE]")
        message, reason = body["choices"][0]["message"], body["choices"][0]["finish_reason"]
        calls = [
            (each["function"]["name"], json.loads(each["function"]["arguments"]))
            for each in message.get("tool_calls", [])
        ]
        stop = {
            "tool_calls" if calls else "stop": "done",
            "length": "length",
            "content_filter": "filter",
        }[reason]
        cached = (usage["prompt_tokens_details"] or {}).get("cached_tokens", 0)
        counts = usage["prompt_tokens"], cached, usage["completion_tokens"]
        return Heard(
            message["content"] or "", message.get("reasoning_content", ""), calls, stop, counts
        )
    text = openai.types.responses.Response.construct(**body).output_text
    thought = "".join(part["text"] for item in body["output"] for part in item.get("summary", []))
    calls = [
        (item["name"], json.loads(item["arguments"]))
        for item in body["output"]
        if item["type"] == "function_call"
    ]
    stop = {None: "done", "max_output_tokens": "length", "content_filter": "filter"}[
        (body["incomplete_details"] or {}).get("reason")
    ]
    counts = (
        usage["input_tokens"],
        usage["input_tokens_details"]["cached_tokens"],
        usage["output_tokens"],
    )
    return Heard(text, thought, calls, stop, counts)
