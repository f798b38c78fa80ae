"""`afclaude exec`: any program on a private gateway."""

from __future__ import annotations

import argparse
import json
import os

from afclaude_dialects.errors import Fault

from .. import claude_code, programs
from ..net.server import listen
from ..settings import Settings
from . import lending


async def run(options: argparse.Namespace, settings: Settings) -> int:
    words = options.arguments[1:] if options.arguments[:1] == ["--"] else options.arguments
    if not words or words[0] in ("-h", "--help"):
        raise Fault("`exec` needs a program to run.", "For example:\n  afclaude exec codex")
    name, *arguments = words
    if (program := programs.find(name)) is None:
        raise Fault(
            f"The program '{name}' was not found on PATH, or is not executable.",
            f"Install it, or give its path, such as .{os.sep}{os.path.basename(name)}",
        )
    is_codex = os.path.splitext(os.path.basename(name))[0].lower() == "codex"
    model = settings.resolve(lending.option_value(arguments, "-m", "--model") if is_codex else "")
    async with lending.gateway(settings, model, listen("127.0.0.1", 0, "a free port")) as loan:
        environment = {name: value for name, value in os.environ.items() if name not in claude_code.DIVERTERS}
        environment |= {"OPENAI_BASE_URL": f"{loan.url}/v1", "OPENAI_API_BASE": f"{loan.url}/v1", "OPENAI_API_KEY": loan.token}
        environment |= {"ANTHROPIC_BASE_URL": loan.url, "ANTHROPIC_API_KEY": loan.token, "ANTHROPIC_AUTH_TOKEN": loan.token}
        environment |= lending.past_proxies(os.environ)
        ours = _for_codex(loan, model) if is_codex else []
        return await lending.run_child(programs.command_for(program, [*ours, *arguments]), environment, loan)


def _for_codex(loan: lending.Loan, model: str) -> list[str]:
    provider = {"name": "afclaude", "base_url": f"{loan.url}/v1", "env_key": "OPENAI_API_KEY", "wire_api": "responses"}
    config = {f"model_providers.afclaude.{key}": _toml(value) for key, value in provider.items()}
    config["model_providers.afclaude.stream_idle_timeout_ms"] = "1800000"
    config |= {"model_provider": "afclaude", "model": _toml(model), "model_context_window": str(loan.relay.window_of(model))}
    return [word for key, value in config.items() for word in ("-c", f"{key}={value}")]


def _toml(text: str) -> str:
    """Single quotes where they will do, since double ones cannot pass through a batch file."""
    return json.dumps(text, ensure_ascii=False) if "'" in text else f"'{text}'"
