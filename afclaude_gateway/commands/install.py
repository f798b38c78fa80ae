"""`afclaude mcp install` and `uninstall`: one entry in Claude Code's or Claude Desktop's file."""

from __future__ import annotations

import argparse
import json
import os
from pathlib import Path

from afclaude_translation.errors import GatewayError

from ..clients import client_files, own_command
from ..clients.claude_code import as_object
from ..config import loader, sources, tree, variables
from ..config.json_document import JsonDocument
from ..config.settings import Settings
from ..system import files, invocation, secrets, terminal

_SERVERS = ("mcpServers",)
_ENTRY = (*_SERVERS, "afclaude")
_STORE_PYTHON = "PythonSoftwareFoundation."  # the start of its private folder's name
_APP_NAMES = {"claude-code": "Claude Code", "claude-desktop": "Claude Desktop"}


async def run(options: argparse.Namespace) -> int:
    """Registers or removes the server, and keeps the rest of the app's file."""
    if options.action == "install":
        _install(options.client, options.config)
    else:
        _uninstall(options.client)
    return 0


def _install(client: str, config: str | None) -> None:
    settings = loader.load(config, folders=[])  # the entry serves every project
    path = _file_of(client)
    document = _open(path)
    entry = as_object(json.loads(tree.blank_out_comments(document.get(_ENTRY) or "{}")))
    if client == "claude-code":
        entry["type"] = "stdio"
    entry["command"] = own_command.choose(settings)[0]
    named = ["--config", str(settings.file)] if config else []
    entry["args"] = [str(invocation.own_path()), *named, "mcp"]
    earlier = as_object(entry.get("env"))
    users_own = {name: value for name, value in earlier.items() if not _is_replaced(name)}
    entry["env"] = users_own | _variables_to_save(settings)
    document.set(_ENTRY, json.dumps(entry, indent=2).replace("\n", "\n    "))
    client_files.write(path, document.text)
    _check_is_visible(path, client)
    terminal.say(f"Registered in {path}. Restart {_APP_NAMES[client]} to use ask_foundry.")
    files.delete(files.home_folder() / sources.PROJECT_COPIES[client])
    try:
        settings.check_usable()
    except GatewayError as error:
        terminal.say(error)


def _check_is_visible(path: Path, client: str) -> None:
    real_path = files.as_others_see(path)
    if any(part.startswith(_STORE_PYTHON) for part in real_path.parts):
        raise GatewayError(
            f"Python from the Microsoft Store has put the file in {real_path.parent}, "
            f"where {_APP_NAMES[client]} does not see it.",
            f"In File Explorer, move {path.name} from there to {path.parent}.",
        )


def _uninstall(client: str) -> None:
    path = _file_of(client)
    document = _open(path)
    if document.get(_ENTRY) is None:
        terminal.say(f"afclaude is not registered in {path}.")
        return
    document.remove(_ENTRY)
    client_files.write(path, document.text)
    files.delete(files.home_folder() / sources.PROJECT_COPIES[client])
    terminal.say(f"Removed from {path}. Restart {_APP_NAMES[client]}.")


def _is_replaced(name: str) -> bool:
    """Earlier settings give way to those in force, except a secret, which only the user adds."""
    return tree.path_of(name) is not None and not secrets.is_secret(name, "")


def _variables_to_save(settings: Settings) -> dict[str, str]:
    """Desktop apps pass on almost no variables."""
    saved = {}
    for name, value in variables.in_force(settings).items():
        if variables.has_proxy_password(name, value) or secrets.is_secret(name, value):
            terminal.say(
                f"{name} holds a password or a key, and was not saved. "
                "If the app needs it, add it to the entry's `env`."
            )
        else:
            saved[name] = value
    is_usual_home = settings.app.home == files.default_home_folder({})
    if not is_usual_home and not files.get_variable("AFClaude__Home", saved):
        saved["AFClaude__Home"] = str(settings.app.home)
    return saved


def _file_of(client: str) -> Path:
    if client == "claude-code":
        return Path(os.environ.get("CLAUDE_CONFIG_DIR") or os.path.expanduser("~"), ".claude.json")
    folders = [files.application_data() / "Claude"]
    if "LOCALAPPDATA" in os.environ:  # the Microsoft Store's edition reads a redirected APPDATA
        packages = Path(os.environ["LOCALAPPDATA"], "Packages")
        folders = [*packages.glob("Claude_*/LocalCache/Roaming/Claude"), *folders]
    return folders[0] / "claude_desktop_config.json"


def _open(path: Path) -> JsonDocument:
    """Returns the app's file, with an object for its servers."""
    with client_files.reporting(path):
        document = JsonDocument(client_files.read(path) or "")
        servers = document.get(_SERVERS)
        if servers is None:
            document.set(_SERVERS, "{}")
        elif not servers.startswith("{"):
            raise ValueError("its 'mcpServers' is not a JSON object")
    return document
