"""Repairs of a real call that the client would refuse, and that models then repeat unchanged."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from .. import tools
from ..jsonutil import to_text, try_decode
from . import markup
from .markup import decode_exactly

if TYPE_CHECKING:
    from ..shapes import Tool

# Strings and other numbers are matched too, so that nothing inside them is.
_STRING_OR_NUMBER = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"|(\d+)\.0+(?![\deE])|[\d.eE+]+')
_PATCH_TOOL = "apply_patch"
_BEGIN = "*** Begin Patch"
_END = "*** End Patch"
_STARS = " ***"
_MAX_ENCODINGS = 3
# Without one of these the patch would do something else than was meant.
_DECISIVE_KEY = re.compile(r"dir|cwd|root|dry|check|reverse", re.IGNORECASE)


def plain_name(name: str, offered: Sequence[Tool]) -> str:
    """Returns a name without gpt-oss's prefix and suffix, if only that makes it an offered one."""
    names = {tool["name"] for tool in offered}
    without_suffix = markup.NAME_SUFFIX.sub("", name)
    for candidate in (name, without_suffix, without_suffix.removeprefix(markup.NAME_PREFIX)):
        original = tools.original_name(candidate, offered)
        if original in names:
            return original
    return name


def with_whole_numbers(arguments: str) -> str:
    """Returns valid JSON arguments with `10000` for `10000.0`, and every other character kept."""
    if ".0" not in arguments or try_decode(arguments) is None:
        return arguments
    return _STRING_OR_NUMBER.sub(lambda found: found[1] or found[0], arguments)


def takes_patch(tool: Tool) -> bool:
    """Returns whether a tool is Codex's own for patches."""
    return tool["name"] == _PATCH_TOOL and tool["input_schema"].get("required") == ["input"]


def with_plain_patch(arguments: str) -> str:
    """Returns the arguments with their patch as `input`, if they hold exactly one, and whole."""
    try:
        found = [text for text in _strings_in(arguments, _MAX_ENCODINGS) if _BEGIN in text]
    except (ValueError, RecursionError):
        return arguments
    patch = _whole_patch(found[0]) if len(found) == 1 else None
    given = (try_decode(arguments) or {"input": arguments}).get("input")
    if patch is None or patch == given:
        return arguments
    return to_text({"input": patch})


def _strings_in(value: object, encodings: int) -> Iterator[str]:
    """Yields the strings at any depth. Raises ValueError if more than a string would be lost."""
    if isinstance(value, dict):
        if any(value[key] and _DECISIVE_KEY.search(key) for key in value):
            raise ValueError("an argument says where or whether to apply the patch")
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _strings_in(item, encodings)
    elif isinstance(value, str):
        decoded = _decode_wrapping(value) if encodings else None
        if decoded is None:
            yield value
        else:
            yield from _strings_in(decoded, encodings - 1)


def _decode_wrapping(text: str) -> object:
    if text.startswith(_BEGIN) and "\n" not in text:
        text = f'"{text}"'  # its line ends may have been escaped twice
    with contextlib.suppress(ValueError):
        return decode_exactly(text)
    return None


def _whole_patch(text: str) -> str | None:
    """Returns a whole patch without the stars after its first and last line, or else None."""
    first, *lines = text.strip().split("\n")
    if not lines:
        return None
    *inside, last = lines
    if first.rstrip().removesuffix(_STARS) != _BEGIN or last.removesuffix(_STARS) != _END:
        return None
    if any(line.startswith((_BEGIN, _END)) for line in inside):
        return None
    if first.rstrip() == _BEGIN and last == _END:
        return text
    return "\n".join([_BEGIN, *inside, _END])
