"""`afclaude exec`: any program on a private gateway."""

from __future__ import annotations

import argparse
import json
import os

from afclaude_translation.errors import GatewayError

from ..config.settings import Settings
from ..net.server import listen
from ..system import processes
from . import child_gateway, claude_code
from .child_gateway import ChildGateway


async def run(options: argparse.Namespace, settings: Settings) -> int:
    """Runs the program, and returns its exit code."""
    words = options.arguments[1:] if options.arguments[:1] == ["--"] else options.arguments
    if not words or words[0] in ("-h", "--help"):
        raise GatewayError("`exec` needs a program to run.", "For example:\n  afclaude exec codex")
    name, *arguments = words
    program = _locate(name)
    is_codex = os.path.splitext(os.path.basename(name))[0].lower() == "codex"
    asked = child_gateway.option_value(arguments, "-m", "--model") if is_codex else ""
    model = settings.resolve(asked)
    listener = listen("127.0.0.1", 0, "a free port")
    async with child_gateway.start(settings, model, listener) as gateway:
        if is_codex:
            arguments = [*_codex_options(gateway, model), *arguments]
        command = processes.build_command(program, arguments)
        return await child_gateway.run_child(command, _build_environment(gateway), gateway)


def _locate(name: str) -> str:
    program = processes.find_program(name)
    if program is None:
        raise GatewayError(
            f"The program '{name}' was not found on PATH, or is not executable.",
            f"Install it, or give its path, such as .{os.sep}{os.path.basename(name)}",
        )
    return program


def _build_environment(gateway: ChildGateway) -> dict[str, str]:
    environment = dict(os.environ)
    for name in claude_code.PROVIDER_VARIABLES:
        environment.pop(name, None)
    environment |= {
        "OPENAI_BASE_URL": f"{gateway.url}/v1",
        "OPENAI_API_BASE": f"{gateway.url}/v1",
        "OPENAI_API_KEY": gateway.token,
        "ANTHROPIC_BASE_URL": gateway.url,
        "ANTHROPIC_API_KEY": gateway.token,
        "ANTHROPIC_AUTH_TOKEN": gateway.token,
    }
    return environment | child_gateway.no_proxy_variables(os.environ)


def _codex_options(gateway: ChildGateway, model: str) -> list[str]:
    config = {
        "model_providers.afclaude.name": "'afclaude'",
        "model_providers.afclaude.base_url": _toml_string(f"{gateway.url}/v1"),
        "model_providers.afclaude.env_key": "'OPENAI_API_KEY'",
        "model_providers.afclaude.wire_api": "'responses'",
        "model_providers.afclaude.stream_idle_timeout_ms": "1800000",
        "model_provider": "afclaude",
        "model": _toml_string(model),
        "model_context_window": str(gateway.deployments.window_of(model)),
    }
    options = []
    for key, value in config.items():
        options += ["-c", f"{key}={value}"]
    return options


def _toml_string(text: str) -> str:
    """Uses single quotes where they will do, since double ones cannot pass through a batch file."""
    return json.dumps(text, ensure_ascii=False) if "'" in text else f"'{text}'"
