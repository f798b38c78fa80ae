"""A scripted turn in each dialect: the whole reply, and the same reply as stream events.

`messages`, `chat` and `responses` are named after their routes, and callers look them up by name.
"""

from __future__ import annotations

import itertools
import json

from .claude_state import keep_thread
from .model import Call, Search, Seen, Text, Thought, Turn

SERIAL = itertools.count(1)  # makes every id and signature unique
Reply = tuple[dict, list[dict]]  # the whole reply, and its events
_Item = tuple[dict, dict, list[dict]]  # as announced, as finished, and the events between


def in_turns(runs: list[list[dict]], interleave: bool) -> list[dict]:
    """Joins runs of events: one run after another, or one event from each in turn."""
    rows = itertools.zip_longest(*runs) if interleave else runs
    events = itertools.chain.from_iterable(rows)
    return [event for event in events if event is not None]


def messages(turn: Turn, seen: Seen, seal: str) -> Reply:
    """Returns a turn as Messages sends it."""
    content = []
    block_events = []
    for index, part in enumerate(turn.parts):
        announced, block, deltas = _content_block(part, turn, seal + seen.binding)
        content.append(block)
        block_events.append(
            {"type": "content_block_start", "index": index, "content_block": announced}
        )
        for delta in deltas:
            block_events.append({"type": "content_block_delta", "index": index, "delta": delta})
        block_events.append({"type": "content_block_stop", "index": index})

    total, cached, output = turn.usage
    usage = {
        "input_tokens": total - cached - turn.written,
        "cache_creation_input_tokens": turn.written,
        "cache_read_input_tokens": cached,
        "output_tokens": output,
    }
    stop = _stop_reason(turn)
    verdicts = _verdicts_on(content) if seen.gets_verdicts else {}
    whole = {
        "id": f"msg_{next(SERIAL)}",
        "type": "message",
        "role": "assistant",
        "model": seen.model,
        "content": content,
        "stop_reason": stop,
        "stop_sequence": None,
        "usage": usage,
    }
    keep_thread(seen, whole)
    start = whole | {"content": [], "stop_reason": None, "usage": usage | {"output_tokens": 1}}
    events = [
        {"type": "message_start", "message": start},
        {"type": "ping"},
        *block_events,
        {
            "type": "message_delta",
            "delta": {"stop_reason": stop, "stop_sequence": None, **verdicts},
            "usage": {"output_tokens": output},
        },
        {"type": "message_stop"},
    ]
    return whole | verdicts, events


def _verdicts_on(content: list[dict]) -> dict:
    passed = {"type": "evaluated", "outcome": "not_flagged"}
    by_call = {block["id"]: passed for block in content if block["type"] == "tool_use"}
    status = {"type": "available", "tool_uses": by_call}
    return {"safeguard_results": [{"type": "dangerous_tool_use", "status": status}]}


def _content_block(part: Text | Thought | Call, turn: Turn, seal: str) -> _Item:
    if isinstance(part, Thought):
        signature = f"{seal}{next(SERIAL)}=="
        block = {"type": "thinking", "thinking": part.text, "signature": signature}
        deltas = [{"type": "thinking_delta", "thinking": piece} for piece in turn.pieces(part.text)]
        deltas.append({"type": "signature_delta", "signature": signature})
        return block | {"thinking": "", "signature": ""}, block, deltas
    if isinstance(part, Call):
        call_id = part.id or f"toolu_{next(SERIAL):024}"
        block = {"type": "tool_use", "id": call_id, "name": part.name, "input": part.arguments}
        pieces = [""]
        if part.arguments:
            pieces += turn.pieces(part.raw)
        deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
        return block | {"input": {}}, block, deltas
    block = {"type": "text", "text": part.text}
    deltas = [{"type": "text_delta", "text": piece} for piece in turn.pieces(part.text)]
    return block | {"text": ""}, block, deltas


def _stop_reason(turn: Turn) -> str:
    if turn.stop == "length":
        return "max_tokens"
    if turn.stop == "filter":
        return "refusal"
    return "tool_use" if turn.calls else "end_turn"


def chat(turn: Turn, seen: Seen, seal: str) -> Reply:
    """Returns a turn as Chat Completions sends it, with the chunks of Azure's content filter."""
    head = {"id": f"chatcmpl-{next(SERIAL)}", "created": 1798000000, "model": seen.model}
    blank = {"choices": [], "created": 0, "id": "", "model": "", "object": ""}

    def chunk(delta: dict, finish: str | None = None) -> dict:
        choice = {"index": 0, "delta": delta, "finish_reason": finish, "content_filter_results": {}}
        return head | {
            "object": "chat.completion.chunk",
            "choices": [choice],
            "obfuscation": "x7",
            "usage": None,
        }

    message = {"role": "assistant", "content": None}
    events = [blank | {"prompt_filter_results": []}, chunk({"role": "assistant", "content": ""})]
    for part in turn.parts:
        if isinstance(part, (Text, Thought)):
            key = "content" if isinstance(part, Text) else "reasoning_content"
            message[key] = (message.get(key) or "") + part.text
            events += [chunk({key: piece}) for piece in turn.pieces(part.text)]

    runs = []
    for index, part in enumerate(turn.calls):
        call, fragments = _chat_call(part, index, turn)
        message.setdefault("tool_calls", []).append(call)
        runs.append([chunk({"tool_calls": [fragment]}) for fragment in fragments])
    events += in_turns(runs, turn.interleave)

    finish = _finish_reason(turn)
    events.append(chunk({}, finish))
    filter_result = {
        "index": 0,
        "finish_reason": None,
        "content_filter_results": {},
        "content_filter_offsets": {},
    }
    events.append(blank | {"choices": [filter_result]})

    total, cached, output = turn.usage
    usage = {
        "prompt_tokens": total,
        "completion_tokens": output,
        "total_tokens": total + output,
        "prompt_tokens_details": {"cached_tokens": cached} if cached else None,
    }
    stream_options = seen.body.get("stream_options") or {}
    if stream_options.get("include_usage"):
        events.append(chunk({}) | {"choices": [], "usage": usage})
    choice = {"index": 0, "message": message, "finish_reason": finish}
    whole = head | {"object": "chat.completion", "choices": [choice], "usage": usage}
    return whole, events


def _chat_call(part: Call, index: int, turn: Turn) -> tuple[dict, list[dict]]:
    """Returns a tool call whole, and as the fragments of a stream."""
    call = {
        "id": part.id or f"call_{next(SERIAL):024}",
        "type": "function",
        "function": {"name": part.name, "arguments": part.raw},
    }
    pieces = turn.pieces(part.raw)
    if len(pieces) == 1:  # short arguments come whole, in the opening chunk
        return call, [call | {"index": index}]
    opening = call | {"index": index, "function": {"name": part.name, "arguments": ""}}
    rest = [{"index": index, "function": {"arguments": piece}} for piece in pieces]
    return call, [opening, *rest]


def _finish_reason(turn: Turn) -> str:
    if turn.stop == "filter":
        return "content_filter"
    if turn.stop:
        return turn.stop
    return "tool_calls" if turn.calls else "stop"


def responses(turn: Turn, seen: Seen, seal: str) -> Reply:
    """Returns a turn as Responses sends it."""
    start = {
        "id": f"resp_{next(SERIAL)}",
        "object": "response",
        "created_at": 1798000000,
        "model": seen.deployment,
        "status": "in_progress",
        "output": [],
        "error": None,
        "incomplete_details": None,
        "usage": None,
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "content_filters": None,
    }
    items = []
    runs = []
    for index, part in enumerate(turn.parts):
        announced, item, between = response_item(part, turn, seen, seal)
        items.append(item)
        run = [
            {"type": "response.output_item.added", "item": announced},
            *_each_with(between, item_id=item["id"]),
            {"type": "response.output_item.done", "item": item},
        ]
        runs.append(_each_with(run, output_index=index))

    total, cached, output = turn.usage
    usage = {
        "input_tokens": total,
        "output_tokens": output,
        "total_tokens": total + output,
        "input_tokens_details": {"cached_tokens": cached},
        "output_tokens_details": {"reasoning_tokens": 0},
    }
    whole = start | {"status": "completed", "output": items, "usage": usage}
    reason = {"length": "max_output_tokens", "filter": "content_filter"}.get(turn.stop)
    if reason:
        whole |= {"status": "incomplete", "incomplete_details": {"reason": reason}}

    events = [
        {"type": "response.created", "response": start},
        {"type": "response.in_progress", "response": start},
        *in_turns(runs, turn.interleave),
    ]
    if turn.fails:  # the failure comes first with no reason, and the reason after it
        events.append({"type": "response.failed", "response": start | {"status": "failed"}})
        events.append({"type": "error", "error": turn.fails})
    else:
        events.append({"type": f"response.{whole['status']}", "response": whole})
    numbered = [event | {"sequence_number": number} for number, event in enumerate(events)]
    return whole, numbered


def strict_arguments(call: Call, seen: Seen) -> str:
    """Returns a call's arguments, with every optional field filled in if the tool is strict."""
    tool = seen.tools.get(call.name)
    is_strict = tool is not None and tool.get("strict") is not False  # the default is strict
    if not is_strict or isinstance(call.arguments, str):
        return call.raw
    properties = tool.get("parameters", {}).get("properties", {})
    return json.dumps(dict.fromkeys(properties, "") | call.arguments)


def response_item(
    part: Text | Thought | Search | Call, turn: Turn, seen: Seen, seal: str
) -> tuple[dict, dict, list[dict]]:
    """Returns one output item: as announced, as finished, and the events between."""
    serial = next(SERIAL)
    if isinstance(part, Thought):
        return _reasoning_item(part, serial, turn, seen, seal)
    if isinstance(part, Search):
        return _search_item(part, serial)
    if isinstance(part, Call):
        return _call_item(part, serial, turn, seen)
    return _message_item(part, serial, turn)


def _each_with(events: list[dict], **fields: object) -> list[dict]:
    return [event | fields for event in events]


def _reasoning_item(part: Thought, serial: int, turn: Turn, seen: Seen, seal: str) -> _Item:
    summary = {"type": "summary_text", "text": part.text}
    item = {"type": "reasoning", "id": f"rs_{serial}", "summary": [summary]}
    announced = item | {"summary": []}
    if "reasoning.encrypted_content" in (seen.body.get("include") or []):
        item["encrypted_content"] = f"{seal}{serial}=="
        announced["encrypted_content"] = "incomplete"
    events = [{"type": "response.reasoning_summary_part.added", "part": summary | {"text": ""}}]
    for piece in turn.pieces(part.text):
        events.append({"type": "response.reasoning_summary_text.delta", "delta": piece})
    events.append({"type": "response.reasoning_summary_text.done", "text": part.text})
    events.append({"type": "response.reasoning_summary_part.done", "part": summary})
    return announced, item, _each_with(events, summary_index=0)


def _search_item(part: Search, serial: int) -> _Item:
    announced = {"type": "web_search_call", "id": f"ws_{serial}", "status": "in_progress"}
    action = {"type": "search", "query": part.query, "sources": [{"type": "url", "url": part.url}]}
    item = announced | {"status": "completed", "action": action}
    return announced, item, [{"type": "response.web_search_call.completed"}]


def _call_item(part: Call, serial: int, turn: Turn, seen: Seen) -> _Item:
    arguments = strict_arguments(part, seen)
    announced = {
        "type": "function_call",
        "id": f"fc_{serial}",
        "call_id": part.id or f"call_{serial:024}",
        "name": part.name,
        "arguments": "",
        "status": "in_progress",
    }
    status = "incomplete" if turn.stop == "length" else "completed"
    item = announced | {"arguments": arguments, "status": status}
    events = []
    pieces = turn.pieces(arguments)
    if len(pieces) > 1:  # short arguments come in the closing events alone
        for piece in pieces:
            events.append({"type": "response.function_call_arguments.delta", "delta": piece})
    events.append(
        {"type": "response.function_call_arguments.done", "name": part.name, "arguments": arguments}
    )
    return announced, item, events


def _message_item(part: Text, serial: int, turn: Turn) -> _Item:
    notes = [_citation(other.url, part) for other in turn.parts if isinstance(other, Search)]
    text = {"type": "output_text", "text": part.text, "annotations": notes, "logprobs": []}
    head = {"type": "message", "id": f"msg_{serial}", "role": "assistant"}
    if part.phase:
        head["phase"] = part.phase
    announced = head | {"content": [], "status": "in_progress"}
    item = head | {"content": [text], "status": "completed"}

    empty_text = text | {"text": "", "annotations": []}
    events = [{"type": "response.content_part.added", "part": empty_text}]
    for piece in turn.pieces(part.text):
        events.append({"type": "response.output_text.delta", "delta": piece, "logprobs": []})
    for note in notes:
        added = {"type": "response.output_text.annotation.added", "annotation": note}
        events.append(added | {"annotation_index": 0})
    events.append({"type": "response.output_text.done", "text": part.text, "logprobs": []})
    events.append({"type": "response.content_part.done", "part": text})
    return announced, item, _each_with(events, content_index=0)


def _citation(url: str, cited: Text) -> dict:
    return {
        "type": "url_citation",
        "url": url,
        "title": "A page",
        "start_index": 0,
        "end_index": len(cited.text),
    }
