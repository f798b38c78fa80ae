"""The ways to get a token. `tokens` decides when."""

from __future__ import annotations

import asyncio
import base64
import contextlib
import os
import re
import time
from typing import Any, NamedTuple, Protocol

from afclaude_translation.jsonutil import JSON, try_decode

from ..net.azure_identity import Identity
from ..system import processes, secrets, tasks
from . import az
from .sign_in import MORE_TIME, SignIn, sign_in_error

_GUID = re.compile(r"[0-9a-fA-F-]{36}")
_TOKEN_KEYS = ("token", "accesstoken", "access_token")  # of azd, az and Azure PowerShell, and OAuth
_SECURE_STRING = re.compile(r'System\.Security\.SecureString|"Token":\s*\{\s*"Length"')
_UNKNOWN_LIFETIME_SECONDS = 600


class Token(NamedTuple):
    """An access token."""

    value: str
    expires_at: float  # seconds since 1970


class TokenProvider(Protocol):
    async def fetch(self, scope: str) -> Token:
        """Returns a token for the scope."""


def is_guid(text: object) -> bool:
    """Returns whether a value has the form of a tenant's or a user's id."""
    return _GUID.fullmatch(str(text)) is not None


def claims_of(token: str) -> JSON:
    """Returns a token's claims without verifying them, which is Azure's job."""
    with contextlib.suppress(IndexError, ValueError):
        return try_decode(base64.urlsafe_b64decode(token.split(".")[1] + "==")) or {}
    return {}


class CommandProvider:
    """Gets tokens from a program that prints one, alone or in a JSON object."""

    def __init__(self, sign_in: SignIn) -> None:
        self._sign_in = sign_in

    async def fetch(self, scope: str) -> Token:
        name, *arguments = self._sign_in.command
        hint = "Check that Foundry__TokenCommand works by itself, and prints only the token."
        program = processes.find_program(os.path.expanduser(name))
        if program is None:
            raise sign_in_error(f"The token command '{name}' was not found.", hint)
        command = processes.build_command(program, arguments)
        seconds = self._sign_in.timeout_seconds
        try:
            result = await processes.run_captured(command, seconds, secrets.environment_for_child())
        except asyncio.TimeoutError:
            message = f"{name} did not answer within {seconds:g} seconds."
            raise sign_in_error(message, MORE_TIME) from None
        if _SECURE_STRING.search(result.stdout):
            raise sign_in_error(
                f"{name} printed a SecureString, and not the token in it.",
                "In PowerShell 7, make Foundry__TokenCommand run:\n  ConvertFrom-SecureString "
                "(Get-AzAccessToken -ResourceUrl https://ai.azure.com).Token -AsPlainText",
            )
        value = _token_in(result.stdout)
        if result.returncode or not value:
            # Its output is not quoted, since it may hold the token.
            reason = secrets.mask(" ".join(result.stderr.split()), value)[:400]
            message = f"{name} gave no token (exit code {result.returncode}). {reason}".rstrip()
            raise sign_in_error(message, hint)
        expires_at = claims_of(value).get("exp")
        if not isinstance(expires_at, (int, float)):
            expires_at = time.time() + _UNKNOWN_LIFETIME_SECONDS
        return Token(value, expires_at)


def _token_in(output: str) -> str:
    value = output.strip()
    printed = try_decode(value)
    if printed is not None:
        found = [printed[key] for key in printed if key.lower() in _TOKEN_KEYS]
        value = found[0] if found and isinstance(found[0], str) else ""
    value = value.strip('"').removeprefix("Bearer ")
    return value if re.fullmatch(r"[!-~]+", value) else ""


class AzProvider:
    """Gets tokens from the Azure CLI."""

    def __init__(self, sign_in: SignIn) -> None:
        self._sign_in = sign_in

    async def fetch(self, scope: str) -> Token:
        answer = await self._ask_for_account(scope)
        try:
            expires_at = answer.get("expires_on")
            if not expires_at:  # older versions give only the local time
                local_time = time.strptime(answer["expiresOn"][:19], "%Y-%m-%d %H:%M:%S")
                expires_at = time.mktime(local_time)
            token = Token(str(answer["accessToken"]), float(expires_at))
        except (KeyError, TypeError, ValueError):
            raise az.unreadable_output_error("it lacks a token or its expiry") from None
        if not re.fullmatch(r"[!-~]+", token.value):
            raise az.unreadable_output_error("its token is not one word")
        return token

    async def _ask_for_account(self, scope: str) -> dict[str, Any]:
        """az takes a subscription or a tenant. Only a subscription reaches a second account."""
        tenant = self._sign_in.tenant
        by_tenant = ["--tenant", tenant] if tenant else []
        if not self._sign_in.subscription:
            return await self._ask(scope, by_tenant)
        try:
            answer = await self._ask(scope, ["--subscription", self._sign_in.subscription])
        except az.UnknownSubscriptionError:
            if not tenant:
                raise
            # A colleague's settings may name a subscription that this user cannot list.
            return await self._ask(scope, by_tenant)
        if is_guid(tenant) and str(answer.get("tenant", tenant)).lower() != tenant.lower():
            return await self._ask(scope, by_tenant)
        return answer

    async def _ask(self, scope: str, account: list[str]) -> dict[str, Any]:
        arguments = ["account", "get-access-token", "--resource", scope.removesuffix("/.default")]
        answer = await az.run([*arguments, *account], self._sign_in)
        if not isinstance(answer, dict):
            raise az.unreadable_output_error("it is not an object")
        return answer


class IdentityProvider:
    """Gets tokens from the azure-identity package, for a managed or workload identity."""

    def __init__(self, sign_in: SignIn) -> None:
        self._sign_in = sign_in
        self._identity = Identity(sign_in.tenant)

    async def fetch(self, scope: str) -> Token:
        try:
            fetching = asyncio.to_thread(self._fetch_blocking, scope)
            return await tasks.wait_while_awake(fetching, self._sign_in.timeout_seconds)
        except asyncio.TimeoutError:
            hint = MORE_TIME
            raise sign_in_error("azure-identity did not answer in time.", hint) from None

    def _fetch_blocking(self, scope: str) -> Token:
        try:
            return Token(*self._identity.fetch_token(scope))
        except ImportError as error:
            message = f"Foundry__Auth=identity needs the `identity` extra: {error}."
            raise sign_in_error(message, "Install it with:\n  pip install azure-identity") from None
        except ValueError as error:
            reason = " ".join(str(error).split())[:600]
            raise sign_in_error(
                f"azure-identity gave no token: {reason}",
                "Give this host a managed or workload identity. "
                "AZURE_CLIENT_ID picks one of several.",
            ) from None
