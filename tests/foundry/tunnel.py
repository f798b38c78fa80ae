"""A proxy through which Azure's real host names lead to the simulator."""

from __future__ import annotations

import select
import socket
import socketserver
import threading

from .server import Foundry


class Tunnel(socketserver.ThreadingTCPServer):
    """A corporate proxy that carries every CONNECT to the simulator, whatever host it names."""

    daemon_threads = True
    request_queue_size = 512

    def __init__(self, foundry: Foundry, credentials: str | None = None, scheme: str = "Basic"):
        super().__init__(("127.0.0.1", 0), socketserver.BaseRequestHandler)
        self.foundry = foundry
        self.credentials = credentials
        self.scheme = scheme
        self.port = self.server_address[1]
        self.targets: list[str] = []
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def finish_request(self, client: socket.socket, address: object) -> None:
        """Serves one connection: refuses it, or joins it to the simulator."""
        head = _read_head(client)
        words = head.decode().split()
        if len(words) > 1:
            self.targets.append(words[1])
        if not head.startswith(b"CONNECT "):
            client.sendall(b"HTTP/1.1 503 Service Unavailable\r\ncontent-length: 0\r\n\r\n")
            return
        if self.credentials and self.credentials.encode() not in head:
            challenge = f"proxy-authenticate: {self.scheme}"
            client.sendall(f"HTTP/1.1 407 No\r\n{challenge}\r\ncontent-length: 0\r\n\r\n".encode())
            return
        with socket.create_connection(("127.0.0.1", self.foundry.server_port)) as upstream:
            client.sendall(b"HTTP/1.1 200 Connection established\r\n\r\n")
            _relay(client, upstream)

    def handle_error(self, *_: object) -> None:
        """Stays silent, since either side may hang up."""


def _read_head(client: socket.socket) -> bytes:
    head = b""
    while not head.endswith(b"\r\n\r\n"):
        byte = client.recv(1)
        if not byte:
            break
        head += byte
    return head


def _relay(client: socket.socket, upstream: socket.socket) -> None:
    """Copies bytes both ways, until one side closes or both are silent for a minute."""
    while True:
        readable, _, _ = select.select([client, upstream], [], [], 60)
        if not readable:
            return
        source = readable[0]
        data = source.recv(65536)
        if not data:
            return
        destination = upstream if source is client else client
        destination.sendall(data)
