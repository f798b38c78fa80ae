"""The two commands that clients run all the time, without the cost of importing the rest.

Anything but their plainest case is left to the ordinary command.
"""

from __future__ import annotations

import contextlib

from ..system import files


def try_to_run(arguments: list[str]) -> bool:
    """Runs the command if it is one of these, and returns whether it did."""
    if arguments[:1] == ["--home"] and len(arguments) > 2:
        files.set_home_folder(arguments[1])
        arguments = arguments[2:]
    with contextlib.suppress(Exception):  # the ordinary command meets it again, and reports it
        if arguments == ["token"]:
            return _print_token("")
        if arguments[:-1] == ["token", "--for"]:
            return _print_token(arguments[-1])
        if arguments == ["status", "--line"]:
            from . import status_line

            status_line.print_line()
            return True
    return False


def _print_token(address: str) -> bool:
    from ..service import state
    from ..sessions import client_folders

    client_folders.note_current()
    running = state.find_running()
    token = state.read_token()
    if running is None or running.is_outdated or running.is_elsewhere or not token:
        return False
    if address not in ("", running.url):
        return False
    print(state.token_for_client(token))
    return True
