"""What `launch` and `exec` share: a private gateway that lives as long as one child program."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import os
import signal
import socket
from collections.abc import AsyncIterator, Mapping
from typing import NamedTuple

from afclaude_translation.errors import BAD_UPSTREAM, GatewayError

from ..azure.tokens import credential_for
from ..config.settings import Settings
from ..net.failures import UNREACHABLE
from ..net.server import Server
from ..proxy import error_hints, internal_requests
from ..proxy.deployments import Deployments
from ..proxy.dispatcher import Dispatcher
from ..server.access import AccessPolicy
from ..server.routes import Router
from ..storage.usage_log import UsageLog
from ..system import processes, signals, terminal
from ..system.log import LogHandler, start_logging

_CHECK_SECONDS = 30
_MAX_SUMMARY_LINES = 12


class ChildGateway(NamedTuple):
    """A running gateway for one child program."""

    url: str
    token: str  # made for this run; the child's own children see it, so it is never Azure's
    router: Router

    @property
    def deployments(self) -> Deployments:
        return self.router.dispatcher.deployments


@contextlib.asynccontextmanager
async def start(
    settings: Settings, model: str, listener: socket.socket
) -> AsyncIterator[ChildGateway]:
    """Checks the model and serves on the socket. Afterwards it prints a summary."""
    log = start_logging(settings.app.home, echo=False)  # the child owns the terminal
    terminal.say(f"Using {settings.models[model][0]}, from {settings.file or 'the variables'}.")
    with listener, Dispatcher(settings) as dispatcher:
        await _check_model(dispatcher, model)
        token = os.urandom(24).hex()
        router = Router(dispatcher, AccessPolicy(token, is_loopback_only=True))
        server = Server(router)
        await server.start(listener)
        try:
            yield ChildGateway(f"http://127.0.0.1:{listener.getsockname()[1]}", token, router)
        finally:
            await server.stop(0)
    with contextlib.suppress(OSError):  # the terminal may be gone
        _print_summary(log, dispatcher.usage_log)


async def _check_model(dispatcher: Dispatcher, model: str) -> None:
    """Raises an error that every request would meet. After any other, the child starts anyway."""
    if await _is_ready(dispatcher, model):
        return
    try:
        check = internal_requests.check_deployment(dispatcher, model)
        await asyncio.wait_for(check, _CHECK_SECONDS)
    except asyncio.TimeoutError:
        terminal.say(f"{dispatcher.settings.models[model][0]} is slow to answer. Starting anyway.")
    except GatewayError as error:
        if error_hints.denies_access(error) or error.code in (UNREACHABLE, BAD_UPSTREAM):
            raise
        terminal.say(f"{error} Starting anyway.")


async def _is_ready(dispatcher: Dispatcher, model: str) -> bool:
    """A deployment that served last time needs only a token and a connection."""
    deployments = dispatcher.deployments
    target = dispatcher.settings.models[model][0]
    token, connection_error = await asyncio.gather(
        credential_for(target.sign_in, target.endpoint.identity).get(),
        dispatcher.client.preconnect(deployments.origin_of(target)),
        return_exceptions=True,
    )
    if isinstance(token, BaseException):
        raise token
    if connection_error or deployments.needs_probe(target):
        return False
    return deployments.capabilities_of(target).is_accessible


def option_value(arguments: list[str], *names: str) -> str:
    """Returns the last value that the child's own arguments give to an option, or ""."""
    if "--" in arguments:
        arguments = arguments[: arguments.index("--")]
    value = ""
    for argument, following in zip(arguments, [*arguments[1:], ""]):
        name, equals, attached = argument.partition("=")
        if name in names:
            value = attached if equals else following
    return value


def no_proxy_variables(*environments: Mapping[str, object]) -> dict[str, str]:
    """Returns NO_PROXY with loopback added to the hosts that the environments list.

    Without it, clients send loopback requests to the company's proxy, in clear and with the token.
    """
    hosts = []
    for environment in environments:
        for name, value in environment.items():
            if name.lower() == "no_proxy":
                hosts += [host.strip() for host in str(value).split(",") if host.strip()]
    hosts += ["127.0.0.1", "localhost"]
    combined = "*" if "*" in hosts else ",".join(dict.fromkeys(hosts))
    names = ["NO_PROXY"] if processes.WINDOWS else ["NO_PROXY", "no_proxy"]
    return dict.fromkeys(names, combined)


async def run_child(
    command: processes.Command, environment: Mapping[str, str], gateway: ChildGateway
) -> int:
    """Runs the child to its end, and returns its exit code as a shell would."""
    stop_signals: asyncio.Queue[int] = asyncio.Queue()
    with (
        # Ctrl+C reaches the child through the terminal that both share.
        signals.handled(lambda _: None, "SIGINT", "SIGQUIT", "SIGBREAK"),
        signals.handled(stop_signals.put_nowait, "SIGTERM", "SIGHUP"),
    ):
        child = await processes.start_in_terminal(command, environment)
        forwarding = asyncio.ensure_future(_forward_signals(stop_signals, child))
        with contextlib.closing(child.transport):
            await child.exited.wait()
        forwarding.cancel()
    code = child.transport.get_returncode() or 0
    if code > 0 and not gateway.router.model_requests:
        logging.warning(
            "No request reached the gateway. If one should have, "
            "`afclaude doctor` looks for settings that send it elsewhere."
        )
    return code if code >= 0 else 128 - code


async def _forward_signals(stop_signals: asyncio.Queue[int], child: processes.Process) -> None:
    while True:
        child.transport.send_signal(signal.Signals(await stop_signals.get()))


def _print_summary(log: LogHandler, usage_log: UsageLog) -> None:
    for message, count in log.counts.most_common(_MAX_SUMMARY_LINES):
        terminal.say(message if count == 1 else f"{message} ({count} times)")
    if len(log.counts) > _MAX_SUMMARY_LINES:
        terminal.say(f"There is more in {log.path}.")
    usage = usage_log.usage
    summary = (
        f"{terminal.pluralize(usage_log.requests, 'request')}, "
        f"{terminal.abbreviate(usage.input)} tokens in "
        f"({terminal.abbreviate(usage.cached)} cached), {terminal.abbreviate(usage.output)} out"
    )
    if usage_log.cost:
        summary += f", cost {usage_log.cost:.2f}"
    terminal.say(f"{summary}.")
