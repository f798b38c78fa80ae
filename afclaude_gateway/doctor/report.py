"""The results of `doctor`'s checks, and how they are shown."""

from __future__ import annotations

import asyncio
import sys
from collections.abc import Awaitable
from typing import NamedTuple

from afclaude_translation.errors import GatewayError

from ..system import terminal

_CHECK_SECONDS = 180
_INDENT = " " * 6


class Result(NamedTuple):
    """The outcome of one check. The fields are the keys of `--json`."""

    check: str
    ok: bool
    detail: str
    fix: str = ""
    warning: bool = False


class Report:
    """Collects the results, and prints each as it comes unless JSON is wanted."""

    def __init__(self, as_json: bool) -> None:
        self.results: list[Result] = []
        self._as_json = as_json

    async def run(self, name: str, check: Awaitable[str]) -> bool:
        """Runs a check, and returns whether it passed."""
        try:
            self.add(Result(name, True, await asyncio.wait_for(check, _CHECK_SECONDS)))
        except asyncio.TimeoutError:
            detail = f"There was no answer within {_CHECK_SECONDS} seconds."
            self.add(Result(name, False, detail, "Try again."))
        except GatewayError as error:
            self.add_failure(name, error)
        return self.results[-1].ok

    def add_failure(self, name: str, error: GatewayError) -> None:
        """Adds a check that failed."""
        fix = error.hint or "Correct that, then run:\n  afclaude doctor"
        self.add(Result(name, False, error.message, fix))

    def add(self, result: Result) -> None:
        """Adds a result."""
        self.results.append(result)
        if self._as_json:
            return
        label, color = ("ok  ", terminal.GREEN) if result.ok else ("FAIL", terminal.RED)
        if result.warning:
            label, color = ("warn", terminal.YELLOW)
        text = f"{result.check}: {result.detail}\n{result.fix}".rstrip()
        wrapped = terminal.wrap(text, _INDENT, _INDENT)
        print(terminal.colored(label, color, sys.stdout) + wrapped[len(label) :], flush=True)
