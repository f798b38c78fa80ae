"""What afclaude knows about Codex: where its settings are, and what they must say."""

from __future__ import annotations

import json
import os
from pathlib import Path

from afclaude_translation.errors import GatewayError

from ..system import invocation, processes
from . import client_files

# Codex refuses a provider with both a variable and a command, so the two cannot share a name.
_EXEC_PROVIDER = "afclaude"
_SERVICE_PROVIDER = "afclaude_service"
_MANAGED_KEYS = [
    ("model_provider",),
    ("model",),
    ("profile",),
    ("forced_login_method",),
    *(("model_providers", name) for name in (_EXEC_PROVIDER, _SERVICE_PROVIDER)),
]


def settings_file() -> Path:
    """Returns the file that the command line, the editor extension and the app share."""
    return Path(os.environ.get("CODEX_HOME") or os.path.expanduser("~/.codex"), "config.toml")


def managed_conflict() -> str:
    """Returns a sentence about managed settings that beat afclaude's, or "" if there are none."""
    name = "managed_config.toml"
    path = settings_file().with_name(name) if processes.WINDOWS else Path("/etc/codex", name)
    try:
        document = client_files.parse(path, client_files.read(path))
    except GatewayError:
        return f"Your organization's {path} beats afclaude's settings, and could not be read."
    names = [key[-1] for key in _MANAGED_KEYS if document.get(key) is not None]
    if not names:
        return ""
    return (
        f"Your organization's {path} sets {', '.join(names)}. "
        "That stays in force, and may keep Codex from Foundry."
    )


def exec_options(url: str, model: str, window: int | None) -> list[str]:
    """Returns the arguments for one run. `window` is for a name that the catalogue lacks."""
    provider = {**_provider_keys(url), "env_key": toml_string("OPENAI_API_KEY")}
    config = {f"model_providers.{_EXEC_PROVIDER}.{key}": value for key, value in provider.items()}
    config["model_provider"] = _EXEC_PROVIDER
    config["model"] = toml_string(model)
    if window:
        config["model_context_window"] = str(window)
    options = []
    for key, value in config.items():
        options += ["-c", f"{key}={value}"]
    return options


def connection_values(url: str, model: str) -> dict[tuple[str, ...], str]:
    """Returns what `connect` sets in the settings file, as TOML."""
    program, *arguments = [*invocation.own_command(), "token"]
    table = f"model_providers.{_SERVICE_PROVIDER}"
    lines = [
        f"[{table}]",
        *(f"{key} = {value}" for key, value in _provider_keys(url).items()),
        "",
        f"[{table}.auth]",
        f"command = {toml_string(program)}",
        f"args = [{', '.join(map(toml_string, arguments))}]",
        "timeout_ms = 30000",  # the service may have to start
        "refresh_interval_ms = 300000",  # which also restarts one that has ended
    ]
    return {
        ("model",): toml_string(model),
        ("model_provider",): toml_string(_SERVICE_PROVIDER),
        ("model_providers", _SERVICE_PROVIDER): "\n".join(lines),
    }


def _provider_keys(url: str) -> dict[str, str]:
    return {
        "name": toml_string("afclaude"),
        "base_url": toml_string(f"{url}/v1"),
        "model_catalog_url": toml_string(f"{url}/v1/models"),
        "wire_api": toml_string("responses"),
        "stream_idle_timeout_ms": "1800000",  # long reasoning shows nothing
    }


def toml_string(text: str) -> str:
    """Uses single quotes where they will do, since double ones cannot pass through a batch file."""
    return json.dumps(text, ensure_ascii=False) if "'" in text else f"'{text}'"
