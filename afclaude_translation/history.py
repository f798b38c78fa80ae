"""Puts a conversation's tool calls and results into the order that every API demands."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from . import blocks
from .jsonutil import digest

if TYPE_CHECKING:
    from .shapes import Block, Message, ToolResultBlock

_NO_RESULT = "The call was interrupted and gave no result."


class _Exchange(NamedTuple):
    """What the assistant said without interruption, and the other messages that follow it."""

    said: list[Block]
    replies: list[Message]


def pair_tool_calls(messages: Sequence[Message]) -> list[Message]:
    """Returns a history in which each call has a unique id and is answered in the next message.

    A call with no result gets a stub, and a result with no call becomes text. Messages that are
    already in order keep their place and content, so the cached prefix holds.
    """
    paired: list[Message] = []
    used_ids: set[str] = set()
    for exchange in _split_into_exchanges(messages):
        said, answers, taken = _answer_calls(exchange, used_ids)
        paired.append({"role": "assistant", "content": said})
        paired.append({"role": "user", "content": answers})
        for reply in exchange.replies:
            paired.append({**reply, "content": _without_results(reply["content"], taken)})
    return [message for message in paired if message["content"]]


def lacks_opening_thinking(messages: Sequence[Message]) -> bool:
    """Returns whether a history ends in a tool loop that did not begin with thinking.

    Claude refuses to think in such a loop.
    """
    opening_type = None
    for message in messages:
        if message["role"] != "assistant":
            continue
        if not any(block["type"] == "tool_use" for block in message["content"]):
            opening_type = None
        elif opening_type is None:
            opening_type = message["content"][0]["type"]
    return opening_type is not None and opening_type not in blocks.REASONING_TYPES


def _split_into_exchanges(messages: Sequence[Message]) -> list[_Exchange]:
    exchanges = [_Exchange([], [])]
    for message in messages:
        if message["role"] != "assistant":
            exchanges[-1].replies.append(message)
        elif exchanges[-1].replies:
            exchanges.append(_Exchange(list(message["content"]), []))
        else:
            exchanges[-1].said.extend(message["content"])
    return exchanges


def _answer_calls(
    exchange: _Exchange, used_ids: set[str]
) -> tuple[list[Block], list[Block], set[int]]:
    """Returns the assistant's blocks, one result for each call, and the `id()` of those results."""
    results: dict[str, list[ToolResultBlock]] = {}
    for reply in exchange.replies:
        for block in reply["content"]:
            if block["type"] == "tool_result":
                results.setdefault(block["tool_use_id"], []).append(block)

    said: list[Block] = []
    answers: list[Block] = []
    taken = set()
    for block in exchange.said:
        if block["type"] != "tool_use":
            said.append(block)
            continue
        call_id = block["id"]
        answer = results[call_id].pop(0) if results.get(call_id) else _missing_result(call_id)
        taken.add(id(answer))
        if call_id in used_ids or not call_id:  # some models number their calls afresh each turn
            call_id = f"call_{digest([call_id, len(used_ids)], 24)}"
            block = block.copy()
            block["id"] = call_id
            answer = {**answer, "tool_use_id": call_id}
        used_ids.add(call_id)
        said.append(block)
        answers.append(answer)
    return said, answers, taken


def _missing_result(call_id: str) -> ToolResultBlock:
    result = blocks.tool_result(call_id, [blocks.text(_NO_RESULT)])
    result["is_error"] = True
    return result


def _without_results(content: list[Block], taken: set[int]) -> list[Block]:
    kept: list[Block] = []
    for block in content:
        if block["type"] != "tool_result":
            kept.append(block)
        elif id(block) not in taken:
            kept.append(blocks.text("Result of an earlier tool call:"))
            kept.extend(block["content"])
    return kept
