"""How a target signs in."""

from __future__ import annotations

from typing import Literal, NamedTuple

from afclaude_translation.errors import GatewayError

SIGN_IN_FAILED = "sign_in"  # the code of the errors below
MORE_TIME = (
    "Try again, or raise Foundry__CliTimeoutSeconds:\n  afclaude config set CliTimeoutSeconds 120"
)
AuthMethod = Literal["az", "identity", "key", "command", "none"]


class SignIn(NamedTuple):
    """The settings that decide which token a target gets. Equal ones share a token."""

    auth: AuthMethod = "az"
    scope: str = ""  # empty for Foundry's own
    tenant: str = ""
    subscription: str = ""
    timeout_seconds: float = 60
    az_path: str = ""
    cloud: str = "com"  # the last label of the resource's host name
    api_key: str = ""
    command: tuple[str, ...] = ()

    @property
    def login_command(self) -> str:
        """The command with which the user signs in."""
        return f"az login --tenant {self.tenant}" if self.tenant else "az login"


def sign_in_error(message: str, hint: str) -> GatewayError:
    """Returns a 403, which Claude Code shows at once. It would retry a 401 for three minutes."""
    return GatewayError(message, hint, 403, code=SIGN_IN_FAILED).for_every_request()
