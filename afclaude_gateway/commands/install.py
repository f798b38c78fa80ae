"""`afclaude mcp install`: registers the server with Claude Code or Claude Desktop, and keeps the rest of their file."""

from __future__ import annotations

import argparse
import json
import os
import sys
from pathlib import Path

from afclaude_dialects.data import JSON
from afclaude_dialects.errors import Fault

from .. import config_tree, home, programs, settings, terminal
from ..azure import az
from ..claude_code import as_object
from ..net import trust
from ..settings import Settings

_NOT_FOR_MCP = ("afclaude__mode", "afclaude__http__token", "afclaude__launch__port")
_NETWORK = ("https_proxy", "all_proxy", "no_proxy", "azure_config_dir", *map(str.lower, trust.VARIABLES))
_PATHS = ("__home", "__root", "__tracedir", "__azpath", "azure_config_dir", *map(str.lower, trust.VARIABLES))


async def run(options: argparse.Namespace) -> int:
    loaded, path = settings.load(options.config), _file_of(options.client)
    document = _read(path)
    file = loaded.file if options.config else None
    if loaded.file and loaded.file_was_found:  # a copy, since `--config` would trust whatever the repository puts there later
        file, found = loaded.home / f"{options.client}.json", settings.sections(loaded.file, config_tree.read_text(loaded.file))
        _write(file, config_tree.plain(found["foundry"]))
    entry = as_object(document.setdefault("mcpServers", {}).get("afclaude"))
    theirs = {name: value for name, value in as_object(entry.get("env")).items() if not config_tree.path_of(name)}
    entry |= {"type": "stdio"} if options.client == "claude-code" else {}
    entry |= {"command": sys.executable, "args": [_own_path(), *(["--config", str(file)] if file else []), "mcp"]}
    document["mcpServers"]["afclaude"] = entry | {"env": theirs | _environment(loaded)}
    _write(path, document)
    terminal.say(f"Registered in {path}. Restart {options.client.replace('-', ' ').title()} to use ask_foundry.")
    if not loaded.models:
        terminal.say(settings.not_configured())
    return 0


def _file_of(client: str) -> Path:
    if client == "claude-code":
        return Path(os.environ.get("CLAUDE_CONFIG_DIR") or os.path.expanduser("~"), ".claude.json")
    # The Microsoft Store's edition reads a redirected copy of APPDATA.
    packaged = (
        Path(os.environ["LOCALAPPDATA"]).glob("Packages/Claude_*/LocalCache/Roaming/Claude")
        if "LOCALAPPDATA" in os.environ
        else iter(())
    )
    return next(packaged, home.application_data() / "Claude") / "claude_desktop_config.json"


def _read(path: Path) -> JSON:
    cure = "It was left as it is. Mend it, then run this again."
    try:
        data = path.read_bytes() if path.exists() else b""
        document = json.loads(data) if data.strip() else {}
    except (OSError, ValueError, RecursionError) as error:
        raise Fault(f"Cannot read {path}: {error}.", cure) from None
    if not isinstance(document, dict) or not isinstance(document.get("mcpServers", {}), dict):
        raise Fault(f"{path}, or its 'mcpServers', is not a JSON object.", cure)
    return document


def _write(path: Path, document: JSON) -> None:
    try:
        home.replace(
            path, json.dumps(document, indent=2, ensure_ascii=False).encode(errors="backslashreplace") + b"\n", durable=True
        )
    except OSError as error:
        raise Fault(f"Cannot write {path}: {error.strerror}.", "It was left as it was.") from None


def _own_path() -> str:
    """By path and not by `-m`, which would let a project's own modules shadow ours."""
    root = Path(os.path.abspath(__file__)).parents[2]
    return str(root if root.is_file() else root / "afclaude.py")


def _environment(loaded: Settings) -> dict[str, str]:
    """Desktop apps pass on almost no variables."""
    kept = {}
    for name, value in os.environ.items():
        if name.lower().endswith("_proxy") and name.lower() in _NETWORK and "@" in value:
            terminal.say(f"{name} holds a password, and was not saved. If the app needs it, add it to the entry's `env`.")
        elif value.strip() and (name.lower() in _NETWORK or (config_tree.path_of(name) and name.lower() not in _NOT_FOR_MCP)):
            kept[name] = str(home.typed_path(value)) if name.lower().endswith(_PATHS) else value
    if not any(name.lower() == "afclaude__home" for name in kept) and loaded.home != home.default({}):
        kept["AFClaude__Home"] = str(loaded.home)
    found = programs.find("az")
    if found and not loaded.sign_in.az_path and Path(found).parent not in map(Path, az.usual_folders()):
        kept["AFClaude__AzPath"] = found
    return kept
