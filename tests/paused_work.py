"""The real dispatcher on a virtual clock, before a Claude whose prompt cache expires.

A text such as "task:5000" stands for 5,000 tokens, so that long conversations stay small.
"""

from __future__ import annotations

import asyncio
import contextlib
import json
import os
import time
from dataclasses import dataclass
from unittest import mock

from desk import CannedResponse, frames
from simulation import clock

from afclaude_gateway.config import loader
from afclaude_gateway.proxy.dispatcher import Dispatcher
from afclaude_gateway.state.job import ResponseSink
from afclaude_gateway.system import tasks
from afclaude_translation import prices
from afclaude_translation.usage import Usage

OPUS = "claude-opus-5-5"


@dataclass
class Charge:
    """One request that the deployment answered."""

    body: dict
    host: str
    usage: Usage
    usd: float
    is_turn: bool


class CachingClaude:
    """Takes the place of the HTTP client. An entry lives on from the start of its last use."""

    def __init__(self, model):
        self.model = model
        self.entries = {}  # the expiry of each cached prefix
        self.charges: list[Charge] = []
        self.refused = []
        self.status_for = lambda body, host: 200
        self.seconds = 0.001  # that an answer takes
        self.output = None  # tokens, while a client's turn is on its way

    def close(self):
        pass

    async def send(self, origin, method, path, headers, data, **options):
        body = json.loads(data)
        await asyncio.sleep(self.seconds)
        status = self.status_for(body, origin.host)
        if status != 200:
            self.refused.append(body)
            return CannedResponse(status, [b'{"error": {"message": "It is refused."}}'], {})
        usage, for_an_hour = self._use_cache(body, origin.host)
        usage = usage._replace(output=self.output or min(body["max_tokens"], 1))
        usd = prices.list_price(self.model).cost(usage, for_an_hour)
        self.charges.append(Charge(body, origin.host, usage, usd, self.output is not None))
        return self._response(body, usage, for_an_hour)

    def _use_cache(self, body, host):
        now = time.time()
        options = [body.get(key) for key in ("thinking", "output_config", "tool_choice", "tools")]
        prefix = hash((host, json.dumps(options)))
        total = read = marked = 0
        used = []
        lifetime = 300
        blocks = [block for message in body["messages"] for block in message["content"]]
        for block in [*body["system"], *blocks]:
            prefix = hash((prefix, block["text"]))
            total += int(block["text"].rpartition(":")[2])
            if self.entries.get(prefix, 0) >= now:
                read, hit = total, prefix
            if "cache_control" in block:
                marked = total
                lifetime = 3600 if block["cache_control"].get("ttl") == "1h" else 300
                used.append(prefix)
        self.entries.update(dict.fromkeys([*used, hit] if read else used, now + lifetime))
        written = max(marked - read, 0)
        return Usage(total, read, written), written * (lifetime == 3600)

    def _response(self, body, usage, for_an_hour):
        reported = {
            "input_tokens": usage.input - usage.cached - usage.written,
            "cache_read_input_tokens": usage.cached,
            "cache_creation_input_tokens": usage.written,
            "cache_creation": {"ephemeral_1h_input_tokens": for_an_hour},
            "output_tokens": usage.output,
        }
        message = {"type": "message", "model": self.model, "content": [], "usage": reported}
        if not body.get("stream"):
            return CannedResponse(200, [json.dumps(message).encode()], {})
        events = [
            {"type": "message_start", "message": message},
            {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": reported},
            {"type": "message_stop"},
        ]
        pieces = [frames([event], "messages") for event in events]
        self.last_stream = CannedResponse(200, pieces, {"content-type": "text/event-stream"})
        return self.last_stream


def claude_code_headers(session="one", entry="cli"):
    """Returns the headers of a main thread."""
    agent = f"claude-cli/2.1.358 (external, {entry})"
    return {"x-claude-code-session-id": session, "user-agent": agent}


def turn_body(history, ttl=None, **fields):
    """Returns a request with breakpoints where Claude Code sets them."""
    mark = {"cache_control": {"type": "ephemeral"} | ({"ttl": ttl} if ttl else {})}
    messages = []
    for text in history:
        messages.append({"role": "assistant", "content": [{"type": "text", "text": "answer:0"}]})
        messages.append({"role": "user", "content": [{"type": "text", "text": text}]})
    messages[-1]["content"][-1] |= mark
    return {
        "model": "main",
        "max_tokens": 32000,
        "stream": True,
        "tools": [{"name": "Read", "input_schema": {"type": "object"}}],
        "system": [{"type": "text", "text": "system:5000", **mark}],
        "messages": messages[1:],
        **fields,
    }


class Work:
    """A gateway with its deployment."""

    def __init__(self, home, model, variables):
        self.claude = CachingClaude(model)
        self.variables = {
            "Foundry__Endpoint": "https://first.test",
            "Foundry__Deployment": "main",
            "Foundry__Model": model,
            "Foundry__Api": "anthropic",
            "Foundry__Auth": "none",
            "Foundry__KeepCache": "claude",
            "AFClaude__Home": str(home),
            **variables,
        }
        self.edited = None  # settings that the gateway will find when it next looks
        self.dispatcher = Dispatcher(
            self.settings(), self.claude, changed_settings=lambda current: self.edited
        )

    def settings(self, **changes):
        """Returns the settings, with some variables changed."""
        variables = {name: value for name, value in (self.variables | changes).items() if value}
        return loader.load(None, variables)

    async def send(self, body, headers=None, output=200, dialect="messages"):
        """Serves a client's request, and returns its usage."""
        headers = claude_code_headers() if headers is None else headers
        self.claude.output = output or 1
        try:
            request = self.dispatcher.new_request(dialect, body, b"", headers)
            await self.dispatcher.serve(request, ResponseSink())
        finally:
            self.claude.output = None
        return self.claude.charges[-1].usage

    @property
    def refreshes(self):
        """The charges for the gateway's own requests."""
        return [charge for charge in self.claude.charges if not charge.is_turn]


def loop_bill(home, minutes, wakes=12, **settings):
    """Returns the bill for a session that wakes at intervals, with nobody there."""

    async def story(work):
        history = ["task:95000"]
        for wake in range(wakes):
            history.append(f"{wake}:500")
            await work.send(turn_body(history))
            await asyncio.sleep(minutes * 60)

    return sum(charge.usd for charge in live(story, home, **settings).claude.charges)


def live(story, home, model=OPUS, **variables):
    """Runs `await story(work)` on a virtual clock, and returns the work."""

    async def main():
        work = Work(home, model, variables)
        with work.dispatcher:
            await story(work)
        await tasks.cancel_all()
        await asyncio.sleep(1)
        return work

    with mock.patch.dict(os.environ, AFClaude__Home=str(home)), contextlib.chdir(home):
        return clock.run(main())
