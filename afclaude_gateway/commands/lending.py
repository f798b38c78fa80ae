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

from afclaude_dialects import limits
from afclaude_dialects.errors import UNUSABLE, Fault

from .. import programs, questions, signals, terminal, verdicts
from ..azure.tokens import tokens_for
from ..guards import Guard
from ..journal import Journal
from ..net.server import Server
from ..relay import Relay
from ..routes import Routes
from ..settings import Settings

_MOST_SUMMARY_LINES = 12
# After any other error the child starts, since its own requests may well succeed.
_STOPS_EVERY_REQUEST = (*verdicts.SHUT_OUT, "unreachable", UNUSABLE)


class Loan(NamedTuple):
    url: str
    token: str  # made for this run. The child's own children see it, so it is never the Azure token
    relay: Relay
    routes: Routes


@contextlib.asynccontextmanager
async def gateway(settings: Settings, model: str, listener: socket.socket) -> AsyncIterator[Loan]:
    journal = Journal(settings.home, echo=False)
    terminal.say(f"Using {settings.models[model][0]}, from {settings.file or 'the variables'}.")
    with listener, Relay(settings) as relay:
        await _check(relay, model)
        token = os.urandom(24).hex()
        routes = Routes(relay, Guard(token, local=True))
        server = Server(routes)
        await server.start(listener)
        try:
            yield Loan(f"http://127.0.0.1:{listener.getsockname()[1]}", token, relay, routes)
        finally:
            await server.stop(0)
    with contextlib.suppress(OSError):  # the terminal may be gone
        _sum_up(journal, relay)


async def _check(relay: Relay, model: str) -> None:
    """A deployment that served last time needs only a token and a connection, and those are fetched side by side."""
    target = relay.settings.models[model][0]
    route = relay.route_of(target)
    jobs = tokens_for(target.sign_in).get(), relay.client.warm(target.endpoint.origin_for(route or "chat"))
    token, connection = await asyncio.gather(*jobs, return_exceptions=True)
    if isinstance(token, BaseException):
        raise token
    if connection is None and route and relay.known(target).proven:
        return
    try:
        await asyncio.wait_for(questions.greet(relay, model), limits.SENDER_SECONDS)
    except asyncio.TimeoutError:
        terminal.say(f"{target} is slow to answer. Starting anyway.")
    except Fault as fault:
        if fault.code in _STOPS_EVERY_REQUEST:
            raise
        terminal.say(f"{fault} Starting anyway.")


def option_value(arguments: list[str], *names: str) -> str:
    """The last value that the child's own arguments give to an option."""
    value, arguments = "", arguments[: arguments.index("--")] if "--" in arguments else arguments
    for argument, following in zip(arguments, [*arguments[1:], ""]):
        name, equals, rest = argument.partition("=")
        if name in names:
            value = rest if equals else following
    return value


def past_proxies(*environments: Mapping[str, object]) -> dict[str, str]:
    """Without this, clients send loopback requests to the company's proxy, in clear and with the token."""
    listed = [str(value) for environment in environments for name, value in environment.items() if name.lower() == "no_proxy"]
    hosts = [host.strip() for host in ",".join([*listed, "127.0.0.1,localhost"]).split(",") if host.strip()]
    return dict.fromkeys(
        ["NO_PROXY"] if programs.WINDOWS else ["NO_PROXY", "no_proxy"], "*" if "*" in hosts else ",".join(dict.fromkeys(hosts))
    )


async def run_child(command: list[str] | str, environment: Mapping[str, str], loan: Loan) -> int:
    """Ctrl+C reaches the child through the terminal that both share. A request to end is passed on."""
    arrivals: asyncio.Queue[int] = asyncio.Queue()
    with (
        signals.handled(lambda _: None, "SIGINT", "SIGQUIT", "SIGBREAK"),
        signals.handled(arrivals.put_nowait, "SIGTERM", "SIGHUP"),
    ):
        child = await programs.start(command, capture=False, env=environment)

        async def pass_on() -> None:
            while True:
                child.transport.send_signal(signal.Signals(await arrivals.get()))

        passing = asyncio.ensure_future(pass_on())
        with contextlib.closing(child.transport):
            await child.exited.wait()
        passing.cancel()
    code = child.transport.get_returncode() or 0
    if code > 0 and not loan.routes.requests:
        logging.warning(
            "No request reached the gateway. If one should have, `afclaude doctor` looks for settings that divert it."
        )
    return code if code >= 0 else 128 - code


def _sum_up(journal: Journal, relay: Relay) -> None:
    events = journal.tally.most_common()
    for message, times in events[:_MOST_SUMMARY_LINES]:
        terminal.say(message + f" ({times} times)" * (times > 1))
    if len(events) > _MOST_SUMMARY_LINES:
        terminal.say(f"There is more in {journal.path}.")
    ledger, usage = relay.ledger, relay.ledger.usage
    tokens = (
        f"{terminal.amount(usage.input)} tokens in ({terminal.amount(usage.cached)} cached), {terminal.amount(usage.output)} out"
    )
    terminal.say(f"{terminal.counted(ledger.requests, 'request')}, {tokens}{f', cost {ledger.cost:.2f}' if ledger.cost else ''}.")
