"""Keeps Codex's requests for the gateway away from a proxy, through the `.env` beside its settings.

Codex sends them, in clear, to any proxy that its editor, the system or that file names. The file
beats the environment, and Codex fills in each ${NAME}, so the user's own exceptions are kept.
"""

from __future__ import annotations

import re
from pathlib import Path

from ..system import processes
from . import client_files

_LINES = (
    "# afclaude added the next line, so that requests for its gateway go to no proxy.",
    'NO_PROXY="127.0.0.1,localhost,${NO_PROXY},${no_proxy}"',
)
_OWN_LINES = r"\r?\n".join(map(re.escape, _LINES))
# They bring one line break with them: after them or, if the file did not end in one, before.
_ADDED = re.compile(rf"{_OWN_LINES}\r?\n|(\r?\n)?{_OWN_LINES}\Z")
# Codex prefers the name in capitals, and Windows has one variable for both spellings.
_NAME = "(?i:NO_PROXY)" if processes.WINDOWS else "NO_PROXY"
_EXCEPTIONS = re.compile(rf"(?m)^[ \t]*(?:export[ \t]+)?{_NAME}[ \t]*=(.*)")
# Codex reads on to the closing quote, so after one that is never closed it reads nothing.
_READABLE_LINES = re.compile(
    r"""(?:[ \t]*#[^\n]*(?:\n|\Z)"""
    r"""|(?:[ \t]#[^\n]*|\\.|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|[^\\"'\n])*(?:\n|\Z))*""",
    re.DOTALL,
)


def file_beside(settings_file: Path) -> Path:
    """Returns the file from which Codex takes variables."""
    return settings_file.with_name(".env")


def exempt_loopback(path: Path) -> None:
    """Makes afclaude's lines the last that Codex reads, where no other line can undo them."""
    before = client_files.read(path)
    users = _without_own_lines(before)
    newline = "\r\n" if "\r\n" in (users or "") else "\n"
    lines = newline.join(_LINES)
    readable = _readable_part(users)
    if users and readable != users:
        after = readable + lines + newline + users[len(readable) :]
    elif users is None or users.endswith("\n"):
        after = readable + lines + newline
    else:
        after = users + newline + lines
    if after != before:
        client_files.write(path, after)


def undo(path: Path) -> None:
    """Takes afclaude's lines out again, and the file too if it was made for them."""
    before = client_files.read(path)
    after = _without_own_lines(before)
    if after != before:
        client_files.write(path, after)


def exempts_loopback(path: Path) -> bool:
    """Returns whether the file's last list of exceptions has the gateway's address."""
    lists = _lists_of_exceptions(path)
    return bool(lists) and "127.0.0.1" in lists[-1]


def beats_the_environment(path: Path) -> bool:
    """Returns whether the file would replace a NO_PROXY of afclaude's with one that lacks it."""
    lists = _lists_of_exceptions(path)
    return bool(lists) and "127.0.0.1" not in lists[-1]


def _lists_of_exceptions(path: Path) -> list[str]:
    return _EXCEPTIONS.findall(_readable_part(client_files.read(path)))


def _readable_part(text: str | None) -> str:
    found = _READABLE_LINES.match(text or "")
    return found[0] if found else ""


def _without_own_lines(text: str | None) -> str | None:
    if text is None or text == "\n".join(_LINES) + "\n":
        return None
    return _ADDED.sub("", text)
