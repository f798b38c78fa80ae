"""Finds the Git repository that a folder is in, without running Git."""

from __future__ import annotations

import contextlib
import os
import re
from pathlib import Path

_WORKTREE = re.compile(r"gitdir: (.*)[/\\]\.git[/\\]worktrees[/\\]")


def root_of(folder: Path) -> Path | None:
    """Returns the top folder of the repository, or None if there is none."""
    for candidate in (folder, *folder.parents):
        if os.path.exists(candidate / ".git"):
            return candidate
    return None


def folders_above(folder: Path) -> list[Path]:
    """Returns the folders whose settings hold in one, the nearest first.

    They reach up to the outermost repository, as from a submodule, and from a worktree over to its
    repository.
    """
    chain = [folder, *folder.parents]
    roots = [each for each in chain if os.path.exists(each / ".git")]
    if not roots:
        return []
    above = chain[1 : chain.index(roots[-1]) + 1]
    for root in roots:
        if main := _repository_of_worktree(root):
            above += [main / each.relative_to(root) for each in chain[: chain.index(root) + 1]]
    return above


def name_of(folder: Path) -> str:
    """Returns the name of the repository's folder, or "". A worktree counts as its repository."""
    root = root_of(folder)
    if root is None:
        return ""
    return (_repository_of_worktree(root) or root).name


def _repository_of_worktree(root: Path) -> Path | None:
    with contextlib.suppress(OSError):
        if (root / ".git").is_file():
            with (root / ".git").open(encoding="utf-8", errors="replace") as file:
                match = _WORKTREE.match(file.read(4096))
            main = Path(os.path.normpath(root / match[1])) if match else None
            # On Windows, even looking at another machine's folder would send it credentials.
            if main and (main.drive == root.drive or not main.drive.startswith("\\")):
                return main
    return None
