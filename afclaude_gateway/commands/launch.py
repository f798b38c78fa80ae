"""`afclaude launch`: Claude Code on a private gateway. The user's settings stay as they are."""

from __future__ import annotations

import argparse
import asyncio
import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path

from afclaude_translation.errors import GatewayError
from afclaude_translation.jsonutil import JSON, Output, encode

from ..clients import (
    chosen_model,
    claude_code,
    claude_setup,
    client_files,
    connections,
    no_proxy,
    picked_model,
    policies,
)
from ..clients.claude_code import as_object
from ..config.settings import Settings
from ..net.server import Listener, listen
from ..proxy.users_word import UsersWord
from ..server.gateway import Gateway
from ..sessions import session_files
from ..sessions.options import RESUME_OPTIONS, has_option, option_value
from ..system import files, invocation, processes, temporary
from . import child_gateway

_LOOK_SECONDS = 1
_PERMISSION_OPTIONS = ("--permission-mode", "--dangerously-skip-permissions")
_DETACHING_OPTIONS = ("--bg", "--background", "--tmux")
_SHORT_OPTIONS = {"--yolo": "--dangerously-skip-permissions"}


async def run(options: argparse.Namespace, settings: Settings) -> int:
    """Runs Claude Code, and returns its exit code."""
    return await run_claude(claude_code.locate(), options.arguments, options, settings)


async def run_claude(
    claude: str, given_arguments: list[str], options: argparse.Namespace, settings: Settings
) -> int:
    """Runs the Claude Code at a path, and returns its exit code."""
    arguments = [_SHORT_OPTIONS.get(argument, argument) for argument in given_arguments]
    _refuse_detaching(arguments)
    arguments, given_settings = _take_settings_option(arguments)
    asked_model = option_value(arguments, "--model")
    users_settings = [*map(claude_code.read_settings, claude_code.user_files()), given_settings]
    stored_model = child_gateway.stored_model(settings, claude_code.resumed_session(arguments))
    if asked_model or stored_model:
        model = settings.resolve(asked_model or stored_model)
    else:
        name = chosen_model.name_for_claude_code(settings, users_settings)
        model = chosen_model.resolve(settings, name)
    listener = _listen(settings)
    policies.check_claude_code(listener.url, model, settings.roles_for(model), is_connection=False)
    async with child_gateway.start(options, settings, model, listener, "launch") as gateway:
        users_word = gateway.dispatcher.model_choice.users_word
        users_word.child_arguments = arguments
        deployments = gateway.dispatcher.deployments
        variables = _build_variables(gateway, model, users_settings)
        # `env` in a settings file beats the process's own, and `--settings` beats the user's files.
        own_settings = claude_setup.model_settings(deployments, model, _unconnected(users_settings))
        own_settings |= claude_setup.optional_settings(
            deployments, [model], users_settings, invocation.own_command()
        )
        own_settings |= {"env": variables, "apiKeyHelper": ""}
        if has_option(arguments, *_PERMISSION_OPTIONS):
            own_settings.pop("permissions", None)
        with temporary.folder() as folder:
            path = folder / "settings.json"
            files.replace(path, encode(_merge(given_settings, own_settings)))
            command = processes.build_command(claude, ["--settings", str(path), *arguments])
            environment = child_gateway.environment_with(variables)
            with _putting_the_model_back(settings, users_word):
                code = await child_gateway.run_child(command, environment, gateway)
    if code == 0 and not has_option(arguments, "-p", "--print"):
        session = gateway.dispatcher.accounting.last_session
        model_option = ["--model", asked_model] if asked_model else []
        if session_files.is_plain_id(session):
            child_gateway.tell_how_to_resume(["launch", *model_option, "--resume", session])
        elif has_option(arguments, *RESUME_OPTIONS):
            child_gateway.tell_how_to_resume(["launch", *given_arguments])
    return code


@contextlib.contextmanager
def _putting_the_model_back(settings: Settings, users_word: UsersWord) -> Iterator[None]:
    """This does not wait for the end, since a plain `claude` may start at any time."""
    watcher = picked_model.Watcher(settings)

    async def watch() -> None:
        while True:
            await asyncio.sleep(_LOOK_SECONDS)
            watcher.put_back(users_word.last_typed)

    watching = asyncio.ensure_future(watch())
    try:
        yield
    finally:
        watching.cancel()
        watcher.put_back(users_word.last_typed)


def _unconnected(users_settings: list[JSON]) -> list[JSON]:
    """Returns the settings with the user's own file as it would be without `connect`."""
    with contextlib.suppress(GatewayError, ValueError):
        text = connections.users_text("claude-code", connections.settings_file("claude-code"))
        return [claude_code.parse_settings(text or ""), *users_settings[1:]]
    return users_settings


def _refuse_detaching(arguments: list[str]) -> None:
    is_agent_view = arguments[:1] in (["agents"], ["attach"])
    if is_agent_view or has_option(arguments, *_DETACHING_OPTIONS):
        raise GatewayError(
            "A session in the background or under --tmux would outlive the gateway of `launch`.",
            "For tmux, start that first and run `afclaude launch` inside it. Or run this once, "
            "and then a plain `claude` with the same arguments:\n  afclaude connect claude-code",
        )


def _listen(settings: Settings) -> Listener:
    setting = "AFClaude__Launch__Port (`afclaude config set Launch.Port N`)"
    if settings.app.launch_port is not None:
        return listen("127.0.0.1", settings.app.launch_port, setting)
    try:
        return listen("127.0.0.1", claude_setup.LAUNCH_PORT, setting)
    except GatewayError:
        return listen("127.0.0.1", 0, setting)


def _build_variables(gateway: Gateway, model: str, users_settings: list[JSON]) -> dict[str, str]:
    variables = claude_setup.gateway_variables(gateway.url, gateway.token)
    variables |= claude_setup.model_variables(gateway.dispatcher.deployments, model)
    # Its background workers would outlive this gateway, and go straight to Anthropic.
    variables["CLAUDE_CODE_DISABLE_AGENT_VIEW"] = "1"
    users_variables = [as_object(each.get("env")) for each in users_settings]
    for name in _connected_variables():  # they suit the service's model, and perhaps not this one
        variables.setdefault(name, "")
    return variables | no_proxy.variables(os.environ, *users_variables)


def _connected_variables() -> list[str]:
    with contextlib.suppress(GatewayError):
        if connection := connections.find("claude-code"):
            return [change.key[1] for change in connection.changes if change.key[:-1] == ("env",)]
    return []


def _take_settings_option(arguments: list[str]) -> tuple[list[str], JSON]:
    """Returns the other arguments, and the settings. Claude Code heeds only one `--settings`."""
    given = option_value(arguments, "--settings")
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
        text = given if is_inline else client_files.read(Path(given).expanduser())
        if text is None:
            raise ValueError(f"there is no {given}")
        settings = json.loads(text.lstrip("\ufeff"))
    except (OSError, ValueError, RecursionError) as error:
        message = f"--settings is neither JSON nor a JSON file that can be read: {error}."
        raise GatewayError(message) from None
    if not isinstance(settings, dict):
        raise GatewayError("--settings must hold a JSON object.")
    return settings


def _merge(given: JSON, own: Output) -> JSON:
    merged = dict(given)
    for key, value in own.items():
        merged[key] = _merge(as_object(given.get(key)), value) if isinstance(value, dict) else value
    return merged
