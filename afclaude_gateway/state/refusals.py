"""The latest refusals and failures that requests met, for `doctor --report`.

A line has the names of a request's fields and the error, without what that quotes of the request.
"""

from __future__ import annotations

import contextlib
import re
import time
from pathlib import Path

from afclaude_translation.errors import GatewayError
from afclaude_translation.jsonutil import JSON, encode, try_decode
from afclaude_translation.model import ClientRequest, UpstreamRequest

from ..azure.sign_in import SIGN_IN_FAILED
from ..net.failures import UNREACHABLE
from ..system import files, log, secrets
from ..system.tables import remember
from . import quoted_words

_VERSION = 2
_MAX_FILE_BYTES = 100_000  # one older file is kept too
_MAX_MESSAGE_LENGTH = 2000
_REPEAT_SECONDS = 3600  # within which the same kind of error is not written again
_CODE = re.compile(r"[A-Za-z0-9_.-]{0,64}")


class RefusalLog:
    """The file that all of the user's gateways add to."""

    def __init__(self, home: Path) -> None:
        self._path = home / "refusals.jsonl"
        self._written_at: dict[tuple[str, int, str, str], float] = {}

    def add(
        self, key: str, request: ClientRequest, sent: UpstreamRequest, error: GatewayError
    ) -> None:
        """Writes an error of the target with this key, if that is possible."""
        message = secrets.mask(error.message)[:_MAX_MESSAGE_LENGTH]
        if error.code not in (UNREACHABLE, SIGN_IN_FAILED):  # which come before anything is sent
            message = without_prompts(error.message, sent.body)
            log.reword(error.message, message)
        wording = "".join(filter(str.isalpha, error.message[:200]))  # its figures and ids vary
        kind = (key, error.status, error.code, "" if error.transient else wording)
        if time.time() - self._written_at.get(kind, 0) < _REPEAT_SECONDS:
            return
        remember(self._written_at, kind, time.time())
        line = {
            "v": _VERSION,
            "time": int(time.time()),
            "target": key,
            "client": request.headers.get("user-agent", "").partition(" ")[0][:60],
            "route": sent.route,
            "fields": sorted(sent.body)[:100],
            "status": error.status,
            "code": without_prompts(error.code, sent.body),
            "message": message,
        }
        with contextlib.suppress(OSError):
            files.append(self._path, b"\n" + encode(line), _MAX_FILE_BYTES)

    def read(self) -> list[JSON]:
        """Returns the lines, the oldest first."""
        lines = []
        for path in (files.older_copy_of(self._path), self._path):
            with contextlib.suppress(OSError):
                lines += [try_decode(line) or {} for line in path.read_bytes().splitlines()]
        readable = []
        for line in lines:
            version = line.pop("v", None)
            if version == 1:
                readable.append(_without_old_quotes(line))
            elif version == _VERSION:
                readable.append(line)
        return readable


def without_prompts(message: str, body: JSON | None) -> str:
    """Returns the start of a message, without any secret or word that it quotes from a request."""
    return quoted_words.remove_from(secrets.mask(message), body)[:_MAX_MESSAGE_LENGTH]


def _without_old_quotes(line: JSON) -> JSON:
    """Version 1 kept what a message quoted, and the request is long gone."""
    code = str(line.get("code", ""))
    if not _CODE.fullmatch(code):
        code = without_prompts(code, None)
    return line | {"code": code, "message": without_prompts(str(line.get("message", "")), None)}
