"""Finds out under which provider Codex has stored a chat. Its files are only read.

A chat keeps its provider for good. Interactive Codex lists the chats of every provider, and sends
each to its own. But it refuses a chat of another provider than the one on its command line, and
`codex exec` refuses one of another than that in its settings.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from afclaude_translation.jsonutil import try_decode

from ..sessions.options import option_value

_MAX_LINE_BYTES = 1_000_000  # the first line of a chat holds its instructions


class Chat(NamedTuple):
    """What the first line of a stored chat says."""

    id: str
    provider: str
    folder: str
    is_interactive: bool


def newest_first(codex_home: Path, chat_id: str = "") -> Iterator[Chat]:
    """Yields the stored chats, or the one with an id. What cannot be read is passed over."""
    times = {}
    for path in codex_home.glob("sessions/**/rollout-*.jsonl"):
        if chat_id in path.name:
            with contextlib.suppress(OSError):
                times[path] = path.stat().st_mtime_ns
    for path in sorted(times, key=times.__getitem__, reverse=True):
        if chat := _read_chat(path):
            yield chat


def resumed_by(
    codex_home: Path, arguments: Sequence[str], command: str = "resume"
) -> Iterator[Chat]:
    """Yields the chats that Codex's arguments could resume or fork, with the likeliest first."""
    if command not in arguments:
        return
    position = arguments.index(command)
    if "--last" not in arguments:
        ids_by_name = _ids_by_name(codex_home)
        for word in arguments[position + 1 :]:
            if _is_id(word) or word in ids_by_name:
                yield from newest_first(codex_home, ids_by_name.get(word, word.lower()))
                return
    takes_any_kind = not {"exec", "e", "--include-non-interactive"}.isdisjoint(arguments)
    folder = _plain_path(os.path.realpath(option_value(arguments, "-C", "--cd") or "."))
    for chat in newest_first(codex_home):
        is_here = "--all" in arguments or _plain_path(chat.folder) == folder
        if is_here and (chat.is_interactive or takes_any_kind):
            yield chat


def _is_id(word: str) -> bool:
    return [len(part) for part in word.split("-")] == [8, 4, 4, 4, 12]


def _read_chat(path: Path) -> Chat | None:
    try:
        with path.open("rb") as file:
            first_line = try_decode(file.readline(_MAX_LINE_BYTES)) or {}
    except OSError:
        return None
    facts = first_line.get("payload")
    if not isinstance(facts, dict):
        return None
    is_interactive = facts.get("source") in ("cli", "vscode")
    return Chat(
        str(facts.get("id")),
        str(facts.get("model_provider")),
        str(facts.get("cwd")),
        is_interactive,
    )


def _ids_by_name(codex_home: Path) -> dict[str, str]:
    ids = {}
    with contextlib.suppress(OSError), (codex_home / "session_index.jsonl").open("rb") as file:
        for line in file:
            if entry := try_decode(line):
                ids[str(entry.get("thread_name"))] = str(entry.get("id"))
    return ids


def _plain_path(path: str) -> str:
    return os.path.normcase(path.removeprefix("\\\\?\\"))
