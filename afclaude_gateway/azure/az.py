"""Runs the Azure CLI, and says what its failures mean."""

from __future__ import annotations

import asyncio
import contextlib
import json
import os
import re
import signal
import sys
from typing import Any

from afclaude_dialects.errors import Fault

from .. import home, programs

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
_SUGGESTED_LOGIN = re.compile(r"^[ \t]*(az login(?: [\w \"./:=+-]+)?)[ \t\r]*$", re.M)
_JSON_START = re.compile(r"^[\[{]", re.M)  # a shell's start-up script or a wrapper may print around az
_PATH_VARIABLES = ("AZURE_CONFIG_DIR", "REQUESTS_CA_BUNDLE")


class UnknownSubscriptionError(Fault):
    """az does not know the subscription that it was given."""


def sign_in_fault(message: str, cure: str) -> Fault:
    """403, which Claude Code shows at once. It would retry a 401 for three minutes."""
    return Fault(message, cure, 403, code="sign_in")


def usual_folders() -> list[str]:
    return [os.path.expanduser(os.path.expandvars(folder)) for folder in _USUAL_FOLDERS]


def locate(given: str) -> str:
    if found := programs.find(given or "az", usual_folders()):
        return found
    where = f"at {given}" if given else "on PATH or in its usual folders"
    raise sign_in_fault(
        f"The Azure CLI (az) was not found {where}.", "Install it (https://aka.ms/azcli), or set AFClaude__AzPath."
    )


async def run(arguments: list[str], az_path: str, timeout: float, login: str = "az login") -> Any:
    command = programs.command_for(locate(az_path), [*arguments, "--output", "json"])
    # az runs `python -m`, which would import from the current folder.
    paths = {name: str(home.typed_path(os.environ[name])) for name in _PATH_VARIABLES if os.environ.get(name)}
    environment = {**os.environ, **paths, "AZURE_CORE_NO_COLOR": "true"}
    process = await programs.start(command, capture=True, env=environment, cwd=os.environ.get("SYSTEMROOT", "/"))
    try:
        await asyncio.wait_for(process.exited.wait(), timeout)
        with contextlib.suppress(asyncio.TimeoutError):
            await asyncio.wait_for(process.drained.wait(), 0.5)
    except asyncio.TimeoutError:
        cure = "You may well be signed in. Try again, or raise Foundry__CliTimeoutSeconds."
        raise sign_in_fault(f"az did not answer within {timeout:g} seconds.", cure) from None
    finally:
        if not process.exited.is_set():
            await _kill_with_children(process)
        process.transport.close()
    if process.transport.get_returncode():
        raise _failure(process.output[2].decode(errors="replace"), login)
    printed = process.output[1].decode("utf-8-sig", errors="replace")
    for start in _JSON_START.finditer(printed):
        with contextlib.suppress(ValueError):
            return json.JSONDecoder().raw_decode(printed, start.start())[0]
    raise unreadable()


def unreadable() -> Fault:
    return sign_in_fault(
        "az printed something other than the JSON that was asked for.", "Check that this works:\n  az account show"
    )


async def _kill_with_children(process: programs.Process) -> None:
    pid = process.transport.get_pid()
    with contextlib.suppress(OSError, Fault, asyncio.TimeoutError):
        if sys.platform == "win32":
            taskkill = os.path.join(os.environ.get("SYSTEMROOT", r"C:\Windows"), "System32", "taskkill.exe")
            killer = await programs.start([taskkill, "/f", "/t", "/pid", str(pid)], capture=True)
            with contextlib.closing(killer.transport):
                await asyncio.wait_for(killer.exited.wait(), 5)
        else:
            os.killpg(pid, signal.SIGKILL)
            await asyncio.wait_for(process.exited.wait(), 1)


def _failure(said: str, login: str) -> Fault:
    lines = [line.strip() for line in said.splitlines() if line.strip()]
    reason = next((line for line in lines if line.startswith("ERROR")), lines[-1] if lines else "no reason").removeprefix(
        "ERROR: "
    )[:400]
    if re.search("CERTIFICATE_VERIFY_FAILED|Certificate verification failed", said):
        cure = "If your company inspects TLS, set REQUESTS_CA_BUNDLE to a PEM file of its authority."
        return sign_in_fault("az does not trust the certificate of Microsoft's sign-in service.", cure)
    if re.search("Max retries exceeded|ConnectionError|ProxyError", said):
        return sign_in_fault(
            "az cannot reach Microsoft's sign-in service.", "Check your network. Behind a proxy, set HTTPS_PROXY."
        )
    if re.search("Subscription '.*' not found|No subscription found", said):
        cure = "Check Foundry__Subscription against:\n  az account list --output table"
        return UnknownSubscriptionError(f"az says: {reason}", cure, 403, code="sign_in")
    if re.search(
        "(De|En)cryption failed|Key not valid for use|msal_(token|http)_cache|UnpicklingError|throttled_http_client|Failed to load token",
        said,
    ):
        cure = "Signing in fails in the same way until the cache is gone. Delete the msal_* files in the .azure "
        cure += f"folder of your home folder, then run:\n  {login}"
        return sign_in_fault(f"az cannot read its token cache: {reason}", cure)
    suggested = _SUGGESTED_LOGIN.search(said)
    return sign_in_fault(f"az gave no token: {reason}", f"Sign in with:\n  {suggested[1].strip() if suggested else login}")
