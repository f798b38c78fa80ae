"""What afclaude knows about Claude Code: where it is, what it must be told, and what conflicts."""

from __future__ import annotations

import contextlib
import json
import os
import re
import sys
from pathlib import Path

from afclaude_translation.errors import GatewayError
from afclaude_translation.jsonutil import JSON, Output

from ..config import tree
from ..state.deployments import Deployments
from ..system import processes, repository, terminal

# Each of these sends requests somewhere else, or with other credentials.
PROVIDER_VARIABLES = (
    "CLAUDE_CODE_USE_FOUNDRY",
    "CLAUDE_CODE_USE_BEDROCK",
    "CLAUDE_CODE_USE_VERTEX",
    "CLAUDE_CODE_USE_MANTLE",
    "CLAUDE_CODE_USE_ANTHROPIC_AWS",
    "CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD",
    "CLAUDE_CODE_USE_GATEWAY",
    "CLAUDE_CODE_USE_GATEWAY_AUTH",
    "ANTHROPIC_API_KEY",
    "ANTHROPIC_UNIX_SOCKET",
    "ANTHROPIC_CUSTOM_HEADERS",
)
_SIGN_IN_SETTINGS = ("apiKeyHelper", "forceLoginMethod", "forceLoginOrgUUID")
NOT_CHECKED = "Managed settings in the Windows registry or a macOS plist were not checked."
_VARIABLES_FOR_OTHER_VENDORS = {
    "CLAUDE_CODE_DISABLE_1M_CONTEXT": "1",  # or the picker's default row ignores the window
    "ENABLE_TOOL_SEARCH": "false",  # other models are not trained to search for their tools
    "CLAUDE_CODE_DISABLE_NONSTREAMING_FALLBACK": "1",  # or an error inside a stream is hidden
    "CLAUDE_STREAM_IDLE_TIMEOUT_MS": "1800000",  # long reasoning shows nothing but pings
}
_OWN_HELPER = re.compile(r"(afclaude|\.pyz).* token$")
_OWN_VARIABLE = re.compile(
    r"ANTHROPIC_(BASE_URL|AUTH_TOKEN|MODEL|SMALL_FAST_MODEL|DEFAULT_[A-Z]+_MODEL)"
    r"|CLAUDE_CODE_(SUBAGENT_MODEL|MAX_CONTEXT_TOKENS|AUTO_COMPACT_WINDOW)"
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
    folder = Path(os.environ.get("CLAUDE_CONFIG_DIR") or os.path.expanduser("~/.claude"))
    project = Path(".claude").absolute()
    paths = [folder / "settings.json", project / "settings.json", project / "settings.local.json"]
    root = None if processes.WINDOWS else repository.root_of(Path.cwd())
    if root:
        paths.append(root / ".claude" / "settings.local.json")
    return list(dict.fromkeys(paths))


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
    with contextlib.suppress(OSError, ValueError, RecursionError):
        if path.is_file():
            return parse_settings(path.read_text("utf-8"))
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
    variable_names = (*PROVIDER_VARIABLES, "ANTHROPIC_BASE_URL", "ANTHROPIC_AUTH_TOKEN")
    conflicts = [name for name in variable_names if variables.get(name)]
    conflicts += [key for key in _SIGN_IN_SETTINGS if settings.get(key)]
    return conflicts


def warn_of_managed_settings() -> None:
    """Tells the user of managed settings that could keep Claude Code from the gateway."""
    for path in managed_files():
        if names := conflicting_settings(path):
            terminal.say(
                f"Your organization's {path} sets {', '.join(names)}. "
                "That stays in force, and may keep Claude Code from Foundry."
            )


def optional_settings(
    deployments: Deployments, model: str, users_settings: list[JSON], own_command: list[str]
) -> Output:
    """Returns the settings that afclaude gives only where the user has made no choice."""
    settings: Output = {}
    if not any(each.get("statusLine") for each in users_settings):
        command = processes.line_for_any_shell([*own_command, "status", "--line"])
        settings["statusLine"] = {"type": "command", "command": command, "refreshInterval": 2}
    if not chosen_mode(users_settings) and lacks_verdicts(deployments, model):
        settings["permissions"] = {"defaultMode": "default"}
    return settings


def chosen_mode(users_settings: list[JSON]) -> str:
    """Returns the permission mode that the user's settings start in, or ""."""
    modes = [as_object(each.get("permissions")).get("defaultMode") for each in users_settings]
    return str(next(filter(None, reversed(modes)), ""))


def lacks_verdicts(deployments: Deployments, model: str) -> bool:
    """Returns whether auto mode is sure to get no safety verdicts on a model."""
    return is_other_vendor(deployments, model) and not deployments.settings.judge


def warn_of_auto_mode(deployments: Deployments, model: str, mode: str) -> None:
    """Tells a user who has chosen auto mode that it will not work, if it will not."""
    if mode == "auto" and lacks_verdicts(deployments, model):
        terminal.say(
            f"Your auto mode will not work on {model}, which gives no safety verdicts, so commands "
            "are denied. To name a model that gives them:"
            "\n  afclaude config set Roles.Judge MODEL"
        )


def is_other_vendor(deployments: Deployments, model: str) -> bool:
    """Returns whether a model's first target is not known to be Claude."""
    return deployments.route_of(deployments.settings.models[model][0]) != "messages"


def model_variables(deployments: Deployments, model: str) -> dict[str, str]:
    """Returns the variables that start Claude Code on a model. An empty one is to be cleared."""
    roles = deployments.settings.roles
    variables = dict.fromkeys(PROVIDER_VARIABLES, "")
    variables["ANTHROPIC_MODEL"] = model
    variables["ANTHROPIC_SMALL_FAST_MODEL"] = roles.get("Haiku", roles["Default"])
    for role in ("Opus", "Sonnet", "Haiku", "Fable"):
        variables[f"ANTHROPIC_DEFAULT_{role.upper()}_MODEL"] = roles.get(role, roles["Default"])
    if "Subagent" in roles:
        variables["CLAUDE_CODE_SUBAGENT_MODEL"] = roles["Subagent"]
    variables["CLAUDE_CODE_MAX_CONTEXT_TOKENS"] = str(deployments.window_of(model))
    if compact_at := deployments.settings.auto_compact_window:
        variables["CLAUDE_CODE_AUTO_COMPACT_WINDOW"] = str(compact_at)
    if is_other_vendor(deployments, model):
        variables |= _VARIABLES_FOR_OTHER_VENDORS
    return variables


def picker_settings(deployments: Deployments) -> Output:
    """Returns the settings that make `/model` list the models.

    A Claude deployment under any name also gets the request shape of its true model.
    """
    options = []
    overrides: dict[str, str] = {}
    for name in deployments.settings.chat_models:
        underlying = deployments.model_of(deployments.settings.models[name][0])
        option = {"model": name, "label": name}
        if underlying:
            option["description"] = underlying
        if underlying.startswith("claude-") and underlying != name:
            option["behavesAs"] = underlying
            overrides.setdefault(underlying, name)
        options.append(option)
    picker = {"replaceBuiltInOptions": True, "options": options}
    return {"modelPicker": picker, "modelOverrides": overrides}


def leftover_keys(settings: JSON) -> list[tuple[str, ...]]:
    """Returns the keys that `connect` has set, as far as the settings alone show that."""
    if not _OWN_HELPER.search(str(settings.get("apiKeyHelper"))):
        return []
    keys: list[tuple[str, ...]] = [("apiKeyHelper",), ("modelPicker",)]
    for name, value in as_object(settings.get("env")).items():
        is_cleared = name in PROVIDER_VARIABLES and not value
        if is_cleared or name in _VARIABLES_FOR_OTHER_VENDORS or _OWN_VARIABLE.fullmatch(name):
            keys.append(("env", name))
    models = listed_models(settings)
    overrides = as_object(settings.get("modelOverrides"))
    keys += [("modelOverrides", name) for name in overrides if overrides[name] in models]
    if str(settings.get("model")).removesuffix("[1m]") in models:
        keys.append(("model",))
    if str(as_object(settings.get("statusLine")).get("command")).endswith(" status --line"):
        keys.append(("statusLine",))
    return keys


def listed_models(settings: JSON) -> list[object]:
    """Returns the models in the picker."""
    options = as_object(settings.get("modelPicker")).get("options")
    return [as_object(each).get("model") for each in options] if isinstance(options, list) else []
