"""Lends your `az login` to Claude Code, Claude Desktop, Codex and any OpenAI client."""

# Down to the version check, this file keeps to syntax that any Python 3 can read.
import sys

if sys.version_info < (3, 9):  # noqa: UP036
    sys.exit("afclaude needs Python 3.9 or later, and this is " + sys.version.split()[0] + ".")

import argparse
import asyncio
import importlib
import io
import os

from afclaude_dialects.errors import Fault
from afclaude_gateway import __version__, flight, home, journal, settings, terminal
from afclaude_gateway.azure.tokens import tokens_for

_WITH_CHILD = {"launch": "launch", "exec": "execute"}
_EPILOG = "With no command, afclaude is an MCP server on stdio. To begin: az login, then afclaude launch."


def _port(text: str) -> int:
    if not (text.isdecimal() and int(text) < 2**16):
        raise argparse.ArgumentTypeError("must be a number from 0 to 65535")
    return int(text)


def _add_address(parser: argparse.ArgumentParser, default: object) -> None:
    either = parser.add_mutually_exclusive_group()
    either.add_argument("--port", type=_port, default=default, metavar="N", help="listen on this port of 127.0.0.1")
    either.add_argument("--urls", default=default, metavar="URL", help="listen on this address, such as http://0.0.0.0:5277")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("afclaude", description=__doc__, epilog=_EPILOG, allow_abbrev=False)
    parser.add_argument("--version", action="version", version="afclaude " + __version__)
    parser.add_argument("--config", metavar="FILE", help="use this settings file")
    parser.add_argument("--select", "--configure", action="store_true", help="run setup first")
    parser.add_argument("--http", action="store_true", help="run the gateway alone, on 127.0.0.1:5277")
    _add_address(parser, None)
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")
    commands.add_parser("launch", help="run Claude Code on Foundry; all that follows is its own")
    commands.add_parser("exec", help="run any program, such as codex, on a gateway of its own")
    commands.add_parser("setup", help="find deployments and save them").add_argument(
        "--yes", "-y", action="store_true", help="take all that is found"
    )
    models = commands.add_parser("models", help="list the configured models")
    doctor = commands.add_parser("doctor", help="check each link, from the settings to the deployments")
    doctor.add_argument("--deep", action="store_true", help="spend a few tokens on trying tools, an image and reasoning")
    for reporting in (models, doctor, commands.add_parser("usage", help="show tokens and cost")):
        reporting.add_argument("--json", action="store_true", help="print one list of objects")
    mcp = commands.add_parser("mcp", help="serve ask_foundry, or register it with `mcp install`")
    _add_address(mcp, argparse.SUPPRESS)
    install = mcp.add_subparsers(dest="action", metavar="install").add_parser("install", help="register the server with a client")
    install.add_argument("client", choices=("claude-code", "claude-desktop"))
    return parser


def _options(arguments: "list[str]") -> argparse.Namespace:
    """All that follows `launch` or `exec` belongs to the child, so argparse never sees it."""
    words = (at for at, word in enumerate(arguments) if word in _WITH_CHILD and arguments[at - 1 : at] != ["--config"])
    end = next(words, len(arguments)) + 1
    parser = _parser()
    options, unknown = parser.parse_known_args(arguments[:end])
    if unknown:
        parser.error("unrecognized arguments: " + " ".join(unknown) + " (--config and --select go before the command)")
    options.arguments = arguments[end:]
    if options.command and (options.http or (options.command != "mcp" and (options.urls or options.port is not None))):
        parser.error("--http, --port and --urls do not go with " + options.command)
    return options


def _command(options: argparse.Namespace) -> str:
    if options.command:
        return getattr(options, "action", None) or _WITH_CHILD.get(options.command, str(options.command))
    listens = options.http or options.urls or options.port is not None
    return "serve" if listens or settings.mode(options.config) == "http" else "mcp"


async def _run(command: str, options: argparse.Namespace) -> int:
    try:
        given = [await _start_signing_in(options)] if command in ("launch", "execute", "serve") else []
        return int(await importlib.import_module("afclaude_gateway.commands." + command).run(options, *given))
    finally:
        await flight.stop_all()


async def _start_signing_in(options: argparse.Namespace) -> settings.Settings:
    """Starts az, which then runs while the gateway is imported. With no model, a user at a terminal gets the picker first."""
    loaded = settings.load(options.config)
    if not loaded.models and terminal.interactive():
        await _run("setup", options)
        loaded = settings.load(options.config)
    tokens_for(loaded.models[loaded.resolve("")][0].sign_in).fetching.start()
    await asyncio.sleep(0)
    return loaded


def main() -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")  # a cp1252 console cannot show every name
    options = _options(sys.argv[1:])
    journal.Journal(home.chosen(), echo=True)  # until a command knows the configured folder
    try:
        command = _command(options)
        if options.select and not options.command and command == "mcp":
            command = "setup"  # a person at the picker is no MCP client
        if options.select and command != "setup":
            asyncio.run(_run("setup", options))
        code = asyncio.run(_run(command, options))
        sys.stdout.flush()
        return code
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as in `afclaude usage | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    except Fault as fault:
        terminal.say(fault)
    except OSError as error:
        terminal.say(error)
    except Exception:
        terminal.say(journal.internal_fault())
    return 1


if __name__ == "__main__":
    sys.exit(main())
