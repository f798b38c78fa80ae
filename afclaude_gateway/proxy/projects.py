"""Tells in which project a request's client runs."""

from __future__ import annotations

import re
from pathlib import Path

from afclaude_translation.model import ClientRequest

from ..system import repository
from ..system.tables import remember

# How Claude Code and Codex tell the model where they run. Group 1 is the inside of a JSON string.
_WORKING_FOLDERS = (
    re.compile(rb'orking directory: ((?:[^"\\]|\\\\){1,500})'),
    re.compile(rb'<cwd>((?:[^"\\<]|\\\\){1,500})</cwd>'),
)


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


def _working_folder(raw: bytes) -> Path | None:
    for pattern in _WORKING_FOLDERS:
        if match := pattern.search(raw):
            text = match[1].decode(errors="replace").replace("\\\\", "\\").strip()
            # On Windows, even looking at another machine's folder would send it credentials.
            is_remote = text.replace("\\", "/").startswith("//")
            if Path(text).is_absolute() and not is_remote and text.isprintable():
                return Path(text)
    return None
