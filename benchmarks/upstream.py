"""A Foundry that costs almost nothing. It writes a prepared stream, one TLS record an event."""

import asyncio
import functools
import json
import re
import ssl
import sys

from foundry import Seen, Text, Turn, replies


def encode_frames(events: list[dict]) -> list[str]:
    """Returns events as the frames of a stream."""
    frames = []
    for event in events:
        name_line = f"event: {event['type']}\n" if "type" in event else ""
        frames.append(f"{name_line}data: {json.dumps(event, separators=(',', ':'))}\n\n")
    return frames


@functools.cache
def prepared_response(route: str, deltas: int, is_streamed: bool) -> list[bytes]:
    """Returns the pieces of a response: its head, and its chunks."""
    seen = Seen(route, "model", {}, {"stream_options": {"include_usage": True}}, b"")
    text = "".join(f"word{number % 10}" for number in range(deltas))
    turn = Turn(Text(text), piece=5, usage=(100, 90, 10))  # with a cache to keep
    whole, events = getattr(replies, route)(turn, seen, "")
    kind = "application/json"
    frames = [json.dumps(whole)]
    if is_streamed:
        kind = "text/event-stream"
        frames = encode_frames(events)
        if route == "chat":
            frames.append("data: [DONE]\n\n")
    head = f"HTTP/1.1 200 OK\r\ncontent-type: {kind}\r\ntransfer-encoding: chunked\r\n\r\n"
    chunks = [b"%x\r\n%s\r\n" % (len(frame), frame.encode()) for frame in frames]
    return [head.encode(), *chunks, b"0\r\n\r\n"]


async def read_request(reader: asyncio.StreamReader) -> tuple[str, bytes]:
    """Returns the route and the body of the next request."""
    head = await reader.readuntil(b"\r\n\r\n")
    length = re.search(rb"(?i)content-length: *(\d+)", head)[1]
    body = await reader.readexactly(int(length))
    path = head.split()[1].decode()
    for route in ("messages", "responses"):
        if f"/{route}" in path:
            return route, body
    return "chat", body


async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    try:
        while True:
            route, body = await read_request(reader)
            order = re.search(rb"deltas=(\d+) gap=(\d+)", body)  # a gateway's own probe has none
            deltas, gap_ms = map(int, order.groups()) if order else (1, 0)
            for piece in prepared_response(route, deltas, order is not None):
                writer.write(piece)
                if gap_ms:
                    await asyncio.sleep(gap_ms / 1000)
            await writer.drain()
    except (asyncio.IncompleteReadError, OSError):
        writer.close()


async def main(port: str, certificate: str) -> None:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate)
    server = await asyncio.start_server(serve, "127.0.0.1", int(port), ssl=context, limit=2**22)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
