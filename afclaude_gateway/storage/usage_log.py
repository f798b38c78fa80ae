"""The usage log: a line for each recent request, and daily totals for older ones.

Each process appends to a file of its own, `DAY-TIME-PID.jsonl`, so writing needs no lock and a
crash can spoil one line at most. Once a day is well over, its files are added up into
`DAY.totals.json`, which names them, so that none counts twice if deleting them is interrupted.
"""

from __future__ import annotations

import contextlib
import json
import logging
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from afclaude_translation import limits
from afclaude_translation.errors import GatewayError
from afclaude_translation.jsonutil import encode

from ..system import files, locks
from . import usage_rows
from .usage_rows import Record, Row, local_day

_TOTALS_VERSION = 1
_DAY_SECONDS = 86400
_DAY_LENGTH = len("2026-01-01")
_READ_LOCK_SECONDS = 60


class History(NamedTuple):
    """All recorded usage."""

    rows: list[Row]
    warnings: list[str]  # of what is missing from it


class _Totals(NamedTuple):
    sources: list[str]
    rows: list[Row]


class UsageLog:
    """The folder `usage`."""

    def __init__(self, home: Path) -> None:
        self._folder = home / "usage"
        self._own_suffix = f"-{time.time_ns()}-{os.getpid()}.jsonl"
        self._has_warned = False
        self._read_sizes: dict[str, int] = {}

    def add(self, record: Record) -> None:
        """Appends a record to this process's file."""
        path = self._folder / (local_day(record.time) + self._own_suffix)
        try:
            files.append(path, usage_rows.encode_line(record))
        except OSError as error:
            if not self._has_warned:
                self._has_warned = True
                message = "Usage is not being recorded in %s: %s. Check AFClaude__Home."
                logging.warning(message, self._folder, error.strerror)

    def read_others(self, day: str) -> Iterator[Row]:
        """Yields what other processes have recorded on a day since the last call."""
        paths = self._folder.glob(f"{day}-*.jsonl")
        sizes = {name: size for name, size in self._read_sizes.items() if name.startswith(day)}
        self._read_sizes = sizes
        for path in paths:
            with contextlib.suppress(OSError):
                start = sizes.get(path.name, 0)
                if path.name.endswith(self._own_suffix) or path.stat().st_size == start:
                    continue
                with path.open("rb") as file:
                    file.seek(start)
                    data = file.read()
                if usage_rows.parse_line(data.rpartition(b"\n")[2]) is None:
                    data = data[: max(data.rfind(b"\n"), 0)]  # that line may still be on its way
                sizes[path.name] = start + len(data)
                yield from _parse_lines(data)

    def read(self) -> History:
        """Returns everything. Old files are added up first, so that the next reading is quick."""
        history = History([], [])
        if not self._folder.is_dir():
            return history
        with locks.holding(self._folder / "lock", _READ_LOCK_SECONDS) as is_locked:
            if is_locked:
                self._compact()
            for day, paths in sorted(self._files_by_day().items()):
                try:
                    history.rows.extend(self._read_day(day, paths))
                except (OSError, GatewayError) as error:
                    history.warnings.append(f"The totals lack {day}: {error}")
        with contextlib.suppress(OSError):
            last_day = (self._folder / "deleted-until").read_text("ascii", "replace")
            history.warnings.append(
                f"Usage is kept for {limits.USAGE_DAYS} days. "
                f"Records until {last_day[:_DAY_LENGTH]} have been deleted."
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
                    files.replace(self._folder / "deleted-until", day.encode())
                    self._totals_path(day).unlink(missing_ok=True)
                elif day < first_open and paths:
                    self._write_totals(day, paths)
                else:
                    continue
                for path in paths:
                    path.unlink()

    def _files_by_day(self) -> dict[str, list[Path]]:
        """Returns the files of lines for each day that has those or totals."""
        by_day: dict[str, list[Path]] = {}
        for path in self._folder.glob("????-??-??*"):
            paths = by_day.setdefault(path.name[:_DAY_LENGTH], [])
            if path.suffix == ".jsonl":
                paths.append(path)
        return by_day

    def _read_day(self, day: str, paths: list[Path]) -> list[Row]:
        totals = self._read_totals(day)
        counted = set(totals.sources)
        rows = totals.rows
        for path in paths:
            if path.name not in counted:
                rows += _parse_lines(path.read_bytes())
        return rows

    def _totals_path(self, day: str) -> Path:
        return self._folder / f"{day}.totals.json"

    def _read_totals(self, day: str) -> _Totals:
        path = self._totals_path(day)
        if not path.exists():
            return _Totals([], [])
        with contextlib.suppress(ValueError, TypeError, LookupError):
            stored = json.loads(path.read_bytes())
            if stored["v"] == _TOTALS_VERSION:
                rows = [usage_rows.checked(Row._make(row)) for row in stored["rows"]]
                return _Totals([str(name) for name in stored["sources"]], rows)
        raise GatewayError(f"{path} is damaged, or from a newer afclaude.")

    def _write_totals(self, day: str, paths: list[Path]) -> None:
        rows = usage_rows.reduce_to(self._read_day(day, paths), limits.USAGE_ROWS_PER_DAY)
        stored = {
            "v": _TOTALS_VERSION,
            "sources": [path.name for path in paths],
            "columns": Row._fields,
            "rows": rows,
        }
        files.replace(self._totals_path(day), encode(stored), durable=True)


def _parse_lines(data: bytes) -> list[Row]:
    return list(filter(None, map(usage_rows.parse_line, data.split(b"\n"))))
