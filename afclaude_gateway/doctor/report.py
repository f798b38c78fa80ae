"""The results of `doctor`'s checks, and how they are shown."""

from __future__ import annotations

import asyncio
import sys
from collections.abc import Awaitable
from typing import NamedTuple

from afclaude_translation.errors import GatewayError

from ..system import terminal, wording

_CHECK_SECONDS = 180
_INDENT = " " * 6
_NO_FIX = "Correct that, then run this again."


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
            return True
        except asyncio.TimeoutError:
            detail = f"There was no answer within {_CHECK_SECONDS} seconds."
            self.add(Result(name, False, detail, "Try again."))
        except GatewayError as error:
            self.add_failure(name, error)
        return False

    def add_failure(self, name: str, error: GatewayError) -> None:
        """Adds a check that failed."""
        self.add(Result(name, False, error.message, error.hint or _NO_FIX))

    def add(self, result: Result) -> None:
        """Adds a result. One that has been seen word for word, for another target, is left out."""
        result = result._replace(detail=wording.fit(result.detail), fix=wording.fit(result.fix))
        if result in self.results:
            return
        if not self._as_json:
            self._print(result)
        self.results.append(result)

    def finish(self, failed_agents: int = 0) -> bool:
        """Prints the last line, and returns whether all is well."""
        causes = sum(map(self._is_a_cause, self.results)) + failed_agents
        warnings = sum(result.warning for result in self.results)
        if causes:
            line = f"Not all is well: see {terminal.pluralize(causes, 'problem')} above."
        elif warnings:
            line = f"All is well, apart from {terminal.pluralize(warnings, 'warning')} above."
        else:
            line = "All is well."
        if not self._as_json:
            print(f"\n{line}", flush=True)
        return not causes

    def _is_a_cause(self, result: Result) -> bool:
        return not result.ok and self._first_with_cause_of(result) in (None, result)

    def _first_with_cause_of(self, result: Result) -> Result | None:
        """Two failures have one cause if they say the same, or one command puts both right."""
        for other in self.results:
            has_command = "\n  " in other.fix
            is_same_step = other.check == result.check and other.fix != _NO_FIX  # for another host
            has_same_cure = other.fix == result.fix and (has_command or is_same_step)
            if not other.ok and (other.detail == result.detail or has_same_cure):
                return other
        return None

    def _print(self, result: Result) -> None:
        label, color = ("ok  ", terminal.GREEN) if result.ok else ("FAIL", terminal.RED)
        if result.warning:
            label, color = ("warn", terminal.YELLOW)
        text = f"{result.check}: {result.detail}\n{result.fix}".rstrip()
        if not result.ok and (first := self._first_with_cause_of(result)):
            label = "same"
            text = f"{result.check}: It fails as {first.check} does, above."
            if all(other.detail != result.detail for other in self.results):
                text = f"{result.check}: {result.detail} The fix is above."
        wrapped = terminal.wrap(text, _INDENT, _INDENT)
        print(terminal.colored(label, color, sys.stdout) + wrapped[len(label) :], flush=True)
