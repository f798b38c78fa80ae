"""A proxy through which Azure's real host names lead to the simulator."""

from __future__ import annotations

import select
import socket
import socketserver
import threading

from .server import Foundry


class Tunnel(socketserver.ThreadingTCPServer):
    """A corporate proxy that carries every CONNECT to the simulator, whatever host it names."""

    daemon_threads, request_queue_size = True, 512

    def __init__(self, foundry: Foundry, credentials: str | None = None, scheme: str = "Basic"):
        super().__init__(("127.0.0.1", 0), socketserver.BaseRequestHandler)
        self.foundry, self.credentials, self.port = foundry, credentials, self.server_address[1]
        self.scheme = scheme
        self.targets: list[str] = []
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def finish_request(self, client: socket.socket, address: object) -> None:
        head = b""
        while not head.endswith(b"\r\n\r\n") and (byte := client.recv(1)):
            head += byte
        self.targets += head.decode().split()[1:2]
        if not head.startswith(b"CONNECT "):
            return client.sendall(b"HTTP/1.1 503 Service Unavailable\r\ncontent-length: 0\r\n\r\n")
        if self.credentials and self.credentials.encode() not in head:
            return client.sendall(
                f"HTTP/1.1 407 No\r\nproxy-authenticate: {self.scheme}\r\ncontent-length: 0\r\n\r\n".encode()
            )
        with socket.create_connection(("127.0.0.1", self.foundry.server_port)) as upstream:
            client.sendall(b"HTTP/1.1 200 Connection established\r\n\r\n")
            other = {client: upstream, upstream: client}
            while ready := select.select(list(other), [], [], 60)[0]:
                if not (data := ready[0].recv(65536)):
                    return
                other[ready[0]].sendall(data)

    def handle_error(self, *_: object) -> None:
        pass  # either side may hang up
