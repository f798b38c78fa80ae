"""Reads the files of a question, from under one root folder and nowhere else."""

from __future__ import annotations

import base64
import json
import os
import re
from pathlib import Path

from afclaude_dialects import hub, limits
from afclaude_dialects.data import JSON
from afclaude_dialects.errors import Fault

_MEDIA = {
    rb"\x89PNG\r\n": "image/png",
    rb"\xff\xd8\xff": "image/jpeg",
    rb"GIF8[79]a": "image/gif",
    rb"(?s)RIFF....WEBP": "image/webp",
    rb"%PDF-": "application/pdf",
}


def _usual_root() -> Path | None:
    """Desktop apps start a server in a home, root or system folder, which is no project."""
    here, home = Path.cwd().resolve(), Path(os.path.expanduser("~")).resolve()
    system = os.environ.get("SYSTEMROOT")
    return None if home.is_relative_to(here) or here == here.parent or (system and here.is_relative_to(system)) else here


def read(names: list[str], root: Path | None) -> list[JSON]:
    blocks: list[JSON] = []
    room = limits.MCP_FILE_BYTES
    for name in names:
        data = _bytes_of(name, root, room)
        room -= len(data)
        blocks += _blocks(name, data)
    return blocks


def _bytes_of(name: str, root: Path | None, room: int) -> bytes:
    try:
        if (root := root or _usual_root()) is None:
            cure = "Set AFClaude__Mcp__Root to the project's folder."
            raise Fault(f"'{name}' was not read: the server runs in a home or root folder.", cure)
        real_root, given = root.resolve(), Path(os.path.abspath(root / name))
        # On Windows, even resolving a path on another machine would send it the user's credentials.
        path = given.resolve() if given.drive.lower() in (root.drive.lower(), real_root.drive.lower()) else given
        if not path.is_relative_to(real_root):
            raise Fault(f"'{name}' was not read: it is outside {root}.", "Only files under AFClaude__Mcp__Root are read.")
        if not path.is_file():
            raise Fault(f"'{name}' was not read: there is no such file in {root}.")
        with path.open("rb") as file:
            data = file.read(room + 1)
    except (OSError, ValueError, RuntimeError) as error:
        raise Fault(f"'{name}' was not read: {getattr(error, 'strerror', None) or 'it is no usable path'}.") from None
    if len(data) > room:
        raise Fault(
            f"'{name}' was not read: one call's files may hold {limits.MCP_FILE_BYTES // limits.MB} MB in all.",
            "Send fewer or smaller files.",
        )
    return data


def _blocks(name: str, data: bytes) -> list[JSON]:
    if media_type := next((kind for start, kind in _MEDIA.items() if re.match(start, data)), None):
        source = {"type": "base64", "media_type": media_type, "data": base64.b64encode(data).decode()}
        return [
            hub.text(f"The file {name}:"),
            {"type": "image" if media_type.startswith("image") else "document", "source": source},
        ]
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise Fault(f"'{name}' was not read: it is not UTF-8 or UTF-16 text, a PDF, or a PNG, JPEG, GIF or WebP image.")
    return [hub.text(f"<file name={json.dumps(name, ensure_ascii=False)}>\n{text}\n</file>")]
