"""What afclaude knows about Claude Code: where it is, which of its settings could divert it, and what it must be told."""

from __future__ import annotations

import contextlib
import json
import os
import sys
from pathlib import Path
from typing import Any

from afclaude_dialects.data import JSON
from afclaude_dialects.errors import Fault

from . import programs
from .relay import Relay

# Each of these, in the shell or in a settings file, sends requests somewhere else or with other credentials.
DIVERTERS = (
    *(
        f"CLAUDE_CODE_USE_{name}"
        for name in "FOUNDRY BEDROCK VERTEX MANTLE ANTHROPIC_AWS ANTHROPIC_GOOGLE_CLOUD GATEWAY GATEWAY_AUTH".split()
    ),
    "ANTHROPIC_API_KEY",
    "ANTHROPIC_UNIX_SOCKET",
    "ANTHROPIC_CUSTOM_HEADERS",
)
_FOR_BRIDGES = {
    "CLAUDE_CODE_DISABLE_1M_CONTEXT": "1",  # or the picker's default row ignores the window
    "ENABLE_TOOL_SEARCH": "false",  # other models are not trained to search for their tools
    "CLAUDE_CODE_DISABLE_NONSTREAMING_FALLBACK": "1",  # or an error inside a stream is hidden
    "CLAUDE_STREAM_IDLE_TIMEOUT_MS": "1800000",  # long reasoning shows nothing but pings
}


def locate() -> str:
    if found := programs.find("claude", [os.path.expanduser("~/.local/bin")]):
        return found
    raise Fault("Claude Code (claude) was not found on PATH.", "Install it with:\n  npm install -g @anthropic-ai/claude-code")


def user_files() -> list[Path]:
    folder = Path(os.environ.get("CLAUDE_CONFIG_DIR") or os.path.expanduser("~/.claude"))
    return [folder / "settings.json", Path(".claude/settings.json").absolute(), Path(".claude/settings.local.json").absolute()]


def managed_files() -> list[Path]:
    folders = {"win32": os.path.expandvars(r"%ProgramFiles%\ClaudeCode"), "darwin": "/Library/Application Support/ClaudeCode"}
    folder = Path(folders.get(sys.platform, "/etc/claude-code"))
    return [folder / "managed-settings.json", *sorted(folder.glob("managed-settings.d/*.json"))]


def settings_in(path: Path) -> JSON:
    """Claude Code itself reports a file that is broken."""
    with contextlib.suppress(OSError, ValueError, RecursionError):
        return as_object(json.loads(path.read_bytes()) if path.is_file() else {})
    return {}


def as_object(value: Any) -> JSON:
    return value if isinstance(value, dict) else {}


def diversions(path: Path) -> list[str]:
    found = settings_in(path)
    named = [name for name in (*DIVERTERS, "ANTHROPIC_BASE_URL", "ANTHROPIC_AUTH_TOKEN") if as_object(found.get("env")).get(name)]
    return named + [key for key in ("apiKeyHelper", "forceLoginMethod") if found.get(key)]


def is_bridged(relay: Relay, model: str) -> bool:
    """Judged by the first target. One that could not be probed gets the settings that suit any model."""
    return relay.route_of(relay.settings.models[model][0]) != "messages"


def variables(relay: Relay, model: str) -> dict[str, str]:
    roles = relay.settings.roles
    told = {
        **dict.fromkeys(DIVERTERS, ""),
        "ANTHROPIC_MODEL": model,
        "ANTHROPIC_SMALL_FAST_MODEL": roles.get("Haiku", roles["Default"]),
        **{
            f"ANTHROPIC_DEFAULT_{role.upper()}_MODEL": roles.get(role, roles["Default"])
            for role in ("Opus", "Sonnet", "Haiku", "Fable")
        },
        **({"CLAUDE_CODE_SUBAGENT_MODEL": roles["Subagent"]} if "Subagent" in roles else {}),
        "CLAUDE_CODE_MAX_CONTEXT_TOKENS": str(relay.window_of(model)),
        "CLAUDE_CODE_DISABLE_AGENT_VIEW": "1",  # its background workers outlive this gateway, and would go straight to Anthropic
    }
    return told | (_FOR_BRIDGES if is_bridged(relay, model) else {})


def picker(relay: Relay) -> JSON:
    """`/model` lists the deployments. A Claude deployment under any name gets the request shape of its true model."""
    options: list[JSON] = []
    overrides: JSON = {}
    for name in relay.settings.chat_models:
        underlying = relay.model_of(relay.settings.models[name][0])
        options.append({"model": name, "label": name, **({"description": underlying} if underlying else {})})
        if underlying.startswith("claude-") and underlying != name:
            options[-1]["behavesAs"] = underlying
            overrides.setdefault(underlying, name)
    return {"modelPicker": {"replaceBuiltInOptions": True, "options": options}, "modelOverrides": overrides}
