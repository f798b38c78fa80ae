"""Asks Claude Code whether it would heed a connected settings file.

For a comment, a trailing comma or a value of the wrong type it ignores the whole file, says
nothing, and uses its earlier sign-in. It is asked about a copy, so nothing has to be taken back.
"""

from __future__ import annotations

import asyncio
import contextlib
import json
from pathlib import Path

from afclaude_translation.errors import GatewayError
from afclaude_translation.jsonutil import JSON, try_decode

from ..system import processes, secrets, temporary
from . import claude_code, client_files, policies

_ANSWER_SECONDS = 20
# A version without this command refuses the option. It would take the bare words for a prompt.
_ARGUMENTS = ["auth", "status", "--json"]


async def check(path: Path, text: str) -> bool:
    """Raises GatewayError if a file with this text would not lead Claude Code to the service.

    Returns whether Claude Code itself could be asked.
    """
    _check_is_plain_json(path, text)
    status = await _ask(text)
    if "apiProvider" not in status:
        return False
    # Its answer also covers the policies that are in no file. It does not show their addresses.
    if not policies.allows_a_gateway(status.get("allowedProviders"), is_pinned=True):
        raise _policy_error("allowedProviders")
    is_users_own = "forceLoginMethod" in claude_code.parse_settings(text)  # which stops nothing
    if status.get("forcedLoginMethod") and not is_users_own:
        raise _policy_error("forceLoginMethod")
    if status.get("apiKeySource") != "apiKeyHelper":
        raise GatewayError(
            f"Claude Code does not heed {path}, and so would use its earlier sign-in. "
            "One wrong value is enough for that, such as a number in quotes.",
            "This names the value. Correct it, then try again:\n  claude doctor",
        )
    return True


def _check_is_plain_json(path: Path, text: str) -> None:
    try:
        json.loads(text.lstrip("\ufeff"))
    except json.JSONDecodeError:
        raise GatewayError(
            f"{path} has a comment or a trailing comma. Claude Code ignores such a file, "
            "and so would use its earlier sign-in.",
            "Remove that, then try again.",
        ) from None


async def _ask(text: str) -> JSON:
    """Returns Claude Code's answer, or nothing if it gives none. It makes no request for this."""
    program = claude_code.find()
    if program is None:
        return {}
    environment = {}
    for name, value in secrets.environment_for_child().items():
        if not name.upper().startswith("ANTHROPIC_"):  # only the file is to have a say
            environment[name] = value
    with temporary.folder() as folder, contextlib.suppress(GatewayError, asyncio.TimeoutError):
        client_files.write(folder / "settings.json", text)
        environment["CLAUDE_CONFIG_DIR"] = str(folder)
        command = processes.build_command(program, _ARGUMENTS)
        finished = await processes.run_captured(command, _ANSWER_SECONDS, environment, str(folder))
        return try_decode(finished.stdout) or {}
    return {}


def _policy_error(name: str) -> GatewayError:
    return GatewayError(
        f"Your organization's managed settings set {name}, "
        "so Claude Code would refuse to start on afclaude.",
        policies.ASK_THE_ADMINISTRATOR,
    )
