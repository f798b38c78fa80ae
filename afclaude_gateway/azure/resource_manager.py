"""Reads lists from Azure Resource Manager. It only ever sends GET."""

from __future__ import annotations

import asyncio
import re
from urllib.parse import quote, urlsplit

from afclaude_translation.errors import GatewayError, parse_error_response
from afclaude_translation.jsonutil import JSON, decode, get_objects, get_string

from ..net.client import Client
from ..net.failures import UNREACHABLE
from ..net.origin import Origin

_API_VERSION = "2024-10-01"  # of Microsoft.CognitiveServices
_MAX_PAGES = 200
_PAGE_SECONDS = 30
_MAX_WAIT_SECONDS = 60  # for one page
_PASSING_FAULTS = (408, 500, 502, 503, 504)  # a connection that breaks is a 502 too
_MAX_FAULTS = 3  # for one page


class ResourceManager:
    """Resource Manager, as one account sees it."""

    def __init__(self, client: Client, host: str, token: str, slots: asyncio.Semaphore) -> None:
        """`slots` limits how many requests run at once."""
        self._client = client
        self._host = host
        self._headers = {"authorization": f"Bearer {token}"}
        self._slots = slots

    async def list_all(self, path: str, api_version: str = _API_VERSION) -> list[JSON]:
        """Returns the rows of every page of a list. Even an empty page may have a next one."""
        rows: list[JSON] = []
        target = f"{path}?api-version={api_version}"
        for _ in range(_MAX_PAGES):
            page = await self._get_patiently(target)
            rows += get_objects(page, "value")
            next_link = get_string(page, "nextLink")
            if not next_link:
                return rows
            target = self._target_of(next_link)
        raise GatewayError(f"The list has more than {_MAX_PAGES} pages.")

    def _target_of(self, link: str) -> str:
        if not re.match(rf"https://{re.escape(self._host)}(:443)?/", link):
            message = f"The next page is not on {self._host}, and the token goes nowhere else."
            raise GatewayError(message)
        parts = urlsplit(link)
        return quote(f"{parts.path}?{parts.query}", safe="/?&=%$+,:;@")

    async def _get_patiently(self, target: str) -> JSON:
        """Tries again after a passing fault or a 429, and no sooner than Azure asks."""
        waited = 0
        faults = 0
        while True:
            try:
                async with self._slots:
                    return await asyncio.wait_for(self._get(target), _PAGE_SECONDS)
            except asyncio.TimeoutError:
                message = f"{self._host} did not answer within {_PAGE_SECONDS} seconds."
                raise GatewayError(message) from None
            except GatewayError as error:
                if error.status in _PASSING_FAULTS and error.code != UNREACHABLE:
                    faults += 1
                elif error.status != 429:
                    raise
                wait = error.wait or max(faults, 1)
                waited += wait
                if faults > _MAX_FAULTS or waited > _MAX_WAIT_SECONDS:
                    raise
            await asyncio.sleep(wait)

    async def _get(self, target: str) -> JSON:
        origin = Origin(self._host, 443)
        with await self._client.send(origin, "GET", target, self._headers) as response:
            data = await response.read()
        if response.status == 200:
            return decode(data)
        error = parse_error_response(response.status, data)
        error.take_headers(response.headers)
        if error.status == 401:  # az goes on handing out a token that was revoked
            error.hint = "Sign in again:\n  az logout\n  az login"
        raise error
