"""One Claude Code turn through each gateway: 160 KB with 25 tools, and 300 text deltas over TLS.

start   process start to the end of the first reply, ms (median of 5)
first   request sent to first text delta, ms (median)
turn    the whole turn with no pause between deltas, ms (median)
x10     the same with ten times the request and ten times the deltas, ms (median)
cpu     gateway CPU for a turn whose deltas come one by one, 1 ms apart, ms
rate    turns a second from 32 clients at once
memory  resident size of the gateway's processes after all that, MB
"""

from __future__ import annotations

import argparse
import asyncio
import json
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

import gateways
import psutil
from gateways import MODELS, Setup
from lab import free_port, listening

COLUMNS = ("start", "first", "turn", "x10", "cpu", "rate", "memory")
TEXT = 'def step(state):\n    """Advance by one – and say so."""\n    return state["count"] + 1\n'
DELTAS = 300


def build_request(setup: Setup, scale: int = 1, gap_ms: int = 0) -> bytes:
    """Returns a request. Its first message tells the upstream how to answer."""
    fields = {f"field{number}": {"type": "string", "description": TEXT} for number in range(6)}
    schema = {"type": "object", "properties": fields, "required": ["field0"]}
    tool = {"description": TEXT * 12, "input_schema": schema}
    history = [{"role": "user", "content": f"deltas={DELTAS * scale} gap={gap_ms}"}]
    rounds = 30 if scale == 1 else 46 * scale  # the tools and the system prompt do not grow
    for number in range(rounds):
        call_id = f"toolu_{number}"
        said = {"type": "text", "text": "Reading."}
        call = {"type": "tool_use", "id": call_id, "name": "tool0", "input": {"field0": "a.py"}}
        result = {"type": "tool_result", "tool_use_id": call_id, "content": TEXT * 30}
        history.append({"role": "assistant", "content": [said, call]})
        history.append({"role": "user", "content": [result]})
    body = {
        "model": setup.model,
        "max_tokens": 32000,
        "stream": True,
        "system": [{"type": "text", "text": TEXT * 100}],
        "tools": [{"name": f"tool{number}", **tool} for number in range(25)],
        "messages": history,
    }
    data = json.dumps(body, ensure_ascii=False, separators=(",", ":")).encode()
    head = (
        "POST /v1/messages HTTP/1.1\r\n"
        f"host: 127.0.0.1:{setup.port}\r\n"
        "content-type: application/json\r\n"
        "anthropic-version: 2023-06-01\r\n"
        "user-agent: claude-cli/2.1.358 (external, cli)\r\n"
        "x-claude-code-session-id: 7d444840-9dc0-41d1-b245-5ffdce74fad2\r\n"
        f"content-length: {len(data)}\r\n\r\n"
    )
    return head.encode() + data


def milliseconds_since(started_at: float) -> float:
    return (time.perf_counter() - started_at) * 1000


async def take_turns(
    port: int, request: bytes, count: int, deltas: int = DELTAS
) -> list[tuple[float, float]]:
    """Returns each turn's milliseconds to the first delta and to the end. No word may be lost."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port, limit=2**22)
    times = []
    for _ in range(count):
        reply = bytearray()
        first = 0.0
        started_at = time.perf_counter()
        writer.write(request)
        while not reply.endswith(b"\r\n0\r\n\r\n"):
            piece = await asyncio.wait_for(reader.read(2**18), 120)
            reply += piece
            assert piece and reply.startswith(b"HTTP/1.1 200"), bytes(reply[:600])
            if not first and b"text_delta" in reply:
                first = milliseconds_since(started_at)
        times.append((first, milliseconds_since(started_at)))
        assert reply.count(b"word") >= deltas and b"message_stop" in reply, bytes(reply[-600:])
    writer.close()
    return times


def with_children(process: subprocess.Popen) -> list[psutil.Process]:
    parent = psutil.Process(process.pid)
    return [parent, *parent.children(recursive=True)]


def cpu_milliseconds(process: subprocess.Popen) -> float:
    times = [member.cpu_times() for member in with_children(process)]
    return sum(each.user + each.system for each in times) * 1000


def wait_until_listening(port: int, process: subprocess.Popen) -> None:
    while not listening(port):
        assert process.poll() is None, f"{process.args} ended"
        time.sleep(0.005)


async def measure_start(name: str, setup: Setup) -> float:
    request = build_request(setup)
    started_at = time.perf_counter()
    with gateways.running(name, setup) as process:
        wait_until_listening(setup.port, process)
        await take_turns(setup.port, request, 1)
        return milliseconds_since(started_at)


async def measure(name: str, setup: Setup) -> dict[str, float]:
    """Returns one gateway's figures on one route."""
    port = setup.port
    usual = build_request(setup)
    row = {"start": median([await measure_start(name, setup) for _ in range(5)])}
    with gateways.running(name, setup) as process:
        wait_until_listening(port, process)
        await take_turns(port, usual, 6)  # to warm up
        times = await take_turns(port, usual, 40)
        row["first"] = median(first for first, _ in times)
        row["turn"] = median(whole for _, whole in times)

        times = await take_turns(port, build_request(setup, scale=10), 5, 10 * DELTAS)
        row["x10"] = median(whole for _, whole in times)

        cpu_before = cpu_milliseconds(process)
        await take_turns(port, build_request(setup, gap_ms=1), 10)
        row["cpu"] = (cpu_milliseconds(process) - cpu_before) / 10

        started_at = time.perf_counter()
        await asyncio.gather(*(take_turns(port, usual, 3) for _ in range(32)))
        row["rate"] = 3 * 32 / (time.perf_counter() - started_at)
        row["memory"] = sum(each.memory_info().rss for each in with_children(process)) / 1e6
    return row


def print_table(names: list[str], home: Path, upstream_port: int) -> None:
    print(" " * 21 + "".join(f"{column:>9}" for column in COLUMNS))
    for route in MODELS:
        for name in names:
            if name == "floor" and route != "anthropic":  # it cannot translate
                continue
            setup = Setup(home, route, free_port(), {f"https://localhost:{upstream_port}": None})
            row = asyncio.run(measure(name, setup))
            figures = "".join(f"{row[column]:9.1f}" for column in COLUMNS)
            print(f"{route:10}{name:11}{figures}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("gateways", nargs="+", choices=list(gateways.COMMANDS))
    options = parser.parse_args()
    upstream_port = free_port()
    with gateways.temporary_home() as home:
        script = Path(__file__).with_name("upstream.py")
        command = [sys.executable, script, str(upstream_port), home / "server.pem"]
        with subprocess.Popen(command) as upstream:
            try:
                wait_until_listening(upstream_port, upstream)
                print_table(options.gateways, home, upstream_port)
            finally:
                upstream.kill()


if __name__ == "__main__":
    main()
