"""Puts the blocks of a response, which may arrive interleaved, one after another.

A parser opens blocks and adds to them in any order. Only the first unfinished block reaches the
writer, and the others wait. Stop sequences are enforced here, since many models refuse them.

Some models put their reasoning at the start of their text, in `<think>` tags. It is separated here.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from . import tools
from .jsonutil import digest, try_decode
from .model import Finish, NormalizedRequest, ResponseWriter
from .usage import Report, Usage, estimate_tokens

if TYPE_CHECKING:
    from .shapes import StopReason, StreamedBlock

_OPENING_TAG = "<think>"
_CLOSING_TAG = "</think>"
_CODE_INDENT = "    "


class PendingBlock:
    """A block of the response, with its text or arguments so far."""

    def __init__(self, block: StreamedBlock) -> None:
        self.block = block
        self.unsent: list[str] = []
        self.sent: list[str] = []
        self.is_started = False  # the writer has seen it
        self.is_closed = False
        self.may_be_truncated = False
        self.is_cut_off = False
        self.keep_if_empty = False  # it carries a signature that the client must send back

    @property
    def text(self) -> str:
        """All that was added."""
        return "".join(self.sent + self.unsent)

    def add(self, text: str) -> None:
        """Adds to the text or the arguments."""
        if text:
            self.unsent.append(text)

    def close(self) -> None:
        """Says that nothing more will be added."""
        self.is_closed = True
        # Clients run a call as soon as its block stops. One that may have been cut off by the
        # output limit therefore waits for the stop reason.
        self.may_be_truncated = self.block["type"] == "tool_use" and try_decode(self.text) is None


class CallIds:
    """Keeps the ids of a conversation's calls apart. Some models give none, or use one again."""

    def __init__(self, request: NormalizedRequest, request_id: str) -> None:
        self._request = request
        self._request_id = request_id
        self._used: set[str] = set()

    def unique(self, call_id: str) -> str:
        """Returns the id for a new call, which is the given one if possible."""
        if not self._used:
            self._used.add("")
            for message in self._request.messages:
                for block in message["content"]:
                    if block["type"] == "tool_use":
                        self._used.add(block["id"])
        name, _, number = call_id.rpartition(":")
        if call_id in self._used and name and number.isdecimal():
            call_id = f"{name}:{len(self._used)}"  # Kimi's form, which it copies
        if call_id in self._used:
            call_id = f"call_{digest([self._request_id, len(self._used)], 24)}"
        self._used.add(call_id)
        return call_id


class Sequencer:
    """Passes a parser's blocks to a writer, in order."""

    def __init__(
        self,
        writer: ResponseWriter,
        request: NormalizedRequest,
        request_id: str,
        estimate_input: Callable[[], int],
        on_model: Callable[[str], None] | None = None,
    ) -> None:
        self._writer = writer
        self._request = request
        self._estimate_input = estimate_input
        self._on_model = on_model
        self._stop_sequences = request.stop_sequences
        self._queue: deque[PendingBlock] = deque()
        self._written: list[PendingBlock] = []
        self._call_ids = CallIds(request, request_id)
        self.matched_stop_sequence: str | None = None
        self.finished: Finish | None = None
        self.refusal: list[str] = []  # words that stand in the place of a structured answer

    def note_model(self, model: str) -> None:
        """Takes the name that the response gives its model."""
        if self._on_model:
            self._on_model(model)

    def open(self, block: StreamedBlock) -> PendingBlock:
        """Adds a block after those that were opened before."""
        pending = PendingBlock(block)
        self._queue.append(pending)
        return pending

    def flush(self) -> None:
        """Writes all that can be written. What arrived together leaves as one delta."""
        while self._queue and self.matched_stop_sequence is None:
            pending = self._queue[0]
            if pending.unsent:
                self._send(pending)
            is_complete = pending.is_closed and not pending.may_be_truncated
            if not is_complete and self.matched_stop_sequence is None:
                return
            self._stop(self._queue.popleft())

    def finish(
        self,
        reason: StopReason,
        report: Report,
        stop_sequence: str | None = None,
        explanation: str = "",
        announced_call: bool = False,
    ) -> None:
        """Writes the rest, and ends the response."""
        self._close_all(was_interrupted=reason == "max_tokens" or reason == "refusal")
        self.flush()
        usage = report.usage
        if usage == Usage() and not report.has_counts:
            # Claude Code compacts by the usage that it is told, so an estimate beats zeros.
            output = estimate_tokens([pending.text for pending in self._written])
            usage = Usage(input=self._estimate_input(), output=output)
        has_call = any(pending.block["type"] == "tool_use" for pending in self._written)
        if self.matched_stop_sequence is not None:
            self.finished = Finish("stop_sequence", self.matched_stop_sequence, usage, "")
        elif self.refusal:
            self.finished = Finish("refusal", None, usage, "".join(self.refusal), is_declined=True)
        elif reason == "end_turn" and has_call:
            self.finished = Finish("tool_use", stop_sequence, usage, explanation)
        else:
            self.finished = Finish(
                reason, stop_sequence, usage, explanation, announced_call=announced_call
            )
        self._writer.finish(self.finished)

    def _close_all(self, was_interrupted: bool) -> None:
        for pending in list(self._queue):
            pending.close()
            pending.is_cut_off = pending.may_be_truncated and was_interrupted
            pending.may_be_truncated = False
            if pending.is_cut_off and not pending.is_started:
                self._queue.remove(pending)  # with no arguments yet, a client would even run it

    def _send(self, pending: PendingBlock) -> None:
        text = "".join(pending.unsent)
        pending.unsent = []
        if self._stop_sequences and pending.block["type"] == "text":
            text = self._cut_at_stop_sequence(pending, text)
        elif not pending.is_started and pending.block["type"] == "tool_use":
            text = text.lstrip()
        if not text:
            return
        if not pending.is_started:
            self._start(pending)
        pending.sent.append(text)
        self._writer.delta(pending.block, text)

    def _cut_at_stop_sequence(self, pending: PendingBlock, text: str) -> str:
        """Returns the text before the first stop sequence. What might begin one is held back."""
        match = find_first_stop_sequence(text, self._stop_sequences)
        if match is not None:
            self.matched_stop_sequence = match.sequence
            return text[: match.start]
        if pending.is_closed:
            return text
        start = _start_of_partial_match(text, self._stop_sequences)
        pending.add(text[start:])
        return text[:start]

    def _start(self, pending: PendingBlock) -> None:
        pending.is_started = True
        block = pending.block
        if block["type"] == "tool_use":
            block["name"] = tools.original_name(block["name"], self._request.tools)
            block["id"] = self._call_ids.unique(block["id"])
        self._writer.start(block)

    def _stop(self, pending: PendingBlock) -> None:
        block = pending.block
        if not pending.is_started:
            if block["type"] == "text" or block["type"] == "thinking":
                if not pending.keep_if_empty:
                    return
            elif block["type"] == "tool_use" or block["type"] == "server_tool_use":
                pending.add("{}")
                self._send(pending)
        if not pending.is_started:
            self._start(pending)
        self._written.append(pending)
        self._writer.stop(block, "".join(pending.sent), pending.is_cut_off)


class StopMatch(NamedTuple):
    """Where a stop sequence stands in a text."""

    end: int
    start: int
    sequence: str


def find_first_stop_sequence(text: str, sequences: Sequence[str]) -> StopMatch | None:
    """Returns the stop sequence that ends earliest, as a model would have stopped at it."""
    matches = []
    for sequence in sequences:
        start = text.find(sequence)
        if start >= 0:
            matches.append(StopMatch(start + len(sequence), start, sequence))
    return min(matches, key=lambda match: (match.end, match.start), default=None)


def _start_of_partial_match(text: str, sequences: Sequence[str]) -> int:
    """Returns where the end of the text could begin a stop sequence, or else its length."""
    longest = max(len(sequence) for sequence in sequences)
    for start in range(max(len(text) - longest + 1, 0), len(text)):
        if any(sequence.startswith(text[start:]) for sequence in sequences):
            return start
    return len(text)


class ThinkTagSplitter:
    """Takes a model's text through `add`, and fills a thinking block and a text block."""

    def __init__(self, sequencer: Sequencer, signature: str) -> None:
        self._thinking = sequencer.open({"type": "thinking", "signature": signature})
        self._text = sequencer.open({"type": "text"})
        self._leading_space: list[str] = []
        self._partial_tag = ""
        # The state is the method that takes the next piece, so that plain text costs one call.
        self.add: Callable[[str], None] = self._add_at_start

    def close(self) -> None:
        """Releases what was held back, and closes both blocks."""
        if self.add == self._add_to_thinking:
            self._thinking.add(self._partial_tag)
        elif self.add == self._add_at_start:
            self._start_text(self._partial_tag)
        self._partial_tag = ""
        self._thinking.close()
        self._text.close()

    def _add_at_start(self, piece: str) -> None:
        piece = self._partial_tag + piece
        opening = piece.lstrip()
        self._leading_space.append(piece[: len(piece) - len(opening)])
        self._partial_tag = ""
        if opening.startswith(_OPENING_TAG):
            self.add = self._add_to_thinking
            self.add(opening.removeprefix(_OPENING_TAG))
        elif _OPENING_TAG.startswith(opening):
            self._partial_tag = opening
        else:
            self._start_text(opening)

    def _start_text(self, opening: str) -> None:
        self._thinking.close()
        self.add = self._text.add
        self.add("".join(self._leading_space) + opening)

    def _add_to_thinking(self, piece: str) -> None:
        thinking, closing_tag, rest = (self._partial_tag + piece).partition(_CLOSING_TAG)
        self._partial_tag = ""
        if closing_tag:
            self._thinking.add(thinking)
            self._thinking.close()
            self._leading_space.clear()
            self.add = self._add_after_thinking
            self.add(rest)
            return
        start = thinking.rfind("<")
        if start >= 0 and _CLOSING_TAG.startswith(thinking[start:]):
            self._partial_tag = thinking[start:]
            thinking = thinking[:start]
        self._thinking.add(thinking)

    def _add_after_thinking(self, piece: str) -> None:
        words = piece.lstrip()
        self._leading_space.append(piece[: len(piece) - len(words)])
        if words:
            margin = "".join(self._leading_space).rpartition("\n")[2]
            is_code = margin.expandtabs(len(_CODE_INDENT)).startswith(_CODE_INDENT)
            self.add = self._text.add
            self.add(margin + words if is_code else words)
