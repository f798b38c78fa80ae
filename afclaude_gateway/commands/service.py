"""`afclaude service start|stop`, and `service run`, which is the service's own process."""

from __future__ import annotations

import argparse
import asyncio
import contextlib
import signal

from afclaude_translation import limits
from afclaude_translation.errors import GatewayError

from ..azure.tokens import credential_for
from ..clients import codex, connection_values, connections
from ..config import loader
from ..config.settings import Settings
from ..net.server import Exchange, Listener
from ..proxy.dispatcher import Dispatcher
from ..server.access import AccessPolicy
from ..server.gateway import Gateway
from ..server.routes import HttpEndpoint
from ..service import control, openai_chats, port, state
from ..system import locks, signals, terminal
from ..system.log import start_logging
from .service_start import forget_unneeded_secrets, load_settings, start_from_shell

_LOOK_SECONDS = 2
_TURN_SECONDS = 10


async def run(options: argparse.Namespace) -> int:
    """Does what the action says."""
    if options.action == "run":
        await _serve(load_settings(options.config), options.config, options.may_move)
    elif options.action == "stop":
        _stop()
    else:
        terminal.say(f"The service is running on {_start(options.config).url}.")
    return 0


def _stop() -> None:
    was_running = control.stop()
    terminal.say("The service has stopped." if was_running else "The service is not running.")
    if was_running and connections.connected_clients():
        terminal.say("A connected client starts it again, and an open one may do so at once.")
    forget_unneeded_secrets()


def _start(config: str | None) -> state.Running:
    if connections.connected_clients() and not config:  # they rely on what `connect` recorded
        return control.ensure_running()
    return start_from_shell(load_settings(config), config)


def _become_the_service(settings: Settings, may_move: bool) -> tuple[Listener, locks.Lock]:
    """One process at a time does this, or a second would take the first for another program."""
    wanted_port = settings.app.service_port
    with locks.holding(state.folder() / "port.lock", _TURN_SECONDS) as is_its_turn:
        if is_its_turn and not locks.is_held(state.lock_path()):
            listener = port.take(wanted_port, may_move or bool(connections.connected_clients()))
            connection_values.bring_up_to_date(settings, listener.port)  # while a client waits
            state.ensure_token()
            if lock := state.announce(listener.port, wanted_port):
                return listener, lock
    raise GatewayError("The service is running already.")


async def _serve(settings: Settings, config: str | None, may_move: bool) -> None:
    listener, lock = _become_the_service(settings, may_move)
    access = AccessPolicy(state.ensure_token(), is_loopback_only=True)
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
        more_endpoints=[
            HttpEndpoint("POST", control.STOP_PATH, serve_stop),
            *openai_chats.endpoints(codex.OPENAI_PATH),
        ],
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
