"""Azure tokens: kept in memory only, fetched one at a time, and renewed before they are needed."""

from __future__ import annotations

import asyncio
import functools
import re
import time
from collections.abc import Callable

from afclaude_translation.errors import GatewayError

from ..system.tasks import SingleFlight
from .sign_in import SignIn
from .token_providers import AzProvider, CommandProvider, IdentityProvider, Token, TokenProvider

# Foundry's two audiences in each cloud, the usual one first.
_SCOPES = {
    "com": ("https://ai.azure.com/.default", "https://cognitiveservices.azure.com/.default"),
    "us": ("https://ai.azure.us/.default", "https://cognitiveservices.azure.us/.default"),
    "cn": ("https://cognitiveservices.azure.cn/.default", "https://ai.azure.cn/.default"),
}
_PROVIDERS: dict[str, Callable[[SignIn], TokenProvider]] = {
    "az": AzProvider,
    "identity": IdentityProvider,
    "command": CommandProvider,
}
_UNKNOWN_AUDIENCE = re.compile("not a supported MSI token audience|AADSTS500011")
_RENEW_BEFORE_SECONDS = 290  # az hands out its cached token until 300 s remain
_RETRY_SECONDS = 30
_EXPIRY_MARGIN_SECONDS = 10


class TokenCache:
    """The token of one sign-in for one scope."""

    def __init__(self, provider: TokenProvider, scope: str) -> None:
        self._provider = provider
        self._scope = scope
        self._token = Token("", 0)
        self._was_used = False
        self._timer: asyncio.TimerHandle | None = None
        self._fetching = SingleFlight(self._fetch)

    def prefetch(self) -> None:
        """Starts to fetch a token in the background."""
        self._fetching.start()

    async def get(self) -> str:
        """Returns a token that has not expired."""
        if time.time() > self._token.expires_at - _EXPIRY_MARGIN_SECONDS:
            await self._fetching.join()
        self._was_used = True
        return self._token.value

    async def refresh(self, rejected: str) -> bool:
        """Fetches a token again if need be. Returns whether it differs from the rejected one."""
        if self._token.value == rejected:
            await self._fetching.join()
        return self._token.value != rejected

    async def _fetch(self) -> None:
        try:
            token = await self._provider.fetch(self._scope)
            self._was_used = self._was_used and token.value == self._token.value
            self._token = token
        finally:
            self._schedule_renewal()

    def _schedule_renewal(self) -> None:
        if self._timer:
            self._timer.cancel()
        seconds_left = self._token.expires_at - time.time()
        if seconds_left > _RETRY_SECONDS:
            delay = max(seconds_left - _RENEW_BEFORE_SECONDS, _RETRY_SECONDS)
            self._timer = asyncio.get_running_loop().call_later(delay, self._renew)

    def _renew(self) -> None:
        if self._was_used:  # an idle gateway leaves az alone
            self.prefetch()


class Credential:
    """What one resource is sent as proof of the user's identity."""

    def __init__(self, sign_in: SignIn) -> None:
        self._api_key = sign_in.api_key
        self._caches: list[TokenCache] = []  # the one that worked last comes first
        if sign_in.auth == "command":  # the command chooses its own scope
            self._caches = [_token_cache(sign_in, "")]
        elif sign_in.auth in _PROVIDERS:
            scopes: tuple[str, ...] = _SCOPES[sign_in.cloud]
            # Version 0.1 of `setup` saved a sovereign cloud's usual scope, as if it were a choice.
            if sign_in.scope and (sign_in.cloud == "com" or sign_in.scope != scopes[0]):
                scopes = (sign_in.scope,)
            self._caches = [_token_cache(sign_in, scope) for scope in scopes]

    def prefetch(self) -> None:
        """Starts to fetch the token in the background."""
        if self._caches:
            self._caches[0].prefetch()

    async def get(self) -> str:
        """Returns the token or the key, or "" for a host that needs none."""
        if not self._caches:
            return self._api_key
        first, *others = self._caches
        try:
            return await first.get()
        except GatewayError as error:
            if not others or not _UNKNOWN_AUDIENCE.search(error.message):
                raise
        token = await others[0].get()
        self._caches = [*others, first]
        return token

    async def refresh(self, rejected: str) -> bool:
        """Returns whether there is another token to try, after a 401."""
        if not self._caches:
            return False
        cache = self._caches[0]
        if await cache.refresh(rejected):
            return True
        # az cannot be made to refresh, but some resources want the other audience.
        if self._caches[0] is cache:
            self._caches.reverse()
        return await self.get() != rejected


@functools.cache
def _token_cache(sign_in: SignIn, scope: str) -> TokenCache:
    return TokenCache(_PROVIDERS[sign_in.auth](sign_in), scope)


@functools.cache
def credential_for(sign_in: SignIn, resource: str) -> Credential:
    """Returns this process's credential for a resource. Resources share their tokens."""
    return Credential(sign_in)
