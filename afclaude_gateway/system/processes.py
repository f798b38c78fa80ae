"""Finds and starts other programs, so that neither the current folder nor cmd.exe has a say."""

from __future__ import annotations

import asyncio
import contextlib
import os
import re
import shlex
import signal
import subprocess
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Union

from afclaude_translation.errors import GatewayError

from . import files, resources, tasks

WINDOWS = os.name == "nt"
_CREATE_NO_WINDOW = 0x08000000
_CREATE_NEW_PROCESS_GROUP = 0x00000200
_CREATE_BREAKAWAY_FROM_JOB = 0x01000000
_WINDOWS_ENDINGS = (".exe", ".com", ".cmd", ".bat")  # never the bare name: npm makes that a script
_NPM_SHIM = re.compile(r'"%(?:dp0%|~dp0)\\?([^"%]+)"\s+%\*')

Command = Union[list[str], str]  # arguments to run directly, or one line for cmd.exe
Finished = subprocess.CompletedProcess[str]
_SYNCHRONIZE = 0x100000
_NO_SUCH_PROCESS = 87  # ERROR_INVALID_PARAMETER


def find_program(name: str, extra_folders: Iterable[str] = ()) -> str | None:
    """Returns the path of a program that is given by name or by path.

    Relative entries of PATH are skipped, since a cloned repository could supply its own `az`.
    """
    if os.path.dirname(name):
        places = [os.path.abspath(name)]
    else:
        listed = [*os.environ.get("PATH", "").split(os.pathsep), *extra_folders]
        folders = [folder.strip('"') for folder in listed]
        places = [os.path.join(folder, name) for folder in folders if os.path.isabs(folder)]
    needs_ending = WINDOWS and not name.lower().endswith(_WINDOWS_ENDINGS)
    for place in places:
        for ending in _WINDOWS_ENDINGS if needs_ending else ("",):
            if os.path.isfile(place + ending) and os.access(place + ending, os.X_OK):
                return place + ending
    return None


def build_command(program: str, arguments: list[str]) -> Command:
    """Returns the command that gives a program exactly these arguments."""
    if not program.lower().endswith((".cmd", ".bat")):
        return [program, *arguments]
    if real_program := _program_behind_shim(program):
        return [*real_program, *arguments]
    quoted = []
    for word in (program, *arguments):
        if re.search(r'["%\r\n]', word):
            raise GatewayError(
                f"{program} is a batch file, and cmd.exe would alter the argument {word[:60]!r}.",
                "Leave out quotes, % and line breaks, or put the program's .exe on PATH.",
            )
        # Inside quotes & | < > and ^ are plain text. Backslashes before the last quote are doubled.
        quoted.append('"' + re.sub(r"(\\+)$", r"\1\1", word) + '"')
    return " ".join(quoted)


def shell_line(words: list[str]) -> str:
    """Returns a command for a client's settings, where a shell will run it.

    On Windows that is cmd.exe, Git Bash or PowerShell, which all take `/` and double quotes.
    """
    if not WINDOWS:
        return shlex.join(words)
    quoted = []
    for word in words:
        word = word.replace("\\", "/")
        quoted.append(word if re.fullmatch(r"[\w.:/-]+", word) else f'"{word}"')
    return " ".join(quoted)


def line_for_any_shell(words: list[str]) -> str:
    """Returns a command that Git Bash and PowerShell both take.

    To PowerShell a line that starts with a quote is a string, so the path's root stands before it.
    """
    line = shell_line(words)
    return re.sub(r'^"([A-Za-z]:/|/)', r'\1"', line) if WINDOWS else line


def _program_behind_shim(shim: str) -> list[str] | None:
    """Returns what a batch file that npm wrote would run."""
    with open(shim, encoding="utf-8", errors="replace") as file:
        match = _NPM_SHIM.search(file.read(8192))
    if match is None:
        return None
    folder = os.path.dirname(shim)
    target = os.path.normpath(os.path.join(folder, *match[1].split("\\")))
    if not os.path.isfile(target):
        return None
    if target.lower().endswith(".exe"):
        return [target]
    node = find_program(os.path.join(folder, "node")) or find_program("node") or ""
    if node.lower().endswith(".exe") and target.lower().endswith((".js", ".cjs", ".mjs")):
        return [node, target]
    return None


class Process(asyncio.SubprocessProtocol):
    """A running program. Unlike asyncio's own, it ends even if a grandchild holds its pipes."""

    transport: asyncio.SubprocessTransport

    def __init__(self) -> None:
        self.stdout = bytearray()
        self.stderr = bytearray()
        self.exited = asyncio.Event()
        self.pipes_closed = asyncio.Event()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        (self.stdout if fd == 1 else self.stderr).extend(data)

    def process_exited(self) -> None:
        self.exited.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.pipes_closed.set()


async def start_in_terminal(command: Command, environment: Mapping[str, str]) -> Process:
    """Starts a program that shares afclaude's input, output and Ctrl+C."""
    return await _start(command, env=environment, stdin=None, stdout=None, stderr=None)


def start_detached(
    command: list[str], environment: Mapping[str, str], output_path: Path
) -> subprocess.Popen[bytes]:
    """Starts a program that outlives this terminal, and holds none of its pipes or folders."""

    def spawn(flags: int) -> subprocess.Popen[bytes]:
        with open(output_path, "wb", opener=files.open_private) as output:
            return subprocess.Popen(  # noqa: S603
                command,
                env=environment,
                cwd=output_path.parent,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
                creationflags=flags,
            )

    if not WINDOWS:
        return spawn(0)
    flags = _CREATE_NO_WINDOW | _CREATE_NEW_PROCESS_GROUP
    with contextlib.suppress(PermissionError):  # an editor's job may forbid leaving it
        return spawn(flags | _CREATE_BREAKAWAY_FROM_JOB)
    return spawn(flags)


async def run_captured(
    command: Command,
    timeout: float,
    environment: Mapping[str, str] | None = None,
    folder: str = "",
) -> Finished:
    """Runs a program with no input, window or Ctrl+C. Raises asyncio.TimeoutError if it is slow."""
    # The current folder could hold modules that a program run by `python -m` would import.
    folder = folder or os.environ.get("SYSTEMROOT", "/")
    options: dict[str, Any] = {"cwd": folder, "env": environment}
    if WINDOWS:
        options["creationflags"] = _CREATE_NO_WINDOW | _CREATE_NEW_PROCESS_GROUP
    else:
        options["start_new_session"] = True
    process = await _start(command, stdin=subprocess.DEVNULL, **options)
    try:
        await tasks.wait_while_awake(process.exited.wait(), timeout)
        with contextlib.suppress(asyncio.TimeoutError):
            await asyncio.wait_for(process.pipes_closed.wait(), 0.5)
    finally:
        if not process.exited.is_set():
            await _kill_with_children(process)
        process.transport.close()
    return subprocess.CompletedProcess(
        command,
        process.transport.get_returncode() or 0,
        process.stdout.decode("utf-8-sig", errors="replace"),
        process.stderr.decode(errors="replace"),
    )


async def _start(command: Command, **options: Any) -> Process:
    loop = asyncio.get_running_loop()
    process = Process()
    try:
        if isinstance(command, str):
            process.transport, _ = await loop.subprocess_shell(lambda: process, command, **options)
        else:
            process.transport, _ = await loop.subprocess_exec(lambda: process, *command, **options)
    except OSError as error:
        resources.check_descriptors(error)
        program = command if isinstance(command, str) else command[0]
        hint = "Check that it runs by itself. A script needs a #! line."
        raise GatewayError(f"Cannot start {program}: {error.strerror}.", hint) from None
    return process


async def _kill_with_children(process: Process) -> None:
    pid = process.transport.get_pid()
    with contextlib.suppress(OSError, GatewayError, asyncio.TimeoutError):
        if sys.platform == "win32":
            windows = os.environ.get("SYSTEMROOT", r"C:\Windows")
            taskkill = os.path.join(windows, "System32", "taskkill.exe")
            command = [taskkill, "/f", "/t", "/pid", str(pid)]
            killer = await _start(
                command, stdin=subprocess.DEVNULL, creationflags=_CREATE_NO_WINDOW
            )
            with contextlib.closing(killer.transport):
                await asyncio.wait_for(killer.exited.wait(), 5)
        else:
            os.killpg(pid, signal.SIGKILL)
            await asyncio.wait_for(process.exited.wait(), 1)


def is_running(pid: int) -> bool:
    """Returns False only if the process is known to have ended."""
    if sys.platform == "win32":  # where signal 0 is Ctrl+C
        import ctypes

        kernel = ctypes.WinDLL("kernel32", use_last_error=True)
        handle = kernel.OpenProcess(_SYNCHRONIZE, False, pid)
        if not handle:
            return ctypes.get_last_error() != _NO_SUCH_PROCESS
        has_ended = kernel.WaitForSingleObject(handle, 0) == 0
        kernel.CloseHandle(handle)
        return not has_ended
    try:
        os.kill(pid, 0)
    except OSError as error:
        return not isinstance(error, ProcessLookupError)
    return True


def has_open(pid: int, path: Path) -> bool:
    """Returns whether a process is known to have a file open. Only Linux tells."""
    with contextlib.suppress(OSError):
        if os.readlink("/proc/self") == str(os.getpid()):  # or it shows another container's ids
            opened = map(os.path.realpath, Path(f"/proc/{pid}/fd").iterdir())
            return os.path.realpath(path) in opened
    return False


def kill(pid: int) -> None:
    """Ends a process at once."""
    os.kill(pid, getattr(signal, "SIGKILL", signal.SIGTERM))
