"""What Claude Code is told, under `launch`, `exec` and `connect` alike.

It runs in its own Foundry mode, with the gateway in Foundry's place. Behind a plain base URL it
would send telemetry to Anthropic, and leave two safety rules out of its system prompt.
"""

from __future__ import annotations

from afclaude_translation import catalog
from afclaude_translation.jsonutil import JSON, Output

from ..state.deployments import Deployments
from ..system import processes, terminal
from .claude_code import PROVIDER_VARIABLES, as_object

LAUNCH_PORT = 31337  # unless it is taken, or the settings name another

_WINDOW = "autoCompactWindow"
# What Claude Code takes as the window of one model.
_LEAST_WINDOW = 100_000
_LARGEST_WINDOW = 1_000_000


def gateway_variables(url: str, token: str) -> dict[str, str]:
    """Returns the variables that lead to a gateway. An empty one is to be cleared."""
    return {
        **dict.fromkeys(PROVIDER_VARIABLES, ""),
        "CLAUDE_CODE_USE_FOUNDRY": "1",
        "CLAUDE_CODE_SKIP_FOUNDRY_AUTH": "1",  # or it would ask az for a token itself
        "CLAUDE_CODE_GATEWAY_HINT_HEADERS": "1",
        "ANTHROPIC_FOUNDRY_BASE_URL": f"{url}/anthropic",
        "ANTHROPIC_FOUNDRY_AUTH_TOKEN": token,
        # For Anthropic's SDKs in its hooks and commands.
        "ANTHROPIC_BASE_URL": url,
        "ANTHROPIC_AUTH_TOKEN": token,
    }


def model_variables(deployments: Deployments, model: str) -> dict[str, str]:
    """Returns the variables that start Claude Code on a model, and suit each of the others too."""
    settings = deployments.settings
    roles = settings.roles
    variables = {"ANTHROPIC_MODEL": model}
    variables["ANTHROPIC_SMALL_FAST_MODEL"] = roles.get("Haiku", roles["Default"])
    for role in ("Opus", "Sonnet", "Haiku"):
        variables[f"ANTHROPIC_DEFAULT_{role.upper()}_MODEL"] = roles.get(role, roles["Default"])
    variables["ANTHROPIC_DEFAULT_FABLE_MODEL"] = _true_fable(deployments)
    if "Subagent" in roles:
        variables["CLAUDE_CODE_SUBAGENT_MODEL"] = roles["Subagent"]
    variables["CLAUDE_CODE_MAX_CONTEXT_TOKENS"] = str(_upper_limit(deployments, model))
    if any(is_other_vendor(deployments, name) for name in settings.chat_models):
        variables["CLAUDE_STREAM_IDLE_TIMEOUT_MS"] = "1800000"  # long reasoning shows only pings
    return variables


def _true_fable(deployments: Deployments) -> str:
    """Claude Code tells whichever model this variable names that it is Claude Fable."""
    settings = deployments.settings
    holder = settings.roles.get("Fable")
    if holder and "fable" in (deployments.model_of(settings.models[holder][0]) or holder).lower():
        return holder
    return ""


def _upper_limit(deployments: Deployments, model: str) -> int:
    """This is one limit for all the names that Claude Code does not know."""
    if deployments.window_of(model) < _LEAST_WINDOW:  # nothing else can give it so small a window
        return deployments.window_of(model)
    return max(map(deployments.window_of, deployments.settings.chat_models))


def model_settings(deployments: Deployments, model: str, users_settings: list[JSON]) -> Output:
    """Returns the settings that list the models in `/model`, and give each its own window."""
    settings = _picker_settings(deployments)
    windows = {}
    for name in deployments.settings.chat_models:
        if window := _window_for(deployments, name, name == model, users_settings):
            windows[name] = {_WINDOW: max(min(window, _LARGEST_WINDOW), _LEAST_WINDOW)}
    if windows:
        settings["modelSettings"] = windows
    return settings


def _window_for(
    deployments: Deployments, name: str, is_first: bool, users_settings: list[JSON]
) -> int | None:
    """Returns where a model compacts, or None if that is left to Claude Code or to the user."""
    wanted = deployments.settings.auto_compact_window
    for each in users_settings:
        if _WINDOW in as_object(as_object(each.get("modelSettings")).get(name)):
            return None
        if isinstance(each.get(_WINDOW), int):
            wanted = each[_WINDOW]

    first_target = deployments.settings.models[name][0]
    window = deployments.window_of(name)
    is_known = deployments.limits_of(first_target).window is not None
    if not is_known and not is_first:  # it may be a large one; an overflow is put right
        return wanted
    if is_other_vendor(deployments, name) or wanted:
        return deployments.compaction_point(name, wanted)
    own_window = catalog.limits_of(deployments.model_of(first_target)).window
    return None if window == own_window else window


def _picker_settings(deployments: Deployments) -> Output:
    """A Claude deployment under any name gets the request shape of its true model."""
    options = []
    overrides: dict[str, str] = {}
    for name in deployments.settings.chat_models:
        underlying = deployments.model_of(deployments.settings.models[name][0])
        option = {"model": name, "label": name}
        if underlying:
            option["description"] = underlying
        if underlying.startswith("claude-") and underlying != name:
            option["behavesAs"] = underlying
            # An override renames that model's requests, so it must not be a model of the user's.
            if deployments.settings.model_named(underlying) is None:
                overrides.setdefault(underlying, name)
        options.append(option)
    picker = {"replaceBuiltInOptions": True, "options": options}
    return {"modelPicker": picker, "modelOverrides": overrides}


def optional_settings(
    deployments: Deployments, models: list[str], users_settings: list[JSON], own_command: list[str]
) -> Output:
    """Returns what afclaude sets only where the user has not, for sessions on any of the models."""
    settings: Output = {}
    if not any(each.get("statusLine") for each in users_settings):
        command = processes.line_for_any_shell([*own_command, "status", "--line"])
        settings["statusLine"] = {"type": "command", "command": command, "refreshInterval": 2}
    if not chosen_mode(users_settings) and not can_check_calls(deployments, models):
        settings["permissions"] = {"defaultMode": "default"}
    return settings


def chosen_mode(users_settings: list[JSON]) -> str:
    """Returns the permission mode that the user's settings start in, or ""."""
    modes = [as_object(each.get("permissions")).get("defaultMode") for each in users_settings]
    return str(next(filter(None, reversed(modes)), ""))


def can_check_calls(deployments: Deployments, models: list[str]) -> bool:
    """Returns whether auto mode has a judge, or Claude, for a session on at least one model.

    Without verdicts Claude Code checks calls itself, on the Sonnet role or the session's model.
    Any other model would then decide what runs, though the user never named it as the judge.
    """
    settings = deployments.settings
    checkers = [*models, settings.roles.get("Sonnet", settings.roles["Default"])]
    targets = [settings.models[name][0] for name in checkers]
    return settings.has_judge or any(map(deployments.may_be_claude, targets))


def warn_of_auto_mode(deployments: Deployments, model: str, mode: str) -> None:
    """Tells a user who has chosen auto mode that neither a judge nor Claude would check calls."""
    if mode == "auto" and not can_check_calls(deployments, [model]):
        terminal.say(
            f"In auto mode on {model}, Claude Code gives its own check of commands to a model that "
            "it was not written for, in large extra requests. To name a judge instead:"
            "\n  afclaude config set Roles.Judge MODEL"
        )


def is_other_vendor(deployments: Deployments, model: str) -> bool:
    """Returns whether a model's first target is not known to be Claude."""
    return deployments.route_of(deployments.settings.models[model][0]) != "messages"
