"""A Foundry that costs almost nothing: it reads a request and writes a prepared stream, one TLS record an event."""

import asyncio
import functools
import json
import re
import ssl
import sys

from foundry import Seen, Text, Turn, replies


@functools.cache
def prepared(route: str, deltas: int, stream: bool) -> list[bytes]:
    seen = Seen(route, "model", {}, {"stream_options": {"include_usage": True}}, b"")
    whole, events = getattr(replies, route)(
        Turn(Text("".join(f"word{n % 10}" for n in range(deltas))), piece=5), seen, ""
    )
    frames = [
        (f"event: {e['type']}\n" if "type" in e else "")
        + f"data: {json.dumps(e, separators=(',', ':'))}\n\n"
        for e in events
    ]
    frames = frames + ["data: [DONE]\n\n"] * (route == "chat") if stream else [json.dumps(whole)]
    kind = "text/event-stream" if stream else "application/json"
    head = f"HTTP/1.1 200 OK\r\ncontent-type: {kind}\r\ntransfer-encoding: chunked\r\n\r\n"
    return [
        head.encode(),
        *(b"%x\r\n%s\r\n" % (len(frame), frame.encode()) for frame in frames),
        b"0\r\n\r\n",
    ]


async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    try:
        while True:
            head = await reader.readuntil(b"\r\n\r\n")
            body = await reader.readexactly(int(re.search(rb"(?i)content-length: *(\d+)", head)[1]))
            path = head.split()[1]
            route = (
                "messages"
                if b"/messages" in path
                else "responses"
                if b"/responses" in path
                else "chat"
            )
            at = body.find(b"deltas=")
            deltas, gap = (
                map(int, re.match(rb"deltas=(\d+) gap=(\d+)", body[at : at + 40]).groups())
                if at >= 0
                else (1, 0)
            )
            for frame in prepared(route, deltas, at >= 0):
                writer.write(frame)
                if gap:
                    await asyncio.sleep(gap / 1000)
            await writer.drain()
    except (asyncio.IncompleteReadError, OSError):
        writer.close()


async def main(port: str, certificate: str) -> None:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate)
    await (
        await asyncio.start_server(serve, "127.0.0.1", int(port), ssl=context, limit=2**22)
    ).serve_forever()


asyncio.run(main(*sys.argv[1:]))
