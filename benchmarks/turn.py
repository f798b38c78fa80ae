"""One Claude Code turn through each gateway: a 160 KB request with 25 tools, answered by 300 text deltas over TLS.

start   process start to the end of the first reply, ms (median of 3)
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
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import trustme
from foundry import FakeAz
from foundry.az import make_token, subscription
from foundry.model import SUBSCRIPTION, TENANT
from lab import PYTHON, ROOT, free_port, listening

HERE, PEERS = Path(__file__).parent, Path(os.environ.get("AFCLAUDE_PEERS", ROOT / ".tools"))
UPSTREAM, PORT = free_port(), free_port()
MODELS = {"anthropic": "claude-sonnet-4-6", "responses": "gpt-5.3-codex", "chat": "gpt-4.1"}
TEXT = 'def step(state):\n    """Advance by one – and say so."""\n    return state["count"] + 1\n'


def request(route: str, scale: int = 1, gap: int = 0) -> bytes:
    fields = {f"field{n}": {"type": "string", "description": TEXT} for n in range(6)}
    tools = [
        {
            "name": f"tool{n}",
            "description": TEXT * 12,
            "input_schema": {"type": "object", "properties": fields, "required": ["field0"]},
        }
        for n in range(25)
    ]
    history = [{"role": "user", "content": f"deltas={300 * scale} gap={gap}"}]
    for n in range(30 if scale == 1 else 46 * scale):
        call = {
            "type": "tool_use",
            "id": f"toolu_{n}",
            "name": "tool0",
            "input": {"field0": "a.py"},
        }
        history.append(
            {"role": "assistant", "content": [{"type": "text", "text": "Reading."}, call]}
        )
        history.append(
            {
                "role": "user",
                "content": [
                    {"type": "tool_result", "tool_use_id": call["id"], "content": TEXT * 30}
                ],
            }
        )
    body = {
        "model": MODELS[route],
        "max_tokens": 32000,
        "stream": True,
        "system": [{"type": "text", "text": TEXT * 100}],
        "tools": tools,
        "messages": history,
    }
    data = json.dumps(body, ensure_ascii=False, separators=(",", ":")).encode()
    head = f"POST /v1/messages HTTP/1.1\r\nhost: 127.0.0.1:{PORT}\r\ncontent-type: application/json\r\n"
    return (
        f"{head}anthropic-version: 2023-06-01\r\ncontent-length: {len(data)}\r\n\r\n".encode()
        + data
    )


def command(name: str, route: str, home: Path) -> tuple[list, dict[str, str]]:
    model, url, token = (
        MODELS[route],
        f"https://localhost:{UPSTREAM}",
        make_token("https://ai.azure.com", TENANT, 86400),
    )
    if name == "floor":
        return [PYTHON, "-S", HERE / "floor.py", str(PORT), str(UPSTREAM)], {}
    if name == "afclaude":
        settings = {
            "Foundry__Endpoint": url,
            "Foundry__Deployment": model,
            "Foundry__Api": route,
            "AFClaude__Home": str(home / "afclaude"),
        }
        return [PYTHON, "-S", home / "afclaude.pyz", "--http", "--port", str(PORT)], settings
    if name == "litellm":
        prefix = {"anthropic": "azure_ai/", "responses": "azure/responses/", "chat": "azure/"}[
            route
        ]
        target = {
            "model": prefix + model,
            "api_base": url + "/anthropic" * (route == "anthropic"),
            "azure_ad_token": token,
            "api_version": "2025-04-01-preview",
        }
        (home / "litellm.yaml").write_text(
            json.dumps(
                {
                    "model_list": [{"model_name": model, "litellm_params": target}],
                    "litellm_settings": {"drop_params": True},
                }
            )
        )
        switches = (
            "LOCAL_MODEL_COST_MAP",
            "LOCAL_ANTHROPIC_BETA_HEADERS",
            "DANGEROUSLY_PERMIT_WEAK_OR_UNSET_MASTER_KEY",
        )
        offline = {f"LITELLM_{name}": "true" for name in switches}
        return [
            PEERS / "litellm/bin/litellm",
            "--config",
            home / "litellm.yaml",
            "--host",
            "127.0.0.1",
            "--port",
            str(PORT),
        ], offline
    path, use = {
        "anthropic": ("anthropic/v1/messages", ["Anthropic"]),
        "responses": ("openai/v1/responses", ["openai-responses"]),
        "chat": ("openai/v1/chat/completions", []),
    }[route]
    provider = {
        "name": "p",
        "api_base_url": f"{url}/{path}",
        "api_key": token,
        "models": [model],
        "transformer": {"use": use},
    }
    (home / ".claude-code-router").mkdir(exist_ok=True)
    (home / ".claude-code-router/config.json").write_text(
        json.dumps(
            {
                "LOG": False,
                "PORT": PORT,
                "Providers": [provider],
                "Router": {"default": f"p,{model}"},
            }
        )
    )
    return [
        "node",
        PEERS / "ccr/node_modules/@musistudio/claude-code-router/dist/cli.js",
        "start",
    ], {}


def resources(pid: int) -> tuple[float, float]:
    """CPU milliseconds and resident megabytes of a process and its children."""
    family = [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]
    return sum(sum(each.cpu_times()[:2]) for each in family) * 1000, sum(
        each.memory_info().rss for each in family
    ) / 1e6


async def turns(data: bytes, count: int, deltas: int = 300) -> list[tuple[float, float]]:
    """Milliseconds to the first delta and to the end, for each turn on one connection. Every word must arrive."""
    reader, writer = await asyncio.open_connection("127.0.0.1", PORT, limit=2**22)
    times = []
    for _ in range(count):
        reply, first, started = bytearray(), 0.0, time.perf_counter()
        writer.write(data)
        while not reply.endswith(b"\r\n0\r\n\r\n"):
            reply += (piece := await asyncio.wait_for(reader.read(2**18), 120))
            assert piece and reply.startswith(b"HTTP/1.1 200"), bytes(reply[:600])
            first = first or (b"text_delta" in reply and time.perf_counter())
        times.append(((first - started) * 1000, (time.perf_counter() - started) * 1000))
        assert reply.count(b"word") >= deltas and b"message_stop" in reply, bytes(reply[-600:])
    writer.close()
    return times


def wait_for(port: int, process: subprocess.Popen) -> None:
    while not listening(port):
        assert process.poll() is None, f"{process.args} ended"
        time.sleep(0.005)


def stop(process: subprocess.Popen) -> None:
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()


async def measure(name: str, route: str, home: Path, env: dict[str, str]) -> dict[str, float]:
    arguments, extra = command(name, route, home)
    usual, starts = request(route), []
    for remaining in (2, 1, 0):
        started = time.perf_counter()
        process = subprocess.Popen(
            arguments,
            env=env | extra,
            cwd=home,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        try:
            wait_for(PORT, process)
            await turns(usual, 1)
            starts.append((time.perf_counter() - started) * 1000)
            if remaining:
                continue
            first, turn = map(statistics.median, zip(*(await turns(usual, 45))[5:]))
            large = statistics.median(
                whole for _, whole in await turns(request(route, scale=10), 5, 3000)
            )
            before = resources(process.pid)[0]
            await turns(request(route, gap=1), 10)
            cpu, started = (resources(process.pid)[0] - before) / 10, time.perf_counter()
            await asyncio.gather(*(turns(usual, 3) for _ in range(32)))
            rate = 96 / (time.perf_counter() - started)
            return {
                "start": statistics.median(starts),
                "first": first,
                "turn": turn,
                "x10": large,
                "cpu": cpu,
                "rate": rate,
                "memory": resources(process.pid)[1],
            }
        finally:
            stop(process)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("gateways", nargs="+", choices=["afclaude", "floor", "ccr", "litellm"])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        home, authority = Path(folder), trustme.CA()
        authority.cert_pem.write_to_path(f"{home}/authority.pem")
        authority.issue_cert("localhost").private_key_and_cert_chain_pem.write_to_path(
            f"{home}/server.pem"
        )
        FakeAz(home / "bin", subscriptions=[subscription(SUBSCRIPTION, TENANT)])
        env = {
            "HOME": folder,
            "TMPDIR": folder,
            "PATH": f"{home}/bin:/usr/bin:/bin",
        } | dict.fromkeys(["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"], f"{home}/authority.pem")
        if "afclaude" in options.gateways:
            subprocess.run(
                [PYTHON, ROOT / "zipapp/build.py", home / "afclaude.pyz"],
                check=True,
                stdout=subprocess.DEVNULL,
            )
        upstream = subprocess.Popen(
            [sys.executable, HERE / "upstream.py", str(UPSTREAM), home / "server.pem"],
            start_new_session=True,
        )
        try:
            wait_for(UPSTREAM, upstream)
            print(
                f"{'':20}"
                + "".join(
                    f"{column:>9}" for column in "start first turn x10 cpu rate memory".split()
                )
            )
            for route in MODELS:
                for name in options.gateways:
                    if name != "floor" or route == "anthropic":
                        row = asyncio.run(measure(name, route, home, env))
                        print(
                            f"{route:10}{name:10}"
                            + "".join(f"{value:9.1f}" for value in row.values()),
                            flush=True,
                        )
        finally:
            stop(upstream)


if __name__ == "__main__":
    main()
