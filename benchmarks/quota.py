"""Agents share one model that is deployed several times, each with a quota and a prompt cache.

Each agent takes ten turns, and every turn adds 6,000 tokens to its history. A reply takes one
second. Quotas refill evenly, which is an assumption about Azure. Each gateway is told the quotas.
With --pooled the deployments draw on one quota, as Claude's do within a subscription, and the
gateway is not told that.

seconds  until the last agent has finished
x bound  that time over the least that the quotas and the model's own time allow
429s     throttled replies that reached a client. Clients wait as Claude Code does, for 11 tries
failed   agents that gave up
refused  requests that a deployment throttled
x cost   the price of all input over its price with every cache kept
"""

from __future__ import annotations

import argparse
import asyncio
import hashlib
import json
import random
import re
import ssl
import time
from pathlib import Path

import gateways
import upstream
from foundry import Seen, Text, Turn, replies
from lab import free_port, listening
from quota_simulation import CLIENT_TRIES, Bucket

TURNS = 10
REPLY_SECONDS = 1
SYSTEM_TOKENS = 12_000
TURN_TOKENS = 6_000
OUTPUT_LIMIT = 32_000
TOKENS_A_MINUTE = {"anthropic": 40_000, "responses": 500_000}  # for each agent, over all regions
CACHED_PRICE = 0.1


def text_of_size(name: str, tokens: int) -> str:
    """Returns a text that starts with a label from which a region reads its size."""
    return f"<{name}:{tokens}>" + "the " * tokens


class Region:
    """Claude charges a quota for uncached input, and GPT for all input and the output limit."""

    def __init__(self, route: str, limit: int, pool: Bucket | None):
        self.is_claude = route == "anthropic"
        self.limit = limit
        self.bucket = pool or Bucket(limit)
        self.cache: set[bytes] = set()
        self.refused = 0
        self.cost = 0.0

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Serves one connection."""
        try:
            while True:
                route, raw = await upstream.read_request(reader)
                status, headers, text = self._answer(route, raw)
                await asyncio.sleep(REPLY_SECONDS if status == 200 else 0.05)
                headers["content-length"] = len(text)
                lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
                writer.write(f"HTTP/1.1 {status} Status\r\n{lines}\r\n{text}".encode())
        except (asyncio.IncompleteReadError, asyncio.CancelledError, OSError):
            writer.close()

    def _answer(self, route: str, raw: bytes) -> tuple[int, dict, str]:
        body = json.loads(raw)
        prefixes, total, cached = self._look_up(raw)
        charge = total - cached
        if not self.is_claude:
            charge = total + body.get("max_output_tokens", OUTPUT_LIMIT)
        wait = self.bucket.take(charge, time.monotonic())
        headers = {}
        if not self.is_claude:
            headers["x-ratelimit-limit-tokens"] = self.bucket.limit
            headers["x-ratelimit-remaining-tokens"] = int(self.bucket.left)
        if wait:
            self.refused += 1
            headers |= {"retry-after": wait, "content-type": "application/json"}
            error = {"code": "RateLimitReached", "message": self._refusal(wait)}
            return 429, headers, json.dumps({"error": error})

        self.cache.update(prefixes)
        self.cost += total - cached + cached * CACHED_PRICE
        seen = Seen(route, body["model"], {}, body, raw, body["model"])
        _, events = getattr(replies, route)(Turn(Text("done"), usage=(total, cached, 10)), seen, "")
        headers["content-type"] = "text/event-stream"
        return 200, headers, "".join(upstream.encode_frames(events))

    def _look_up(self, raw: bytes) -> tuple[list[bytes], int, int]:
        """Returns the hash of each prefix of a prompt, its tokens, and how many are cached."""
        digest = hashlib.sha256()
        prefixes = []
        total = 0
        cached = 0
        for label in re.finditer(rb"<\w+:(\d+)>", raw):
            digest.update(label[0])
            prefixes.append(digest.digest())
            total += int(label[1])
            if prefixes[-1] in self.cache:
                cached = total
        return prefixes, total, cached

    def _refusal(self, wait: int) -> str:
        if not self.is_claude:
            return f"Requests have exceeded token rate limit. Please retry after {wait} seconds."
        return (
            f"Rate limit of {self.bucket.limit} per 60s exceeded for "
            f"UserByModelByMinuteUncachedInputTokens. Please wait {wait} seconds before retrying."
        )


class Agent:
    """A subagent of one Claude Code session."""

    def __init__(self, number: int, setup: gateways.Setup):
        self.name = f"agent{number}"
        self.setup = setup
        self.jitter = random.Random(number)
        self.throttled = 0

    async def work(self) -> bool:
        """Takes all its turns. Returns False if it gave up."""
        history = []
        for turn in range(TURNS):
            block = {"type": "text", "text": text_of_size(f"{self.name}t{turn}", TURN_TOKENS)}
            marked = block | {"cache_control": {"type": "ephemeral"}}
            if not await self._ask([*history, {"role": "user", "content": [marked]}]):
                return False
            history.append({"role": "user", "content": [block]})
            history.append({"role": "assistant", "content": [{"type": "text", "text": "done"}]})
        return True

    async def _ask(self, messages: list[dict]) -> bool:
        for attempt in range(CLIENT_TRIES):
            reply = await self._send(messages)
            if b"message_stop" in reply:
                return True
            self.throttled += 1
            named = re.search(rb"(?i)\r\nretry-after: *(\d+)", reply)
            wait = int(named[1]) if named else min(0.5 * 2**attempt, 32)
            if not reply.startswith(b"HTTP/1.1 429") or wait > 60:
                return False  # as Claude Code does, on an error inside a stream or a longer wait
            await asyncio.sleep(wait * self.jitter.uniform(1, 1.25))
        return False

    async def _send(self, messages: list[dict]) -> bytes:
        body = {
            "model": self.setup.model,
            "max_tokens": OUTPUT_LIMIT,
            "stream": True,
            "system": text_of_size("system", SYSTEM_TOKENS),
            "messages": messages,
        }
        data = json.dumps(body)
        head = (
            "POST /v1/messages HTTP/1.1\r\n"
            f"host: 127.0.0.1:{self.setup.port}\r\n"
            "content-type: application/json\r\n"
            "anthropic-version: 2023-06-01\r\n"
            "connection: close\r\n"
            "x-claude-code-session-id: 7d444840-9dc0-41d1-b245-5ffdce74fad2\r\n"
            f"x-claude-code-agent-id: {self.name}\r\n"
            f"content-length: {len(data)}\r\n\r\n"
        )
        reader, writer = await asyncio.open_connection("127.0.0.1", self.setup.port)
        writer.write((head + data).encode())
        reply = await reader.read()
        writer.close()
        return reply


def least_seconds_and_cost(agent_count: int, regions: list[Region]) -> tuple[float, float]:
    """Returns what no gateway could beat. The quotas start full."""
    prompts = [SYSTEM_TOKENS + TURN_TOKENS * turn for turn in range(1, TURNS + 1)] * agent_count
    uncached = SYSTEM_TOKENS * len(regions) + TURN_TOKENS * len(prompts)
    charged = uncached if regions[0].is_claude else sum(prompts) + OUTPUT_LIMIT * len(prompts)
    quota = sum(region.limit for region in regions)
    seconds = max((charged - quota) * 60 / quota + REPLY_SECONDS, TURNS * REPLY_SECONDS)
    return seconds, uncached + (sum(prompts) - uncached) * CACHED_PRICE


async def start_regions(regions: list[Region], home: Path) -> dict[str, int]:
    """Starts the regions, and returns their quotas by URL."""
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(home / "server.pem")
    quotas = {}
    for region in regions:
        server = await asyncio.start_server(region.serve, "127.0.0.1", 0, ssl=tls, limit=2**22)
        _, port = server.sockets[0].getsockname()
        quotas[f"https://localhost:{port}"] = region.limit
    return quotas


async def measure(name: str, route: str, home: Path, options: argparse.Namespace) -> str:
    """Returns one gateway's line of the table."""
    total = TOKENS_A_MINUTE[route] * options.agents
    pool = Bucket(total) if options.pooled else None
    regions = [
        Region(route, total * share // sum(options.shares), pool) for share in options.shares
    ]
    setup = gateways.Setup(home, route, free_port(), await start_regions(regions, home))
    agents = [Agent(number, setup) for number in range(options.agents)]
    with gateways.running(name, setup) as process:
        while not listening(setup.port):
            assert process.poll() is None, f"{name} ended"
            await asyncio.sleep(0.1)
        started_at = time.monotonic()
        finished = await asyncio.gather(*(agent.work() for agent in agents))
        seconds = time.monotonic() - started_at

    least_seconds, least_cost = least_seconds_and_cost(options.agents, regions)
    throttled = sum(agent.throttled for agent in agents)
    refused = sum(region.refused for region in regions)
    cost = sum(region.cost for region in regions)
    return (
        f"{route:10}{name:10}{seconds:9.1f}{seconds / least_seconds:9.2f}"
        f"{throttled:9}{finished.count(False):9}{refused:9}{cost / least_cost:9.2f}"
    )


async def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("gateways", nargs="+", choices=["afclaude", "litellm"])
    parser.add_argument("--pooled", action="store_true")
    parser.add_argument("--agents", type=int, default=6)
    parser.add_argument("--shares", type=int, nargs="+", default=[1, 1, 1], help="of the quota")
    options = parser.parse_args()
    with gateways.temporary_home() as home:
        runs = []  # side by side, since each mostly waits
        for route in TOKENS_A_MINUTE:
            runs += [measure(name, route, home, options) for name in options.gateways]
        lines = await asyncio.gather(*runs)
    columns = ("seconds", "x bound", "429s", "failed", "refused", "x cost")
    print(" " * 20 + "".join(f"{column:>9}" for column in columns))
    print("\n".join(lines))


if __name__ == "__main__":
    asyncio.run(main())
