"""`afclaude mcp install` and `uninstall`: one entry in Claude Code's or Claude Desktop's file."""

from __future__ import annotations

import argparse
import json
import os
import sys
from pathlib import Path

from afclaude_translation.errors import GatewayError
from afclaude_translation.jsonutil import JSON

from ..clients.claude_code import as_object
from ..config import loader, sources, tree, variables
from ..config.settings import Settings, not_configured_error
from ..system import files, invocation, secrets, terminal

_SERVER_NAME = "afclaude"
_APP_NAMES = {"claude-code": "Claude Code", "claude-desktop": "Claude Desktop"}


async def run(options: argparse.Namespace) -> int:
    """Registers or removes the server, and keeps the rest of the app's file."""
    if options.action == "install":
        _install(options.client, options.config)
    else:
        _uninstall(options.client)
    return 0


def _install(client: str, config: str | None) -> None:
    settings = loader.load(config)
    path = _file_of(client)
    document = _read(path)
    servers = document.setdefault("mcpServers", {})
    entry = as_object(servers.get(_SERVER_NAME))
    if client == "claude-code":
        entry["type"] = "stdio"
    entry["command"] = sys.executable
    entry["args"] = [str(invocation.own_path()), *_config_option(settings, client, config), "mcp"]
    earlier = as_object(entry.get("env"))
    users_own = {name: value for name, value in earlier.items() if not _is_replaced(name)}
    entry["env"] = users_own | _variables_to_save(settings)
    servers[_SERVER_NAME] = entry
    _write(path, document)
    terminal.say(f"Registered in {path}. Restart {_APP_NAMES[client]} to use ask_foundry.")
    if not settings.models:
        terminal.say(not_configured_error())


def _uninstall(client: str) -> None:
    path = _file_of(client)
    document = _read(path)
    if document.get("mcpServers", {}).pop(_SERVER_NAME, None) is None:
        terminal.say(f"afclaude is not registered in {path}.")
        return
    _write(path, document)
    (files.home_folder() / f"{client}.json").unlink(missing_ok=True)
    terminal.say(f"Removed from {path}. Restart {_APP_NAMES[client]}.")


def _config_option(settings: Settings, client: str, config: str | None) -> list[str]:
    if settings.file and settings.file_was_found:
        # A copy, since `--config` would trust whatever the repository puts there later.
        copy = files.home_folder() / f"{client}.json"
        _write(copy, sources.read_sections(settings.file)["foundry"].to_json())
        return ["--config", str(copy)]
    return ["--config", str(settings.file)] if config else []


def _is_replaced(name: str) -> bool:
    """Earlier settings give way to those in force, except a key, which only the user puts there."""
    return tree.path_of(name) is not None and not name.lower().endswith("apikey")


def _variables_to_save(settings: Settings) -> dict[str, str]:
    """Desktop apps pass on almost no variables."""
    saved = {}
    for name, value in variables.in_force(settings).items():
        if variables.has_proxy_password(name, value) or secrets.holds_api_key(value):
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


def _read(path: Path) -> JSON:
    hint = "It was left as it is. Correct it, then run this again."
    try:
        data = path.read_bytes() if path.exists() else b""
        document = json.loads(data) if data.strip() else {}
    except (OSError, ValueError, RecursionError) as error:
        raise GatewayError(f"Cannot read {path}: {error}.", hint) from None
    if not isinstance(document, dict) or not isinstance(document.get("mcpServers", {}), dict):
        raise GatewayError(f"{path}, or its 'mcpServers', is not a JSON object.", hint)
    return document


def _write(path: Path, document: JSON) -> None:
    text = json.dumps(document, indent=2, ensure_ascii=False) + "\n"
    try:
        files.replace(path, text.encode(errors="backslashreplace"), durable=True)
    except OSError as error:
        raise GatewayError(f"Cannot write {path}: {error.strerror}.", "It is unchanged.") from None
