"""Finds the Git repository that a folder is in, without running Git."""

from __future__ import annotations

import contextlib
import os
import re
from pathlib import Path

_WORKTREE = re.compile(r"gitdir: .*?([^/\\]+)[/\\]\.git[/\\]worktrees[/\\]")


def root_of(folder: Path) -> Path | None:
    """Returns the top folder of the repository, or None if there is none."""
    for candidate in (folder, *folder.parents):
        if os.path.exists(candidate / ".git"):
            return candidate
    return None


def name_of(folder: Path) -> str:
    """Returns the name of the repository's folder, or "". A worktree counts as its repository."""
    root = root_of(folder)
    if root is None:
        return ""
    with contextlib.suppress(OSError):
        if (root / ".git").is_file():
            with (root / ".git").open(encoding="utf-8", errors="replace") as file:
                match = _WORKTREE.match(file.read(4096))
            if match:
                return match[1]
    return root.name
