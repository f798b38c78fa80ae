"""A host that refuses a large request by its headers, and closes at once."""

import asyncio
import socket
import struct

from lab import WINDOWS, posix_only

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


def test_a_refusal_that_a_reset_has_lost_is_asked_for_again():
    async def serve(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        connections.append(writer)
        if len(connections) == 1:
            linger = struct.pack("hh" if WINDOWS else "ii", 1, 0)
            writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
        else:
            writer.write(b"HTTP/1.1 413 Too Large\r\ncontent-length: 0\r\n\r\n")
        writer.close()

    async def send():
        async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
            origin = Origin(*server.sockets[0].getsockname(), tls=False)
            with await Client(False).send(origin, "POST", "/", {}, bytes(2**24)) as response:
                return response.status

    connections = []
    assert asyncio.run(send()) == 413
    assert len(connections) == 2
