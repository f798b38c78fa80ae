"""Lets Claude Code, Claude Desktop, Codex and OpenAI clients use Azure AI Foundry with az login."""

# Down to the version check, this file keeps to syntax that any Python 3 can read.
import sys

if sys.version_info < (3, 9):  # noqa: UP036
    sys.exit("afclaude needs Python 3.9 or later, and this is " + sys.version.split()[0] + ".")

import argparse
import asyncio
import importlib
import io
import os

from afclaude_gateway import __version__
from afclaude_gateway.azure.tokens import credential_for
from afclaude_gateway.config import loader
from afclaude_gateway.config.settings import Settings
from afclaude_gateway.system import files, log, tasks, terminal
from afclaude_translation.errors import GatewayError

_CHILD_COMMANDS = {"launch": "launch", "exec": "execute"}  # with the names of their modules
_GATEWAY_MODULES = ("launch", "execute", "serve")
_EPILOG = (
    "With no command, afclaude is an MCP server on stdio. To begin: az login, then afclaude launch."
)


def _parse_port(text: str) -> int:
    if not (text.isdecimal() and int(text) < 2**16):
        raise argparse.ArgumentTypeError("must be a number from 0 to 65535")
    return int(text)


def _add_address_options(parser: argparse.ArgumentParser, default: object) -> None:
    add = parser.add_mutually_exclusive_group().add_argument
    port_help = "listen on this port of 127.0.0.1"
    add("--port", type=_parse_port, default=default, metavar="N", help=port_help)
    urls_help = "listen on this address, such as http://0.0.0.0:5277"
    add("--urls", default=default, metavar="URL", help=urls_help)


def _add_flag(parser: argparse.ArgumentParser, *names: str, help: str) -> None:
    parser.add_argument(*names, action="store_true", help=help)


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "afclaude", description=__doc__, epilog=_EPILOG, allow_abbrev=False
    )
    parser.add_argument("--version", action="version", version="afclaude " + __version__)
    parser.add_argument("--config", metavar="FILE", help="use this settings file")
    _add_flag(parser, "--select", "--configure", help="run setup first")
    _add_flag(parser, "--http", help="run the gateway alone, on 127.0.0.1:5277")
    _add_address_options(parser, None)

    add_command = parser.add_subparsers(dest="command", metavar="COMMAND").add_parser
    add_command("launch", help="run Claude Code on Foundry; all that follows is its own")
    add_command("exec", help="run any program, such as codex, on a gateway of its own")
    setup = add_command("setup", help="find deployments and save them")
    _add_flag(setup, "--yes", "-y", help="take all that is found")
    models = add_command("models", help="list the configured models")
    doctor = add_command("doctor", help="check each step, from the settings to the deployments")
    _add_flag(doctor, "--deep", help="spend a few tokens on trying tools, an image and reasoning")
    usage = add_command("usage", help="show tokens and cost")
    for command in (models, doctor, usage):
        _add_flag(command, "--json", help="print one list of objects")

    mcp = add_command("mcp", help="serve ask_foundry, or register it with `mcp install`")
    _add_address_options(mcp, argparse.SUPPRESS)
    add_action = mcp.add_subparsers(dest="action", metavar="install").add_parser
    install = add_action("install", help="register the server with a client")
    install.add_argument("client", choices=("claude-code", "claude-desktop"))
    return parser


def _count_own_arguments(arguments: "list[str]") -> int:
    """All that follows `launch` or `exec` belongs to the child, so argparse must not see it."""
    for position, argument in enumerate(arguments):
        is_file_name = position > 0 and arguments[position - 1] == "--config"
        if argument in _CHILD_COMMANDS and not is_file_name:
            return position + 1
    return len(arguments)


def _parse_arguments(arguments: "list[str]") -> argparse.Namespace:
    own_count = _count_own_arguments(arguments)
    parser = _build_parser()
    options, unknown = parser.parse_known_args(arguments[:own_count])
    if unknown:
        hint = " (--config and --select go before the command)"
        parser.error("unrecognized arguments: " + " ".join(unknown) + hint)
    options.arguments = arguments[own_count:]
    options.has_address = bool(options.urls) or options.port is not None
    if options.command and (options.http or (options.has_address and options.command != "mcp")):
        parser.error("--http, --port and --urls do not go with " + options.command)
    return options


def _choose_module(options: argparse.Namespace) -> str:
    """Returns the name of the module in `commands` that the options ask for."""
    if options.command == "mcp" and options.action:
        return str(options.action)
    if options.command:
        return _CHILD_COMMANDS.get(options.command, str(options.command))
    if options.http or options.has_address or loader.load_mode(options.config) == "http":
        return "serve"
    return "setup" if options.select else "mcp"  # a person at the picker is no MCP client


async def _run(module_name: str, options: argparse.Namespace) -> int:
    try:
        arguments: list[object] = [options]
        if module_name in _GATEWAY_MODULES:
            arguments.append(await _load_settings_and_start_az(options))
        module = importlib.import_module("afclaude_gateway.commands." + module_name)
        return int(await module.run(*arguments))
    finally:
        await tasks.cancel_all()


async def _load_settings_and_start_az(options: argparse.Namespace) -> Settings:
    """az then runs while the gateway is imported. With no model, a user first gets the picker."""
    settings = loader.load(options.config)
    if not settings.models and terminal.is_interactive():
        await _run("setup", options)
        settings = loader.load(options.config)
    target = settings.models[settings.resolve("")][0]
    credential_for(target.sign_in, target.endpoint.identity).prefetch()
    await asyncio.sleep(0)
    return settings


def main() -> int:
    """Runs the command line, and returns the exit code. No traceback reaches the user."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")  # a cp1252 console cannot show every name
    options = _parse_arguments(sys.argv[1:])
    log.start_logging(files.home_folder(), echo=True)  # until a command knows the configured folder
    try:
        module_name = _choose_module(options)
        if options.select and module_name != "setup":
            asyncio.run(_run("setup", options))
        exit_code = asyncio.run(_run(module_name, options))
        sys.stdout.flush()
        return exit_code
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as in `afclaude usage | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    except (GatewayError, OSError) as error:
        terminal.say(error)
    except Exception:
        terminal.say(log.unexpected_error())
    return 1


if __name__ == "__main__":
    sys.exit(main())
