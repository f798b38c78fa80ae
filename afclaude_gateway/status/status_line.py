"""Keeps the files from which Claude Code's status line is made."""

from __future__ import annotations

import asyncio
import time

from afclaude_translation.errors import GatewayError
from afclaude_translation.model import ClientRequest

from ..config.settings import Target
from ..recovery import error_hints
from ..sessions import session_files
from ..state.deployments import Deployments
from ..state.job import Job
from ..system import files, secrets
from ..system.local_time import local_day
from ..system.tables import remember

_SESSION_HEADER = "x-claude-code-session-id"
_MAX_MODELS_IN_SESSION = 16
_WARNING_SECONDS = 600
_SAVE_SECONDS = 0.1


class StatusLine:
    """Writes a file for each Claude Code session."""

    def __init__(self, deployments: Deployments) -> None:
        self._deployments = deployments
        self._home = files.home_folder()  # the status line reads no settings file
        self._unsaved: dict[str, session_files.Session] = {}
        self._saving: asyncio.TimerHandle | None = None

    def save(self) -> None:
        """Writes the changes now. Otherwise they wait a moment, to share a write with others."""
        if self._saving:
            self._saving.cancel()
        self._saving = None
        while self._unsaved:
            session_files.write(self._home, *self._unsaved.popitem())

    def _edit(self, request: ClientRequest) -> session_files.Session:
        if request.session not in self._unsaved:
            self._unsaved[request.session] = session_files.read(self._home, request.session)
        if self._saving is None:
            self._saving = asyncio.get_running_loop().call_later(_SAVE_SECONDS, self.save)
        return self._unsaved[request.session]

    def note_wait(self, request: ClientRequest, seconds: float) -> None:
        """Shows that a request waits for quota."""
        if _SESSION_HEADER in request.headers:
            session = self._edit(request)
            session["waiting_until"] = time.time() + seconds

    def warn(self, request: ClientRequest, warning: str) -> None:
        """Shows a warning for some minutes, once in a session."""
        if _SESSION_HEADER in request.headers:
            session = self._edit(request)
            if session["warning"] != warning:
                session["warning"] = warning
                session["warning_until"] = time.time() + _WARNING_SECONDS

    def note_problem(self, request: ClientRequest, error: GatewayError) -> None:
        """Shows what stops every request, until one is answered."""
        if _SESSION_HEADER in request.headers and error_hints.needs_the_user(error):
            session = self._edit(request)
            session["problem"] = secrets.mask(error_hints.in_one_line(error))

    def note_answer(self, job: Job, target: Target) -> None:
        """Adds what a target's answer has used, and shows who gave it."""
        request = job.request
        usage = job.outcome.bill.usage
        if _SESSION_HEADER not in request.headers or not usage.input:
            return
        session = self._edit(request)
        session["usd"] += job.cost.usd
        session["unpriced_requests"] += bool(job.cost.unpriced)
        session["is_guess"] |= bool(job.cost.guessed)
        session["escapes_budget"] = (
            bool(session["unpriced_requests"]) and job.budget_share is not None
        )
        session["input"] += usage.input
        session["cached"] += usage.cached
        session["waiting_until"] = 0
        session["problem"] = ""
        session["budget_share"] = job.budget_share or 0
        session["budget_day"] = local_day(time.time())
        if not request.agent and not job.purpose:
            answer: session_files.Answer = {
                "model": self._deployments.model_of(target) or target.deployment,
                "place": job.outcome.region or _place_of(target),
                "failed_over_from": _name_beside(job.passed_over, target),
                "waited_seconds": round(job.seconds_waited),
                "reduced": ", ".join(job.reductions),
            }
            remember(session["answers"], request.model[:100], answer, _MAX_MODELS_IN_SESSION)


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
