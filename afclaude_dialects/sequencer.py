"""Puts the parts of a reply, which may arrive interleaved, into blocks that come one after another.

Readers open parts and add to them in any order. Only the first unfinished part reaches the writer; the rest wait.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable

from . import hub, tools
from .data import JSON, digest, object_in
from .usage import Usage, estimate

_CALLS = ("tool_use", "server_tool_use")


class Part:
    def __init__(self, block: JSON) -> None:
        self.block, self.given_id = block, block.get("id")
        self.waiting: list[str] = []
        self.sent: list[str] = []
        self.started = self.closed = self.doubtful = False

    @property
    def content(self) -> str:
        return "".join(self.sent + self.waiting)

    def add(self, piece: str) -> None:
        if piece:
            self.waiting.append(piece)

    def close(self, **fields: object) -> None:
        self.block.update(fields)
        self.closed = True
        # Clients run a call as soon as its block stops, so one that may have been cut off waits for the stop reason.
        self.doubtful = self.block["type"] == "tool_use" and object_in(self.content) is None


class Sequencer:
    def __init__(self, writer: hub.Writer, prompt: hub.Prompt, salt: str, input_estimate: Callable[[], int]) -> None:
        self._writer, self._stops, self._salt, self._input_estimate = writer, prompt.stops, salt, input_estimate
        self._names = {tools.safe(tool["name"]): tool["name"] for tool in prompt.tools}
        self._earlier_turns = prompt.turns
        self._queue: deque[Part] = deque()
        self._done: list[Part] = []
        self._ids: set[str] = set()
        self.stopped_at: str | None = None
        self.ending: hub.Ending | None = None

    def open(self, kind: str, **fields: object) -> Part:
        self._queue.append(Part({"type": kind, **fields}))
        return self._queue[-1]

    def flush(self) -> None:
        """Writes all that can be written. What arrived together leaves as one delta."""
        while self._queue and self.stopped_at is None:
            part = self._queue[0]
            if part.waiting:
                self._send(part)
            if self.stopped_at is None and (not part.closed or part.doubtful):
                return
            self._stop(self._queue.popleft())

    def finish(self, reason: str, usage: Usage | None, stop_sequence: str | None = None, explanation: str = "") -> None:
        cut_off = reason in ("max_tokens", "refusal")
        for part in list(self._queue):
            part.close()
            if part.doubtful and cut_off:
                part.block["cut"] = True
                if not part.started:  # half a call that nobody has seen; with no arguments it would even run
                    self._queue.remove(part)
            part.doubtful = False
        self.flush()
        if self.stopped_at is not None:
            reason, stop_sequence, explanation = "stop_sequence", self.stopped_at, ""
        elif reason == "end_turn" and any(part.block["type"] == "tool_use" for part in self._done):
            reason = "tool_use"
        # Claude Code compacts by the usage that it is told, so an estimate is better than zeros.
        usage = usage or Usage(input=self._input_estimate(), output=estimate([part.content for part in self._done]))
        self.ending = hub.Ending(reason, stop_sequence, usage, explanation)
        self._writer.finish(self.ending)

    def _send(self, part: Part) -> None:
        piece, part.waiting = "".join(part.waiting), []
        if self._stops and part.block["type"] == "text":
            piece = self._before_stop(part, piece)
        elif part.block["type"] == "tool_use" and not part.started:
            piece = piece.lstrip()
        if piece:
            self._start(part)
            part.sent.append(piece)
            self._writer.delta(part.block, piece)

    def _before_stop(self, part: Part, piece: str) -> str:
        """The text up to the first stop sequence to be completed. What might begin one is held back."""
        if hits := [(at + len(stop), at, stop) for stop in self._stops if (at := piece.find(stop)) >= 0]:
            _, at, self.stopped_at = min(hits)
            return piece[:at]
        if not part.closed:
            for at in range(max(len(piece) - max(map(len, self._stops)) + 1, 0), len(piece)):
                if any(stop.startswith(piece[at:]) for stop in self._stops):
                    part.add(piece[at:])
                    return piece[:at]
        return piece

    def _start(self, part: Part) -> None:
        if part.started:
            return
        part.started, block = True, part.block
        if block["type"] == "tool_use":
            block["name"], block["id"] = self._names.get(block["name"], block["name"]), self._unused(block["id"])
        self._writer.start(block)

    def _unused(self, call_id: str) -> str:
        if not self._ids:
            self._ids = {
                "",
                *(block["id"] for turn in self._earlier_turns for block in turn["content"] if block["type"] == "tool_use"),
            }
        name, _, number = call_id.rpartition(":")
        if name and number.isdecimal() and call_id in self._ids:  # keep Kimi's form, which it copies
            call_id = f"{name}:{len(self._ids)}"
        if call_id in self._ids:
            call_id = f"call_{digest([self._salt, len(self._ids)], 24)}"
        self._ids.add(call_id)
        return call_id

    def _stop(self, part: Part) -> None:
        block, kind = part.block, part.block["type"]
        if not part.started and kind in ("text", "thinking") and not block.pop("needed", False):
            return
        if kind in _CALLS and not part.sent:
            part.add("{}")
            self._send(part)
        self._start(part)
        block.pop("needed", None)
        if kind in ("text", "thinking", *_CALLS):
            block["arguments" if kind in _CALLS else kind] = "".join(part.sent)
        self._done.append(part)
        self._writer.stop(block)


class Prose:
    """Text from a model that may begin with its reasoning, between `<think>` and `</think>`."""

    def __init__(self, sequencer: Sequencer, signature: str) -> None:
        self._thought, self._text = sequencer.open("thinking", signature=signature), sequencer.open("text")
        self._held = ""
        self.add: Callable[[str], None] = self._at_start

    def _at_start(self, piece: str) -> None:
        self._held += piece
        opening = self._held.lstrip()
        if opening.startswith("<think>"):
            self._held, self.add = "", self._in_thought
            self.add(opening.removeprefix("<think>"))
        elif not "<think>".startswith(opening):
            self._thought.close()
            self._text.add(self._held)
            self._held, self.add = "", self._text.add

    def _in_thought(self, piece: str) -> None:
        thought, closing, rest = (self._held + piece).partition("</think>")
        if closing:
            self._thought.add(thought)
            self._thought.close()
            self._held, self.add = "", self._after_thought
            self.add(rest)
            return
        at = thought.rfind("<")
        at = at if at >= 0 and "</think>".startswith(thought[at:]) else len(thought)
        self._thought.add(thought[:at])
        self._held = thought[at:]

    def _after_thought(self, piece: str) -> None:
        if piece := piece.lstrip():
            self.add = self._text.add
            self.add(piece)

    def close(self) -> None:
        (self._thought if self.add == self._in_thought else self._text).add(self._held)
        self._held = ""
        self._thought.close()
        self._text.close()
