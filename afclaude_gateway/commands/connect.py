"""`afclaude connect` and `disconnect`: points a client at the service, in its own settings."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from ..clients import (
    claude_code,
    claude_setup,
    claude_sign_in,
    client_files,
    codex,
    codex_env,
    connection_values,
    connections,
    own_command,
    policies,
)
from ..clients.connections import Change, Connection
from ..config import loader
from ..config.settings import Settings
from ..proxy.dispatcher import Dispatcher
from ..service import state
from ..state.deployments import Deployments
from ..system import processes, terminal
from ..system.log import start_logging
from . import child_gateway, setup
from .client_updates import NAMES
from .service_start import forget_unneeded_secrets, load_settings, start_from_shell

_CODEX_OVERRIDES = ("profile", "model_context_window", "model_catalog_json")


async def run(options: argparse.Namespace) -> int:
    """Connects or disconnects the client."""
    if options.command == "disconnect":
        _disconnect(options.client)
        return 0
    if loader.load(options.config, folders=[]).is_empty and terminal.is_interactive():
        await setup.run(options)
    settings = load_settings(options.config)
    if options.client == "claude-desktop":
        _print_desktop_values(settings, start_from_shell(settings, options.config).url)
    else:
        await _connect(options.client, settings, options.config)
    return 0


async def _connect(client: str, settings: Settings, config: str | None) -> None:
    path = connections.settings_file(client)
    original = connections.users_text(client, path)  # a file that cannot be read stops this here
    model = connection_values.model_to_start(client, path, settings)
    usual_port = state.usual_port(settings.app.service_port)
    planned = Connection(path, original, "", [], own_command.choose(settings), usual_port, [])
    start_logging(settings.app.home, echo=False)
    with Dispatcher(settings) as dispatcher:
        deployments = dispatcher.deployments
        await _check_client(client, planned, deployments, model)
        await child_gateway.check_model(dispatcher, model)  # which also finds out its window
    running = start_from_shell(settings, config, client, planned.command[0])
    planned = planned._replace(port=running.port)
    _tell_changes(path, connection_values.write(client, planned, deployments, model))
    if client == "codex":
        _tell_about_codex(path, original)
    else:
        mode = claude_setup.chosen_mode([claude_code.parse_settings(original or "")])
        claude_setup.warn_of_auto_mode(deployments, model, mode)
    for warning in settings.warnings:
        terminal.say(warning)
    if sys.platform != "linux":
        terminal.say(policies.NOT_CHECKED)
    terminal.say(
        f"{NAMES[client]} now uses {model} on Foundry, from {settings.file or 'the variables'}. "
        f"Restart it where it is open. To undo this:\n  afclaude disconnect {client}"
    )


async def _check_client(
    client: str, planned: Connection, deployments: Deployments, model: str
) -> None:
    """Raises GatewayError if the client would not start on the connection, or would ignore it."""
    if client == "codex":
        document = client_files.parse(planned.path, client_files.read(planned.path))
        policies.check_codex(codex.provider_to_connect(document))
        return
    policies.check_claude_code(planned.url, model, deployments.settings.roles, is_connection=True)
    values = connection_values.claude_code_values(deployments, model, planned)
    if not await claude_sign_in.check(planned.path, connections.edited_text(planned, values)):
        terminal.say("No `claude` on PATH could be asked whether it accepts these settings.")


def _tell_changes(path: Path, changes: list[Change]) -> None:
    """Values are not shown, since those that are replaced may be secrets."""
    parents = {change.key[:-1] for change in changes}
    named = {".".join(change.key): change for change in changes if change.key not in parents}
    cleared = [name for name in named if named[name].after == '""' and not named[name].before]
    added = [name for name in named if named[name].before is None and name not in cleared]
    replaced = [name for name in named if named[name].before is not None]
    lines = [f"In {path}:"]
    if added:
        lines.append(f"Added {', '.join(sorted(added))}.")
    if replaced:
        lines.append(f"Replaced {', '.join(sorted(replaced))}.")
    if cleared:
        lines.append(f"Cleared {len(cleared)} variables that would choose another provider.")
    terminal.say("\n".join(lines))


def _tell_about_codex(path: Path, original: str | None) -> None:
    terminal.say(f"In {codex_env.file_beside(path)}:\nAdded 127.0.0.1 and localhost to NO_PROXY.")
    if overrides := policies.codex_overrides():
        terminal.say(overrides)
    document = client_files.parse(path, original)
    _tell_of_earlier_chats(path, codex.provider_in(document))
    for name in _CODEX_OVERRIDES:
        if document.get((name,)) is not None:
            terminal.say(f"Your own '{name}' stays in force, and may override part of this.")


def _tell_of_earlier_chats(path: Path, earlier_provider: str) -> None:
    providers = list(dict.fromkeys([*codex.stored_providers(), earlier_provider]))
    if "openai" in providers:
        terminal.say(
            "Any earlier chats with 'openai' are kept, but none goes there while Codex is "
            "connected. To go on with a copy on Foundry:\n  codex fork ID"
        )
    others = [f"'{name}'" for name in providers if name not in ("openai", *codex.PROVIDERS)]
    if others:
        terminal.say(
            f"Any earlier chats with {' or '.join(others)} stay with that provider when you resume "
            "them. To go on with a copy on Foundry:\n  codex fork ID"
        )
    current = codex.provider_in(client_files.parse(path, client_files.read(path)))
    if any(name != current for name in providers if name in codex.PROVIDERS):
        terminal.say(
            "An earlier afclaude stored chats under two names. `codex resume` opens them all, but "
            f"`codex exec resume` only those under '{current}'. This opens any of them:\n"
            "  afclaude exec codex exec resume ID"
        )


def _print_desktop_values(settings: Settings, url: str) -> None:
    token_command = processes.shell_line([*own_command.choose(settings), "token", "--for", url])
    text = (
        "In Claude Desktop, turn on Help > Troubleshooting > Developer Mode, then open "
        "Developer > Configure Third-Party Inference, and enter:\n"
        "  Provider:     gateway\n"
        f"  Base URL:     {url}\n"
        "  Auth scheme:  bearer\n"
        f"  API key:      {state.read_token()}\n"
        f"  Models:       {', '.join(settings.chat_models)}\n"
        "Then restart it. No file was edited. The key is the local service's, and not Azure's. "
        "Desktop does not start the service, so after a reboot run `afclaude service start`, or "
        "give Desktop as its credential helper a script that runs:\n"
        f"  {token_command}"
    )
    print(terminal.wrap(text))


def _disconnect(client: str) -> None:
    path = connections.settings_file(client)
    connection = connections.disconnect(client)
    if client == "codex":
        codex_env.undo(codex_env.file_beside(connection.path if connection else path))
    forget_unneeded_secrets()
    if connection:
        terminal.say(f"Undid afclaude's changes to {connection.path}. Any later edit is kept.")
    elif connections.remove_leftovers(path):
        terminal.say(
            f"Removed afclaude's entries from {path}. Its record of that file is gone, so values "
            "that they had replaced could not be put back. Check the file."
        )
    else:
        terminal.say(f"{NAMES[client]} is not connected.")
        return
    if client == "codex":
        terminal.say("To go on with a chat that began on Foundry:\n  afclaude exec codex resume")
    if not connections.connected_clients() and state.find_running():
        terminal.say("The service is still running. To stop it:\n  afclaude service stop")
