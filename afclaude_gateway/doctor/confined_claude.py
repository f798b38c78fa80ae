"""Runs the user's Claude Code on one prompt, for a model that nobody watches.

The model gets file tools alone, which reach one folder. Claude Code gets an empty folder in place
of the user's own, so it finds none of their settings, hooks, plugins or MCP servers, and what it
writes about the run is deleted. Managed settings stay in force.
"""

from __future__ import annotations

import asyncio
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Literal, NamedTuple

from afclaude_translation.errors import GatewayError
from afclaude_translation.jsonutil import Output, encode, try_decode

from ..clients import no_proxy
from ..system import files, processes, secrets

MAX_TURNS = 20
MAX_SECONDS = 300
# They overlap on purpose. A version that lacks one refuses to start, and never runs without it.
_OPTIONS = (
    "--tools=Read,Glob,Grep,Edit,Write",
    "--restricted",  # keeps them in the folder, whatever a rule allows
    "--permission-mode=acceptEdits",
    "--safe-mode",  # no CLAUDE.md or skill from the folders above
    "--strict-mcp-config",
    "--no-session-persistence",
    "--output-format=json",
)
_OWN_PREFIXES = ("CLAUDE", "ANTHROPIC")  # of variables, which can also load plugins or write logs
_NEEDED_TO_START = ("CLAUDE_CODE_GIT_BASH_PATH",)


class Ending(NamedTuple):
    """How a run ended, by Claude Code's own account."""

    kind: Literal["answer", "error", "turns", "time"]
    text: str = ""  # the model's last words, or the error


async def run(
    claude: str,
    prompt: str,
    work_folder: Path,
    own_folder: Path,
    variables: Mapping[str, str],
    settings: Output,
) -> Ending:
    """Runs it in `work_folder`, and raises GatewayError if it does not get as far as the model.

    `own_folder` takes Claude Code's own files, and must lie outside the other.
    """
    settings_file = own_folder / "given-settings.json"
    files.replace(settings_file, encode(settings))
    arguments = [*_OPTIONS, f"--max-turns={MAX_TURNS}", f"--settings={settings_file}", "-p", prompt]
    command = processes.build_command(claude, arguments)
    environment = _build_environment(own_folder, variables)
    try:
        done = await processes.run_captured(command, MAX_SECONDS, environment, str(work_folder))
    except asyncio.TimeoutError:
        return Ending("time")
    result = try_decode(done.stdout.strip().rpartition("\n")[2].encode()) or {}
    if result.get("type") != "result":
        words = " ".join((done.stderr or done.stdout).split())[:300] or "nothing"
        raise GatewayError(
            f"Claude Code ended with code {done.returncode} and no result. It said: {words}",
            "This check needs a recent version. To get one, run:\n  claude update",
        )
    if result.get("subtype") == "error_max_turns":
        return Ending("turns")
    text = str(result.get("result") or result.get("errors") or "")
    return Ending("error" if result.get("is_error") else "answer", text)


def _build_environment(own_folder: Path, variables: Mapping[str, str]) -> dict[str, str]:
    environment = {}
    for name, value in secrets.environment_for_child().items():
        if name in _NEEDED_TO_START or not name.upper().startswith(_OWN_PREFIXES):
            environment[name] = value
    environment |= {name: value for name, value in variables.items() if value}
    environment |= no_proxy.variables(os.environ)
    return environment | {
        "CLAUDE_CONFIG_DIR": str(own_folder),
        "CLAUDE_CODE_TMPDIR": str(own_folder),
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",  # the user's own opt-outs are not read
        "CLAUDE_CODE_DISABLE_GIT_INSTRUCTIONS": "1",  # the folder may lie inside a repository
    }
