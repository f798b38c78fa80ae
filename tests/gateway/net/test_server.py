"""Slow senders, crowds and silent upstreams, with the limits turned down."""

import asyncio

import pytest

from afclaude_gateway.net.client import Client
from afclaude_gateway.net.origin import Origin
from afclaude_gateway.net.server import Server, listen
from afclaude_translation import limits
from afclaude_translation.errors import GatewayError

WHOLE = b"GET / HTTP/1.1\r\nhost: a\r\n\r\n"


def with_server(scenario):
    """Runs a scenario against a server that reads each body, and then never answers."""

    async def main():
        arrivals = asyncio.Queue()

        async def handler(exchange):
            arrivals.put_nowait(await exchange.read_body())
            await asyncio.Event().wait()

        server = Server(handler)
        listener = listen("127.0.0.1", 0, "")
        await server.start(listener)
        try:
            return await asyncio.wait_for(scenario(listener.socket.getsockname(), arrivals), 60)
        finally:
            await server.stop(0)

    return asyncio.run(main())


async def status_for(address, data):
    reader, writer = await asyncio.open_connection(*address)
    writer.write(data)
    line = await reader.readline()
    writer.close()
    return int(line.split()[1])


@pytest.mark.parametrize(
    "start", [b"GET / HT", b"POST / HTTP/1.1\r\nhost: a\r\ncontent-length: 9\r\n\r\nabc"]
)
def test_a_slow_sender_gets_a_408(monkeypatch, start):
    monkeypatch.setattr(limits, "SENDER_SECONDS", 0.1)
    assert with_server(lambda address, _: status_for(address, start)) == 408


def test_past_the_limit_of_busy_connections_comes_a_503(monkeypatch):
    async def scenario(address, arrivals):
        busy = [asyncio.ensure_future(status_for(address, WHOLE)) for _ in range(2)]
        for _ in busy:
            await arrivals.get()
        return await status_for(address, WHOLE)

    monkeypatch.setattr(limits, "CONNECTIONS", 2)
    assert with_server(scenario) == 503


def test_a_silent_upstream_gets_a_504(monkeypatch):
    async def scenario(address, _):
        with pytest.raises(GatewayError, match="sent nothing") as failure:
            await Client(True).send(Origin(*address, tls=False), "GET", "/", {})
        return failure.value.status

    monkeypatch.setattr(limits, "SILENCE_SECONDS", 0.1)
    assert with_server(scenario) == 504
