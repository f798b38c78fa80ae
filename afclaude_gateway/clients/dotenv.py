"""Finds the variables that a program may load from a `.env` file. Their values are never read."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

_MAX_BYTES = 1_000_000


def names_among(names: Iterable[str], arguments: Sequence[str]) -> set[str]:
    """Returns those of some variables that a program with these arguments may load."""
    texts = []
    for path in _files_for(arguments):
        with contextlib.suppress(OSError), path.open("rb") as file:
            texts.append(file.read(_MAX_BYTES).replace(b"\0", b""))  # PowerShell saves UTF-16
    text = b"\n".join(texts).decode("ascii", "ignore")
    return {name for name in names if re.search(rf"(?im)^[ \t]*(export +)?{name}[ \t]*[=:]", text)}


def _files_for(arguments: Sequence[str]) -> list[Path]:
    """Loaders look upwards from the current folder or from the script, or take a named file."""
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
