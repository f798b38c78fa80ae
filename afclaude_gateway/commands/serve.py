"""`afclaude --http`: the gateway alone."""

from __future__ import annotations

import argparse
import asyncio
import functools
import signal

from afclaude_translation import limits

from ..config import loader
from ..config.settings import Settings
from ..server.gateway import Gateway
from ..system import signals, terminal
from ..system.log import start_logging
from . import listening


async def run(options: argparse.Namespace, settings: Settings) -> int:
    """Serves until a signal comes. After SIGTERM, running requests get some time to finish."""
    listener, access = listening.listen(options, settings)
    start_logging(settings.app.home, echo=True)
    stop_signals: asyncio.Queue[int] = asyncio.Queue()
    with signals.handled(stop_signals.put_nowait, "SIGINT", "SIGTERM", "SIGBREAK"):
        reload = functools.partial(loader.load, options.config)
        async with Gateway(settings, access, listener, "--http", reload=reload) as gateway:
            url = listener.url
            models = ", ".join(settings.models)
            terminal.say(f"Serving {models} on {url} (for OpenAI clients, {url}/v1).")
            if await stop_signals.get() == signal.SIGTERM:
                await gateway.stop(limits.DRAIN_SECONDS)
    return 0
