"""The tool calls of a Messages response, as its client will read them. Pure."""

from __future__ import annotations

from typing import NamedTuple

from afclaude_translation.jsonutil import JSON, get_object, get_objects, get_string, try_decode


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


class Reply:
    """Collects a response's calls."""

    def __init__(self) -> None:
        self.stop_reason = ""
        self._blocks: list[tuple[ToolCall, list[str]]] = []
        self._pieces: dict[str, list[str]] = {}  # by the index of an open call

    def read_event(self, event: JSON) -> None:
        """Takes one event of a stream."""
        index = str(event.get("index"))
        block = get_object(event, "content_block")
        delta = get_object(event, "delta")
        if block.get("type") == "tool_use":
            self._pieces[index] = []
            self._blocks.append((ToolCall.of(block), self._pieces[index]))
        elif "partial_json" in delta and index in self._pieces:
            self._pieces[index].append(get_string(delta, "partial_json"))
        self.stop_reason = get_string(delta, "stop_reason") or self.stop_reason

    def read_whole(self, message: JSON) -> None:
        """Takes a response that was not streamed."""
        for block in get_objects(message, "content"):
            self.read_event({"content_block": block})

    @property
    def calls(self) -> list[ToolCall]:
        """The calls so far."""
        calls = []
        for call, pieces in self._blocks:
            if arguments := "".join(pieces):
                call = call._replace(input=try_decode(arguments), arguments=arguments)
            calls.append(call)
        return calls
