"""Named conversations, in memory and within bounds. The oldest exchanges, and the longest unused threads, go first."""

from __future__ import annotations

from typing import NamedTuple

from afclaude_dialects import hub, limits
from afclaude_dialects.data import JSON, encode


class _Exchange(NamedTuple):
    question: list[JSON]
    answers: dict[str, str]
    size: int


class Threads:
    def __init__(self) -> None:
        self._threads: dict[str, list[_Exchange]] = {}

    def turns(self, name: str, model: str) -> list[JSON]:
        """A model is shown its own answers. Where it gave none, it is shown those of the others, with their names."""
        turns = []
        for question, answers, _ in self._threads.get(name, []):
            answer = answers.get(model) or "\n\n".join(f"({other} answered:)\n{text}" for other, text in answers.items())
            turns += [hub.turn("user", question), hub.turn("assistant", [hub.text(answer)])]
        return turns

    def add(self, name: str, question: list[JSON], answers: dict[str, str]) -> None:
        kept = [*self._threads.pop(name, []), _Exchange(question, answers, len(encode([question, answers])))][
            -limits.MCP_THREAD_EXCHANGES :
        ]
        while len(kept) > 1 and sum(exchange.size for exchange in kept) > limits.MCP_THREAD_BYTES:
            del kept[0]
        self._threads[name] = kept
        if len(self._threads) > limits.MCP_THREADS:
            del self._threads[next(iter(self._threads))]
