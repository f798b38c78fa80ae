"""Finds the markup with which a text ends, and reads the calls in it."""

from __future__ import annotations

import json
import math
import re
from typing import NamedTuple

from ..jsonutil import JSON, to_text, try_decode
from . import formats
from .formats import Section
from .quoting import QuoteTracker

_START = re.compile(
    "|".join(f"(?P<{name}>{each.start})" for name, each in formats.FAMILIES.items())
)
_SPACE = re.compile(r"\s*")
_END_OF_QUOTE = re.compile(r"\n[ \t\r]*\n|`|~~~|\Z")
_BEFORE_JSON = re.compile(r"(?:commentary )?[\w.:=-]*\s*(?:json\s*)?(?=[{\[])")
_PART_OF_MARKUP = re.compile(r"\s*(?:<[^<>\n]*|(?:commentary )?(?:to=)?functions\.\S*|[}\]]+)?")


class Call(NamedTuple):
    """A call as the model wrote it."""

    id: str  # "" if the markup has none
    name: str
    arguments: str  # a JSON object


class Ending(NamedTuple):
    """Markup that is not quoted, and that only white space follows."""

    start: int
    families: set[str]
    calls: list[Call]  # none, unless all of the markup is whole and unambiguous


def has_markup(text: str) -> bool:
    """Returns whether a call seems to begin anywhere in a text, quoted or not."""
    return _START.search(text) is not None


def find_ending(text: str) -> Ending | None:
    """Returns the markup at the very end of a text, if there is any."""
    quotes = QuoteTracker()
    tracked = 0
    position = 0
    damaged: Ending | None = None  # whatever follows it may be one of its values
    is_quoted = False
    while start := _START.search(text, position):
        quotes.read(text[tracked : start.start()])
        tracked = start.start()
        position = start.end()
        family = str(start.lastgroup)
        is_quoted = quotes.is_quoted
        if is_quoted:  # and so are the tokens inside it, even if only its first line is indented
            position = _end_of_match(_END_OF_QUOTE.search(text, position))
        elif damaged:
            damaged.families.add(family)
        else:
            calls, end = _read_sections(text, start.start())
            if not calls:
                damaged = Ending(start.start(), {family}, [])
            elif end == len(text):
                return Ending(start.start(), {family}, calls)
            position = max(position, end)
    return damaged if damaged and not is_quoted and _ends_in_markup(text) else None


def decode_exactly(text: str) -> object:
    """Returns a JSON value. Raises ValueError if it is invalid, or has a key twice."""
    try:
        return json.loads(
            text,
            object_pairs_hook=_with_unique_keys,
            parse_float=_finite_number,
            parse_constant=_finite_number,
        )
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def _with_unique_keys(pairs: list[tuple[str, object]]) -> JSON:
    value = dict(pairs)
    if len(value) != len(pairs):
        raise ValueError("a key comes twice")
    return value


def _finite_number(text: str) -> float:
    if not math.isfinite(float(text)):
        raise ValueError("a number is out of range")
    return float(text)


def _end_of_match(match: re.Match[str] | None) -> int:
    if match is None:
        raise ValueError("a token is missing")
    return match.end()


def _skip_space(text: str, position: int) -> int:
    return _end_of_match(_SPACE.match(text, position))


def _read_sections(text: str, start: int) -> tuple[list[Call], int]:
    """Returns the calls of adjacent sections and where they end, or no calls if any is damaged."""
    section = next(
        (each for each in formats.SECTIONS if text.startswith(each.opening, start)), None
    )
    calls = []
    position = start
    try:
        while section and text.startswith(section.opening, position):
            position = _skip_space(text, position + len(section.opening))
            while text.startswith(section.call_opening, position):
                end = text.index(section.call_closing, position)
                calls.append(_read_call(section, text[position + len(section.call_opening) : end]))
                position = _skip_space(text, end + len(section.call_closing))
            if not text.startswith(section.closing, position):
                raise ValueError("the section is not closed")
            position = _skip_space(text, position + len(section.closing))
    except ValueError:
        return [], start
    if _START.match(text, position):  # more calls, in another form
        return [], start
    return calls, position


def _read_call(section: Section, inside: str) -> Call:
    call = section.call.fullmatch(inside)
    if call is None:
        raise ValueError("the call has no name")
    arguments = call["arguments"].strip()
    if section.argument:
        arguments = _join_arguments(section.argument, arguments)
    if section.mark in arguments:
        raise ValueError("a value holds a token")
    if try_decode(arguments) is None:
        raise ValueError("the arguments are no JSON object")
    decode_exactly(arguments)
    return Call(call.groupdict().get("id", ""), call["name"], arguments)


def _join_arguments(pattern: re.Pattern[str], text: str) -> str:
    """Returns arguments that have a tag each as one JSON object."""
    members = []
    position = 0
    while position < len(text):
        argument = pattern.match(text, position)
        if argument is None:
            raise ValueError("an argument is damaged")
        value = argument["value"]
        if argument["is_string"] == "true":
            value = to_text(value)
        decode_exactly(value)  # or one value could bring further arguments with it
        members.append(f"{to_text(argument['name'])}:{value}")
        position = argument.end()
    return "{" + ",".join(members) + "}"


def _ends_in_markup(text: str) -> bool:
    """Returns whether a text with unreadable markup ends in it, and does not go on in words."""
    tokens = list(formats.TOKEN.finditer(text))
    if not tokens:
        return False
    last = tokens[-1]
    rest = text[last.end() :].strip()
    if formats.VALUE_TOKEN.match(last[0]) or _PART_OF_MARKUP.fullmatch(rest):
        return True
    before_json = _BEFORE_JSON.match(rest)
    if before_json is None or last[0].startswith("</") or "_end|" in last[0]:
        return False
    try:
        _, end = json.JSONDecoder().raw_decode(rest, before_json.end())
    except (ValueError, RecursionError):
        return rest.endswith(("}", "]")) or rest.count("{") > rest.count("}")
    return _PART_OF_MARKUP.fullmatch(rest, end) is not None
