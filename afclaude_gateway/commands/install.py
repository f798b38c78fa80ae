"""`afclaude mcp install`: registers the server with Claude Code or Claude Desktop, and keeps the rest of their file."""

from __future__ import annotations

import argparse
import json
import os
import sys
from pathlib import Path

from afclaude_translation.errors import GatewayError
from afclaude_translation.jsonutil import JSON

from ..azure import az
from ..config import loader, sources, tree
from ..config.settings import Settings, not_configured_error
from ..net import tls
from ..system import files, processes, terminal
from .claude_code import as_object

_NOT_FOR_MCP = ("afclaude__mode", "afclaude__http__token", "afclaude__launch__port")
_NETWORK = (
    "https_proxy",
    "all_proxy",
    "no_proxy",
    "azure_config_dir",
    *map(str.lower, tls.CA_VARIABLES),
)
_PATHS = (
    "__home",
    "__root",
    "__tracedir",
    "__azpath",
    "azure_config_dir",
    *map(str.lower, tls.CA_VARIABLES),
)


async def run(options: argparse.Namespace) -> int:
    loaded, path = loader.load(options.config), _file_of(options.client)
    document = _read(path)
    file = loaded.file if options.config else None
    if (
        loaded.file and loaded.file_was_found
    ):  # a copy, since `--config` would trust whatever the repository puts there later
        file, found = (
            loaded.app.home / f"{options.client}.json",
            sources.parse_sections(loaded.file, tree.read_text(loaded.file)),
        )
        _write(file, found["foundry"].to_json())
    entry = as_object(document.setdefault("mcpServers", {}).get("afclaude"))
    theirs = {
        name: value for name, value in as_object(entry.get("env")).items() if not tree.path_of(name)
    }
    entry |= {"type": "stdio"} if options.client == "claude-code" else {}
    entry |= {
        "command": sys.executable,
        "args": [_own_path(), *(["--config", str(file)] if file else []), "mcp"],
    }
    document["mcpServers"]["afclaude"] = entry | {"env": theirs | _environment(loaded)}
    _write(path, document)
    terminal.say(
        f"Registered in {path}. Restart {options.client.replace('-', ' ').title()} to use ask_foundry."
    )
    if not loaded.models:
        terminal.say(not_configured_error())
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
    return next(packaged, files.application_data() / "Claude") / "claude_desktop_config.json"


def _read(path: Path) -> JSON:
    hint = "It was left as it is. Mend it, then run this again."
    try:
        data = path.read_bytes() if path.exists() else b""
        document = json.loads(data) if data.strip() else {}
    except (OSError, ValueError, RecursionError) as error:
        raise GatewayError(f"Cannot read {path}: {error}.", hint) from None
    if not isinstance(document, dict) or not isinstance(document.get("mcpServers", {}), dict):
        raise GatewayError(f"{path}, or its 'mcpServers', is not a JSON object.", hint)
    return document


def _write(path: Path, document: JSON) -> None:
    try:
        files.replace(
            path,
            json.dumps(document, indent=2, ensure_ascii=False).encode(errors="backslashreplace")
            + b"\n",
            durable=True,
        )
    except OSError as error:
        raise GatewayError(
            f"Cannot write {path}: {error.strerror}.", "It was left as it was."
        ) from None


def _own_path() -> str:
    """By path and not by `-m`, which would let a project's own modules shadow ours."""
    root = Path(os.path.abspath(__file__)).parents[2]
    return str(root if root.is_file() else root / "afclaude.py")


def _environment(loaded: Settings) -> dict[str, str]:
    """Desktop apps pass on almost no variables."""
    kept = {}
    for name, value in os.environ.items():
        if name.lower().endswith("_proxy") and name.lower() in _NETWORK and "@" in value:
            terminal.say(
                f"{name} holds a password, and was not saved. If the app needs it, add it to the entry's `env`."
            )
        elif value.strip() and (
            name.lower() in _NETWORK or (tree.path_of(name) and name.lower() not in _NOT_FOR_MCP)
        ):
            kept[name] = str(files.parse_path(value)) if name.lower().endswith(_PATHS) else value
    if not any(
        name.lower() == "afclaude__home" for name in kept
    ) and loaded.app.home != files.default_home_folder({}):
        kept["AFClaude__Home"] = str(loaded.app.home)
    found = processes.find_program("az")
    if (
        found
        and not loaded.sign_in.az_path
        and Path(found).parent not in map(Path, az.usual_folders())
    ):
        kept["AFClaude__AzPath"] = found
    return kept
