"""`afclaude connect` and `disconnect`: points a client at the service, in its own settings."""

from __future__ import annotations

import argparse
import os
from pathlib import Path

from ..clients import (
    claude_code,
    claude_setup,
    client_files,
    codex,
    connection_values,
    connections,
    no_proxy,
    own_command,
)
from ..clients.connections import Change, Connection
from ..config import loader
from ..config.settings import Settings
from ..proxy.dispatcher import Dispatcher
from ..service import state
from ..system import processes, terminal
from ..system.log import start_logging
from . import child_gateway, setup
from .client_updates import NAMES
from .service_start import load_settings, start_from_shell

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
        start_from_shell(settings, options.config)
        _print_desktop_values(settings)
    else:
        await _connect(options.client, settings, options.config)
    return 0


async def _connect(client: str, settings: Settings, config: str | None) -> None:
    path = connections.settings_file(client)
    original = connections.users_text(client, path)  # a file that cannot be read stops this here
    model = connection_values.model_to_start(client, path, settings)
    start_logging(settings.app.home, echo=False)
    with Dispatcher(settings) as dispatcher:
        await child_gateway.check_model(dispatcher, model)  # which also finds out its window
    command = own_command.choose(settings)
    port = start_from_shell(settings, config, client, command[0]).port
    planned = Connection(path, original, "", [], command, port, [])
    _tell_changes(path, connection_values.write(client, planned, dispatcher.deployments, model))
    if client == "codex":
        _warn_about_codex(path, original)
    else:
        claude_code.warn_of_managed_settings()
        mode = claude_setup.chosen_mode([claude_code.parse_settings(original or "")])
        claude_setup.warn_of_auto_mode(dispatcher.deployments, model, mode)
    for warning in settings.warnings:
        terminal.say(warning)
    terminal.say(claude_code.NOT_CHECKED)
    terminal.say(
        f"{NAMES[client]} now uses {model} on Foundry, from {settings.file or 'the variables'}. "
        f"Restart it where it is open. To undo this:\n  afclaude disconnect {client}"
    )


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


def _warn_about_codex(path: Path, original: str | None) -> None:
    if conflict := codex.managed_conflict():
        terminal.say(conflict)
    document = client_files.parse(path, original)
    _tell_of_earlier_chats(path, codex.provider_in(document))
    for name in _CODEX_OVERRIDES:
        if document.get((name,)) is not None:
            terminal.say(f"Your own '{name}' stays in force, and may override part of this.")
    if no_proxy.is_missing(os.environ):
        terminal.say("Add 127.0.0.1 to NO_PROXY, or Codex will send its requests to your proxy.")


def _tell_of_earlier_chats(path: Path, earlier_provider: str) -> None:
    providers = list(dict.fromkeys([*codex.stored_providers(), earlier_provider]))
    others = [f"'{name}'" for name in providers if name not in codex.PROVIDERS]
    if others:
        terminal.say(
            f"Any earlier chats with {' or '.join(others)} are kept. One that you resume, by its "
            "id, from the list or with --last, still goes there and not to Foundry, and "
            "`codex exec resume` does not open it. To go on with a copy on Foundry:\n"
            "  codex fork ID"
        )
    current = codex.provider_in(client_files.parse(path, client_files.read(path)))
    if any(name != current for name in providers if name in codex.PROVIDERS):
        terminal.say(
            "An earlier afclaude stored chats under two names. `codex resume` opens them all, but "
            f"`codex exec resume` only those under '{current}'. This opens any of them:\n"
            "  afclaude exec codex exec resume ID"
        )


def _print_desktop_values(settings: Settings) -> None:
    token_command = processes.shell_line([*own_command.choose(settings), "token"])
    text = (
        "In Claude Desktop, turn on Help > Troubleshooting > Developer Mode, then open "
        "Developer > Configure Third-Party Inference, and enter:\n"
        "  Provider:     gateway\n"
        f"  Base URL:     http://127.0.0.1:{settings.app.service_port}\n"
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
    if connection := connections.disconnect(client):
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
