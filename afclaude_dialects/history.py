"""Mends a list of turns, so that every call is answered at once and every result has its call."""

from __future__ import annotations

from . import hub
from .data import JSON, digest, parts, string

_NO_RESULT = "The call was interrupted and gave no result."


def mend(turns: list[JSON]) -> list[JSON]:
    """Turns that are already in order keep their place and content, so the cached prefix holds."""
    mended: list[JSON] = []
    used: set[str] = set()
    for said, following in _exchanges(turns):
        results: dict[str, list[JSON]] = {}
        for later in following:
            for block in later["content"]:
                if block.get("type") == "tool_result":
                    results.setdefault(string(block, "tool_use_id"), []).append(block)
        answers, paired = [], set()
        for at, block in enumerate(said):
            if block.get("type") != "tool_use":
                continue
            call_id = string(block, "id")
            if results.get(call_id):
                answer = results[call_id].pop(0)
                paired.add(id(answer))
            else:
                answer = {**hub.result(call_id, [hub.text(_NO_RESULT)]), "is_error": True}
            if call_id in used or not call_id:  # some models number their calls afresh on each turn
                call_id = f"call_{digest([call_id, len(used)], 24)}"
                said[at], answer = {**block, "id": call_id}, {**answer, "tool_use_id": call_id}
            used.add(call_id)
            answers.append(answer)
        mended += [hub.turn("assistant", said), hub.turn("user", answers)]
        mended += [{**later, "content": _unpaired(later["content"], paired)} for later in following]
    return [turn for turn in mended if turn["content"]]


def _exchanges(turns: list[JSON]) -> list[tuple[list[JSON], list[JSON]]]:
    """What the assistant said in one breath, with the other turns that follow it."""
    exchanges: list[tuple[list[JSON], list[JSON]]] = [([], [])]
    for turn in turns:
        if turn["role"] != "assistant":
            exchanges[-1][1].append(turn)
        elif exchanges[-1][1]:
            exchanges.append((list(turn["content"]), []))
        else:
            exchanges[-1][0].extend(turn["content"])
    return exchanges


def _unpaired(content: list[JSON], paired: set[int]) -> list[JSON]:
    kept = []
    for block in content:
        if block.get("type") != "tool_result":
            kept.append(block)
        elif id(block) not in paired:
            kept += [hub.text("Result of an earlier tool call:"), *parts(block, "content")]
    return kept


def lacks_opening_thinking(turns: list[JSON]) -> bool:
    """Claude refuses to go on thinking in a tool loop that does not begin with its own thinking."""
    opening = None
    for turn in turns:
        if turn.get("role") == "assistant":
            calls = any(block.get("type") == "tool_use" for block in turn["content"])
            opening = (opening or turn["content"][0].get("type")) if calls else None
    return opening not in (None, *hub.THINKING)
