"""A deployment's response on its way to the gateway. Its pieces take time."""

import asyncio
import contextlib
import time
from typing import NamedTuple


class Piece(NamedTuple):
    """What the gateway gets in one read."""

    data: bytes
    output: int = 0  # tokens, which are billed once they have been sent
    tells_usage: bool = False  # all of it
    is_last: bool = False  # of the answer, though events about the usage may follow


class Transfer(contextlib.AbstractContextManager):
    """Stands in for a response of the HTTP client. A model stops when nobody reads on."""

    def __init__(self, arrival, status, headers, pieces, seconds_a_piece=0):
        self.status = status
        self.headers = {name.lower(): value for name, value in headers.items()}
        self._arrival = arrival
        self._pieces = list(pieces)
        self._seconds_a_piece = seconds_a_piece

    def __exit__(self, *_):
        self._arrival.ended_at = time.monotonic()

    def expect_end(self):
        pass

    async def read(self):
        return self._next_piece()

    async def read_pieces(self, take):
        while self._pieces:
            if take(self._next_piece()):
                return True
            await asyncio.sleep(self._seconds_a_piece)
        return False

    def _next_piece(self):
        piece = self._pieces.pop(0)
        arrival = self._arrival
        arrival.bill = arrival.bill._replace(output=arrival.bill.output + piece.output)
        arrival.has_told_usage |= piece.tells_usage
        arrival.is_read_whole |= piece.is_last
        return piece.data
