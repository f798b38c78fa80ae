"""A host that refuses a large request by its headers, and closes at once."""

import asyncio
import socket

from lab import posix_only

from afclaude_gateway.net.client import Client
from afclaude_gateway.net.connection import Connection
from afclaude_gateway.net.origin import Origin


@posix_only  # Windows discards what arrived before a reset
def test_the_response_is_read_before_the_next_write_meets_the_reset(monkeypatch):
    write = Connection.write

    def write_and_be_refused(connection, data):
        write(connection, data)
        if data.startswith(b"POST"):
            peer, _ = listener.accept()
            with peer:
                peer.sendall(b"HTTP/1.1 413 Too Large\r\ncontent-length: 4\r\n\r\nless")

    async def send():
        origin = Origin(*listener.getsockname(), tls=False)
        with await Client(False).send(origin, "POST", "/", {}, bytes(2**20)) as response:
            return response.status, await response.read()

    monkeypatch.setattr(Connection, "write", write_and_be_refused)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        assert asyncio.run(send()) == (413, b"less")
