"""Tells in which folder and project a request's client runs."""

from __future__ import annotations

import html
import re
from pathlib import Path

from afclaude_translation.jsonutil import encode, try_decode
from afclaude_translation.model import ClientRequest

from ..system import repository
from ..system.tables import remember

# How Claude Code and Codex tell the model where they run. Group 1 is the inside of a JSON string.
_IN_WORDS = re.compile(rb'orking directory: ((?:[^"\\]|\\[\\u]){1,500})')
_IN_XML = re.compile(rb'<cwd>((?:[^"\\<]|\\[\\u]){1,500})</cwd>')
_ENVIRONMENT = re.compile(r"\s*(<environment_context>|(<system-reminder>\s*)?# Environment)")


class ProjectFinder:
    """Remembers each session's project."""

    def __init__(self, default: str = "", may_look_at_folders: bool = True) -> None:
        """`default` is for a request that names no folder. Remote clients' are not looked at."""
        self._default = default
        self._may_look_at_folders = may_look_at_folders
        self._projects: dict[str, str] = {}

    def project_of(self, request: ClientRequest) -> str:
        """Returns the name of the repository, or the default."""
        if not request.session or not self._may_look_at_folders:
            return self._default
        if request.session not in self._projects:
            folder = _working_folder(request.raw)
            if folder is None:  # a side call, such as the one for a title
                return self._default
            remember(self._projects, request.session, repository.name_of(folder))
        return self._projects[request.session]


def stated_folder(request: ClientRequest) -> Path | None:
    """Returns where the client last said that it runs. A file's or a tool's words do not count."""
    history = request.body.get("messages") or request.body.get("input")
    for item in reversed(history if isinstance(history, list) else []):
        if _is_clients_own(item) and (folder := _working_folder(encode(item))):
            return folder
    return _working_folder(encode([request.body.get("system"), request.body.get("instructions")]))


def _is_clients_own(item: object) -> bool:
    if not isinstance(item, dict) or item.get("role") not in ("system", "developer", "user"):
        return False
    content = item.get("content")
    parts = content if isinstance(content, list) else [{"text": content}]
    texts = [str(part.get("text"))[:60] for part in parts if isinstance(part, dict)]
    return item["role"] != "user" or any(_ENVIRONMENT.match(text) for text in texts)


def _working_folder(raw: bytes) -> Path | None:
    for pattern in (_IN_WORDS, _IN_XML):
        if match := pattern.search(raw):
            text = str((try_decode(b'{"a":"%s"}' % match[1]) or {}).get("a")).strip()
            if pattern is _IN_XML:
                text = html.unescape(text)
            # On Windows, even looking at another machine's folder would send it credentials.
            is_remote = text.replace("\\", "/").startswith("//")
            if Path(text).is_absolute() and not is_remote and text.isprintable():
                return Path(text)
    return None
