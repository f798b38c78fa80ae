"""Auto mode without a judge: adds nothing, and tells the user once a reply has had no verdicts."""

from __future__ import annotations

import time
from collections.abc import Awaitable, Callable
from pathlib import Path

from ..sessions import session_files
from ..state.job import Job, ResponseSink
from ..status import status_line
from ..status.notices import Notices
from .sinks import WatchingSink

# Has the client's request answered into a sink, and returns the last bytes.
Answer = Callable[[ResponseSink], Awaitable[bytes]]

_COMMAND = "afclaude config set Roles.Judge MODEL"
HINT = f"To have one of your models judge them:\n  {_COMMAND}"


class _Seen:
    """What has been seen of one session."""

    def __init__(self) -> None:
        self.lacks_verdicts = False


def describe_lack(models: str) -> str:
    """Returns what it means that some models gave no verdicts."""
    return (
        f"Auto mode got no verdicts from {models}. Claude Code then checks commands itself, in "
        "large extra requests. From 2027-02-16 it asks you instead, or does not run them."
    )


async def serve(job: Job, model: str, answer: Answer, notices: Notices, home: Path) -> bytes:
    """Has a request of auto mode answered as it is, and returns the last bytes of that."""
    seen = job.session.facts_of(_Seen)
    watching = WatchingSink(job.sink)
    last_bytes = await answer(watching)
    watching.watch(last_bytes)
    job.sink.answered_by = watching.answered_by
    if job.request.body.get("safeguards"):  # or else it is Claude Code's own check
        seen.lacks_verdicts = not watching.has_verdicts
        session_files.note_verdicts(home, model, watching.has_verdicts)  # for `doctor`
        if seen.lacks_verdicts:
            notices.warn(f"{describe_lack(model)} {HINT}")
    has_other_warning = job.session.stored["warning_until"] > time.time()
    if seen.lacks_verdicts and not has_other_warning:
        status_line.warn(job.session, f"auto mode has no judge. Run: {_COMMAND}")
    return last_bytes
