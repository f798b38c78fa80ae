"""`afclaude --http`: the gateway alone."""

from __future__ import annotations

import argparse
import asyncio
import signal

from afclaude_dialects import limits

from .. import signals, terminal
from ..journal import Journal
from ..net.server import Server
from ..relay import Relay
from ..routes import Routes
from ..settings import Settings
from . import listening


async def run(options: argparse.Namespace, settings: Settings) -> int:
    listener, guard, url = listening.listen(options, settings)
    Journal(settings.home, echo=True)
    stops: asyncio.Queue[int] = asyncio.Queue()
    with Relay(settings) as relay, signals.handled(stops.put_nowait, "SIGINT", "SIGTERM", "SIGBREAK"):
        server = Server(Routes(relay, guard))
        await server.start(listener)
        terminal.say(f"Serving {', '.join(settings.models)} on {url} (for OpenAI clients, {url}/v1).")
        await server.stop(limits.DRAIN_SECONDS if await stops.get() == signal.SIGTERM else 0)
    return 0
