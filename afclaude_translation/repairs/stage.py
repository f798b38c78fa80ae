"""The stage of the response pipeline that repairs tool calls, between the sequencer and the writer.

Text that becomes a call is run, so the rules against a repair matter most:

1. Only where a call is possible, the reply has none, and it ended normally (`planner`, `finish`).
2. Only markup at the very end, and in reasoning only if there is no text (`verdict`, `markup`).
3. Never what is quoted (`markup`).
4. Never what may be an echo of what the model was shown, or put into a call (`verdict`).
5. Whole and unambiguous, or not at all (`markup`).
6. Only a call that the offered tool takes as it stands (`verdict`).
7. Only for Claude Code and Codex, and never for Claude or GPT (`planner`).
8. Only what may be a call is held back (`holding`).
9. The user is told of each repair (`repairs`, which the gateway logs and counts).

Asking again tells the model to make the call, so rules 1 to 4 hold for that too. The client does
the asking, with a request that is checked and billed like any other.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from .. import blocks, catalog, tools
from ..errors import GatewayError
from ..jsonutil import Output
from ..model import ClientRequest, Finish, NormalizedRequest, ResponseWriter
from ..sequencer import CallIds
from ..signatures import encode_reminder
from . import calls, verdict
from .holding import Holder
from .verdict import Fault, Recovery, Said

if TYPE_CHECKING:
    from ..shapes import StreamedBlock, StreamedToolUse

# The kinds of repair, as the user reads them.
MARKUP = "turned markup into a tool call"
NUMBER = "wrote a tool call's whole number without '.0'"
PATCH = "unwrapped the patch in a tool call"
NAME = "removed markup from the name in a tool call"
ASKED_AGAIN = {
    Fault.UNREADABLE_CALL: "asked again for an unreadable tool call",
    Fault.SILENCE: "asked again after a reply with no text or call",
}

# What the model reads when Codex asks again, and what the user reads if that does not help.
_REMINDERS = {
    Fault.UNREADABLE_CALL: "Your tool call could not be read, and did not run. Make it again.",
    Fault.SILENCE: "Your last reply was empty. Go on with the task, or give your answer.",
}
_FAILURES = {
    Fault.UNREADABLE_CALL: "The model made a tool call that could not be read",
    Fault.SILENCE: "The model gave no answer",
}
_FINAL_FOR_CODEX = (
    "invalid_prompt"  # after any other code it would send the request five times more
)


class _Passage:
    """A block of text or reasoning, of which the client may not have seen all yet."""

    def __init__(self, block: StreamedBlock) -> None:
        self.block = block
        self.holder = Holder()
        self.pieces: list[str] = []
        self.is_blank = True
        self.leading_space: list[str] = []  # alone, it would make a block that Claude refuses
        self.written_length = 0

    @property
    def text(self) -> str:
        return "".join(self.pieces)


class RepairStage:
    """Passes a response on to a writer, and repairs it on the way. See `model.ResponseWriter`."""

    def __init__(
        self,
        writer: ResponseWriter,
        client_request: ClientRequest,
        request: NormalizedRequest,
        alias: str,
        repairs: list[str],
    ) -> None:
        """`alias` is a name that the reply may give in the place of its model's.

        The kind of each repair is added to `repairs`.
        """
        self.events: list[Output | bytes] = writer.events
        self._repairs = repairs
        self._writer = writer
        self._request = request
        self._is_for_codex = client_request.is_from_codex
        self._call_ids = CallIds(request, client_request.id)
        self._alias = alias
        self._is_exempt = False
        self._passage: _Passage | None = None  # the block that is arriving, if it is one
        self._waiting: list[_Passage] = []  # one that ends with a section, and blank ones after it
        self._said: list[Said] = []
        self._holds_arguments = False
        self._has_searched = False

    def note_model(self, model: str) -> None:
        """Takes the model that the reply names. It may have been unknown, or a router's choice."""
        if model.lower() != self._alias.lower() and not catalog.may_need_repairs(model):
            self._is_exempt = True

    def start(self, block: StreamedBlock) -> None:
        self._passage = None
        self._holds_arguments = False
        if self._is_exempt:
            self._writer.start(block)
        elif block["type"] == "text" or block["type"] in blocks.REASONING_TYPES:
            self._passage = _Passage(block)
        else:
            self._release()
            if block["type"] == "tool_use":
                self._start_call(block)
            else:
                self._has_searched = True
                self._writer.start(block)

    def delta(self, block: StreamedBlock, text: str) -> None:
        passage = self._passage
        if passage is None:
            if not self._holds_arguments:
                self._writer.delta(block, text)
            return
        passage.pieces.append(text)
        if passage.is_blank and not text.isspace():
            passage.is_blank = False
            self._release()
        shown = passage.holder.add(text)
        if passage.written_length or shown.strip():
            self._write(passage, shown)
        else:
            passage.leading_space.append(shown)

    def stop(self, block: StreamedBlock, text: str, is_cut_off: bool) -> None:
        passage = self._passage
        if passage is None:
            if self._holds_arguments and block["type"] == "tool_use":
                text = text if is_cut_off else self._repair_arguments(block["name"], text)
                self._writer.delta(block, text)
            self._writer.stop(block, text, is_cut_off)
            return
        if not passage.is_blank:
            self._said.append(Said(block["type"] == "text", text))
        if self._waiting or passage.holder.has_section:
            self._waiting.append(passage)
        else:
            self._end(passage, text)

    def finish(self, finish: Finish) -> None:
        found = None
        if finish.reason == "end_turn" and not self._is_exempt:  # with a call it is `tool_use`
            found = verdict.judge(self._said, finish.announced_call, self._request)
        if self._has_searched and found is not Fault.SILENCE:
            found = None  # it may be an echo of a page that only the deployment has seen
        if isinstance(found, Recovery):
            found = self._recover(found)
            finish = finish if found else finish._replace(reason="tool_use")
        self._release()
        if found:
            finish = self._ask_again(found, finish)
        self._writer.finish(finish)

    def whole(self) -> Output:
        return self._writer.whole()

    # Text and reasoning.

    def _write(self, passage: _Passage, text: str) -> None:
        if not text:
            return
        if not passage.written_length:
            self._writer.start(passage.block)
            text = "".join(passage.leading_space) + text
        passage.written_length += len(text)
        self._writer.delta(passage.block, text)

    def _end(self, passage: _Passage, text: str) -> None:
        """Writes what is missing of the text, and ends the block."""
        passage.leading_space.clear()
        self._write(passage, text[passage.written_length :])
        if not passage.written_length:
            self._writer.start(passage.block)
        self._writer.stop(passage.block, text, False)

    def _release(self) -> None:
        for passage in self._waiting:
            self._end(passage, passage.text)
        self._waiting.clear()

    # Calls.

    def _start_call(self, block: StreamedToolUse) -> None:
        name = calls.plain_name(block["name"], self._request.tools)
        if name != block["name"]:
            block["name"] = name
            self._repairs.append(NAME)
        self._holds_arguments = self._is_for_codex  # which shows a call only once it is whole
        self._writer.start(block)

    def _repair_arguments(self, name: str, arguments: str) -> str:
        tool = next((each for each in self._request.tools if each["name"] == name), None)
        if tool is None:
            return arguments
        if calls.takes_patch(tool):
            kind, repaired = PATCH, calls.with_plain_patch(arguments)
        else:
            kind, repaired = NUMBER, calls.with_whole_numbers(arguments)
        if repaired != arguments:
            self._repairs.append(kind)
        return repaired

    def _recover(self, recovery: Recovery) -> Fault | None:
        """Writes the calls in the place of their markup, unless some of that has been shown."""
        if not self._waiting:
            return Fault.UNREADABLE_CALL
        first = self._waiting[0]
        if len(first.text) - first.written_length < recovery.length:
            return Fault.UNREADABLE_CALL
        for passage in self._waiting:
            text = passage.text[: -recovery.length] if passage is first else passage.text
            if text.strip() or passage.block["type"] != "text":
                self._end(passage, text)
        self._waiting.clear()
        for call in recovery.calls:
            call_id = self._call_ids.unique(call.id)
            name = tools.original_name(call.name, self._request.tools)
            block: StreamedToolUse = {"type": "tool_use", "id": call_id, "name": name}
            self._repairs.append(MARKUP)
            self.start(block)
            self.delta(block, call.arguments)
            self.stop(block, call.arguments, False)
        return None

    # Asking again.

    def _ask_again(self, fault: Fault, finish: Finish) -> Finish:
        if not self._is_for_codex:
            if fault is Fault.SILENCE:
                return finish  # Claude Code asks again by itself
            # With no call in it, Claude Code drops the message, asks once more, and then fails.
            self._repairs.append(ASKED_AGAIN[fault])
            return finish._replace(reason="tool_use")
        if self._was_just_reminded():
            raise GatewayError(
                f"{_FAILURES[fault]}, and asking again did not help.",
                "Tell it to go on, or use another model.",
                code=_FINAL_FOR_CODEX,
            )
        reminder = encode_reminder(_REMINDERS[fault])
        block: StreamedBlock = {"type": "redacted_thinking", "data": reminder}
        self._writer.start(block)
        self._writer.stop(block, "", False)
        self._repairs.append(ASKED_AGAIN[fault])
        return finish._replace(continues_turn=True)

    def _was_just_reminded(self) -> bool:
        """Returns whether neither a tool nor the user has said anything since a reminder."""
        for message in reversed(self._request.messages):
            if message["role"] == "user":
                return blocks.join_text(message["content"]) in _REMINDERS.values()
        return False
