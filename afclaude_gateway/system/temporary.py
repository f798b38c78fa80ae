"""Temporary folders. They stand apart from `files`, since `tempfile` is slow to import."""

from __future__ import annotations

import contextlib
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from . import files


@contextlib.contextmanager
def folder() -> Iterator[Path]:
    """Makes a private folder for a `with` block, and then deletes it."""
    path = tempfile.mkdtemp(prefix="afclaude-")
    try:
        yield files.as_others_see(Path(path))
    finally:
        shutil.rmtree(path, ignore_errors=True)  # on Windows, a scanner may hold a file
