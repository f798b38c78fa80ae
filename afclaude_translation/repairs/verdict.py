"""Decides what a reply means that has ended normally and has no call."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import NamedTuple

from ..model import NormalizedRequest
from . import checking, formats, markup


class Said(NamedTuple):
    """A block of text or reasoning that is more than white space."""

    is_text: bool
    text: str


class Fault(enum.Enum):
    """Why a reply is no answer."""

    UNREADABLE_CALL = enum.auto()
    SILENCE = enum.auto()


class Recovery(NamedTuple):
    """The calls that stand at the end of the reply's last block."""

    calls: list[markup.Call]
    length: int  # of their markup, with the white space after it


def judge(
    said: Sequence[Said], announced_call: bool, request: NormalizedRequest
) -> Recovery | Fault | None:
    """Returns what is wrong with a reply, or None if it must stay as it is."""
    has_text = any(block.is_text for block in said)
    text = "".join(block.text for block in said if block.is_text == has_text)
    ending = markup.find_ending(text)
    if ending and _is_in_last_block(said, has_text):
        if checking.may_be_echo(ending.families, request):
            return None
        if ending.calls and all(checking.is_allowed(call, request) for call in ending.calls):
            return Recovery(ending.calls, len(text) - ending.start)
        return Fault.UNREADABLE_CALL
    # A host also announces a call when it mistakes quoted or echoed markup for one.
    is_announced = announced_call and not markup.has_markup(text)
    if is_announced and not checking.may_be_echo(formats.FAMILIES, request):
        return Fault.UNREADABLE_CALL
    return None if has_text else Fault.SILENCE


def _is_in_last_block(said: Sequence[Said], has_text: bool) -> bool:
    """Clients show each block apart, so a quotation may also begin with the block."""
    last = said[-1]
    return last.is_text == has_text and markup.find_ending(last.text) is not None
