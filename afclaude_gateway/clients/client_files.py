"""Reads and writes another program's settings file."""

from __future__ import annotations

import codecs
import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Union

from afclaude_translation import limits
from afclaude_translation.errors import GatewayError

from ..config.json_document import JsonDocument
from ..system import files
from .toml_document import TomlDocument

Document = Union[JsonDocument, TomlDocument]

_UNTOUCHED = "It was left as it is. Correct it, then run this again."


def parse(path: Path, text: str | None) -> Document:
    """Returns a file's text as a document, or raises GatewayError."""
    kind: Callable[[str], Document] = TomlDocument if path.suffix == ".toml" else JsonDocument
    with reporting(path):
        return kind(text or "")


def read(path: Path) -> str | None:
    """Returns a file's text, or None if there is no file.

    Claude Code also reads UTF-16, and passes over the letters of a Windows code page. Those
    survive in the text, as does a byte order mark, and `write` puts the same bytes back.
    """
    with reporting(path):
        if not path.exists():
            return None
        if path.stat().st_size > limits.CLIENT_FILE_BYTES:
            raise ValueError(f"it is larger than {limits.CLIENT_FILE_BYTES // limits.MB} MB")
        if path.suffix == ".toml":  # Codex refuses anything else
            return path.read_bytes().decode()
        return path.read_bytes().decode(_encoding_of(path), "surrogateescape")


def write(path: Path, text: str | None) -> None:
    """Replaces a file, and keeps its mode and its encoding. None deletes it."""
    try:
        if text is None:
            files.delete(path.resolve())
        else:
            data = text.encode(_encoding_of(path), "surrogateescape")
            files.replace(path, data, durable=True, keep_mode=True)
    except OSError as error:
        raise GatewayError(f"Cannot write {path}: {error.strerror}.", "It is unchanged.") from None


def _encoding_of(path: Path) -> str:
    if path.suffix == ".json" and path.is_file():
        with path.open("rb") as file:
            if file.read(2) == codecs.BOM_UTF16_LE:
                return "utf-16-le"
    return "utf-8"


@contextlib.contextmanager
def reporting(path: Path) -> Iterator[None]:
    """Turns a failure to read or edit a file into an error that names it."""
    try:
        yield
    except UnicodeDecodeError:
        raise GatewayError(f"Cannot read {path}: it is not UTF-8.", _UNTOUCHED) from None
    except (OSError, ValueError, RecursionError) as error:
        raise GatewayError(f"Cannot read {path}: {error}.", _UNTOUCHED) from None
