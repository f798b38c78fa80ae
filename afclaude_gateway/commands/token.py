"""`afclaude token`: prints the service's token, after starting the service if need be."""

from __future__ import annotations

import argparse

from ..service import control, state
from .service_start import load_settings, start_from_shell


async def run(options: argparse.Namespace) -> int:
    """Prints the token, but only once the service itself is known to hold the port."""
    if options.config:
        start_from_shell(load_settings(options.config), options.config)
    else:
        control.ensure_running()
    print(state.token_for_client(state.read_token()))
    return 0
