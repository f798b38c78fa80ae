"""A scripted turn in each dialect: the whole reply, and the same reply as stream events."""

from __future__ import annotations

import itertools
import json

from .model import Call, Search, Seen, Text, Thought, Turn

SERIAL = itertools.count(1)
Reply = tuple[dict, list[dict]]


def in_turns(runs: list[list[dict]], interleave: bool) -> list[dict]:
    rows = itertools.zip_longest(*runs) if interleave else runs
    return [event for row in rows for event in row if event is not None]


def messages(turn: Turn, seen: Seen, seal: str) -> Reply:
    content, events = [], []
    for index, part in enumerate(turn.parts):
        if isinstance(part, Thought):
            signature = f"{seal}{next(SERIAL)}=="
            block, empty = (
                {"type": "thinking", "thinking": part.text, "signature": signature},
                {"thinking": "", "signature": ""},
            )
            deltas = [
                {"type": "thinking_delta", "thinking": piece} for piece in turn.pieces(part.text)
            ]
            deltas.append({"type": "signature_delta", "signature": signature})
        elif isinstance(part, Call):
            block = {
                "type": "tool_use",
                "id": part.id or f"toolu_{next(SERIAL):024}",
                "name": part.name,
                "input": part.arguments,
            }
            empty = {"input": {}}
            deltas = [
                {"type": "input_json_delta", "partial_json": piece}
                for piece in ["", *turn.pieces(part.raw if part.arguments else "")]
            ]
        else:
            block, empty = {"type": "text", "text": part.text}, {"text": ""}
            deltas = [{"type": "text_delta", "text": piece} for piece in turn.pieces(part.text)]
        content.append(block)
        events.append(
            {"type": "content_block_start", "index": index, "content_block": block | empty}
        )
        events += [
            {"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas
        ]
        events.append({"type": "content_block_stop", "index": index})
    total, cached, output = turn.usage
    usage = {
        "input_tokens": total - cached,
        "cache_creation_input_tokens": 0,
        "cache_read_input_tokens": cached,
        "output_tokens": output,
    }
    stop = {"length": "max_tokens", "filter": "refusal"}.get(
        turn.stop, "tool_use" if turn.calls else "end_turn"
    )
    whole = {
        "id": f"msg_{next(SERIAL)}",
        "type": "message",
        "role": "assistant",
        "model": seen.model,
    }
    whole |= {"content": content, "stop_reason": stop, "stop_sequence": None, "usage": usage}
    return whole, [
        {
            "type": "message_start",
            "message": whole
            | {"content": [], "stop_reason": None, "usage": usage | {"output_tokens": 1}},
        },
        {"type": "ping"},
        *events,
        {
            "type": "message_delta",
            "delta": {"stop_reason": stop, "stop_sequence": None},
            "usage": {"output_tokens": output},
        },
        {"type": "message_stop"},
    ]


def chat(turn: Turn, seen: Seen, seal: str) -> Reply:
    head = {"id": f"chatcmpl-{next(SERIAL)}", "created": 1798000000, "model": seen.model}

    def chunk(delta: dict, finish: str | None = None) -> dict:
        choice = {"index": 0, "delta": delta, "finish_reason": finish, "content_filter_results": {}}
        return head | {
            "object": "chat.completion.chunk",
            "choices": [choice],
            "obfuscation": "x7",
            "usage": None,
        }

    message = {"role": "assistant", "content": None}
    blank = {"choices": [], "created": 0, "id": "", "model": "", "object": ""}
    events = [blank | {"prompt_filter_results": []}, chunk({"role": "assistant", "content": ""})]
    for part in turn.parts:
        if isinstance(part, (Text, Thought)):
            key = "content" if isinstance(part, Text) else "reasoning_content"
            message[key] = (message.get(key) or "") + part.text
            events += [chunk({key: piece}) for piece in turn.pieces(part.text)]
    runs = []
    for index, part in enumerate(turn.calls):
        call = {
            "id": part.id or f"call_{next(SERIAL):024}",
            "type": "function",
            "function": {"name": part.name, "arguments": part.raw},
        }
        message.setdefault("tool_calls", []).append(call)
        pieces = turn.pieces(part.raw)
        first = (
            pieces.pop() if len(pieces) == 1 else ""
        )  # short arguments come whole, in the opening chunk
        opening = call | {"index": index, "function": {"name": part.name, "arguments": first}}
        fragments = [{"index": index, "function": {"arguments": piece}} for piece in pieces]
        runs.append([chunk({"tool_calls": [fragment]}) for fragment in [opening, *fragments]])
    finish = {"filter": "content_filter"}.get(turn.stop, turn.stop) or (
        "tool_calls" if turn.calls else "stop"
    )
    total, cached, output = turn.usage
    usage = {"prompt_tokens": total, "completion_tokens": output, "total_tokens": total + output}
    usage["prompt_tokens_details"] = {"cached_tokens": cached} if cached else None
    events += [*in_turns(runs, turn.interleave), chunk({}, finish)]
    events.append(
        blank
        | {
            "choices": [
                {
                    "index": 0,
                    "finish_reason": None,
                    "content_filter_results": {},
                    "content_filter_offsets": {},
                }
            ]
        }
    )
    if (seen.body.get("stream_options") or {}).get("include_usage"):
        events.append(chunk({}) | {"choices": [], "usage": usage})
    choice = {"index": 0, "message": message, "finish_reason": finish}
    return head | {"object": "chat.completion", "choices": [choice], "usage": usage}, events


def strict_arguments(call: Call, seen: Seen) -> str:
    """Responses takes a missing `strict` as true, and the model then fills in every optional field."""
    tool = seen.tools.get(call.name)
    if tool is None or tool.get("strict") is False or isinstance(call.arguments, str):
        return call.raw
    return json.dumps(
        dict.fromkeys(tool.get("parameters", {}).get("properties", {}), "") | call.arguments
    )


def response_item(
    part: Text | Thought | Search | Call, turn: Turn, seen: Seen, seal: str
) -> tuple[dict, dict, list[dict]]:
    """One output item: as announced, as finished, and the events between."""
    serial = next(SERIAL)
    if isinstance(part, Thought):
        summary, at = {"type": "summary_text", "text": part.text}, {"summary_index": 0}
        item = {"type": "reasoning", "id": f"rs_{serial}", "summary": [summary]}
        announced = item | {"summary": []}
        if "reasoning.encrypted_content" in (seen.body.get("include") or []):
            item["encrypted_content"], announced["encrypted_content"] = (
                f"{seal}{serial}==",
                "incomplete",
            )
        return announced, item, [
            {"type": "response.reasoning_summary_part.added", "part": summary | {"text": ""}} | at,
            *({"type": "response.reasoning_summary_text.delta", "delta": piece} | at for piece in turn.pieces(part.text)),
            {"type": "response.reasoning_summary_text.done", "text": part.text} | at,
            {"type": "response.reasoning_summary_part.done", "part": summary} | at,
        ]  # fmt: skip
    if isinstance(part, Search):
        action = {
            "type": "search",
            "query": part.query,
            "sources": [{"type": "url", "url": part.url}],
        }
        item = {"type": "web_search_call", "id": f"ws_{serial}", "status": "in_progress"}
        return (
            item,
            item | {"status": "completed", "action": action},
            [{"type": "response.web_search_call.completed"}],
        )
    if isinstance(part, Call):
        arguments = strict_arguments(part, seen)
        item = {
            "type": "function_call",
            "id": f"fc_{serial}",
            "call_id": part.id or f"call_{serial:024}",
            "name": part.name,
        }
        deltas = [
            {"type": "response.function_call_arguments.delta", "delta": piece}
            for piece in turn.pieces(arguments)
        ]
        done = {
            "type": "response.function_call_arguments.done",
            "name": part.name,
            "arguments": arguments,
        }
        status = "incomplete" if turn.stop == "length" else "completed"
        return (
            item | {"arguments": "", "status": "in_progress"},
            item | {"arguments": arguments, "status": status},
            [
                *(deltas if len(deltas) > 1 else []),
                done,
            ],  # short arguments come in the closing events alone
        )
    sources = [found.url for found in turn.parts if isinstance(found, Search)]
    notes = [
        {
            "type": "url_citation",
            "url": url,
            "title": "A page",
            "start_index": 0,
            "end_index": len(part.text),
        }
        for url in sources
    ]
    text, at = (
        {"type": "output_text", "text": part.text, "annotations": notes, "logprobs": []},
        {"content_index": 0},
    )
    item = {"type": "message", "id": f"msg_{serial}", "role": "assistant"} | (
        {"phase": part.phase} if part.phase else {}
    )
    return item | {"content": [], "status": "in_progress"}, item | {"content": [text], "status": "completed"}, [
        {"type": "response.content_part.added", "part": text | {"text": "", "annotations": []}} | at,
        *({"type": "response.output_text.delta", "delta": piece, "logprobs": []} | at for piece in turn.pieces(part.text)),
        *({"type": "response.output_text.annotation.added", "annotation": note, "annotation_index": 0} | at for note in notes),
        {"type": "response.output_text.done", "text": part.text, "logprobs": []} | at,
        {"type": "response.content_part.done", "part": text} | at,
    ]  # fmt: skip


def responses(turn: Turn, seen: Seen, seal: str) -> Reply:
    start = {
        "id": f"resp_{next(SERIAL)}",
        "object": "response",
        "created_at": 1798000000,
        "model": seen.deployment,
    }
    start |= {
        "status": "in_progress",
        "output": [],
        "error": None,
        "incomplete_details": None,
        "usage": None,
    }
    start |= {
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "content_filters": None,
    }
    events = [
        {"type": "response.created", "response": start},
        {"type": "response.in_progress", "response": start},
    ]
    items, runs = [], []
    for index, part in enumerate(turn.parts):
        announced, item, between = response_item(part, turn, seen, seal)
        items.append(item)
        run = [
            {"type": "response.output_item.added", "item": announced},
            *(event | {"item_id": item["id"]} for event in between),
        ]
        runs.append(
            [
                event | {"output_index": index}
                for event in [*run, {"type": "response.output_item.done", "item": item}]
            ]
        )
    total, cached, output = turn.usage
    usage = {"input_tokens": total, "output_tokens": output, "total_tokens": total + output}
    usage |= {
        "input_tokens_details": {"cached_tokens": cached},
        "output_tokens_details": {"reasoning_tokens": 0},
    }
    whole = start | {"status": "completed", "output": items, "usage": usage}
    if reason := {"length": "max_output_tokens", "filter": "content_filter"}.get(turn.stop):
        whole |= {"status": "incomplete", "incomplete_details": {"reason": reason}}
    events += in_turns(runs, turn.interleave)
    if turn.fails:  # the failure comes first with no reason, and the reason after it
        events += [
            {"type": "response.failed", "response": start | {"status": "failed"}},
            {"type": "error", "error": turn.fails},
        ]
    else:
        events.append({"type": f"response.{whole['status']}", "response": whole})
    return whole, [event | {"sequence_number": number} for number, event in enumerate(events)]
