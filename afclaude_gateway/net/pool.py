"""Idle connections, kept for the next request to the same origin."""

from __future__ import annotations

import time

from afclaude_translation import limits

from .connection import Connection
from .origin import Origin


class ConnectionPool:
    """Holds idle connections, and forgets those that the peer closes."""

    def __init__(self) -> None:
        # Since when each has been idle, by the wall clock, which goes on while a laptop sleeps.
        self._idle: dict[Origin, dict[Connection, float]] = {}

    def add(self, origin: Origin, connection: Connection) -> None:
        """Takes a connection that has no exchange in progress."""
        idle = self._idle.setdefault(origin, {})
        if connection.is_ended or len(idle) >= limits.IDLE_SOCKETS_PER_HOST:
            connection.transport.abort()
            return

        def forget() -> None:
            idle.pop(connection, None)
            connection.transport.abort()

        idle[connection] = time.time()
        connection.set_timeout(2 * limits.KEEP_ALIVE_SECONDS)
        connection.on_end = forget

    def take(self, origin: Origin) -> Connection | None:
        """Returns the most recently used connection, if it is fresh enough."""
        idle = self._idle.get(origin)
        while idle:
            connection, idle_since = idle.popitem()
            connection.on_end = None
            if time.time() - idle_since < limits.KEEP_ALIVE_SECONDS:
                return connection
            connection.transport.abort()
        return None

    def close(self) -> None:
        """Closes every idle connection."""
        for idle in self._idle.values():
            while idle:
                connection, _ = idle.popitem()
                connection.transport.abort()
