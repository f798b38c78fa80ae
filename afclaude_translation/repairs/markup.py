"""The markup in which models write tool calls, and how the calls that end a text are read from it.

A host normally turns markup into calls. It reaches afclaude only when the host's parser has missed
it. What stands in Markdown's code or quotations never runs, and what is unclear counts as quoted.
"""

from __future__ import annotations

import json
import math
import re
from typing import NamedTuple

from ..jsonutil import JSON, to_text, try_decode

_LINE_END = re.compile(r"\r\n?|\n")
_MARGIN = re.compile(r"(?:[ \t>]|[-*+][ \t]|\d{1,9}[.)][ \t])*")  # with the markers of lists
_FENCE = re.compile(r"`{3,}(?=[^`]*\Z)|~{3,}")
_DELIMITER = re.compile(r"\\?`+|~{3,}")
_INDENT = 4
_FENCE_LENGTH = 3
_SPACE = re.compile(r"\s*")
_END_OF_QUOTE = re.compile(r"\n[ \t\r]*\n|`|~~~|\Z")
_BEFORE_JSON = re.compile(r"(?:commentary )?[\w.:=-]*\s*(?:json\s*)?(?=[{\[])")
_PART_OF_MARKUP = re.compile(r"\s*(?:<[^<>\n]*|(?:commentary )?(?:to=)?functions\.\S*|[}\]]+)?")


class Section(NamedTuple):
    """A form of reserved tokens that is read. It holds one or more calls."""

    opening: str
    call_opening: str
    call_closing: str
    closing: str
    mark: str  # part of every token, so a value that contains it has no clear end
    call: re.Pattern[str]  # all between a call's two tokens: `name`, `arguments`, and any `id`
    argument: re.Pattern[str] | None = None  # one argument; None if they are one JSON object


class Family(NamedTuple):
    """One vendor's markup, in any state."""

    start: str  # a pattern for an opening token, with enough after it to tell a call from a mention
    trace: str  # a pattern that also finds the token where a page or a log has escaped it


_KIMI = Section(
    opening="<|tool_calls_section_begin|>",
    call_opening="<|tool_call_begin|>",
    call_closing="<|tool_call_end|>",
    closing="<|tool_calls_section_end|>",
    mark="<|tool_call",
    call=re.compile(
        r"\s*(?P<id>(?:functions\.)?(?P<name>[\w.-]+):\d+)\s*"
        r"<\|tool_call_argument_begin\|>(?P<arguments>.*)",
        re.DOTALL,
    ),
)


def _dsml(mark: str, section: str) -> Section:
    argument = (
        rf'\s*<{mark}parameter name="(?P<name>[^"]+)" string="(?P<is_string>true|false)">'
        rf"(?P<value>.*?)</{mark}parameter>"
    )
    return Section(
        opening=f"<{mark}{section}>",
        call_opening=f"<{mark}invoke",
        call_closing=f"</{mark}invoke>",
        closing=f"</{mark}{section}>",
        mark="｜DSML｜",
        call=re.compile(r' name="(?P<name>[^"]+)">(?P<arguments>.*)', re.DOTALL),
        argument=re.compile(argument, re.DOTALL),
    )


# DeepSeek's bars are U+FF5C. V3.2 says `function_calls`, and V4.1 doubles the bars.
_DSML_MARKS = ("｜DSML｜", "｜｜DSML｜｜ ", "｜｜DSML｜｜")
_DSML_SECTIONS = ("tool_calls", "function_calls", "calls")

SECTIONS = (_KIMI, *(_dsml(mark, name) for mark in _DSML_MARKS for name in _DSML_SECTIONS))

FAMILIES = {
    "kimi": Family(
        r"<\|tool_call(?:s_section)?_begin\|>(?=\s*(?:<\||\{|functions\.|[\w.-]+[:<]|\Z))",
        r"tool_call(?:s_section)?_begin",
    ),
    "deepseek": Family(
        r"<[｜|]{1,2}DSML[｜|]{1,2} ?(?:\w*calls>(?=\s*(?:<|\Z))|invoke(?= name=|>\s*<))",
        r"DSML(?:[｜|]|\\u[fF]{2}5[cC]|&#|%)",
    ),
    "deepseek_v3": Family(
        r"<｜tool▁calls?▁begin｜>(?=\s*(?:[\w.-]*<｜|\Z))",
        r"tool▁calls?▁begin",
    ),
    "qwen_and_glm": Family(
        r"<tool_call>(?=\s*(?:[{\[]|<function|[\w.-]+\s*(?:\{|<arg_key>)|[\w.-]+\n?</tool_call>))"
        r"|(?<![^\n])<tool_call>(?=\s*\Z)",
        r"(?:<|&lt;|\\u003[cC])tool_call\b",
    ),
    "minimax": Family(r"<minimax:tool_call>(?=\s*(?:<invoke|\{|\Z))", r"minimax:tool_call"),
    "mistral": Family(r"\[TOOL_CALLS\](?=\s*(?:[\w.-]*[{\[]|\Z))", r"\[TOOL_CALLS\]"),
    "harmony": Family(
        r"<\|channel\|>commentary(?=\s*(?:to=|(?:json\s*)?<\||\Z))",
        r"\|channel\|",
    ),
}

_START = re.compile("|".join(f"(?P<{name}>{each.start})" for name, each in FAMILIES.items()))

# Any token of any family, to see whether a text ends in markup or goes on in words.
TOKEN = re.compile(
    r"<\|\w+\|>|</?[｜|][^<>\n]{1,200}>|\[(?:TOOL_CALLS|CALL_ID|ARGS)\]"
    r"|</?(?:(?:minimax:)?tool_call|invoke|function|parameter|arg_key|arg_value)\b[^<>\n]{0,200}>"
)
# A token after which any text at all is a value.
VALUE_TOKEN = re.compile(r"<[^/]*?(?:parameter|arg_key|arg_value)")

# What gpt-oss leaves before and after a tool's name.
NAME_PREFIX = "functions."
NAME_SUFFIX = re.compile(r"<\|channel\|>(?:commentary|analysis|final)\Z")


class _Fence(NamedTuple):
    margin: str
    delimiter: str

    def is_closed_by(self, margin: str, rest: str) -> bool:
        if margin.replace(" ", "") != ">" * self.margin.count(">"):
            return False
        is_delimiter = rest.startswith(self.delimiter) and not rest.strip().strip(rest[0])
        return is_delimiter and len(margin) < len(self.margin) + _INDENT


class QuoteTracker:
    """Takes a text in parts. A part may end only where markup begins."""

    def __init__(self) -> None:
        self._has_begun = False
        self._fence: _Fence | None = None
        self._inline_delimiter = ""  # of code that began in the middle of a line
        self._is_in_quotation = False  # which lasts until a blank line, even without more `>`
        self._is_indented = False

    @property
    def is_quoted(self) -> bool:
        """Whether what comes next is quoted."""
        is_code = self._fence is not None or bool(self._inline_delimiter) or self._is_indented
        return is_code or self._is_in_quotation

    def read(self, part: str) -> None:
        """Takes the next part."""
        lines = _LINE_END.split(part)
        if self._has_begun:
            self._read_inline(lines.pop(0))
        self._has_begun = True
        for number, line in enumerate(lines, 1):
            self._read_line(line.expandtabs(_INDENT), is_whole=number < len(lines))

    def _read_line(self, line: str, is_whole: bool) -> None:
        rest = _MARGIN.sub("", line, count=1)
        margin = line[: len(line) - len(rest)]
        self._is_indented = " " * _INDENT in margin
        if self._fence:
            if is_whole and self._fence.is_closed_by(margin, rest):
                self._fence = None
        elif is_whole and not line.strip():
            self._is_in_quotation = False
            if len(self._inline_delimiter) < _FENCE_LENGTH:
                self._inline_delimiter = ""
        elif fence := _FENCE.match(rest):
            self._fence = _Fence(margin, fence[0])
            self._inline_delimiter = ""
        else:
            self._is_in_quotation = self._is_in_quotation or ">" in margin
            self._read_inline(rest)

    def _read_inline(self, text: str) -> None:
        if self._fence:
            return
        for found in _DELIMITER.findall(text):
            if not self._inline_delimiter:
                self._inline_delimiter = found.removeprefix("\\`")
            elif found.removeprefix("\\") == self._inline_delimiter:  # code has no escapes
                self._inline_delimiter = ""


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
    section = next((each for each in SECTIONS if text.startswith(each.opening, start)), None)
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
    tokens = list(TOKEN.finditer(text))
    if not tokens:
        return False
    last = tokens[-1]
    rest = text[last.end() :].strip()
    if VALUE_TOKEN.match(last[0]) or _PART_OF_MARKUP.fullmatch(rest):
        return True
    before_json = _BEFORE_JSON.match(rest)
    if before_json is None or last[0].startswith("</") or "_end|" in last[0]:
        return False
    try:
        _, end = json.JSONDecoder().raw_decode(rest, before_json.end())
    except (ValueError, RecursionError):
        return rest.endswith(("}", "]")) or rest.count("{") > rest.count("}")
    return _PART_OF_MARKUP.fullmatch(rest, end) is not None
