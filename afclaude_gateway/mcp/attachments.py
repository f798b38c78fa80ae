"""Reads the files of a question, from under one root folder and nowhere else.

Files of secrets are refused.
"""

from __future__ import annotations

import base64
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from afclaude_translation import blocks, limits
from afclaude_translation.errors import GatewayError

from . import secret_files

if TYPE_CHECKING:
    from afclaude_translation.shapes import Base64Source, ContentBlock


_SECRETS_HINT = "ask_foundry sends no secrets. Put what the question needs into the prompt."


class Files(NamedTuple):
    """The files of one question."""

    content: list[ContentBlock]
    partly_unreadable: list[str]  # the names of those in which letters were replaced


def read_files(names: Sequence[str], root: Path | None) -> Files:
    """Returns the named files as content. With no root, the current folder serves if it is safe."""
    files = Files([], [])
    bytes_left = limits.MCP_FILE_BYTES
    for name in names:
        data = _read_file(name, root, bytes_left)
        bytes_left -= len(data)
        _add_file(files, name, data)
    return files


def _not_read_error(name: str, reason: str, hint: str = "") -> GatewayError:
    return GatewayError(f"'{name}' was not read: {reason}.", hint)


def _read_file(name: str, root: Path | None, max_bytes: int) -> bytes:
    try:
        with _resolve(name, root or _default_root(name)).open("rb") as file:
            data = file.read(max_bytes + 1)
    except OSError as error:
        raise _not_read_error(name, error.strerror or "it is not a usable path") from None
    except (ValueError, RuntimeError):
        raise _not_read_error(name, "it is not a usable path") from None
    if len(data) > max_bytes:
        reason = f"one call's files may hold {limits.MCP_FILE_BYTES // limits.MB} MB in all"
        raise _not_read_error(name, reason, "Send fewer or smaller files.")
    return data


def _default_root(name: str) -> Path:
    """Desktop apps start a server in a home, root or system folder, which is no project."""
    here = Path.cwd().resolve()
    home = Path(os.path.expanduser("~")).resolve()
    windows = os.environ.get("SYSTEMROOT")
    is_system_folder = here == here.parent or bool(windows and here.is_relative_to(windows))
    if is_system_folder or home.is_relative_to(here):
        hint = "Set AFClaude__Mcp__Root: `afclaude config set Mcp.Root PROJECT_FOLDER`."
        raise _not_read_error(name, "the server runs in a home or root folder", hint)
    return here


def _resolve(name: str, root: Path) -> Path:
    real_root = root.resolve()
    path = Path(os.path.abspath(root / name))
    # On Windows, even resolving a path on another machine would send it the user's credentials.
    if path.drive.lower() in (root.drive.lower(), real_root.drive.lower()):
        path = path.resolve()
    if not path.is_relative_to(real_root):
        hint = "Only files under AFClaude__Mcp__Root are read."
        raise _not_read_error(name, f"it is outside {root}", hint)
    if not path.is_file():
        raise _not_read_error(name, f"there is no such file in {root}")
    if secret_files.has_secret_name(path) or secret_files.has_secret_name(Path(name)):
        raise _not_read_error(name, "a file of that name usually holds secrets", _SECRETS_HINT)
    return path


def _add_file(files: Files, name: str, data: bytes) -> None:
    if media_type := blocks.media_type_of(data):
        encoded = base64.b64encode(data).decode()
        source: Base64Source = {"type": "base64", "media_type": media_type, "data": encoded}
        files.content.append(blocks.text(f"The file {name}:"))
        files.content.append(blocks.attachment("document", source))
        return
    text = data.decode(json.detect_encoding(data), errors="replace")
    if "\0" in text:
        raise _not_read_error(name, "it is not text, a PDF, or a PNG, JPEG, GIF or WebP image")
    if secret_files.holds_private_key(text):
        raise _not_read_error(name, "it holds a private key", _SECRETS_HINT)
    if text != blocks.text_in(data):  # as in a table that Excel saved, or a log that was cut
        files.partly_unreadable.append(name)
    quoted_name = json.dumps(name, ensure_ascii=False)
    files.content.append(blocks.text(f"<file name={quoted_name}>\n{text}\n</file>"))
