"""Finds the variables that a program may load from a `.env` file. Their values are never read."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
from collections.abc import Sequence
from pathlib import Path

_MAX_BYTES = 1_000_000
_NOT_THE_PROGRAMS = re.compile(r"\..*|node_modules|site-packages")
_MAX_FOLDERS = 500  # that are searched, the nearest first


def names_in(paths: Sequence[Path], names: Sequence[str]) -> dict[str, Path]:
    """Returns those of some variables that the files set, each with the first such file."""
    found: dict[str, Path] = {}
    for path in paths:
        with contextlib.suppress(OSError), path.open("rb") as file:
            data = file.read(_MAX_BYTES).replace(b"\0", b"")  # PowerShell saves UTF-16
            text = data.decode("ascii", "ignore")
            for name in names:
                if re.search(rf"(?im)^[ \t]*(export +)?{name}[ \t]*[=:]", text):
                    found.setdefault(name, path)
    return found


def files_below(top: Path) -> list[Path]:
    """Returns the files in a folder and those below it, other than hidden ones and libraries."""
    paths = []
    folders = [top]
    for folder in itertools.islice(folders, _MAX_FOLDERS):
        with contextlib.suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                if entry.name.startswith(".env"):
                    paths.append(Path(entry.path))
                elif entry.is_dir() and not _NOT_THE_PROGRAMS.fullmatch(entry.name):
                    folders.append(Path(entry.path))
    return [path for path in paths if _is_loaded(path)]


def files_for(arguments: Sequence[str]) -> list[Path]:
    """Returns the files that lie above the current folder or a script, or that are named."""
    named = [argument.rpartition("=")[2] for argument in arguments]
    paths = [Path(name).absolute() for name in named if os.path.isfile(name)]
    folders = [Path.cwd(), *Path.cwd().parents]
    for path in paths:
        folders += path.parents
    for folder in dict.fromkeys(folders):
        paths += folder.glob(".env*")
    return [path for path in paths if _is_loaded(path)]


def _is_loaded(path: Path) -> bool:
    is_sample = path.suffix in (".example", ".sample", ".template")
    return ".env" in path.name and not is_sample and os.path.isfile(path)
