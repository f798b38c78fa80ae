"""Where Claude Code and its settings are, and which of those conflict with afclaude."""

from __future__ import annotations

import contextlib
import json
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from afclaude_translation.errors import GatewayError
from afclaude_translation.jsonutil import JSON

from ..config import tree
from ..sessions.options import has_option, option_value
from ..system import processes, repository
from . import client_files

# Each of these sends requests somewhere else, or with other credentials.
PROVIDER_VARIABLES = (
    "CLAUDE_CODE_USE_BEDROCK",
    "CLAUDE_CODE_USE_VERTEX",
    "CLAUDE_CODE_USE_MANTLE",
    "CLAUDE_CODE_USE_ANTHROPIC_AWS",
    "CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD",
    "CLAUDE_CODE_USE_GATEWAY",
    "CLAUDE_CODE_USE_GATEWAY_AUTH",
    "ANTHROPIC_API_KEY",
    "ANTHROPIC_FOUNDRY_API_KEY",
    "ANTHROPIC_FOUNDRY_RESOURCE",  # beside an address, it stops Claude Code
    "ANTHROPIC_UNIX_SOCKET",
    "ANTHROPIC_CUSTOM_HEADERS",
)

_ADDRESS_VARIABLES = (
    "ANTHROPIC_BASE_URL",
    "ANTHROPIC_AUTH_TOKEN",
    "ANTHROPIC_FOUNDRY_BASE_URL",
    "ANTHROPIC_FOUNDRY_AUTH_TOKEN",
)
_SIGN_IN_SETTINGS = ("apiKeyHelper", "forceLoginMethod", "forceLoginOrgUUID")
_OWN_HELPER = re.compile(r"(afclaude|\.pyz).* token$")
# Every variable that any released `connect` has set, besides those above.
_OWN_VARIABLE = re.compile(
    r"ANTHROPIC_(MODEL|SMALL_FAST_MODEL|DEFAULT_[A-Z]+_MODEL)"
    r"|CLAUDE_CODE_(SUBAGENT_MODEL|MAX_CONTEXT_TOKENS|AUTO_COMPACT_WINDOW|GATEWAY_HINT_HEADERS"
    r"|USE_FOUNDRY|SKIP_FOUNDRY_AUTH|DISABLE_1M_CONTEXT|DISABLE_NONSTREAMING_FALLBACK)"
    r"|CLAUDE_CODE_API_KEY_HELPER_TTL_MS|ENABLE_TOOL_SEARCH|CLAUDE_STREAM_IDLE_TIMEOUT_MS"
)


def find() -> str | None:
    """Returns the path of Claude Code, if it is installed."""
    return processes.find_program("claude", [os.path.expanduser("~/.local/bin")])


def locate() -> str:
    """Returns the path of Claude Code, or raises GatewayError."""
    path = find()
    if path is None:
        hint = "Install it with:\n  npm install -g @anthropic-ai/claude-code"
        raise GatewayError("Claude Code (claude) was not found on PATH.", hint)
    return path


def user_files() -> list[Path]:
    """Returns the user's and the project's settings files. A later one beats an earlier one."""
    folder = _own_folder()
    project = Path(".claude").absolute()
    paths = [folder / "settings.json", project / "settings.json", project / "settings.local.json"]
    root = None if processes.WINDOWS else repository.root_of(Path.cwd())
    if root:
        paths.append(root / ".claude" / "settings.local.json")
    return list(dict.fromkeys(paths))


def _own_folder() -> Path:
    return Path(os.environ.get("CLAUDE_CONFIG_DIR") or os.path.expanduser("~/.claude"))


def resumed_session(arguments: Sequence[str]) -> str:
    """Returns the id of the session that some arguments most likely go on with, or ""."""
    if not has_option(arguments, "--continue", "-c"):
        return option_value(arguments, "--resume", "-r")
    transcripts = _own_folder() / "projects" / re.sub("[^A-Za-z0-9]", "-", os.getcwd())
    with contextlib.suppress(OSError, ValueError):
        return max(transcripts.glob("*.jsonl"), key=os.path.getmtime).stem
    return ""


def managed_files() -> list[Path]:
    """Returns the settings files that an organization controls."""
    if sys.platform == "win32":
        folder = Path(os.path.expandvars(r"%ProgramFiles%\ClaudeCode"))
    elif sys.platform == "darwin":
        folder = Path("/Library/Application Support/ClaudeCode")
    else:
        folder = Path("/etc/claude-code")
    return [folder / "managed-settings.json", *sorted(folder.glob("managed-settings.d/*.json"))]


def read_settings(path: Path) -> JSON:
    """Returns a settings file's content, or nothing. Claude Code itself reports a broken one."""
    with contextlib.suppress(GatewayError, OSError, ValueError, RecursionError):
        if path.is_file():
            return parse_settings(client_files.read(path) or "")
    return {}


def parse_settings(text: str) -> JSON:
    """Returns the settings in a file's text, or raises ValueError."""
    return as_object(json.loads(tree.blank_out_comments(text.lstrip("\ufeff")).strip() or "{}"))


def as_object(value: object) -> JSON:
    """Returns a JSON object as it is, and an empty one for anything else."""
    return value if isinstance(value, dict) else {}


def conflicting_settings(path: Path) -> list[str]:
    """Returns the names of a file's settings that could take requests past the gateway."""
    settings = read_settings(path)
    variables = as_object(settings.get("env"))
    variable_names = (*PROVIDER_VARIABLES, *_ADDRESS_VARIABLES)
    conflicts = [name for name in variable_names if variables.get(name)]
    conflicts += [key for key in _SIGN_IN_SETTINGS if settings.get(key)]
    return conflicts


def leftover_keys(settings: JSON) -> list[tuple[str, ...]]:
    """Returns the keys that `connect` has set, as far as the settings alone show that."""
    if not _OWN_HELPER.search(str(settings.get("apiKeyHelper"))):
        return []
    keys: list[tuple[str, ...]] = [("apiKeyHelper",), ("modelPicker",)]
    for name, value in as_object(settings.get("env")).items():
        is_cleared = name in PROVIDER_VARIABLES and not value
        if is_cleared or name in _ADDRESS_VARIABLES or _OWN_VARIABLE.fullmatch(name):
            keys.append(("env", name))
    models = listed_models(settings)
    overrides = as_object(settings.get("modelOverrides"))
    keys += [("modelOverrides", name) for name in overrides if overrides[name] in models]
    windows = [name for name in as_object(settings.get("modelSettings")) if name in models]
    keys += [("modelSettings", name, "autoCompactWindow") for name in windows]
    if str(settings.get("model")).removesuffix("[1m]") in models:
        keys.append(("model",))
    if str(as_object(settings.get("statusLine")).get("command")).endswith(" status --line"):
        keys.append(("statusLine",))
    return keys


def listed_models(settings: JSON) -> list[object]:
    """Returns the models in the picker."""
    options = as_object(settings.get("modelPicker")).get("options")
    return [as_object(each).get("model") for each in options] if isinstance(options, list) else []
