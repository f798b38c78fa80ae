"""The command with which a client's settings run afclaude, for months to come."""

from __future__ import annotations

import sys

from ..config.settings import Settings
from ..system import invocation, terminal


def choose(settings: Settings) -> list[str]:
    """Returns the start of that command, and warns if it depends on a virtual environment."""
    needs_extra = any(target.sign_in.auth == "identity" for target in settings.targets)
    python = sys.executable if needs_extra else invocation.lasting_python()
    if environment := invocation.fragile_environment(python):
        terminal.say(
            f"The client will run afclaude with the Python in {environment}, and stops working if "
            "that is deleted. To avoid that, use afclaude.pyz, or install with pipx or uv tool."
        )
    return invocation.own_command(python)
