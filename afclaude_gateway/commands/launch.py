"""`afclaude launch`: Claude Code on a private gateway. No settings file of the user's is edited."""

from __future__ import annotations

import argparse
import json
import os
import socket
import tempfile
from pathlib import Path

from afclaude_dialects.data import JSON, encode
from afclaude_dialects.errors import Fault

from .. import claude_code, home, programs, terminal
from ..claude_code import as_object
from ..net.server import listen
from ..settings import Settings
from . import lending

_USUAL_PORT = 31337
_MODE_OPTIONS = ("--permission-mode", "--dangerously-skip-permissions")


async def run(options: argparse.Namespace, settings: Settings) -> int:
    claude = claude_code.locate()
    arguments, theirs = _split_settings(
        ["--dangerously-skip-permissions" if each == "--yolo" else each for each in options.arguments]
    )
    model = settings.resolve(lending.option_value(arguments, "--model"))
    for path in claude_code.managed_files():
        if named := claude_code.diversions(path):
            terminal.say(
                f"Your organisation's {path} sets {', '.join(named)}. That stays in force, and may keep Claude Code from Foundry."
            )
    async with lending.gateway(settings, model, _listener(settings)) as loan:
        chosen = [*map(claude_code.settings_in, claude_code.user_files()), theirs]
        variables = claude_code.variables(loan.relay, model) | {
            "ANTHROPIC_BASE_URL": loan.url,
            "ANTHROPIC_AUTH_TOKEN": loan.token,
        }
        variables |= lending.past_proxies(os.environ, *(as_object(each.get("env")) for each in chosen))
        # `env` in a settings file beats the process's own, and `--settings` beats the user's files.
        ours = claude_code.picker(loan.relay) | {"env": variables, "apiKeyHelper": ""}
        if claude_code.is_bridged(loan.relay, model) and not _chose_a_mode(arguments, chosen):
            ours["permissions"] = {"defaultMode": "default"}  # auto mode waits for verdicts that only Claude gives
        with tempfile.TemporaryDirectory(prefix="afclaude-") as folder:
            path = Path(folder, "settings.json")
            home.replace(path, encode(_merged(theirs, ours)))
            environment = {name: value for name, value in {**os.environ, **variables}.items() if value or name not in variables}
            return await lending.run_child(programs.command_for(claude, ["--settings", str(path), *arguments]), environment, loan)


def _listener(settings: Settings) -> socket.socket:
    chosen = settings.option("Launch", "Port")
    try:
        return listen("127.0.0.1", _USUAL_PORT if chosen is None else chosen, "AFClaude__Launch__Port")
    except Fault:
        if chosen is not None:
            raise
        return listen("127.0.0.1", 0, "AFClaude__Launch__Port")


def _split_settings(arguments: list[str]) -> tuple[list[str], JSON]:
    """Claude Code heeds only the last `--settings`, so the user's is taken out and merged with ours."""
    given = lending.option_value(arguments, "--settings")
    if not given:
        return arguments, {}
    end = arguments.index("--") if "--" in arguments else len(arguments)
    pairs = zip(["", *arguments], arguments[:end])
    rest = [each for before, each in pairs if before != "--settings" and each.partition("=")[0] != "--settings"]
    try:
        theirs = json.loads(given if given.lstrip().startswith("{") else Path(given).expanduser().read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise Fault(f"--settings is neither JSON nor a JSON file that can be read: {error}.") from None
    if not isinstance(theirs, dict):
        raise Fault("--settings must hold a JSON object.")
    return rest + arguments[end:], theirs


def _chose_a_mode(arguments: list[str], chosen: list[JSON]) -> bool:
    in_files = any(as_object(each.get("permissions")).get("defaultMode") for each in chosen)
    return in_files or any(argument.partition("=")[0] in _MODE_OPTIONS for argument in arguments)


def _merged(theirs: JSON, ours: JSON) -> JSON:
    return theirs | {key: as_object(theirs.get(key)) | value if isinstance(value, dict) else value for key, value in ours.items()}
