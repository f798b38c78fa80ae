"""`afclaude service start|stop`, and `service run`, which is the service's own process."""

from __future__ import annotations

import argparse
import asyncio
import contextlib
import signal

from afclaude_translation import limits
from afclaude_translation.errors import GatewayError

from ..azure.tokens import credential_for
from ..clients import connection_values, connections
from ..config import loader
from ..config.settings import Settings
from ..net.server import Exchange, listen
from ..proxy.dispatcher import Dispatcher
from ..server.access import AccessPolicy
from ..server.gateway import Gateway
from ..server.routes import HttpEndpoint
from ..service import control, state
from ..system import signals, terminal
from ..system.log import start_logging
from .service_start import load_settings, start_from_shell

_LOOK_SECONDS = 2


async def run(options: argparse.Namespace) -> int:
    """Does what the action says."""
    if options.action == "run":
        await _serve(load_settings(options.config), options.config)
    elif options.action == "stop":
        was_running = control.stop()
        terminal.say("The service has stopped." if was_running else "The service is not running.")
    else:
        running = _start(options.config)
        terminal.say(f"The service is running on http://127.0.0.1:{running.port}.")
    return 0


def _start(config: str | None) -> state.Running:
    if connections.connected_clients() and not config:  # they rely on what `connect` recorded
        return control.ensure_running()
    return start_from_shell(load_settings(config), config)


async def _serve(settings: Settings, config: str | None) -> None:
    port = settings.app.service_port
    how_to_choose = "AFClaude__Service__Port (`afclaude config set Service.Port N`)"
    if connections.connected_clients():
        how_to_choose += ", and then run `afclaude connect` again"
    listener = listen("127.0.0.1", port, how_to_choose)
    access = AccessPolicy(state.ensure_token(), is_loopback_only=True)
    connection_values.bring_up_to_date(settings)  # before a client that waits goes on
    lock = state.announce(port)
    if lock is None:
        raise GatewayError("The service is running already.")
    start_logging(settings.app.home, echo=False)
    target = settings.models[settings.roles["Default"]][0]
    credential_for(target.sign_in, target.endpoint.identity).prefetch()
    stop_signals: asyncio.Queue[int] = asyncio.Queue()

    async def serve_stop(dispatcher: Dispatcher, exchange: Exchange) -> None:
        exchange.respond(200, {}, b"{}")
        stop_signals.put_nowait(signal.SIGTERM)

    gateway = Gateway(
        settings,
        access,
        listener,
        "service",
        more_endpoints=[HttpEndpoint("POST", control.STOP_PATH, serve_stop)],
        reload=lambda: loader.load(config, folders=[]),
    )
    with signals.handled(stop_signals.put_nowait, "SIGINT", "SIGTERM", "SIGBREAK"):
        async with gateway:
            while not lock.is_deleted:  # or else nobody could find or stop it
                with contextlib.suppress(asyncio.TimeoutError):
                    await asyncio.wait_for(stop_signals.get(), _LOOK_SECONDS)
                    break
            gateway.stop_accepting()
            lock.release()  # its successor can start while the last requests finish
            await gateway.stop(limits.SERVICE_DRAIN_SECONDS)
