"""The usage ledger: one JSON line for each request, with counts and no content.

Each process appends to a file of its own, so no lock is needed, and a crash can spoil one line at most.
"""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from afclaude_dialects import limits
from afclaude_dialects.data import Malformed, decode, encode, need
from afclaude_dialects.usage import Usage

from . import home

_VERSION = 1
_FILE_BYTES = limits.LEDGER_BYTES // 16


class Record(NamedTuple):
    time: int
    resource: str
    deployment: str
    status: int
    milliseconds: int
    usage: Usage

    def cost(self, price: dict[str, float]) -> float:
        """Cached and cache-written tokens with no price of their own cost what other input does."""
        usage, usual = self.usage, price.get("Input", 0)
        given = max(usage.input - usage.cached - usage.written, 0) * usual
        cache = usage.cached * price.get("Cached", usual) + usage.written * price.get("CacheWrite", usual)
        return (given + cache + usage.output * price.get("Output", 0)) / 1e6


class Ledger:
    def __init__(self, folder: Path) -> None:
        self._folder = folder / "usage"
        self._file: Path | None = None
        self._day = ""
        self.requests, self.cost, self.usage = 0, 0.0, Usage()  # of this process

    def add(self, record: Record, price: dict[str, float] | None) -> None:
        self.requests += 1
        self.cost += record.cost(price or {})
        self.usage = Usage(*map(sum, zip(self.usage, record.usage)))
        line = {"v": _VERSION, **record._asdict(), "usage": record.usage._asdict()}
        with contextlib.suppress(OSError):
            day = time.strftime("%Y-%m-%d")
            if self._file is None or day != self._day:
                self._prune()
                self._day, self._file = day, self._folder / f"{day}-{time.time_ns()}-{os.getpid()}.jsonl"
            if home.append(self._file, b"\n" + encode(line)) > _FILE_BYTES:
                self._file = None

    def _prune(self) -> None:
        oldest, room = (
            time.strftime("%Y-%m-%d", time.localtime(time.time() - limits.LEDGER_DAYS * 86400)),
            limits.LEDGER_BYTES - _FILE_BYTES,
        )
        for path in reversed(self._files()):
            with contextlib.suppress(OSError):  # another process may be pruning too
                room -= max(path.stat().st_size, 4096)
                if room < 0 or path.name < oldest:
                    path.unlink()

    def _files(self) -> list[Path]:
        return sorted(self._folder.glob("*.jsonl"))

    def records(self) -> Iterator[Record]:
        for path in self._files():
            with contextlib.suppress(OSError):
                for text in path.read_bytes().split(b"\n"):
                    with contextlib.suppress(Malformed):
                        line = decode(text)
                        if line.get("v") == _VERSION:
                            usage = Usage(*(need(need(line, "usage", dict), key, int) for key in Usage._fields))
                            names = need(line, "resource", str), need(line, "deployment", str)
                            yield Record(
                                need(line, "time", int), *names, need(line, "status", int), need(line, "milliseconds", int), usage
                            )
