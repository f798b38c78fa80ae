"""`afclaude launch`: Claude Code on a private gateway. No settings file of the user's is edited."""

from __future__ import annotations

import argparse
import json
import os
import socket
import tempfile
from pathlib import Path

from afclaude_translation.errors import GatewayError
from afclaude_translation.jsonutil import JSON, Output, encode

from ..config.settings import Settings
from ..net.server import listen
from ..system import files, processes, terminal
from . import child_gateway, claude_code
from .child_gateway import ChildGateway
from .claude_code import as_object

_DEFAULT_PORT = 31337
_PERMISSION_OPTIONS = ("--permission-mode", "--dangerously-skip-permissions")
_SHORT_OPTIONS = {"--yolo": "--dangerously-skip-permissions"}


async def run(options: argparse.Namespace, settings: Settings) -> int:
    """Runs Claude Code, and returns its exit code."""
    claude = claude_code.locate()
    arguments = [_SHORT_OPTIONS.get(argument, argument) for argument in options.arguments]
    arguments, given_settings = _take_settings_option(arguments)
    model = settings.resolve(child_gateway.option_value(arguments, "--model"))
    _warn_of_managed_settings()
    async with child_gateway.start(settings, model, _listen(settings)) as gateway:
        users_settings = [*map(claude_code.read_settings, claude_code.user_files()), given_settings]
        variables = _build_variables(gateway, model, users_settings)
        # `env` in a settings file beats the process's own, and `--settings` beats the user's files.
        own_settings = claude_code.picker_settings(gateway.deployments)
        own_settings |= {"env": variables, "apiKeyHelper": ""}
        is_other_vendor = claude_code.is_other_vendor(gateway.deployments, model)
        if is_other_vendor and not _has_chosen_permission_mode(arguments, users_settings):
            # Auto mode waits for safety results that only Claude gives.
            own_settings["permissions"] = {"defaultMode": "default"}
        with tempfile.TemporaryDirectory(prefix="afclaude-") as folder:
            path = Path(folder, "settings.json")
            files.replace(path, encode(_merge(given_settings, own_settings)))
            command = processes.build_command(claude, ["--settings", str(path), *arguments])
            return await child_gateway.run_child(command, _environment_with(variables), gateway)


def _warn_of_managed_settings() -> None:
    for path in claude_code.managed_files():
        if names := claude_code.conflicting_settings(path):
            terminal.say(
                f"Your organization's {path} sets {', '.join(names)}. "
                "That stays in force, and may keep Claude Code from Foundry."
            )


def _listen(settings: Settings) -> socket.socket:
    setting = "AFClaude__Launch__Port"
    if settings.app.launch_port is not None:
        return listen("127.0.0.1", settings.app.launch_port, setting)
    try:
        return listen("127.0.0.1", _DEFAULT_PORT, setting)
    except GatewayError:
        return listen("127.0.0.1", 0, setting)


def _build_variables(
    gateway: ChildGateway, model: str, users_settings: list[JSON]
) -> dict[str, str]:
    variables = claude_code.model_variables(gateway.deployments, model)
    variables["ANTHROPIC_BASE_URL"] = gateway.url
    variables["ANTHROPIC_AUTH_TOKEN"] = gateway.token
    # Its background workers would outlive this gateway, and go straight to Anthropic.
    variables["CLAUDE_CODE_DISABLE_AGENT_VIEW"] = "1"
    users_variables = [as_object(each.get("env")) for each in users_settings]
    return variables | child_gateway.no_proxy_variables(os.environ, *users_variables)


def _environment_with(variables: dict[str, str]) -> dict[str, str]:
    environment = {name: value for name, value in os.environ.items() if name not in variables}
    return environment | {name: value for name, value in variables.items() if value}


def _take_settings_option(arguments: list[str]) -> tuple[list[str], JSON]:
    """Returns the other arguments, and the settings. Claude Code heeds only one `--settings`."""
    given = child_gateway.option_value(arguments, "--settings")
    if not given:
        return arguments, {}
    end = arguments.index("--") if "--" in arguments else len(arguments)
    others = []
    for previous, argument in zip(["", *arguments], arguments[:end]):
        if previous != "--settings" and argument.partition("=")[0] != "--settings":
            others.append(argument)
    return others + arguments[end:], _parse_settings_option(given)


def _parse_settings_option(given: str) -> JSON:
    try:
        is_inline = given.lstrip().startswith("{")
        settings = json.loads(given if is_inline else Path(given).expanduser().read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        message = f"--settings is neither JSON nor a JSON file that can be read: {error}."
        raise GatewayError(message) from None
    if not isinstance(settings, dict):
        raise GatewayError("--settings must hold a JSON object.")
    return settings


def _has_chosen_permission_mode(arguments: list[str], users_settings: list[JSON]) -> bool:
    if any(argument.partition("=")[0] in _PERMISSION_OPTIONS for argument in arguments):
        return True
    return any(as_object(each.get("permissions")).get("defaultMode") for each in users_settings)


def _merge(given: JSON, own: Output) -> JSON:
    merged = dict(given)
    for key, value in own.items():
        merged[key] = as_object(given.get(key)) | value if isinstance(value, dict) else value
    return merged
