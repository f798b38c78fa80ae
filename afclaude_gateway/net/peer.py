"""The program at the other end of a connection, if that is one of this user's.

Each system lists its TCP sockets with their owners. The peer's socket is the one whose two
addresses are ours, exchanged. What cannot be found there counts as somebody else's.
"""

from __future__ import annotations

import sys
from typing import Any

from ..system import resources

if sys.platform == "win32":
    from . import peer_windows as _system
elif sys.platform == "linux":
    from . import peer_linux as _system
else:
    from . import peer_lsof as _system


class Peer:
    """The other end of one connection. It is looked for once, and only if somebody asks."""

    def __init__(self, address: Any, own_address: Any) -> None:
        """The addresses are a socket's, or None if the peer had gone before they were read."""
        self.address = address
        self._own_address = own_address
        self._has_looked = False
        self._found: int | None = None  # a number by which this system's module finds the process

    async def is_same_user(self) -> bool:
        """Returns whether the peer is known to run as the same user as afclaude."""
        return await self._find() is not None

    async def arguments(self) -> list[str] | None:
        """Returns the peer's command line, or None if it is not found among this user's programs.

        This can be slow. Only Linux keeps the words apart exactly.
        """
        found = await self._find()
        if found is None:
            return None
        try:
            return await _system.read_arguments(found) or None
        except OSError:
            return None

    async def _find(self) -> int | None:
        if not self._has_looked and self.address and self._own_address:
            try:
                self._found = await _system.find_own_socket(self.address[:2], self._own_address[:2])
            except OSError as error:
                resources.check_descriptors(error)
            self._has_looked = True
        return self._found
