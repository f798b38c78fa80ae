"""Finds the owner of a socket on Linux, in /proc."""

from __future__ import annotations

import asyncio
import contextlib
import os
import socket
import struct
import sys
from pathlib import Path

assert sys.platform != "win32"  # noqa: S101  (mypy skips the rest there)

# The kernel searches its whole table to fill a read, which takes milliseconds on a large machine.
# With small reads it stops soon after the line that is wanted.
_READ_BYTES = 512
_USER_COLUMN = 7
_INODE_COLUMN = 9


async def find_own_socket(local: tuple[str, int], remote: tuple[str, int]) -> int | None:
    """Returns the inode of the socket with these addresses, if it is this user's."""
    return await asyncio.to_thread(_find_inode, local, remote)


async def read_arguments(inode: int) -> list[str]:
    """Returns the command line of a process of this user's that holds the socket."""
    return await asyncio.to_thread(_find_arguments, inode)


def _find_inode(local: tuple[str, int], remote: tuple[str, int]) -> int | None:
    tables = [("/proc/net/tcp6", "")]
    if ":" not in local[0]:  # Java and .NET reach an IPv4 address with an IPv6 socket
        tables = [("/proc/net/tcp", ""), ("/proc/net/tcp6", "::ffff:")]
    for path, prefix in tables:
        addresses = f"{_as_listed(prefix, *local)} {_as_listed(prefix, *remote)}".encode()
        with open(path, "rb", buffering=_READ_BYTES) as table:
            for line in table:
                if addresses not in line:
                    continue
                columns = line.split()
                inode = int(columns[_INODE_COLUMN])
                # A closed socket has no inode, and is listed as root's whoever made it.
                if inode and int(columns[_USER_COLUMN]) == os.geteuid():
                    return inode
    return None


def _as_listed(prefix: str, host: str, port: int) -> str:
    """The tables give an address as 32-bit words, in the processor's byte order."""
    host = prefix + host.partition("%")[0]
    packed = socket.inet_pton(socket.AF_INET6 if ":" in host else socket.AF_INET, host)
    words = [f"{word:08X}" for (word,) in struct.iter_unpack("=I", packed)]
    return f"{''.join(words)}:{port:04X}"


def _find_arguments(inode: int) -> list[str]:
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):  # it may end at any time
            if process.stat().st_uid == os.geteuid() and _holds(process, f"socket:[{inode}]"):
                command_line = os.fsdecode((process / "cmdline").read_bytes())
                return command_line.removesuffix("\0").split("\0")
    return []


def _holds(process: Path, target: str) -> bool:
    for descriptor in (process / "fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            if os.readlink(descriptor) == target:
                return True
    return False
