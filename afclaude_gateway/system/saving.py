"""Writes a report to the file that the user named."""

from __future__ import annotations

from pathlib import Path

from afclaude_translation.errors import GatewayError

from . import files

_HINT = "Name another file."


def save(name: str, content: bytes) -> Path:
    """Writes the file and returns its path, or raises GatewayError."""
    path = files.parse_path(name)
    try:
        if path.exists() and not path.is_file():  # a pipe or a device would be replaced
            raise GatewayError(f"Cannot write {path}: it is not an ordinary file.", _HINT)
        files.replace(path, content)
    except OSError as error:
        raise GatewayError(f"Cannot write {path}: {error.strerror}.", _HINT) from None
    return path
