"""How to run this copy of afclaude again: from another program, or by hand."""

from __future__ import annotations

import os
import sys
from pathlib import Path

from . import files


def own_path() -> Path:
    """Returns the archive or the script. `-m` would let a project's modules shadow afclaude's."""
    root = Path(os.path.abspath(__file__)).parents[2]
    return root / "afclaude.py" if root.is_dir() else root


def own_command() -> list[str]:
    """Returns the start of a command that needs no PATH and no variable."""
    command = [sys.executable, str(own_path())]
    if files.home_folder() != files.default_home_folder({}):
        command += ["--home", str(files.home_folder())]
    return command


def typed_command() -> list[str]:
    """Returns the start of a command as the user would type it."""
    if Path(sys.argv[0]).stem == "afclaude" and Path(sys.argv[0]).suffix in ("", ".exe"):
        return ["afclaude"]
    return [Path(sys.executable).stem, str(own_path())]


def build_stamp() -> list[int]:
    """Returns when this copy was written, and its size. An upgrade changes that."""
    status = own_path().stat()
    return [status.st_mtime_ns, status.st_size]
