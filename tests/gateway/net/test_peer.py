"""Who is at the other end of a connection. Windows has its turn in test_wine.py."""

import asyncio
import os
import runpy
import socket
import sys
from pathlib import Path

import pytest
from lab import program

from afclaude_gateway.net import peer
from afclaude_gateway.net.server import Server, listen

if os.name == "nt":
    pytest.skip("for Linux and macOS", allow_module_level=True)

from afclaude_gateway.net import peer_linux, peer_lsof

probe = runpy.run_path(str(Path(__file__).with_name("peer_probe.py")))["probe"]


@pytest.fixture(params=[peer_linux, peer_lsof], ids=["proc", "lsof"])
def system(request, monkeypatch):
    if request.param is peer_lsof:
        program("lsof")
    elif sys.platform != "linux":
        pytest.skip("only Linux has /proc")
    monkeypatch.setattr(peer, "_system", request.param)
    return request.param


@pytest.fixture
def ends():
    """Both sockets of a connection: the client's and the server's."""
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        socket.create_connection(listener.getsockname()) as client,
        listener.accept()[0] as accepted,
    ):
        yield client, accepted


def peer_of(accepted):
    return peer.Peer(accepted.getpeername(), accepted.getsockname())


@pytest.mark.parametrize(
    ("host", "called"),
    [("127.0.0.1", "127.0.0.1"), ("127.0.0.1", "::ffff:127.0.0.1"), ("::1", "::1")],
)
def test_the_users_own_program_is_found_with_its_arguments(system, host, called):
    found = asyncio.run(probe(host, called))
    assert found["running"]
    assert " ".join(found["arguments"]).endswith(" --model two words")
    if system is peer_linux:
        assert found["arguments"][-1] == "two words"
    assert not found["ended"]


def test_another_users_program_is_not_found(system, ends, monkeypatch):
    other_user = os.geteuid() + 1
    monkeypatch.setattr(os, "geteuid", lambda: other_user)
    stranger = peer_of(ends[1])
    assert not asyncio.run(stranger.is_same_user())
    assert asyncio.run(stranger.arguments()) is None


def test_a_closed_socket_is_not_roots(system, ends, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    client, accepted = ends
    gone = peer_of(accepted)
    client.close()
    assert not asyncio.run(gone.is_same_user())


def test_a_socket_that_shares_only_the_port_is_not_the_peer(system, ends):
    (host, port), own_address = ends[1].getpeername(), ends[1].getsockname()
    assert not asyncio.run(peer.Peer(("127.0.0.2", port), own_address).is_same_user())
    assert not asyncio.run(peer.Peer((host, port), ("127.0.0.2", own_address[1])).is_same_user())


def test_a_peer_that_left_before_it_was_accepted_is_nobody():
    assert not asyncio.run(peer.Peer(None, ("127.0.0.1", 1)).is_same_user())


def test_each_connection_is_looked_up_once(monkeypatch):
    looked_up = []

    async def find_own_socket(local, remote):
        looked_up.append(local)
        return 1

    async def handler(exchange):
        await exchange.read_body()
        exchange.respond(200, {}, b"%d" % await exchange.peer.is_same_user())

    async def main():
        server = Server(handler)
        listener = listen("127.0.0.1", 0, "")
        await server.start(listener)
        clients = []
        for _ in range(2):
            reader, writer = await asyncio.open_connection("127.0.0.1", listener.port)
            clients.append(writer.get_extra_info("sockname"))
            for _ in range(3):
                writer.write(b"GET / HTTP/1.1\r\nhost: a\r\n\r\n")
                await reader.readuntil(b"\r\n\r\n1")
            writer.close()
        await server.stop(0)
        return clients

    monkeypatch.setattr(peer._system, "find_own_socket", find_own_socket)
    assert asyncio.run(main()) == looked_up
