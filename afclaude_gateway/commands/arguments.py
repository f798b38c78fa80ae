"""The command line."""

from __future__ import annotations

import argparse
import datetime
import functools
from typing import TYPE_CHECKING

from .. import __version__

if TYPE_CHECKING:
    Commands = argparse._SubParsersAction[argparse.ArgumentParser]

CHILD_COMMANDS = {"launch": "launch", "exec": "execute"}  # with the names of their modules
USAGE_KEYS = ("deployment", "model", "project", "session", "day", "month")
_OPTIONS_WITH_A_PATH = ("--config", "--home", "--html", "--report")
_DESCRIPTION = "Lets Claude Code, Claude Desktop, Codex and OpenAI clients use Azure AI Foundry."
_EPILOG = (
    "With no command, afclaude is an MCP server on stdio. To begin: az login, then afclaude launch."
)
_LAUNCH_HELP = """\
The gateway ends with it. Every argument goes to Claude Code, and `claude --help` lists them.
--model takes a name from `afclaude models`, and --yolo is short for
--dangerously-skip-permissions."""
_EXEC_HELP = """\
The gateway ends with it. The program gets the variables that the SDKs of OpenAI, Anthropic and
Azure read."""
_CONNECT_HELP = "This edits the client's own settings, and starts a gateway in the background."
_SETUP_HELP = """\
It creates nothing in Azure, and asks the models that get a role for one tiny answer. Run it again
after you add or delete a deployment."""
_CONFIG_HELP = """\
Keys are such as Roles.Default, Roles.Judge, KeepCache, Budget.DailyUsd or Models.NAME.Api. A change
is checked before it is saved, and reaches connected clients."""


def parse(arguments: list[str]) -> argparse.Namespace:
    """Returns the options, or exits with a message."""
    own_count = _count_own_arguments(arguments)
    parser = _build_parser()
    options, unknown = parser.parse_known_args(arguments[:own_count])
    if unknown:
        hint = "(--config, --home and --select go before the command)"
        parser.error(f"unrecognized arguments: {' '.join(unknown)} {hint}")
    options.arguments = arguments[own_count:]
    options.has_address = bool(options.urls) or options.port is not None
    if options.command and (options.http or (options.has_address and options.command != "mcp")):
        parser.error(f"--http, --port and --urls do not go with {options.command}")
    return options


def _count_own_arguments(arguments: list[str]) -> int:
    """All that follows `launch` or `exec` belongs to the child, except a lone request for help."""
    for position, argument in enumerate(arguments):
        is_value = position > 0 and arguments[position - 1] in _OPTIONS_WITH_A_PATH
        if argument in ("config", "doctor") and not is_value:  # a model may be named "exec"
            break
        if argument in CHILD_COMMANDS and not is_value:
            wants_help = arguments[position + 1 :] in (["-h"], ["--help"])
            return len(arguments) if wants_help else position + 1
    return len(arguments)


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "afclaude", description=_DESCRIPTION, epilog=_EPILOG, allow_abbrev=False
    )
    parser.add_argument("--version", action="version", version=f"afclaude {__version__}")
    parser.add_argument("--config", metavar="FILE", help="use this settings file")
    parser.add_argument("--home", metavar="FOLDER", help="keep afclaude's files in this folder")
    _add_flag(parser, "--select", "--configure", help="run setup first")
    _add_flag(parser, "--http", help="run the gateway alone, on 127.0.0.1:5277")
    _add_address_options(parser, None)
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")
    _add_client_commands(commands)
    _add_settings_commands(commands)
    _add_report_commands(commands)
    _add_mcp_command(commands)
    return parser


def _add_command(
    commands: Commands, name: str, summary: str, more: str = "", usage: str | None = None
) -> argparse.ArgumentParser:
    """The summary stands in the list of commands, and starts the command's own help."""
    description = f"{summary[0].upper()}{summary[1:]}. {more}".rstrip()
    return commands.add_parser(name, help=summary, description=description, usage=usage)


def _add_client_commands(commands: Commands) -> None:
    add = functools.partial(_add_command, commands)
    launch_usage = "afclaude launch [--model NAME] [ARGUMENTS]"
    add("launch", "run Claude Code on Foundry", _LAUNCH_HELP, launch_usage)
    exec_usage = "afclaude exec PROGRAM [ARGUMENTS]"
    add("exec", "run Codex or any program on Foundry", _EXEC_HELP, exec_usage)

    connect = add(
        "connect", "put a client on Foundry everywhere, until `disconnect`", _CONNECT_HELP
    )
    connect.add_argument("client", choices=("claude-code", "codex", "claude-desktop"))
    disconnect = add("disconnect", "put a client's settings back", "Your later edits are kept.")
    disconnect.add_argument("client", choices=("claude-code", "codex"))
    service = add("service", "start or stop the gateway that connected clients use")
    service.add_argument("action", choices=("start", "stop", "run"), metavar="{start,stop}")
    _add_flag(service, "--may-move", help=argparse.SUPPRESS)
    token = add(
        "token", "print the service's token, and start it if need be", "It is never Azure's."
    )
    address_help = "print it only if the service is at this address, such as http://127.0.0.1:5278"
    token.add_argument("--for", dest="address", metavar="URL", help=address_help)


def _add_settings_commands(commands: Commands) -> None:
    setup = _add_command(commands, "setup", "find deployments and save them", _SETUP_HELP)
    _add_flag(setup, "--yes", "-y", help="take the defaults without asking")
    _add_flag(setup, "--cross-boundaries", help="let failover leave a region or a data zone")

    config = _add_command(commands, "config", "show or change a setting", _CONFIG_HELP)
    actions = config.add_subparsers(dest="action", metavar="{get,set,unset}")
    config.set_defaults(action="get", key=None)
    getting = _add_command(actions, "get", "print a setting, or all of them, but no secret")
    getting.add_argument("key", metavar="KEY", nargs="?")
    setting = _add_command(actions, "set", "save a setting", _CONFIG_HELP)
    setting.add_argument("key", metavar="KEY", type=_parse_key)
    setting.add_argument("value", metavar="VALUE")
    removing = _add_command(actions, "unset", "remove a setting")
    removing.add_argument("key", metavar="KEY", type=_parse_key)


def _add_report_commands(commands: Commands) -> None:
    add = functools.partial(_add_command, commands)
    json_help = "print one list of objects"
    _add_flag(add("models", "list the configured models"), "--json", help=json_help)

    status = add("status", "show the running gateways").add_mutually_exclusive_group()
    _add_flag(status, "--json", help=json_help)
    _add_flag(status, "--line", help="print Claude Code's status line")

    usage = add("usage", "show tokens and cost")
    usage.add_argument("--by", choices=USAGE_KEYS, default="deployment", help="what a row is")
    usage.add_argument("--since", type=_parse_date, metavar="DATE", help="the first day")
    usage.add_argument("--until", type=_parse_date, metavar="DATE", help="the last day")
    formats = usage.add_mutually_exclusive_group()
    _add_flag(formats, "--json", help=json_help)
    _add_flag(formats, "--csv", help="print a table for a spreadsheet")
    formats.add_argument("--html", metavar="FILE", help="write a report as one page")

    doctor = add("doctor", "check each step, from the settings to the deployments")
    _add_flag(
        doctor, "--deep", help="spend some cents on tools, images, caches, auto mode and more"
    )
    agent_help = "have Claude Code do a small task three times on these models, or on all"
    doctor.add_argument("--agent", nargs="*", action="extend", metavar="MODEL", help=agent_help)
    _add_flag(doctor, "--yes", "-y", help="agree to the cost of --agent without being asked")
    _add_flag(doctor, "--json", help=json_help)
    doctor.add_argument("--report", metavar="FILE", help="write a file for a bug report")


def _add_mcp_command(commands: Commands) -> None:
    mcp = _add_command(commands, "mcp", "serve ask_foundry, or register it with a client")
    _add_address_options(mcp, argparse.SUPPRESS)
    actions = mcp.add_subparsers(dest="action", metavar="{install,uninstall}")
    for name, help_text in (
        ("install", "register the server"),
        ("uninstall", "remove the server from a client"),
    ):
        action = _add_command(actions, name, help_text)
        action.add_argument("client", choices=("claude-code", "claude-desktop"))


def _add_address_options(parser: argparse.ArgumentParser, default: object) -> None:
    add = parser.add_mutually_exclusive_group().add_argument
    port_help = "listen on this port of 127.0.0.1"
    add("--port", type=_parse_port, default=default, metavar="N", help=port_help)
    urls_help = "listen on this address, such as http://0.0.0.0:5277"
    add("--urls", default=default, metavar="URL", help=urls_help)


def _add_flag(parser: argparse._ActionsContainer, *names: str, help: str) -> None:
    parser.add_argument(*names, action="store_true", help=help)


def _parse_key(text: str) -> str:
    if not text.strip():
        raise argparse.ArgumentTypeError("must name a setting, such as Roles.Default")
    return text


def _parse_port(text: str) -> int:
    if not (text.isdecimal() and int(text) < 2**16):
        raise argparse.ArgumentTypeError("must be a number from 0 to 65535")
    return int(text)


def _parse_date(text: str) -> str:
    try:
        return datetime.date.fromisoformat(text.strip()).isoformat()
    except ValueError:
        message = "must be a date as YYYY-MM-DD, such as 2026-03-31"
        raise argparse.ArgumentTypeError(message) from None
