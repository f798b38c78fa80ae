"""Azure tokens: kept in memory alone, fetched one at a time, and renewed ahead of need."""

from __future__ import annotations

import asyncio
import functools
import re
import time
from typing import Any, NamedTuple

from ..flight import SingleFlight
from . import az

# Foundry's two audiences, the usual one first, by the last label of the resource's host name.
_SCOPES = {
    "com": ("https://ai.azure.com/.default", "https://cognitiveservices.azure.com/.default"),
    "us": ("https://ai.azure.us/.default", "https://cognitiveservices.azure.us/.default"),
    "cn": ("https://cognitiveservices.azure.cn/.default", "https://ai.azure.cn/.default"),
}
_GUID = re.compile(r"[0-9a-fA-F-]{36}")
_RENEW_SECONDS = 290  # before the expiry; az hands out its cached token until 300 s remain
_RETRY_SECONDS = 30
_SPENT_SECONDS = 10


class SignIn(NamedTuple):
    auth: str = "az"
    scope: str = ""  # empty for the usual one
    tenant: str = ""
    subscription: str = ""
    timeout: float = 60
    az_path: str = ""
    cloud: str = "com"

    @property
    def login(self) -> str:
        return f"az login --tenant {self.tenant}" if self.tenant else "az login"


class TokenSource:
    def __init__(self, sign_in: SignIn) -> None:
        self._sign_in, self._scope = sign_in, sign_in.scope or _SCOPES[sign_in.cloud][0]
        self._token, self._expires, self._used = "", 0.0, False
        self._credential: Any = None
        self._timer: asyncio.TimerHandle | None = None
        self.fetching = SingleFlight(self._fetch)

    async def get(self) -> str:
        if self._sign_in.auth != "none" and time.time() > self._expires - _SPENT_SECONDS:
            await self.fetching.join()
        self._used = True
        return self._token

    async def replace(self, refused: str) -> bool:
        """Whether there is now another token to try."""
        if refused and self._token == refused:
            await self.fetching.join()
        if refused and self._token == refused and not self._sign_in.scope:
            # az cannot be made to refresh, but some resources want the other of Foundry's two audiences.
            usual, other = _SCOPES[self._sign_in.cloud]
            self._scope = other if self._scope == usual else usual
            await self.fetching.join()
        return self._token != refused

    async def _fetch(self) -> None:
        if self._sign_in.auth == "none":
            return
        try:
            token, expires = await (self._from_identity() if self._sign_in.auth == "identity" else self._from_az())
            if not re.fullmatch(r"[!-~]+", token):
                raise az.unreadable()
            self._used = self._used and token == self._token
            self._token, self._expires = token, expires
        finally:
            if self._timer:
                self._timer.cancel()
            if (left := self._expires - time.time()) > _RETRY_SECONDS:
                self._timer = asyncio.get_running_loop().call_later(max(left - _RENEW_SECONDS, _RETRY_SECONDS), self._renew)

    def _renew(self) -> None:
        if self._used:  # an idle gateway leaves az alone
            self.fetching.start()

    async def _from_az(self) -> tuple[str, float]:
        answer = await self._ask_az()
        try:
            expires = answer.get("expires_on") or time.mktime(time.strptime(answer["expiresOn"][:19], "%Y-%m-%d %H:%M:%S"))
            return str(answer["accessToken"]), float(expires)
        except (AttributeError, KeyError, TypeError, ValueError):
            raise az.unreadable() from None

    async def _ask_az(self) -> Any:
        """az takes a subscription or a tenant. Only a subscription reaches a second account."""
        sign_in = self._sign_in

        async def ask(*account: str) -> Any:
            resource = self._scope.removesuffix("/.default")
            arguments = ["account", "get-access-token", "--resource", resource, *account]
            return await az.run(arguments, sign_in.az_path, sign_in.timeout, sign_in.login)

        if not sign_in.subscription:
            return await (ask("--tenant", sign_in.tenant) if sign_in.tenant else ask())
        try:
            answer = await ask("--subscription", sign_in.subscription)
        except az.UnknownSubscriptionError:
            if not sign_in.tenant:
                raise
            # A colleague's settings may name a subscription that this user cannot list.
            return await ask("--tenant", sign_in.tenant)
        tenant = str(answer.get("tenant", "")) if isinstance(answer, dict) else ""
        if _GUID.fullmatch(sign_in.tenant) and tenant and tenant.lower() != sign_in.tenant.lower():
            return await ask("--tenant", sign_in.tenant)
        return answer

    async def _from_identity(self) -> tuple[str, float]:
        try:
            return await asyncio.wait_for(asyncio.to_thread(self._ask_identity), self._sign_in.timeout)
        except asyncio.TimeoutError:
            raise az.sign_in_fault(
                "azure-identity did not answer in time.", "Try again, or raise Foundry__CliTimeoutSeconds."
            ) from None

    def _ask_identity(self) -> tuple[str, float]:
        try:
            from azure.core.exceptions import AzureError
            from azure.identity import DefaultAzureCredential
        except ImportError:
            raise az.sign_in_fault(
                "Foundry__Auth=identity needs the `identity` extra.", "Install it with:\n  pip install azure-identity"
            ) from None
        try:
            self._credential = self._credential or DefaultAzureCredential(additionally_allowed_tenants=[self._sign_in.tenant])
            token = self._credential.get_token(self._scope, tenant_id=self._sign_in.tenant or None)
        except (AzureError, ValueError) as error:
            cure = "Give this host a managed or workload identity. AZURE_CLIENT_ID picks one of several."
            raise az.sign_in_fault(f"azure-identity gave no token: {' '.join(str(error).split())[:600]}", cure) from None
        return token.token, token.expires_on


@functools.cache
def tokens_for(sign_in: SignIn) -> TokenSource:
    return TokenSource(sign_in)
