"""`afclaude token`: prints the service's token, after starting the service if need be."""

from __future__ import annotations

import argparse

from afclaude_translation.errors import GatewayError

from ..service import control, state
from .service_start import load_settings, start_from_shell


async def run(options: argparse.Namespace) -> int:
    """Prints the token, but only once the service itself is known to hold the port."""
    if options.config:
        settings = load_settings(options.config)
        running = start_from_shell(settings, options.config, may_move=False)
    else:
        running = control.ensure_running()
    if options.address and options.address.rstrip("/") != running.url:
        raise GatewayError(
            f"The service has moved to {running.url}, and another program may have "
            f"{options.address}.",
            "Restart a connected client. Give any other program the new address.",
        )
    print(state.token_for_client(state.read_token()))
    return 0
