"""The latest refusals and failures that requests met, for `doctor --report`.

A line has the names of a request's fields and the error, without the request's own texts.
"""

from __future__ import annotations

import contextlib
import time
from pathlib import Path

from afclaude_translation.errors import GatewayError
from afclaude_translation.jsonutil import JSON, encode, try_decode
from afclaude_translation.model import ClientRequest, UpstreamRequest

from ..system import files, secrets
from ..system.tables import remember

_VERSION = 1
_MAX_FILE_BYTES = 100_000  # one older file is kept too
_MAX_MESSAGE_LENGTH = 2000
_REPEAT_SECONDS = 3600  # within which the same kind of error is not written again
_MIN_PROMPT_LENGTH = 7


class RefusalLog:
    """The file that all of the user's gateways add to."""

    def __init__(self, home: Path) -> None:
        self._path = home / "refusals.jsonl"
        self._written_at: dict[tuple[str, int, str, str], float] = {}

    def add(
        self, key: str, request: ClientRequest, sent: UpstreamRequest, error: GatewayError
    ) -> None:
        """Writes an error of the target with this key, if that is possible."""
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
            "message": without_prompts(error.message, sent.body),
        }
        with contextlib.suppress(OSError):
            files.append(self._path, b"\n" + encode(line), _MAX_FILE_BYTES)

    def read(self) -> list[JSON]:
        """Returns the lines, the oldest first."""
        lines = []
        for path in (files.older_copy_of(self._path), self._path):
            with contextlib.suppress(OSError):
                lines += [try_decode(line) or {} for line in path.read_bytes().splitlines()]
        return [line for line in lines if line.pop("v", None) == _VERSION]


def without_prompts(message: str, body: JSON) -> str:
    """Returns the start of a message, without any secret or whole text of a request's."""
    for text in _texts_in(body):
        message = message.replace(text, "[prompt]")
    return secrets.mask(message)[:_MAX_MESSAGE_LENGTH]


def _texts_in(node: object) -> list[str]:
    if isinstance(node, list):
        return [text for item in node for text in _texts_in(item)]
    if not isinstance(node, dict):
        return []
    texts = _texts_in(list(node.values()))
    for key in ("text", "content", "input", "output", "system", "instructions"):
        if isinstance(node.get(key), str) and len(node[key]) >= _MIN_PROMPT_LENGTH:
            texts.append(node[key])
    return texts
