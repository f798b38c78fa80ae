"""A Messages response as its client will read it, collected from a stream or whole."""

from __future__ import annotations

from typing import NamedTuple

from ..jsonutil import JSON, get_object, get_objects, get_string, try_decode

_STREAMED_TEXTS = ("text", "thinking", "signature")


class ToolCall(NamedTuple):
    """One call."""

    id: str
    name: str
    input: JSON | None  # None if it is not a whole JSON object
    arguments: str = ""  # the text of the input, if it was streamed

    @classmethod
    def of(cls, block: JSON) -> ToolCall:
        """Returns the call in a `tool_use` block."""
        given = block.get("input")
        whole = given if isinstance(given, dict) else None
        return cls(get_string(block, "id"), get_string(block, "name"), whole)


class _Block(NamedTuple):
    opening: JSON
    deltas: list[JSON]

    def joined(self, field: str) -> str:
        return "".join(get_string(delta, field) for delta in self.deltas)

    def as_call(self) -> ToolCall:
        call = ToolCall.of(self.opening)
        if arguments := self.joined("partial_json"):
            return call._replace(input=try_decode(arguments), arguments=arguments)
        return call

    def completed(self) -> JSON:
        if self.opening.get("type") == "tool_use":
            return {**self.opening, "input": self.as_call().input or {}}
        texts = {field: self.joined(field) for field in _STREAMED_TEXTS}
        return self.opening | {field: text for field, text in texts.items() if text}


class Reply:
    """Collects a response."""

    def __init__(self) -> None:
        self.stop_reason = ""
        self.explanation = ""  # of a refusal
        self._blocks: list[_Block] = []
        self._by_index: dict[str, _Block] = {}

    def read_event(self, event: JSON) -> None:
        """Takes one event of a stream."""
        index = str(event.get("index"))
        delta = get_object(event, "delta")
        if opening := get_object(event, "content_block"):
            self._by_index[index] = _Block(opening, [])
            self._blocks.append(self._by_index[index])
        elif index in self._by_index:
            self._by_index[index].deltas.append(delta)
        self.stop_reason = get_string(delta, "stop_reason") or self.stop_reason
        details = get_object(delta, "stop_details")
        self.explanation = get_string(details, "explanation") or self.explanation

    def read_whole(self, message: JSON) -> None:
        """Takes a response that was not streamed."""
        for block in get_objects(message, "content"):
            self.read_event({"content_block": block})

    @property
    def content(self) -> list[JSON]:
        """The blocks so far."""
        return [block.completed() for block in self._blocks]

    @property
    def text(self) -> str:
        """The text so far."""
        return "".join(get_string(block, "text") for block in self.content)

    @property
    def calls(self) -> list[ToolCall]:
        """The calls so far."""
        return [each.as_call() for each in self._blocks if each.opening.get("type") == "tool_use"]
