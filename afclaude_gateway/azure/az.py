"""Runs the Azure CLI, and explains its failures.

All runs of az share one token cache, and those that overlap fail by chance. So this process runs
one at a time, and repeats one that may have met another program's.
"""

from __future__ import annotations

import asyncio
import contextlib
import json
import os
import re

from afclaude_translation.errors import GatewayError

from ..system import files, processes, secrets, tasks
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
_CACHE_IN_USE = re.compile(r"MSAL (token )?cache|msal_(token|http)_cache|\.lockfile|portalocker")
_PAUSES_SECONDS = (0.5, 0.5, 1)  # the least before each repeat
_CERTIFICATE_FAILURE = re.compile(r"certificate verify failed: (.+?)(?: \(_ssl|['\"]\)|$)", re.M)
_NETWORK_CAUSE = re.compile(r"\(Caused by (.+)\)")
_MAX_REASON_LENGTH = 400
TURN_SECONDS = 15  # a run that takes longer is waiting for the network

_turns = tasks.Turns(1, TURN_SECONDS)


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
    result = await _run_in_turn(command, sign_in.timeout_seconds)
    for seconds in _PAUSES_SECONDS:
        if not result.returncode or not _CACHE_IN_USE.search(result.stderr):
            break
        chance = os.urandom(1)[0] / 256  # or two programs that collided would start together again
        await asyncio.sleep(seconds * (1 + chance))
        result = await _run_in_turn(command, sign_in.timeout_seconds)
    if result.returncode:
        raise _explain_failure(result.stderr, sign_in.login_command)
    # A shell's start-up script or a wrapper may print other lines around it.
    for start in _START_OF_JSON.finditer(result.stdout):
        with contextlib.suppress(ValueError):
            value, _ = json.JSONDecoder().raw_decode(result.stdout, start.start())
            return value
    raise unreadable_output_error("it has no JSON")


async def _run_in_turn(command: processes.Command, seconds: float) -> processes.Finished:
    try:
        async with _turns.take():
            return await processes.run_captured(command, seconds, _environment())
    except asyncio.TimeoutError:
        message = f"az did not answer within {seconds:g} seconds."
        raise sign_in_error(message, f"You may well be signed in. {MORE_TIME}") from None


def unreadable_output_error(problem: object) -> GatewayError:
    """Returns the error for output of az that has the wrong shape. It may hold a token."""
    message = f"az printed something other than the JSON that was asked for: {problem}."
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
        return _explain_certificate(stderr)
    if re.search("Max retries exceeded|ConnectionError|ProxyError", stderr):
        hint = "Check your network. Behind a proxy, set HTTPS_PROXY."
        return sign_in_error(f"az cannot reach Microsoft's sign-in service: {reason}", hint)
    if re.search("Subscription '.*' not found|No subscription found", stderr):
        hint = "Check Foundry__Subscription against:\n  az account list --output table"
        error = UnknownSubscriptionError(f"az says: {reason}", hint, 403, code=SIGN_IN_FAILED)
        return error.for_every_request()
    if ".lockfile" in stderr:
        hint = "Another program is using az. Try again."
        return sign_in_error(f"az cannot lock its token cache: {reason}", hint)
    if _BROKEN_CACHE.search(stderr):
        return sign_in_error(
            f"az cannot read its token cache: {reason}",
            "Signing in fails in the same way until the cache is gone. Delete the msal_* files "
            f"in the .azure folder of your home folder, then run:\n  {login_command}",
        )
    if suggestion := _SUGGESTED_LOGIN.search(stderr):
        login_command = suggestion[1].strip()
    return sign_in_error(f"az gave no token: {reason}", f"Sign in with:\n  {login_command}")


def _explain_certificate(stderr: str) -> GatewayError:
    failure = _CERTIFICATE_FAILURE.search(stderr)
    reason = failure[1] if failure else _reason_in(stderr)
    hint = "If your company inspects TLS, set REQUESTS_CA_BUNDLE to a PEM file of its authority."
    if failure and not re.search("issuer|self.signed", reason):  # the words for an unknown one
        hint = (
            "Trusting the authority does not cure that. If your company inspects TLS, show this "
            "to whoever runs it: newer versions of az check certificates more strictly."
        )
    message = f"az does not trust the certificate of Microsoft's sign-in service: {reason}"
    return sign_in_error(f"{message.rstrip('.')}.", hint)


def _reason_in(stderr: str) -> str:
    """Returns the first line that is marked as an error, or else the last line."""
    if cause := _NETWORK_CAUSE.search(stderr):  # it follows a long address
        return cause[1][:_MAX_REASON_LENGTH]
    lines = [line.strip() for line in stderr.splitlines() if line.strip()]
    # After a crash the first marked line only announces the second.
    marked = [line for line in lines if line.startswith("ERROR") and "traceback:" not in line]
    candidates = marked or lines[-1:] or ["no reason"]
    return candidates[0].removeprefix("ERROR: ")[:_MAX_REASON_LENGTH]
