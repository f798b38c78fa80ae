"""Finds the owner of a socket on Windows: its process in the TCP table, and that one's token."""

from __future__ import annotations

import asyncio
import contextlib
import ctypes
import functools
import os
import re
import socket
import struct
import sys
from collections.abc import Iterator
from ctypes import byref, c_size_t, c_ulong, c_void_p

assert sys.platform == "win32"  # noqa: S101  (mypy skips the rest elsewhere)

_TCP_TABLE_OWNER_PID_CONNECTIONS = 4
_ERROR_INSUFFICIENT_BUFFER = 122
_PROCESS_QUERY_LIMITED_INFORMATION = 0x1000
_PROCESS_VM_READ = 0x10
_PROCESS_BASIC_INFORMATION = 0
_TOKEN_QUERY = 8
_TOKEN_USER = 1
_MAX_TOKEN_USER_BYTES = 256
# MIB_TCPROW_OWNER_PID and MIB_TCP6ROW_OWNER_PID, read as the local address and port, the remote
# address and port, and the process id. Addresses and ports are in the network's byte order.
_ROWS = {
    socket.AF_INET: struct.Struct("<4x 4s 2s2x 4s 2s2x I"),
    socket.AF_INET6: struct.Struct("<16s4x 2s2x 16s4x 2s2x 4x I"),
}
# The way to a command line, as winternl.h gives it: PROCESS_BASIC_INFORMATION points to the PEB,
# that to RTL_USER_PROCESS_PARAMETERS, and those have the line's length and address.
_BASIC_INFORMATION = struct.Struct("6P")
_ENVIRONMENT_BLOCK = struct.Struct("4x 3P P")
_PARAMETERS = struct.Struct("16x 10P HHP HHP")
_WORD = re.compile(r'(?:"[^"]*"|\S)+')


async def find_own_socket(local: tuple[str, int], remote: tuple[str, int]) -> int | None:
    """Returns the id of the process with the socket that has these addresses, if it is ours."""
    return await asyncio.to_thread(_find_own_process, local, remote)


async def read_arguments(pid: int) -> list[str]:
    """Returns a process's command line, split at the spaces that are not in quotes."""
    line = await asyncio.to_thread(_command_line_of, pid)
    return [word.replace('"', "") for word in _WORD.findall(line)]


def _find_own_process(local: tuple[str, int], remote: tuple[str, int]) -> int | None:
    tables = [(socket.AF_INET6, "")]
    if ":" not in local[0]:  # Java and .NET reach an IPv4 address with an IPv6 socket
        tables = [(socket.AF_INET, ""), (socket.AF_INET6, "::ffff:")]
    for family, prefix in tables:
        wanted = []
        for host, port in (local, remote):
            wanted.append(socket.inet_pton(family, prefix + host.partition("%")[0]))
            wanted.append(port.to_bytes(2, "big"))
        for *addresses, pid in _ROWS[family].iter_unpack(_read_rows(family)):
            # A closed socket is listed under process 0.
            if addresses == wanted and pid and _user_of(pid) == _user_of(os.getpid()):
                return int(pid)
    return None


def _read_rows(family: socket.AddressFamily) -> bytes:
    size = c_ulong(0)
    status = _ERROR_INSUFFICIENT_BUFFER
    while status == _ERROR_INSUFFICIENT_BUFFER:  # each call says how much the table needs by now
        table = ctypes.create_string_buffer(size.value)
        status = _library("iphlpapi").GetExtendedTcpTable(
            table, byref(size), False, int(family), _TCP_TABLE_OWNER_PID_CONNECTIONS, 0
        )
    if status:
        raise ctypes.WinError(status)
    count = int.from_bytes(table.raw[:4], "little")
    return table.raw[4 : 4 + count * _ROWS[family].size]


def _user_of(pid: int) -> bytes:
    """Returns the security identifier of a process's user."""
    security = _library("advapi32")
    token = c_void_p()
    with _open_process(pid, 0) as process:
        _check(security.OpenProcessToken(process, _TOKEN_QUERY, byref(token)))
    user = ctypes.create_string_buffer(_MAX_TOKEN_USER_BYTES)
    try:
        _check(security.GetTokenInformation(token, _TOKEN_USER, user, len(user), byref(c_ulong())))
    finally:
        _library("kernel32").CloseHandle(token)
    identifier = c_void_p.from_buffer(user)  # TOKEN_USER starts with a pointer to it
    return ctypes.string_at(identifier, security.GetLengthSid(identifier))


def _command_line_of(pid: int) -> str:
    basics = ctypes.create_string_buffer(_BASIC_INFORMATION.size)
    with _open_process(pid, _PROCESS_VM_READ) as process:
        # If this fails the address stays 0, and the first read raises.
        _library("ntdll").NtQueryInformationProcess(
            process, _PROCESS_BASIC_INFORMATION, basics, len(basics), None
        )
        _, address, *_ = _BASIC_INFORMATION.unpack(basics.raw)
        block = _read_memory(process, address, _ENVIRONMENT_BLOCK.size)
        *_, address = _ENVIRONMENT_BLOCK.unpack(block)
        parameters = _read_memory(process, address, _PARAMETERS.size)
        *_, length, _, address = _PARAMETERS.unpack(parameters)
        return _read_memory(process, address, length).decode("utf-16-le", "replace")


def _read_memory(process: c_void_p, address: int, size: int) -> bytes:
    data = ctypes.create_string_buffer(size)
    read = _library("kernel32").ReadProcessMemory
    _check(read(process, c_void_p(address), data, c_size_t(size), None))
    return data.raw


@contextlib.contextmanager
def _open_process(pid: int, more_rights: int) -> Iterator[c_void_p]:
    kernel = _library("kernel32")
    rights = _PROCESS_QUERY_LIMITED_INFORMATION | more_rights
    process = c_void_p(_check(kernel.OpenProcess(rights, False, pid)))
    try:
        yield process
    finally:
        kernel.CloseHandle(process)


@functools.cache
def _library(name: str) -> ctypes.WinDLL:
    return ctypes.WinDLL(name, use_last_error=True)


def _check(result: int) -> int:
    """Passes on the result of a function that returns 0 when it fails."""
    if not result:
        raise ctypes.WinError(ctypes.get_last_error())
    return result
