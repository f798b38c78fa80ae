"""The usage log: a line for each recent request, and daily totals for older ones.

Each process appends to a file of its own, `DAY-TIME-PID.jsonl`, so writing needs no lock and a
crash can spoil one line at most. Once a day is well over, its files are added up into
`DAY.totals.json`, which names them, so that none counts twice if deleting them is interrupted.

A write succeeds whole or not at all, and its records stay in the backlog until it has.
"""

from __future__ import annotations

import contextlib
import datetime
import json
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from afclaude_translation import limits
from afclaude_translation.errors import GatewayError
from afclaude_translation.jsonutil import encode

from ..system import files, locks, terminal
from ..system.local_time import local_day
from . import usage_rows
from .backlog import Backlog
from .usage_rows import Record, Row

_TOTALS_VERSION = 2  # version 1 has fewer columns
_DAY_SECONDS = 86400
_DAY_LENGTH = len("2026-01-01")
_READ_LOCK_SECONDS = 60
_TIME_ZONE_MARGIN = datetime.timedelta(days=2)  # between a file's name and its rows' days
_MAX_SOURCES_KEPT = 20


class History(NamedTuple):
    """The recorded usage of a period."""

    rows: list[Row]
    warnings: list[str]  # of what is missing from it


class _Totals(NamedTuple):
    sources: list[str]
    rows: list[Row]
    unreadable_lines: int


class UsageLog:
    """The folder `usage`."""

    def __init__(self, home: Path) -> None:
        self._folder = home / "usage"
        self._own_suffix = f"-{time.time_ns()}-{os.getpid()}.jsonl"
        self._backlog = Backlog()
        self._late_files = 0
        self._read_sizes: dict[str, int] = {}
        self.failure = ""  # why the last `flush` has left records unwritten

    def add(self, record: Record) -> None:
        """Appends a record to this process's file."""
        self.hold(record)
        self.flush()

    def hold(self, record: Record) -> None:
        """Keeps a record until a `flush` has written it."""
        self._backlog.add(local_day(record.time), record)

    def flush(self) -> None:
        """Writes the records that are held, or sets `failure`."""
        try:
            for day, entries in list(self._backlog.by_day.items()):
                self._write(day, b"".join(map(usage_rows.encode_line, entries)))
                del self._backlog.by_day[day]
        except OSError as error:
            self.failure = f"Usage cannot be written in {self._folder}: {error.strerror}."
        else:
            self.failure = ""

    def _write(self, day: str, lines: bytes) -> None:
        if not self.failure:
            files.append_whole(self._folder / (day + self._own_suffix), lines)
            return
        # By now the day may have been added up, after which its files' names are not read again.
        files.replace(self._folder / f"{day}-{self._late_files}{self._own_suffix}", lines)
        self._late_files += 1

    def unwritten(self) -> list[Row]:
        """Returns the usage that is held."""
        return [row for day in self._backlog.by_day for row in self._backlog.rows_of(day)]

    def read_again(self, day: str) -> list[Row]:
        """Returns a day's totals and this process's records, and starts `read_others` afresh."""
        self._read_sizes = {}
        rows = self._backlog.rows_of(day)
        with contextlib.suppress(OSError, GatewayError):  # there are totals if a clock was ahead
            own = list(self._folder.glob(f"{day}*{self._own_suffix}"))
            rows += self._read_day(day, own).rows
        return rows

    def read_others(self, day: str) -> Iterator[Row]:
        """Yields what other processes have recorded on a day since the last call."""
        try:
            names = os.listdir(self._folder)  # a request waits for this, and pathlib is slower
        except OSError:
            return
        for name in names:
            is_of_day = name.startswith(day) and name.endswith(".jsonl")
            if is_of_day and not name.endswith(self._own_suffix):
                yield from filter(None, _parse_lines(self._read_new_lines(name)))

    def _read_new_lines(self, name: str) -> bytes:
        path = os.path.join(self._folder, name)
        start = self._read_sizes.get(name, 0)
        try:
            if os.path.getsize(path) == start:
                return b""
            with open(path, "rb") as file:
                file.seek(start)
                data = file.read()
        except OSError:
            return b""
        earlier_lines, _, last_line = data.rpartition(b"\n")
        if usage_rows.parse_line(last_line) is None:  # it may still be on its way
            data = earlier_lines
        self._read_sizes[name] = start + len(data)
        return data

    def read(self, since: str = "0000", until: str = "9999") -> History:
        """Returns the usage of some local days, both ends included.

        Old files are added up first, so that the next reading is quick.
        """
        history = History([], [])
        if not self._folder.is_dir():
            return history
        with locks.holding(self._folder / "lock", _READ_LOCK_SECONDS) as is_locked:
            if is_locked:
                self._compact()
            unreadable_lines = 0
            for day, paths in sorted(self._files_by_day().items()):
                if not _is_near(day, since, until):
                    continue
                try:
                    totals = self._read_day(day, paths)
                except (OSError, GatewayError) as error:
                    # It has no full path, since it may go into a report for somebody else.
                    reason = f"{error.strerror}." if isinstance(error, OSError) else error
                    history.warnings.append(f"The totals lack {day}: {reason}")
                    continue
                history.rows.extend(row for row in totals.rows if since <= row.day <= until)
                unreadable_lines += totals.unreadable_lines
        if unreadable_lines:
            records = terminal.pluralize(unreadable_lines, "record")
            history.warnings.append(f"The totals lack {records} that could not be read.")
        if since <= (last_day := self._last_deleted_day()):
            history.warnings.append(
                f"Usage is kept for {limits.USAGE_DAYS} days. "
                f"Records until {last_day} have been deleted."
            )
        return history

    def compact(self) -> None:
        """Adds up old files and deletes expired ones, unless another process is doing so."""
        if self._folder.is_dir():
            with locks.holding(self._folder / "lock", 0) as is_locked:
                if is_locked:
                    self._compact()

    def _compact(self) -> None:
        now = time.time()
        first_kept = local_day(now - limits.USAGE_DAYS * _DAY_SECONDS)
        first_open = local_day(now - _DAY_SECONDS)  # another time zone may still be writing it
        for day, paths in sorted(self._files_by_day().items()):
            with contextlib.suppress(OSError, GatewayError):
                if day < first_kept:
                    self._delete_day(day, paths)
                elif day < first_open and paths:
                    self._add_up_day(day, paths)

    def _delete_day(self, day: str, paths: list[Path]) -> None:
        if day > self._last_deleted_day():
            files.replace(self._folder / "deleted-until", day.encode())
        for path in (self._totals_path(day), *paths):
            files.delete(path)

    def _last_deleted_day(self) -> str:
        try:
            return (self._folder / "deleted-until").read_text("ascii", "replace")[:_DAY_LENGTH]
        except OSError:
            return ""

    def _add_up_day(self, day: str, paths: list[Path]) -> None:
        found = self._read_day(day, paths)
        rows = usage_rows.reduce_to(found.rows, limits.USAGE_ROWS_PER_DAY)
        totals = _Totals([path.name for path in paths], rows, found.unreadable_lines)
        self._write_totals(day, totals)
        for path in paths:
            files.delete(path)
        if len(paths) > _MAX_SOURCES_KEPT:  # the names have done their job, and would fill the file
            self._write_totals(day, totals._replace(sources=[]))

    def _files_by_day(self) -> dict[str, list[Path]]:
        """Returns the files of lines for each day that has those or totals."""
        by_day: dict[str, list[Path]] = {}
        for path in self._folder.glob("????-??-??*"):
            day = path.name[:_DAY_LENGTH]
            if not usage_rows.is_day(day):
                continue
            if path.suffix == ".jsonl":
                by_day.setdefault(day, []).append(path)
            elif path == self._totals_path(day):
                by_day.setdefault(day, [])
        return by_day

    def _read_day(self, day: str, paths: list[Path]) -> _Totals:
        """Returns a day's stored totals, with the lines that they do not hold yet."""
        sources, rows, unreadable_lines = self._read_totals(day)
        counted = set(sources)
        for path in paths:
            if path.name not in counted:
                parsed = _parse_lines(path.read_bytes())
                rows += filter(None, parsed)
                unreadable_lines += parsed.count(None)
        return _Totals(sources, rows, unreadable_lines)

    def _totals_path(self, day: str) -> Path:
        return self._folder / f"{day}.totals.json"

    def _read_totals(self, day: str) -> _Totals:
        path = self._totals_path(day)
        if not path.exists():
            return _Totals([], [], 0)
        with contextlib.suppress(ValueError, TypeError, LookupError, ArithmeticError):
            stored = json.loads(path.read_bytes())
            if stored["v"] in (1, _TOTALS_VERSION):
                rows = usage_rows.rows_in(stored["rows"], stored["columns"])
                sources = [str(name) for name in stored["sources"]]
                return _Totals(sources, rows, int(stored.get("unreadable_lines", 0)))
        raise GatewayError(f"usage/{path.name} is damaged, or from a newer afclaude.")

    def _write_totals(self, day: str, totals: _Totals) -> None:
        stored = {"v": _TOTALS_VERSION, "columns": Row._fields, **totals._asdict()}
        files.replace(self._totals_path(day), encode(stored), durable=True)


def _is_near(day: str, since: str, until: str) -> bool:
    date = datetime.date.fromisoformat(day)
    return since <= str(date + _TIME_ZONE_MARGIN) and str(date - _TIME_ZONE_MARGIN) <= until


def _parse_lines(data: bytes) -> list[Row | None]:
    """Returns a row for each line, and None for each that is damaged."""
    return [usage_rows.parse_line(line) for line in data.splitlines() if line]
