"""How to run this copy of afclaude again: from another program, or by hand."""

from __future__ import annotations

import os
import sys
from pathlib import Path

from . import files

CHILD_VARIABLE = "AFCLAUDE_CHILD_TOKEN"  # has the token of the `launch` or `exec` above a program
_TOOL_RECEIPTS = ("pipx_metadata.json", "uv-receipt.toml")


def own_path() -> Path:
    """Returns the archive or the script. `-m` would let a project's modules shadow afclaude's."""
    root = Path(os.path.abspath(__file__)).parents[2]
    return root / "afclaude.py" if root.is_dir() else root


def lasting_python() -> str:
    """Returns a Python that outlives the active virtual environment, if afclaude can do without."""
    if sys.prefix != sys.base_prefix and not own_path().is_relative_to(sys.prefix):
        for python in (getattr(sys, "_base_executable", ""), os.path.realpath(sys.executable)):
            if os.path.isfile(python) and not Path(python).is_relative_to(sys.prefix):
                return python
    return sys.executable


def fragile_environment(python: str) -> Path | None:
    """Returns the environment that a Python belongs to, unless that is there to stay."""
    prefix = Path(sys.prefix)
    is_environment = sys.prefix != sys.base_prefix or prefix.parent.name == "envs"  # conda's
    is_a_tools_own = any((prefix / name).exists() for name in _TOOL_RECEIPTS)
    is_in_it = Path(python).is_relative_to(prefix)
    return prefix if is_environment and is_in_it and not is_a_tools_own else None


def own_command(python: str = sys.executable) -> list[str]:
    """Returns the start of a command that needs no PATH and no variable."""
    command = [python, str(own_path())]
    if files.home_folder() != files.default_home_folder({}):
        command += ["--home", str(files.home_folder())]
    return command


def typed_command(on_path: str | None) -> list[str]:
    """Returns the start of a command as the user would type it.

    `on_path` is the program that the shell finds as `afclaude`, which may be another one.
    """
    is_installed = own_path().parent.name in ("site-packages", "dist-packages")
    own_files = [os.path.realpath(each) for each in (sys.argv[0], own_path())]
    if on_path and (is_installed or os.path.realpath(on_path) in own_files):
        return ["afclaude"]
    name = Path(sys.executable).name
    is_on_path = os.path.dirname(sys.executable) in os.get_exec_path()
    return [name if is_on_path else sys.executable, str(own_path())]


def build_stamp() -> list[int]:
    """Returns when this copy was written, and its size. An upgrade changes that."""
    path = own_path()
    paths = [path]
    if path.name == "afclaude.py":  # in a clone, an upgrade may change any file but this one
        paths += path.parent.glob("afclaude_*/**/*.py")
    statuses = [each.stat() for each in paths]
    written_at = max(status.st_mtime_ns for status in statuses)
    return [written_at, sum(status.st_size for status in statuses)]
