"""Finds and starts other programs, so that neither the current folder nor cmd.exe gets a say."""

from __future__ import annotations

import asyncio
import os
import re
import subprocess
from collections.abc import Iterable
from typing import Any

from afclaude_dialects.errors import Fault

WINDOWS = os.name == "nt"
_ENDINGS = (".exe", ".com", ".cmd", ".bat")  # never the bare name, which npm makes a shell script
_NPM_SHIM = re.compile(r'"%(?:dp0%|~dp0)\\?([^"%]+)"\s+%\*')


def find(name: str, also_in: Iterable[str] = ()) -> str | None:
    """Relative entries of PATH are passed over: a cloned repository could supply its own `az`."""
    folders = [folder.strip('"') for folder in (*os.environ.get("PATH", "").split(os.pathsep), *also_in)]
    places = (
        [os.path.abspath(name)]
        if os.path.dirname(name)
        else [os.path.join(folder, name) for folder in folders if os.path.isabs(folder)]
    )
    endings = _ENDINGS if WINDOWS and not name.lower().endswith(_ENDINGS) else ("",)
    return next(
        (path for place in places for ending in endings if os.path.isfile(path := place + ending) and os.access(path, os.X_OK)),
        None,
    )


def command_for(program: str, arguments: list[str]) -> list[str] | str:
    """A list to run directly or, for a batch file with no program behind it, one line for cmd.exe."""
    if not program.lower().endswith((".cmd", ".bat")):
        return [program, *arguments]
    if behind := _behind_shim(program):
        return [*behind, *arguments]
    for word in (program, *arguments):
        if re.search(r'["%\r\n]', word):
            cure = "Leave out quotes, % and line breaks, or put the program's .exe on PATH."
            raise Fault(f"{program} is a batch file, and cmd.exe would alter the argument {word[:60]!r}.", cure)
    # Inside quotes & | < > and ^ are plain text. A backslash before the closing quote must be doubled.
    return " ".join('"' + re.sub(r"(\\+)$", r"\1\1", word) + '"' for word in (program, *arguments))


def _behind_shim(shim: str) -> list[str] | None:
    folder = os.path.dirname(shim)
    with open(shim, encoding="utf-8", errors="replace") as file:
        found = _NPM_SHIM.search(file.read(8192))
    target = os.path.normpath(os.path.join(folder, *found[1].split("\\"))) if found else ""
    if not os.path.isfile(target):
        return None
    if target.lower().endswith(".exe"):
        return [target]
    node = find(os.path.join(folder, "node")) or find("node")
    return [node, target] if node and node.lower().endswith(".exe") and target.lower().endswith((".js", ".cjs", ".mjs")) else None


class Process(asyncio.SubprocessProtocol):
    """Unlike asyncio's own, it is over when the program is, even if a grandchild still holds its pipes."""

    transport: asyncio.SubprocessTransport

    def __init__(self) -> None:
        self.output = {1: bytearray(), 2: bytearray()}
        self.exited, self.drained = asyncio.Event(), asyncio.Event()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self.output[fd] += data

    def process_exited(self) -> None:
        self.exited.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.drained.set()


async def start(command: list[str] | str, *, capture: bool, **options: Any) -> Process:
    """A captured program gets no input and no Ctrl+C. Any other shares the terminal."""
    if not capture:
        options |= {"stdin": None, "stdout": None, "stderr": None}
    elif WINDOWS:
        options |= {"stdin": subprocess.DEVNULL, "creationflags": 0x08000200}  # CREATE_NO_WINDOW, CREATE_NEW_PROCESS_GROUP
    else:
        options |= {"stdin": subprocess.DEVNULL, "start_new_session": True}
    loop, process = asyncio.get_running_loop(), Process()
    try:
        if isinstance(command, str):
            process.transport, _ = await loop.subprocess_shell(lambda: process, command, **options)
        else:
            process.transport, _ = await loop.subprocess_exec(lambda: process, *command, **options)
    except OSError as error:
        raise Fault(
            f"Cannot start {command if isinstance(command, str) else command[0]}: {error.strerror}.",
            "Check that it runs by itself. A script needs a #! line.",
        ) from None
    return process
