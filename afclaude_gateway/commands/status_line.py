"""`afclaude status --line`: Claude Code's status line. It reads just a few small files."""

from __future__ import annotations

import contextlib
import json
import math
import os
import sys
import time

from ..service import state
from ..sessions import session_files
from ..system import files, invocation

_MAX_INPUT_BYTES = 2**20
_MAX_NAME_LENGTH = 48
_MAX_MESSAGE_LENGTH = 500  # its command may have long paths


def print_line() -> None:
    """Prints the line for the session that Claude Code describes on stdin."""
    session_id = os.environ.get("CLAUDE_CODE_SESSION_ID", "")
    asked_model = ""
    if sys.stdin is not None and not sys.stdin.isatty():
        with contextlib.suppress(ValueError, TypeError, LookupError, RecursionError):
            given = json.loads(sys.stdin.buffer.read(_MAX_INPUT_BYTES))
            session_id = str(given["session_id"])
            asked_model = str(given["model"]["id"]).removesuffix("[1m]")
    home = files.home_folder()
    if process := session_files.parse_process(os.environ.get("CLAUDE_PID", "")):
        session_files.note_process(home, session_id, process)  # a cache is not kept after its end
    line = format_line(session_files.read(home, session_id), asked_model, time.time())
    if session_files.is_out_of_date(home, session_id):
        line += " | out of date: afclaude cannot write its files. Is the disk full?"
    if problem := _start_service_if_ended():
        line = f"{_plain(problem, _MAX_MESSAGE_LENGTH)} | {line}"
    sys.stdout.buffer.write(line.encode(errors="replace") + b"\n")


def _start_service_if_ended() -> str:
    """Takes the port back before the next prompt goes there. Returns why that failed, or ""."""
    is_connected = (state.folder() / "claude-code.json").exists()
    if not is_connected or invocation.CHILD_VARIABLE in os.environ or state.find_running():
        return ""
    from afclaude_translation.errors import GatewayError

    from ..service import control  # slow to import, and seldom needed

    try:
        control.ensure_running()
    except GatewayError as error:
        return error.message
    return ""


def format_line(session: session_files.Record, asked_model: str, now: float) -> str:
    """Returns the line."""
    answers = session["answers"]
    answer = answers.get(asked_model)
    if answer is None and answers and not asked_model:
        answer = list(answers.values())[-1]
    parts = [_plain(asked_model) or "afclaude"]
    if answer:
        parts = [f"{_plain(answer['model'])} ({_plain(answer['place'])})"]
    parts.append(_format_cost(session))
    if session["input"]:
        parts.append(f"{session['cached'] / session['input']:.0%} cached")
    if answer and answer["failed_over_from"]:
        parts.append(f"failed over from {_plain(answer['failed_over_from'])}")
    if answer and answer["reduced"]:
        parts.append(f"reduced {_plain(answer['reduced'])}")
    if session["waiting_until"] > now:
        parts.append(f"waiting {math.ceil(session['waiting_until'] - now)} s for quota")
    elif answer and answer["waited_seconds"]:
        parts.append(f"waited {answer['waited_seconds']} s for quota")
    today = time.strftime("%Y-%m-%d", time.localtime(now))
    if session["budget_share"] and session["budget_day"] == today:
        parts.append(f"{session['budget_share']:.0%} of today's budget")
    if session["escapes_budget"]:
        parts.append("the budget cannot count this")
    if session["warning_until"] > now:
        parts.append(_plain(session["warning"], _MAX_MESSAGE_LENGTH))
    if session["problem"]:
        parts.insert(0, _plain(session["problem"], _MAX_MESSAGE_LENGTH))
    return " | ".join(parts)


def _format_cost(session: session_files.Record) -> str:
    amount = f"${session['usd']:.2f}"
    if session["is_guess"]:
        amount += " (a guess)"
    if not session["unpriced_requests"]:
        return amount
    return f"{amount} + unknown" if session["usd"] else "cost unknown"


def _plain(text: str, max_length: int = _MAX_NAME_LENGTH) -> str:
    return "".join(char if char.isprintable() else "?" for char in text[:max_length])
