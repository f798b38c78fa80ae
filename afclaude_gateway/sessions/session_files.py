"""The stored part of each session, in a small file. It holds no content.

The status line runs often, so this module imports little.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import time
from pathlib import Path

from ..system import files

TYPE_CHECKING = False  # `typing` is slow to import
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import TypedDict

    class Answer(TypedDict):
        """Who last answered for one of the session's models."""

        model: str
        place: str  # the region, or else the resource
        failed_over_from: str
        waited_seconds: int
        reduced: str  # what the request got less of, such as "effort"

    class Whereabouts(TypedDict):
        """A model, and the fields of its `Place`."""

        model: str
        resource: str
        tenant: str
        sku: str
        region: str
        hosting: str  # "azure", "other" or ""
        account: str

    class Record(TypedDict):
        """The file's content."""

        v: int
        usd: float
        unpriced_requests: int
        is_guess: bool  # some of the cost is at the price of another model
        escapes_budget: bool  # there is a budget, and it could not count some requests
        problem: str  # what stops every request, and the command that fixes it
        warning: str
        warning_until: float
        input: int
        cached: int
        waiting_until: float
        budget_share: float  # of the day's budget, once that deserves a warning
        budget_day: str  # the local day of that share
        answers: dict[str, Answer]  # by the name that was asked for, the latest last
        folder: str  # as its client last stated it
        placed: Whereabouts  # where the user put it. It has no model until then
        current: Whereabouts  # of its latest turn, which may lie in a narrower place
        stopped: list[str]  # hashes of the turn that was last stopped: its words, and its prompt
        scheduled: dict[str, int]  # for the judge, by the hash of each scheduled prompt
        turns: int  # by which a gateway can tell that it has not seen them all


_VERSION = 2  # version 1 has only what the status line shows
_LINK_VERSION = 1
_MAX_FILES = 100_000
_LINK_SECONDS = 30 * 86400
_NOWHERE: Whereabouts = {
    "model": "",
    "resource": "",
    "tenant": "",
    "sku": "",
    "region": "",
    "hosting": "",
    "account": "",
}
_SAMPLE_ANSWER: Answer = {
    "model": "",
    "place": "",
    "failed_over_from": "",
    "waited_seconds": 0,
    "reduced": "",
}
_PLAIN_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}")


def is_plain_id(session_id: str) -> bool:
    """Returns whether a session's id can stand in a file's name or in a command."""
    return _PLAIN_ID.fullmatch(session_id) is not None


def empty_record() -> Record:
    """Returns the record of a new session."""
    return {
        "v": _VERSION,
        "usd": 0.0,
        "unpriced_requests": 0,
        "is_guess": False,
        "escapes_budget": False,
        "problem": "",
        "warning": "",
        "warning_until": 0.0,
        "input": 0,
        "cached": 0,
        "waiting_until": 0.0,
        "budget_share": 0.0,
        "budget_day": "",
        "answers": {},
        "folder": "",
        "placed": _NOWHERE.copy(),
        "current": _NOWHERE.copy(),
        "stopped": [],
        "scheduled": {},
        "turns": 0,
    }


def read(home: Path, session_id: str) -> Record:
    """Returns what is stored about a session, which is nothing for a new one."""
    empty = empty_record()
    try:
        stored: Record = json.loads(_path(home, session_id).read_bytes())
    except (OSError, ValueError):
        return empty
    if not _fill_in(stored, empty) or stored["v"] not in (1, _VERSION):
        return empty
    if not all(_fill_in(answer, _SAMPLE_ANSWER) for answer in stored["answers"].values()):
        return empty
    if not _fill_in(stored["placed"], _NOWHERE) or not _fill_in(stored["current"], _NOWHERE):
        return empty
    stored["v"] = _VERSION
    return stored


def write(home: Path, session_id: str, session: Record) -> None:
    """Stores a session, if that is possible."""
    with contextlib.suppress(ValueError):
        files.replace_or_mark(_path(home, session_id), json.dumps(session).encode())


def is_out_of_date(home: Path, session_id: str) -> bool:
    """Returns whether the last `write` failed."""
    return is_plain_id(session_id) and os.path.exists(files.mark_of(_path(home, session_id)))


def stamp_of(home: Path, session_id: str) -> tuple[int, ...]:
    """Returns a value that changes whenever a session's file is replaced."""
    try:
        status = _path(home, session_id).stat()
    except (OSError, ValueError):
        return ()
    return (status.st_ino, status.st_mtime_ns, status.st_size)


def note_process(home: Path, session_id: str, process: int) -> None:
    """Stores which Claude Code shows a session. After `/clear` it shows another."""
    if is_plain_id(session_id) and shown_by(home, process) != session_id:
        with contextlib.suppress(OSError):
            _write_link(home, f"process-{process}", session_id)
            _write_link(home, f"shown-{session_id}", str(process))


def process_of(home: Path, session_id: str) -> int:
    """Returns the id of the Claude Code that last showed a session, or 0 if that is not known."""
    process = _read_link(home, f"shown-{session_id}") if is_plain_id(session_id) else ""
    return parse_process(process)


def shown_by(home: Path, process: int) -> str:
    """Returns the session that a Claude Code last showed, or ""."""
    return _read_link(home, f"process-{process}")


def parse_process(text: str) -> int:
    """Returns the process id that a text spells, or 0."""
    return int(text) if re.fullmatch("[0-9]{1,9}", text) else 0


def _write_link(home: Path, name: str, value: str) -> None:
    data = json.dumps({"v": _LINK_VERSION, "value": value}).encode()
    files.replace(home / "sessions" / f"{name}.json", data)


def _read_link(home: Path, name: str) -> str:
    try:
        return str(json.loads((home / "sessions" / f"{name}.json").read_bytes())["value"])
    except (OSError, ValueError, LookupError, TypeError):
        return ""


def places_of_opening(home: Path, opening: str) -> list[Whereabouts]:
    """Returns where each conversation that begins alike was put. `opening` is a hash."""
    try:
        stored = json.loads(_read_link(home, f"opening-{opening}"))
        return [each for each in stored if _fill_in(each, _NOWHERE)]
    except (ValueError, TypeError):
        return []


def note_opening(home: Path, opening: str, placed: Whereabouts) -> None:
    """Stores where a conversation is, so that a copy of it under another id can be placed."""
    known = places_of_opening(home, opening)
    if placed not in known:
        with contextlib.suppress(OSError):
            _write_link(home, f"opening-{opening}", json.dumps([*known, placed]))


def models_without_verdicts(home: Path) -> list[str]:
    """Returns the models whose last reply in auto mode had no verdicts."""
    return _read_link(home, "no-verdicts").splitlines()


def note_verdicts(home: Path, model: str, has_verdicts: bool) -> None:
    """Stores whether a model's reply in auto mode had verdicts."""
    known = set(models_without_verdicts(home))
    lacking = known - {model} if has_verdicts else known | {model}
    if lacking != known:
        with contextlib.suppress(OSError):
            _write_link(home, "no-verdicts", "\n".join(sorted(lacking)))


def note_scheduling(home: Path, opening: str, session_id: str) -> None:
    """Stores that a session which begins so has scheduled prompts. `opening` is a hash."""
    known = _read_link(home, f"scheduling-{opening}").split()
    if is_plain_id(session_id) and session_id not in known:
        with contextlib.suppress(OSError):
            _write_link(home, f"scheduling-{opening}", " ".join([*known, session_id]))


def scheduled_after(home: Path, opening: str) -> dict[str, int]:
    """Returns the scheduled prompts of all sessions that begin so."""
    scheduled: dict[str, int] = {}
    for session_id in _read_link(home, f"scheduling-{opening}").split():
        scheduled |= read(home, session_id)["scheduled"]
    return scheduled


def delete_old(home: Path, days: int) -> None:
    """Deletes the files of sessions that have not been used for some days."""
    with contextlib.suppress(OSError):
        dated = [(path.stat().st_mtime, path) for path in (home / "sessions").iterdir()]
        for position, (changed_at, path) in enumerate(sorted(dated, reverse=True)):
            is_about_a_process = path.name.startswith(("process-", "shown-"))
            seconds = _LINK_SECONDS if is_about_a_process else days * 86400
            if position >= _MAX_FILES or changed_at < time.time() - seconds:
                files.delete(path)


def _fill_in(stored: object, sample: Mapping[str, object]) -> bool:
    """Adds the keys that an earlier version lacked. Returns whether the types are the sample's."""
    if not isinstance(stored, dict):
        return False
    for key, value in sample.items():
        stored.setdefault(key, value)
        expected = (int, float) if isinstance(value, float) else type(value)
        if not isinstance(stored[key], expected):
            return False
    return True


def _path(home: Path, session_id: str) -> Path:
    if not is_plain_id(session_id):
        raise ValueError("not a session's id")
    return home / "sessions" / f"session-{session_id}.json"
