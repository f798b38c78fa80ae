"""The usage log: one JSON line for each request, with counts and no content.

Each process appends to a file of its own, so no lock is needed, and a crash can spoil one line at most.
"""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from afclaude_translation import limits
from afclaude_translation.jsonutil import MalformedJSONError, decode, encode, require
from afclaude_translation.usage import Usage

from ..config.settings import Price
from ..system import files

_VERSION = 1
_FILE_BYTES = limits.USAGE_BYTES // 16


class Record(NamedTuple):
    time: int
    resource: str
    deployment: str
    status: int
    milliseconds: int
    usage: Usage

    def cost(self, price: Price) -> float:
        """Returns what the request cost."""
        usage = self.usage
        uncached = max(usage.input - usage.cached - usage.written, 0) * price.input
        cache = usage.cached * price.cached + usage.written * price.cache_write
        return (uncached + cache + usage.output * price.output) / 1e6


class UsageLog:
    def __init__(self, folder: Path) -> None:
        self._folder = folder / "usage"
        self._file: Path | None = None
        self._day = ""
        self.requests, self.cost, self.usage = 0, 0.0, Usage()  # of this process

    def add(self, record: Record, price: Price | None) -> None:
        self.requests += 1
        self.cost += record.cost(price) if price else 0
        self.usage = Usage(*map(sum, zip(self.usage, record.usage)))
        line = {"v": _VERSION, **record._asdict(), "usage": record.usage._asdict()}
        with contextlib.suppress(OSError):
            day = time.strftime("%Y-%m-%d")
            if self._file is None or day != self._day:
                self._prune()
                self._day, self._file = (
                    day,
                    self._folder / f"{day}-{time.time_ns()}-{os.getpid()}.jsonl",
                )
            if files.append(self._file, b"\n" + encode(line)) > _FILE_BYTES:
                self._file = None

    def _prune(self) -> None:
        oldest, room = (
            time.strftime("%Y-%m-%d", time.localtime(time.time() - limits.USAGE_DAYS * 86400)),
            limits.USAGE_BYTES - _FILE_BYTES,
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
                    with contextlib.suppress(MalformedJSONError):
                        line = decode(text)
                        if line.get("v") == _VERSION:
                            usage = Usage(
                                *(
                                    require(require(line, "usage", dict), key, int)
                                    for key in Usage._fields
                                )
                            )
                            names = require(line, "resource", str), require(line, "deployment", str)
                            yield Record(
                                require(line, "time", int),
                                *names,
                                require(line, "status", int),
                                require(line, "milliseconds", int),
                                usage,
                            )
