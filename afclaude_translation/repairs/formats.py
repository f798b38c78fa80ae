"""The markup in which models write tool calls, as data.

A host normally turns it into calls. It reaches afclaude only when the host's parser has missed it.
"""

from __future__ import annotations

import re
from typing import NamedTuple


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
