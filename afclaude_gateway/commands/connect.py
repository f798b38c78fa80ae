"""`afclaude connect` and `disconnect`: points a client at the service, in its own settings."""

from __future__ import annotations

import argparse
import json
import os
from pathlib import Path

from afclaude_translation import catalog
from afclaude_translation.jsonutil import Output

from ..clients import claude_code, client_files, codex, connections, no_proxy
from ..clients.claude_code import as_object
from ..clients.connections import Change, Connection, Key
from ..config import loader, tree
from ..config.settings import Settings
from ..proxy import web_search
from ..proxy.deployments import Deployments
from ..proxy.dispatcher import Dispatcher
from ..service import state
from ..system import invocation, processes, terminal
from ..system.log import start_logging
from . import child_gateway, setup
from .service_start import load_settings, start_from_shell

_NAMES = {"claude-code": "Claude Code", "codex": "Codex"}
_SETTINGS_WITH_USERS_KEYS = ("env", "permissions", "modelOverrides")
_CODEX_OVERRIDES = ("profile", "model_context_window", "model_catalog_json")


async def run(options: argparse.Namespace) -> int:
    """Connects or disconnects the client."""
    if options.command == "disconnect":
        _disconnect(options.client)
        return 0
    if not loader.load(options.config, search_project=False).models and terminal.is_interactive():
        await setup.run(options)
    settings = load_settings(options.config)
    if options.client == "claude-desktop":
        start_from_shell(settings, options.config)
        _print_desktop_values(settings)
    else:
        await _connect(options.client, settings, options.config)
    return 0


async def _connect(client: str, settings: Settings, config: str | None) -> None:
    path = codex.settings_file() if client == "codex" else claude_code.user_files()[0]
    path = Path(os.path.abspath(path))
    connections.users_text(client, path)  # a file that cannot be read stops this before it begins
    model = settings.roles["Default"]
    start_logging(settings.app.home, echo=False)
    with Dispatcher(settings) as dispatcher:
        await child_gateway.check_model(dispatcher, model)  # which also finds out its window
    running = start_from_shell(settings, config, client)
    url = f"http://127.0.0.1:{running.port}"

    original = connections.users_text(client, path)
    if client == "codex":
        values = codex.connection_values(url, model)
    else:
        values = _claude_code_values(dispatcher.deployments, url, original)
    planned = Connection(
        path=path,
        original=original,
        written_hash="",
        changes=[],
        command=invocation.own_command(),
        port=settings.app.service_port,
        models=list(settings.models),
    )
    _tell_changes(path, connections.connect(client, planned, values))
    if client == "codex":
        _warn_about_codex(path, original)
        _warn_about_bing(dispatcher.deployments)
    else:
        claude_code.warn_of_managed_settings()
    for warning in settings.warnings:
        terminal.say(warning)
    terminal.say(claude_code.NOT_CHECKED)
    terminal.say(
        f"{_NAMES[client]} now uses {model} on Foundry, from {settings.file or 'the variables'}. "
        f"Restart it where it is open. To undo this:\n  afclaude disconnect {client}"
    )


def _claude_code_values(deployments: Deployments, url: str, original: str | None) -> dict[Key, str]:
    text = tree.blank_out_comments((original or "").lstrip("\ufeff"))
    users = json.loads(text.strip() or "{}")
    model = deployments.settings.roles["Default"]
    environment = {"ANTHROPIC_BASE_URL": url, **claude_code.model_variables(deployments, model)}
    environment["ANTHROPIC_AUTH_TOKEN"] = ""  # or one from the shell would beat the helper
    environment |= no_proxy.variables(os.environ, as_object(users.get("env")))
    wanted: Output = {
        "apiKeyHelper": processes.shell_line([*invocation.own_command(), "token"]),
        "env": environment,
        **claude_code.picker_settings(deployments),
        **claude_code.optional_settings(deployments, model, [users]),
    }
    values: dict[Key, str] = {}
    for name, value in wanted.items():
        if name in _SETTINGS_WITH_USERS_KEYS:
            for inner_name, inner_value in as_object(value).items():
                values[name, inner_name] = json.dumps(inner_value)
        else:
            values[(name,)] = json.dumps(value)
    return values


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
    for name in _CODEX_OVERRIDES:
        if document.get((name,)) is not None:
            terminal.say(f"Your own '{name}' stays in force, and may override part of this.")
    if no_proxy.is_missing(os.environ):
        terminal.say("Add 127.0.0.1 to NO_PROXY, or Codex will send its requests to your proxy.")


def _warn_about_bing(deployments: Deployments) -> None:
    """Codex offers its search in every request, and has no status line to warn in."""
    narrow = [
        name
        for name, (first, *_) in deployments.settings.models.items()
        if first.place.is_narrow and catalog.is_gpt(deployments.model_of(first))
    ]
    if narrow:
        warning = web_search.bing_warning(" or ".join(narrow))
        terminal.say(f'{warning} In the same file, web_search = "disabled" prevents that.')


def _print_desktop_values(settings: Settings) -> None:
    token_command = processes.shell_line([*invocation.own_command(), "token"])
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
    connection = connections.disconnect(client)
    if connection is None:
        terminal.say(f"{_NAMES[client]} is not connected.")
        return
    terminal.say(f"Undid afclaude's changes to {connection.path}. Any later edit of yours is kept.")
    if not connections.connected_clients() and state.find_running():
        terminal.say("The service is still running. To stop it:\n  afclaude service stop")
