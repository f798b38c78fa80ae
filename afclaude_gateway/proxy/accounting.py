"""Keeps the books: the usage log, the budget and each session's totals.

Its work is put off until the response has left.
"""

from __future__ import annotations

import asyncio
import logging
import re
import time
from collections.abc import Hashable
from pathlib import Path
from typing import NamedTuple

from afclaude_translation.jsonutil import try_decode
from afclaude_translation.model import ClientRequest
from afclaude_translation.usage import Usage

from ..config.settings import Target
from ..scheduling.targets import remember
from ..storage import registry, sessions, usage_rows
from ..storage.usage_log import UsageLog
from ..storage.usage_rows import Record, Row
from ..system import files, repository
from .budget import Budget
from .deployments import Deployments
from .notices import Notices
from .pricing import Pricing

_MAX_NAME_LENGTH = 100
_MAX_MODELS_IN_SESSION = 16
# How Claude Code and Codex tell the model where they run. Group 1 is the inside of a JSON string.
_WORKING_FOLDERS = (
    re.compile(rb'orking directory: ((?:[^"\\]|\\\\){1,500})'),
    re.compile(rb'<cwd>((?:[^"\\<]|\\\\){1,500})</cwd>'),
)


class Outcome(NamedTuple):
    """How a request to one target ended."""

    status: int
    seconds: float = 0
    usage: Usage = Usage()
    written_for_an_hour: int = 0
    seconds_waited: float = 0  # for quota
    region: str = ""  # as the response named it
    failed_over_from: Target | None = None


class Accounting:
    """The books of one process."""

    def __init__(self, deployments: Deployments, notices: Notices) -> None:
        self.default_project = ""  # for a request that does not say where its client runs
        self.are_clients_local = True  # so the folders that they name are this machine's
        self.totals: Row | None = None
        self.cost: float | None = None  # of the requests that have a price
        self.last_session = ""  # the one that the user would resume
        self._deployments = deployments
        self._pricing = Pricing(deployments)
        self._usage_log = UsageLog(deployments.settings.app.home)
        self._budget = Budget(self._usage_log, notices)
        self._sessions_home = files.home_folder()  # the status line reads no settings file
        self._projects: dict[Hashable, str] = {}
        self._tidied_on = ""

    def reload_prices(self) -> None:
        """Takes the prices of new settings."""
        self._pricing = Pricing(self._deployments)

    def check_budget(self, request: ClientRequest) -> None:
        """Raises GatewayError if there is a budget and it is spent."""
        limit = self._deployments.settings.app.daily_budget_usd
        if limit is not None:
            # Claude Code shows a 403 at once, and Codex a 400. Each repeats the other.
            status = 400 if request.is_from_codex else 403
            self._budget.check(limit, self._pricing, status)

    def record(self, request: ClientRequest, target: Target, outcome: Outcome) -> None:
        """Records a request, soon."""
        if request.dialect != "count_tokens":
            asyncio.get_running_loop().call_soon(self._record, request, target, outcome)

    def note_wait(self, request: ClientRequest, seconds: float) -> None:
        """Shows in the session's status line that a request waits for quota."""
        if session_id := request.headers.get("x-claude-code-session-id"):
            session = sessions.read(self._sessions_home, session_id)
            session["waiting_until"] = time.time() + seconds
            sessions.write(self._sessions_home, session_id, session)

    def _record(self, request: ClientRequest, target: Target, outcome: Outcome) -> None:
        session_id = _session_of(request)
        record = Record(
            time=int(time.time()),
            resource=target.endpoint.identity,
            deployment=target.deployment,
            status=outcome.status,
            milliseconds=round(outcome.seconds * 1000),
            usage=outcome.usage,
            model=self._deployments.model_of(target)[:_MAX_NAME_LENGTH],
            project=self._project_of(request, session_id),
            session=session_id,
            waited_ms=round(outcome.seconds_waited * 1000),
            written_for_an_hour=outcome.written_for_an_hour,
            typed_cost=target.price.cost(outcome.usage) if target.price else 0,
        )
        self._usage_log.add(record)
        row = usage_rows.row_of(record)
        cost = self._pricing.best_cost(row)
        self._budget.add(row, cost, self._deployments.settings.app.daily_budget_usd)
        self.totals = usage_rows.add_up([self.totals, row]) if self.totals else row
        if cost is not None:
            self.cost = (self.cost or 0) + cost
        if session_id and _is_from_the_user(request):
            self.last_session = session_id
        if "x-claude-code-session-id" in request.headers and row.input:
            self._add_to_session(request, target, outcome, cost, row.day)
        if row.day != self._tidied_on:
            self._tidied_on = row.day
            asyncio.get_running_loop().run_in_executor(None, self._tidy)

    def _add_to_session(
        self, request: ClientRequest, target: Target, outcome: Outcome, cost: float | None, day: str
    ) -> None:
        session_id = _session_of(request)
        session = sessions.read(self._sessions_home, session_id)
        session["usd"] += cost or 0
        session["unpriced_requests"] += cost is None
        session["input"] += outcome.usage.input
        session["cached"] += outcome.usage.cached
        session["waiting_until"] = 0
        budget = self._deployments.settings.app.daily_budget_usd
        session["budget_share"] = self._budget.share_spent(budget)
        session["budget_day"] = day
        if not request.agent:
            answers = session["answers"]
            asked = request.model[:_MAX_NAME_LENGTH]
            answers.pop(asked, None)
            answers[asked] = {
                "model": self._deployments.model_of(target) or target.deployment,
                "place": outcome.region or _place_of(target),
                "failed_over_from": _name_beside(outcome.failed_over_from, target),
                "waited_seconds": round(outcome.seconds_waited),
            }
            session["answers"] = dict(list(answers.items())[-_MAX_MODELS_IN_SESSION:])
        sessions.write(self._sessions_home, session_id, session)

    def _project_of(self, request: ClientRequest, session_id: str) -> str:
        if not session_id or not self.are_clients_local:
            return self.default_project
        if session_id not in self._projects:
            folder = _working_folder(request.raw)
            if folder is None:  # a side call, such as the one for a title
                return self.default_project
            remember(self._projects, session_id, repository.name_of(folder))
        return self._projects[session_id]

    def _tidy(self) -> None:
        try:
            self._usage_log.compact()
            sessions.delete_old(self._sessions_home)
            registry.running_gateways(self._sessions_home)  # removes killed gateways' entries
        except OSError as error:
            logging.warning("Old records could not be tidied: %s.", error.strerror)


def _place_of(target: Target) -> str:
    """Returns a short name for where a target runs: its region, its resource or its host."""
    resource = target.endpoint.resource.partition(".")[0]
    return target.region or resource or str(target.endpoint.origin)


def _name_beside(failed: Target | None, answering: Target) -> str:
    """Returns what tells a target that was passed over from the one that answered."""
    if failed is None:
        return ""
    if _place_of(failed) != _place_of(answering):
        return _place_of(failed)
    if failed.deployment != answering.deployment:
        return failed.deployment
    return str(failed.endpoint.origin).partition(".")[0]


def _session_of(request: ClientRequest) -> str:
    """Only a header counts. A `prompt_cache_key` may be anything, content included."""
    headers = request.headers
    name = headers.get("x-claude-code-session-id") or headers.get("session-id") or ""
    return name[:_MAX_NAME_LENGTH]


def _is_from_the_user(request: ClientRequest) -> bool:
    """Codex makes a session of its own even to write a title, and that one cannot be resumed."""
    if request.headers.get("x-claude-code-agent-id"):
        return False
    metadata = request.headers.get("x-codex-turn-metadata")
    if not metadata:
        return True
    return (try_decode(metadata) or {}).get("thread_source") in (None, "user")


def _working_folder(raw: bytes) -> Path | None:
    for pattern in _WORKING_FOLDERS:
        if match := pattern.search(raw):
            text = match[1].decode(errors="replace").replace("\\\\", "\\").strip()
            # On Windows, even looking at another machine's folder would send it credentials.
            is_remote = text.replace("\\", "/").startswith("//")
            if Path(text).is_absolute() and not is_remote and text.isprintable():
                return Path(text)
    return None
