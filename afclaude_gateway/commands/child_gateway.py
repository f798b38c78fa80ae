"""What `launch` and `exec` share: a private gateway that lives as long as one child program."""

from __future__ import annotations

import argparse
import asyncio
import contextlib
import re
import signal
import sys
from collections import Counter
from collections.abc import AsyncIterator, Mapping
from pathlib import Path

from afclaude_translation.errors import BAD_UPSTREAM, GatewayError
from afclaude_translation.jsonutil import without

from ..azure.tokens import credential_for
from ..config import loader
from ..config.settings import Settings
from ..money.accounting import Accounting
from ..net.failures import UNREACHABLE
from ..net.server import Listener
from ..proxy import internal_requests
from ..proxy.dispatcher import Dispatcher
from ..recovery import retry_policy
from ..server import redirect
from ..server.access import AccessPolicy
from ..server.gateway import Gateway
from ..sessions import session_files
from ..system import files, invocation, processes, repository, secrets, signals, terminal
from ..system.log import LogHandler, start_logging

_CHECK_SECONDS = 30
_MAX_SUMMARY_LINES = 12
_NOT_USED = (
    "No request reached the gateway, so the program did not use Foundry through it. If it gave an "
    "answer, that came from elsewhere. Some programs must be given the address in their own "
    "settings: see docs/openai-clients.md."
)
_BETA = re.compile(r"^For .*, left out the beta flag '[^']*'\.$")


@contextlib.asynccontextmanager
async def start(
    options: argparse.Namespace, settings: Settings, model: str, listener: Listener, command: str
) -> AsyncIterator[Gateway]:
    """Checks the model and serves on the socket. Afterwards it prints a summary."""
    log = start_logging(settings.app.home, echo=False)  # the child owns the terminal
    usual_roles = settings.roles
    settings = _for_work_on(model, settings)
    taken = [role for role, holder in settings.roles.items() if holder != usual_roles[role]]
    # The child's own children see the token, so it is made for this run and is never Azure's.
    access = AccessPolicy(redirect.new_child_token(listener.url), is_loopback_only=True)
    project = repository.name_of(Path.cwd())
    gateway = Gateway(
        settings,
        access,
        listener,
        command,
        project=project,
        reload=lambda: _for_work_on(model, loader.load(options.config)),
    )
    async with gateway:
        dispatcher = gateway.dispatcher
        target = settings.models[model][0]
        host = dispatcher.deployments.origin_of(target)
        terminal.say(
            f"Using {target.deployment} on {host}, from {settings.file or 'the variables'}."
        )
        if taken:
            terminal.say(f"To keep the work in its place, it takes the roles {', '.join(taken)}.")
        for warning in settings.warnings:
            terminal.say(warning)
        await check_model(dispatcher, model)
        if dispatcher.deployments.origin_of(target) != host:  # known only now
            terminal.say(f"It answers on {dispatcher.deployments.origin_of(target)}.")
        yield gateway
    for warning in settings.warnings:  # they were told at the start
        log.forget(warning)
    with contextlib.suppress(OSError):  # the terminal may be gone
        _print_warnings(log, dispatcher.accounting)
        if gateway.router.model_requests:
            _print_totals(dispatcher.accounting)
        else:  # the books have only afclaude's own probes
            terminal.say(_NOT_USED)


def _for_work_on(model: str, settings: Settings) -> Settings:
    """An edit of the settings may have removed the model."""
    if model not in settings.models:
        return settings
    return settings._replace(roles=settings.roles_for(model))


def stored_model(settings: Settings, session_id: str) -> str:
    """Returns the model of a conversation that is to go on, if its place depends on that."""
    model = session_files.read(files.home_folder(), session_id)["placed"]["model"]
    return model if settings.has_several_places and model in settings.chat_models else ""


async def check_model(dispatcher: Dispatcher, model: str) -> None:
    """Raises an error that every request would meet. After any other, the child starts anyway."""
    if await _is_ready(dispatcher, model):
        return
    try:
        check = internal_requests.check_deployment(dispatcher, model)
        await asyncio.wait_for(check, _CHECK_SECONDS)
    except asyncio.TimeoutError:
        terminal.say(f"{dispatcher.settings.models[model][0]} is slow to answer. Starting anyway.")
    except GatewayError as error:
        is_denied = error.blocks_target and not retry_policy.is_unexplained(error)
        if is_denied or error.code in (UNREACHABLE, BAD_UPSTREAM):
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


def environment_with(variables: Mapping[str, str]) -> dict[str, str]:
    """Returns the child's environment. A variable that is given as empty is removed."""
    inherited = without(secrets.environment_for_child(), *variables)
    return inherited | {name: value for name, value in variables.items() if value}


def tell_how_to_resume(words: list[str]) -> None:
    """The client's own hint would resume without the gateway, so ours must come last."""
    if not sys.stdout.isatty():
        return
    line = processes.shell_line(["afclaude", *words])
    with contextlib.suppress(OSError):
        terminal.say(f"To continue this session on Foundry, run:\n  {line}")


async def run_child(
    command: processes.Command, environment: Mapping[str, str], gateway: Gateway
) -> int:
    """Runs the child to its end, and returns its exit code as a shell would."""
    stop_signals: asyncio.Queue[int] = asyncio.Queue()
    with (
        # Ctrl+C reaches the child through the terminal that both share.
        signals.handled(lambda _: None, "SIGINT", "SIGQUIT", "SIGBREAK"),
        signals.handled(stop_signals.put_nowait, "SIGTERM", "SIGHUP"),
    ):
        environment = {**environment, invocation.CHILD_VARIABLE: gateway.token}
        child = await processes.start_in_terminal(command, environment)
        forwarding = asyncio.ensure_future(_forward_signals(stop_signals, child))
        with contextlib.closing(child.transport):
            await child.exited.wait()
        forwarding.cancel()
    code = child.transport.get_returncode() or 0
    return code if code >= 0 else 128 - code


async def _forward_signals(stop_signals: asyncio.Queue[int], child: processes.Process) -> None:
    while True:
        child.transport.send_signal(signal.Signals(await stop_signals.get()))


def _print_warnings(log: LogHandler, accounting: Accounting) -> None:
    log.forget(accounting.describe_loss())  # it comes last, however many other messages there are
    # Dropped beta flags are routine, and `status` and the log have them.
    counts = Counter({text: count for text, count in log.counts.items() if not _BETA.search(text)})
    for message, count in counts.most_common(_MAX_SUMMARY_LINES):
        terminal.say(message if count == 1 else f"{message} ({count} times)")
    if len(counts) > _MAX_SUMMARY_LINES:
        terminal.say(f"There is more in {log.path}.")


def _print_totals(accounting: Accounting) -> None:
    totals = accounting.totals
    if totals is None:
        return
    summary = (
        f"{terminal.pluralize(totals.requests, 'request')}, "
        f"{terminal.abbreviate(totals.input)} tokens in "
        f"({terminal.abbreviate(totals.cached)} cached), {terminal.abbreviate(totals.output)} out."
    )
    terminal.say(f"{summary} {accounting.cost.in_sentences()}".rstrip())
    if loss := accounting.describe_loss():
        terminal.say(loss)
