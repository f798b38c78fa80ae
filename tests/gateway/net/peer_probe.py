"""Prints what afclaude finds out about a child that connects to it. It also runs under Wine.

Its arguments are the address to listen on and the one that the child calls.
"""

import asyncio
import json
import socket
import subprocess
import sys

from afclaude_gateway.net.peer import Peer

CHILD = """
import socket, sys
client = socket.socket(socket.AF_INET6 if ':' in sys.argv[1] else socket.AF_INET)
if ':' in sys.argv[1]:
    client.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
client.connect((sys.argv[1], int(sys.argv[2])))
client.send(b"x")
client.recv(1)
"""


async def probe(host, called):
    """Returns what is found while the child runs, and once it has ended."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with socket.create_server((host, 0), family=family) as listener:
        port = str(listener.getsockname()[1])
        command = [sys.executable, "-S", "-c", CHILD, called, port, "--model", "two words"]
        with subprocess.Popen(command) as child, listener.accept()[0] as connection:
            connection.recv(1)
            addresses = connection.getpeername(), connection.getsockname()
            peer = Peer(*addresses)
            found = {"running": await peer.is_same_user(), "arguments": await peer.arguments()}
            connection.send(b"x")
            child.wait()
            found["ended"] = await Peer(*addresses).is_same_user()
            return found


if __name__ == "__main__":
    print(json.dumps(asyncio.run(probe(*sys.argv[1:]))))
