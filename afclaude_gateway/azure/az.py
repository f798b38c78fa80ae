"""Runs the Azure CLI, and explains its failures."""

from __future__ import annotations

import asyncio
import contextlib
import json
import os
import re

from afclaude_translation.errors import GatewayError

from ..system import files, processes, secrets
from .sign_in import MORE_TIME, SIGN_IN_FAILED, SignIn, sign_in_error

_USUAL_FOLDERS = (  # desktop apps start with a short PATH
    r"%ProgramFiles%\Microsoft SDKs\Azure\CLI2\wbin",
    r"%ProgramFiles(x86)%\Microsoft SDKs\Azure\CLI2\wbin",
    r"%LOCALAPPDATA%\Programs\Microsoft SDKs\Azure\CLI2\wbin",
    "~/.local/bin",
    "~/bin",
    "/opt/homebrew/bin",
    "/usr/local/bin",
    "/usr/bin",
)
_SUGGESTED_LOGIN = re.compile(r"^[ \t]*(az login(?: [\w \"./:=+-]+)?)[ \t\r]*$", re.MULTILINE)
_START_OF_JSON = re.compile(r"^[\[{]", re.MULTILINE)
_BROKEN_CACHE = re.compile(
    r"(De|En)cryption failed|Key not valid for use|msal_(token|http)_cache"
    r"|UnpicklingError|throttled_http_client|Failed to load token"
)
_PATH_VARIABLES = ("AZURE_CONFIG_DIR", "REQUESTS_CA_BUNDLE")


class UnknownSubscriptionError(GatewayError):
    """az does not know the subscription that it was given."""


def usual_folders() -> list[str]:
    """Returns the folders in which az is usually installed."""
    return [os.path.expanduser(os.path.expandvars(folder)) for folder in _USUAL_FOLDERS]


def locate(given_path: str) -> str:
    """Returns the path of az."""
    path = processes.find_program(given_path or "az", usual_folders())
    if path:
        return path
    where = f"at {given_path}" if given_path else "on PATH or in its usual folders"
    hint = (
        "To do without it, set Foundry__Auth to key or command. Otherwise install it "
        "(https://aka.ms/azcli), or set AFClaude__AzPath:\n  afclaude config set AzPath FILE"
    )
    raise sign_in_error(f"The Azure CLI (az) was not found {where}.", hint)


async def run(arguments: list[str], sign_in: SignIn) -> object:
    """Runs az, and returns the JSON that it prints."""
    command = processes.build_command(locate(sign_in.az_path), [*arguments, "--output", "json"])
    try:
        result = await processes.run_captured(command, sign_in.timeout_seconds, _environment())
    except asyncio.TimeoutError:
        raise sign_in_error(
            f"az did not answer within {sign_in.timeout_seconds:g} seconds.",
            f"You may well be signed in. {MORE_TIME}",
        ) from None
    if result.returncode:
        raise _explain_failure(result.stderr, sign_in.login_command)
    # A shell's start-up script or a wrapper may print other lines around it.
    for start in _START_OF_JSON.finditer(result.stdout):
        with contextlib.suppress(ValueError):
            value, _ = json.JSONDecoder().raw_decode(result.stdout, start.start())
            return value
    raise unreadable_output_error()


def unreadable_output_error() -> GatewayError:
    """Returns the error for output of az that has the wrong shape."""
    message = "az printed something other than the JSON that was asked for."
    return sign_in_error(message, "Check that this works:\n  az account show")


def _environment() -> dict[str, str]:
    environment = {**secrets.environment_for_child(), "AZURE_CORE_NO_COLOR": "true"}
    for name in _PATH_VARIABLES:  # made absolute, since az runs in another folder
        if environment.get(name):
            environment[name] = str(files.parse_path(environment[name]))
    return environment


def _explain_failure(stderr: str, login_command: str) -> GatewayError:
    reason = _reason_in(stderr)
    if re.search("CERTIFICATE_VERIFY_FAILED|Certificate verification failed", stderr):
        return sign_in_error(
            "az does not trust the certificate of Microsoft's sign-in service.",
            "If your company inspects TLS, set REQUESTS_CA_BUNDLE to a PEM file of its authority.",
        )
    if re.search("Max retries exceeded|ConnectionError|ProxyError", stderr):
        hint = "Check your network. Behind a proxy, set HTTPS_PROXY."
        return sign_in_error("az cannot reach Microsoft's sign-in service.", hint)
    if re.search("Subscription '.*' not found|No subscription found", stderr):
        hint = "Check Foundry__Subscription against:\n  az account list --output table"
        error = UnknownSubscriptionError(f"az says: {reason}", hint, 403, code=SIGN_IN_FAILED)
        return error.for_every_request()
    if _BROKEN_CACHE.search(stderr):
        return sign_in_error(
            f"az cannot read its token cache: {reason}",
            "Signing in fails in the same way until the cache is gone. Delete the msal_* files "
            f"in the .azure folder of your home folder, then run:\n  {login_command}",
        )
    if suggestion := _SUGGESTED_LOGIN.search(stderr):
        login_command = suggestion[1].strip()
    return sign_in_error(f"az gave no token: {reason}", f"Sign in with:\n  {login_command}")


def _reason_in(stderr: str) -> str:
    """Returns the first line that is marked as an error, or else the last line."""
    lines = [line.strip() for line in stderr.splitlines() if line.strip()]
    marked = [line for line in lines if line.startswith("ERROR")]
    candidates = marked or lines[-1:] or ["no reason"]
    return candidates[0].removeprefix("ERROR: ")[:400]
