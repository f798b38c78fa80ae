"""Keeps on each session the facts from which Claude Code's status line is made."""

from __future__ import annotations

import time

from afclaude_translation.errors import GatewayError

from ..config.settings import Target
from ..recovery import error_hints
from ..sessions import session_files
from ..sessions.kinds import Kind
from ..sessions.session import Session
from ..state.ending import Ending
from ..system import secrets, wording
from ..system.local_time import local_day
from ..system.tables import remember

_MAX_MODELS_IN_SESSION = 16
_WARNING_SECONDS = 600


def note_wait(session: Session, seconds: float) -> None:
    """Shows that a request waits for quota."""
    session.edit()["waiting_until"] = time.time() + seconds


def warn(session: Session, warning: str) -> None:
    """Shows a warning for some minutes, once in a session."""
    warning = wording.fit(warning)
    if session.stored["warning"] != warning:
        record = session.edit()
        record["warning"] = warning
        record["warning_until"] = time.time() + _WARNING_SECONDS


def withdraw(session: Session, warning: str) -> None:
    """Ends a warning. The session is stored again in any case."""
    record = session.edit()
    if record["warning"] == wording.fit(warning):
        record["warning"] = ""
        record["warning_until"] = 0


def note_problem(session: Session, error: GatewayError) -> None:
    """Shows what stops every request, until one is answered."""
    if error_hints.needs_the_user(error):
        session.edit()["problem"] = secrets.mask(wording.fit(error_hints.in_one_line(error)))


def note_answer(ending: Ending, model: str) -> None:
    """Adds what an answer has used, and shows who gave it. `model` is the underlying one."""
    job, target = ending.job, ending.target
    usage = ending.outcome.bill.usage
    if not usage.input or not job.session.id:
        return
    record = job.session.edit()
    record["usd"] += ending.cost.usd
    record["unpriced_requests"] += bool(ending.cost.unpriced)
    record["is_guess"] |= bool(ending.cost.guessed)
    has_budget = ending.budget_share is not None
    record["escapes_budget"] = bool(record["unpriced_requests"]) and has_budget
    record["input"] += usage.input
    record["cached"] += usage.cached
    record["waiting_until"] = 0
    record["problem"] = ""
    record["budget_share"] = ending.budget_share or 0
    record["budget_day"] = local_day(time.time())
    if job.kind not in (Kind.SUBAGENT, Kind.OWN):
        answer: session_files.Answer = {
            "model": model or target.deployment,
            "place": ending.outcome.region or _place_of(target),
            "failed_over_from": _name_beside(ending.approach.passed_over, target),
            "waited_seconds": round(ending.approach.seconds_waited),
            "reduced": ", ".join(ending.reductions),
        }
        remember(record["answers"], job.request.model[:100], answer, _MAX_MODELS_IN_SESSION)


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
