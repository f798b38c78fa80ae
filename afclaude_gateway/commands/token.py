"""`afclaude token`: prints the service's token, after starting the service if need be."""

from __future__ import annotations

import argparse

from ..config import loader
from ..service import control, state


async def run(options: argparse.Namespace) -> int:
    """Prints the token, but only once the service itself is known to hold the port."""
    startup = None
    if options.config:
        settings = loader.load(options.config)
        startup = control.startup_from_shell(settings, options.config)
    control.ensure_running(startup)
    print(state.read_token())
    return 0
