"""Runs the command that the arguments ask for. Only that command's module is imported."""

from __future__ import annotations

import argparse
import asyncio
import importlib
import os
import sys

from afclaude_translation.errors import GatewayError

from ..azure.tokens import credential_for
from ..config import loader, sources
from ..config.settings import Settings
from ..net import tls
from ..system import files, invocation, log, processes, tasks, terminal, wording
from . import arguments

_GATEWAY_MODULES = ("launch", "execute", "serve")
_SHARED_MODULES = {**arguments.CHILD_COMMANDS, "disconnect": "connect"}


def run(given: list[str]) -> int:
    """Returns the exit code. No traceback reaches the user."""
    options = arguments.parse(given)
    if options.home:
        files.set_home_folder(options.home)
    wording.set_reader(reader_of(options))
    log.start_logging(files.home_folder(), echo=True)  # until a command knows the configured folder
    try:
        module_name = _choose_module(options)
        if options.select and module_name != "setup":
            asyncio.run(_run_module("setup", options))
        exit_code = asyncio.run(_run_module(module_name, options))
        sys.stdout.flush()
        return exit_code
    except BrokenPipeError:  # as in `afclaude usage | head`
        terminal.discard_output()
    except (GatewayError, OSError) as error:
        terminal.say(error)
    except Exception:
        terminal.say(log.unexpected_error())
    return 1


def reader_of(options: argparse.Namespace) -> wording.Reader:
    """Returns how this run was started, which the commands in its messages follow."""
    program = invocation.typed_command(processes.find_program("afclaude"))
    words = ["--home", str(files.parse_path(options.home))] if options.home else []
    if options.config:
        path = files.parse_path(options.config)
        if path.name not in sources.PROJECT_COPIES.values():  # which the user never named
            words += ["--config", str(path)]
    has_file = options.config or options.command == "config"
    has_file = has_file or os.path.exists(files.home_folder() / "config.json")
    return wording.Reader(
        program=processes.line_for_any_shell(program),
        options=processes.shell_line(words),
        has_only_variables=bool(files.get_variable("Foundry__Endpoint")) and not has_file,
    )


def _choose_module(options: argparse.Namespace) -> str:
    if options.command == "mcp" and options.action:
        return "install"
    if options.command:
        return _SHARED_MODULES.get(options.command, str(options.command))
    if options.http or options.has_address or loader.load_mode(options.config) == "http":
        return "serve"
    return "setup" if options.select else "mcp"  # a person at the picker is no MCP client


async def _run_module(module_name: str, options: argparse.Namespace) -> int:
    try:
        parameters: list[object] = [options]
        if module_name in _GATEWAY_MODULES:
            parameters.append(await _load_settings_and_start_az(options))
        module = importlib.import_module(f"{__package__}.{module_name}")
        return int(await module.run(*parameters))
    finally:
        await tasks.cancel_all()


async def _load_settings_and_start_az(options: argparse.Namespace) -> Settings:
    """az runs, and certificates load, while the gateway is imported.

    With no model, a user first gets the picker.
    """
    settings = await loader.load_for_use(lambda: loader.load(options.config))
    if settings.is_empty and terminal.is_interactive():
        await _run_module("setup", options)
        settings = loader.load(options.config)
    tls.start_loading(settings.app.strict_tls)
    target = settings.models[settings.resolve("")][0]
    credential_for(target.sign_in, target.endpoint.identity).prefetch()
    await asyncio.sleep(0)
    return settings
