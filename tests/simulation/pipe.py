"""HTTP between a client and a gateway's server, with no socket."""

import asyncio
import json
import math
import time
from types import SimpleNamespace


class Port:
    """Stands in for a listening socket, and for the server on it."""

    make_protocol = None  # the loop sets it

    def close(self):
        self.make_protocol = None


class Program:
    """Stands in for the search for a connection's peer. Its address is its command line."""

    def __init__(self, address, own_address):
        self._arguments = address

    async def arguments(self):
        return self._arguments


class Pipe(asyncio.Transport):
    """A connection for one request."""

    def __init__(self, port, arguments):
        socket = SimpleNamespace(setsockopt=lambda *_: None)
        super().__init__({"socket": socket, "peername": arguments})
        self.output_at = math.inf
        self.closed = asyncio.Event()
        self._received = b""
        self._protocol = port.make_protocol()
        self._protocol.connection_made(self)

    def post(self, path, headers, body):
        """Sends the request."""
        data = json.dumps(body).encode()
        headers = headers | {"content-type": "application/json", "content-length": len(data)}
        lines = [f"POST {path} HTTP/1.1", "host: 127.0.0.1", "connection: close"]
        lines += [f"{name}: {value}" for name, value in headers.items()]
        self._protocol.data_received("\r\n".join([*lines, "", ""]).encode() + data)

    def response(self):
        """Returns the status and the body, or None if the response is not whole."""
        head, _, body = self._received.partition(b"\r\n\r\n")
        if b"transfer-encoding: chunked" in head:
            body = _joined_chunks(body)
        if not head or body is None:
            return None
        return int(head.split()[1]), body

    # What the server calls.

    def write(self, data):
        self.output_at = min(self.output_at, time.monotonic())
        self._received += data

    def get_write_buffer_size(self):
        return 0

    def is_closing(self):
        return self.closed.is_set()

    def close(self):
        if not self.closed.is_set():
            self.closed.set()
            asyncio.get_running_loop().call_soon(self._protocol.connection_lost, None)

    abort = close


def _joined_chunks(data):
    chunks = []
    while data:
        line, _, data = data.partition(b"\r\n")
        size = int(line, 16)
        if size == 0:
            return b"".join(chunks)
        chunks.append(data[:size])
        data = data[size + 2 :]
    return None
