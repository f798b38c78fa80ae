"""Finds the owner of a socket on macOS, with the system's own lsof and ps."""

from __future__ import annotations

import asyncio
import os
import re
import sys

from afclaude_translation.errors import GatewayError

from ..system import processes, secrets, tasks
from .origin import Origin

assert sys.platform != "win32"  # noqa: S101  (mypy skips the rest there)

_SYSTEM_FOLDERS = ("/usr/sbin", "/usr/bin", "/bin")
_TIMEOUT_SECONDS = 30
_IPV4_IN_IPV6 = re.compile(r"\[::(?:ffff:)?(\d+\.\d+\.\d+\.\d+)\]")
# A burst of connections must not become as many processes.
_turns = tasks.Turns(4, _TIMEOUT_SECONDS)


async def find_own_socket(local: tuple[str, int], remote: tuple[str, int]) -> int | None:
    """Returns the id of a process of this user's that holds the socket with these addresses."""
    # -b keeps it off network drives, which can hang. -a joins the two conditions that follow.
    selection = ["-a", "-u", str(os.geteuid()), f"-iTCP:{local[1]}"]
    listing = await _output_of("lsof", "-b", "-w", "-n", "-P", "-Fpn", *selection)
    wanted = f"n{Origin(*local, tls=False).address}->{Origin(*remote, tls=False).address}"
    pid = None
    for line in listing.split("\n"):  # pPID starts a process, and nNAME is one of its sockets
        if line.startswith("p"):
            pid = int(line[1:])
        elif _IPV4_IN_IPV6.sub(r"\1", line) == wanted:
            return pid
    return None


async def read_arguments(pid: int) -> list[str]:
    """Returns a process's command line, split at every space."""
    return (await _output_of("ps", "-ww", "-o", "args=", "-p", str(pid))).split()


async def _output_of(name: str, *arguments: str) -> str:
    """Returns what a program prints, or "" if it cannot tell."""
    program = processes.find_program(name, _SYSTEM_FOLDERS)
    if program is None:
        return ""
    environment = secrets.environment_for_child()
    try:
        async with _turns.take():
            done = await processes.run_captured(
                [program, *arguments], _TIMEOUT_SECONDS, environment
            )
    except (asyncio.TimeoutError, GatewayError):
        return ""
    return done.stdout
