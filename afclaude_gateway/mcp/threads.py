"""Named conversations, in memory and within bounds."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from afclaude_translation import blocks, limits
from afclaude_translation.jsonutil import encode

from ..system.tables import remember

if TYPE_CHECKING:
    from afclaude_translation.shapes import ContentBlock, Message


class _Exchange(NamedTuple):
    question: list[ContentBlock]
    answers: dict[str, str]  # by model
    size: int

    def answer_for(self, model: str) -> str:
        """A model is shown its own answer. If it gave none, it is shown the others', with names."""
        if model in self.answers:
            return self.answers[model]
        return "\n\n".join(f"({other} answered:)\n{text}" for other, text in self.answers.items())


class Threads:
    """The threads of one server. The oldest exchanges and the longest unused threads go first."""

    def __init__(self) -> None:
        self._threads: dict[str, list[_Exchange]] = {}

    def history(self, name: str, model: str) -> list[Message]:
        """Returns a thread's messages, as one model should see them."""
        messages = []
        for exchange in self._threads.get(name, []):
            messages.append(blocks.message("user", exchange.question))
            messages.append(blocks.message("assistant", [blocks.text(exchange.answer_for(model))]))
        return messages

    def add(self, name: str, question: list[ContentBlock], answers: dict[str, str]) -> None:
        """Adds an exchange to a thread."""
        exchanges = self._threads.get(name, [])
        exchanges.append(_Exchange(question, answers, len(encode([question, answers]))))
        del exchanges[: -limits.MCP_THREAD_EXCHANGES]
        while len(exchanges) > 1 and sum(each.size for each in exchanges) > limits.MCP_THREAD_BYTES:
            del exchanges[0]
        remember(self._threads, name, exchanges, limits.MCP_THREADS)
