"""Lists the signed-in user's resources and deployments, by asking Resource Manager for all subscriptions at once."""

from __future__ import annotations

import asyncio
import re
from collections.abc import Awaitable, Callable
from typing import NamedTuple
from urllib.parse import quote, urlsplit

from afclaude_dialects import errors
from afclaude_dialects.data import JSON, Malformed, decode, may, need, objects, section, string
from afclaude_dialects.errors import Fault

from ..net.client import Client
from ..net.dial import Origin
from . import az, endpoint
from .endpoint import Endpoint
from .tokens import SignIn, TokenSource

_CLOUDS = {  # Resource Manager's host, and the data plane's scope where that is not the usual one
    "AzureCloud": ("management.azure.com", ""),
    "AzureUSGovernment": ("management.usgovcloudapi.net", "https://ai.azure.us/.default"),
    "AzureChinaCloud": ("management.chinacloudapi.cn", "https://cognitiveservices.azure.cn/.default"),
}
_API_VERSION = "api-version=2024-10-01"
_AT_ONCE = 32
_MOST_PAGES = 200
_PAGE_SECONDS = 30
_THROTTLED_SECONDS = 60  # the longest that one page waits for Resource Manager's quota


class Deployment(NamedTuple):
    name: str
    vendor: str
    model: str
    tokens_per_minute: int
    sku: str


class Resource(NamedTuple):
    id: str
    name: str
    location: str
    subscription: str
    subscription_id: str
    tenant: str
    scope: str
    endpoint: Endpoint
    deployments: list[Deployment]


class Discovery:
    """One subscription's or tenant's failure becomes a line in `problems`, and the rest goes on."""

    def __init__(self, client: Client, sign_in: SignIn, progress: Callable[[int, int], None] = lambda *_: None) -> None:
        self._client, self._sign_in, self._progress = client, sign_in, progress
        self._slots = asyncio.Semaphore(_AT_ONCE)
        self._done = self._total = 0
        self.problems: list[str] = []

    async def resources(self) -> list[Resource]:
        tenants: dict[tuple[str, str, str], list[JSON]] = {}
        try:
            for subscription in await self._subscriptions():
                tenants.setdefault(
                    (
                        need(subscription, "tenantId", str),
                        string(subscription, "cloudName"),
                        string(section(subscription, "user"), "name"),
                    ),
                    [],
                ).append(subscription)
        except Malformed:
            raise az.unreadable() from None
        self._progress(0, self._total)
        return await self._all(
            {
                f"Tenant {tenant}" + f" (as {user})" * bool(user): self._in_tenant(tenant, cloud, subscriptions)
                for (tenant, cloud, user), subscriptions in tenants.items()
            }
        )

    async def _subscriptions(self) -> list[JSON]:
        listed = objects({"all": await az.run(["account", "list"], self._sign_in.az_path, self._sign_in.timeout)}, "all")
        if not listed:
            raise az.sign_in_fault("You are not signed in to Azure.", f"Sign in with:\n  {self._sign_in.login}")
        wanted = self._sign_in.subscription.lower()
        listed = [each for each in listed if not wanted or wanted in (string(each, "id").lower(), string(each, "name").lower())]
        if not listed:
            raise Fault(f"az knows no subscription '{self._sign_in.subscription}'.", "Check Foundry__Subscription.")
        # A sign-in to a tenant alone is listed as a subscription with the tenant's id.
        listed = list({need(each, "id", str): each for each in listed if each.get("id") != each.get("tenantId")}.values())
        self._total = len(listed)
        return sorted(listed, key=lambda each: not each.get("isDefault"))

    async def _all(self, jobs: dict[str, Awaitable[list[Resource]]]) -> list[Resource]:
        async def guarded(name: str, job: Awaitable[list[Resource]]) -> list[Resource]:
            try:
                return await job
            except (Fault, Malformed) as error:
                self.problems.append(f"{name} was skipped. {error}")
                return []

        return [resource for found in await asyncio.gather(*(guarded(*job) for job in jobs.items())) for resource in found]

    async def _in_tenant(self, tenant: str, cloud: str, subscriptions: list[JSON]) -> list[Resource]:
        first = subscriptions[0]["id"]  # it chooses the account, where az is signed in more than once
        if not all(re.fullmatch(r"[0-9A-Za-z][0-9A-Za-z-]+", name) for name in (tenant, first)):
            raise az.unreadable()
        host, scope = _CLOUDS.get(cloud, _CLOUDS["AzureCloud"])
        token = await TokenSource(
            self._sign_in._replace(auth="az", scope=f"https://{host}//.default", tenant=tenant, subscription=first)
        ).get()

        async def in_subscription(subscription: JSON) -> list[Resource]:
            try:
                path = f"/subscriptions/{quote(subscription['id'], safe='')}/providers/Microsoft.CognitiveServices/accounts"
                accounts = [each for each in await self._list(host, token, path) if each.get("kind") in ("AIServices", "OpenAI")]
                return await self._all({f"Resource {each.get('id')}": in_account(each, subscription) for each in accounts})
            finally:
                self._done += 1
                self._progress(self._done, self._total)

        async def in_account(account: JSON, subscription: JSON) -> list[Resource]:
            address, listed = (
                _endpoint_of(account),
                await self._list(host, token, f"{quote(need(account, 'id', str))}/deployments"),
            )
            ready = [_deployment(each) for each in listed if _is_ready(section(each, "properties"))]
            return [
                Resource(
                    account["id"],
                    string(account, "name"),
                    string(account, "location"),
                    string(subscription, "name"),
                    subscription["id"],
                    tenant,
                    scope,
                    address,
                    ready,
                )
            ]

        return await self._all(
            {f"Subscription {each.get('name')} ({each['id']})": in_subscription(each) for each in subscriptions}
        )

    async def _list(self, host: str, token: str, path: str) -> list[JSON]:
        found: list[JSON] = []
        target = f"{path}?{_API_VERSION}"
        for _ in range(_MOST_PAGES):
            page = await self._patient_page(host, token, target)
            found += objects(page, "value")
            if not (link := string(page, "nextLink")):
                return found
            if not re.match(rf"https://{re.escape(host)}(:443)?/", link):
                raise Fault(f"The next page is not on {host}, and the token goes nowhere else.")
            target = quote("{0.path}?{0.query}".format(urlsplit(link)), safe="/?&=%$+,:;@")
        raise Fault(f"The list has more than {_MOST_PAGES} pages.")

    async def _patient_page(self, host: str, token: str, target: str) -> JSON:
        """Waits as long as Resource Manager asks, since an earlier try would be refused again."""
        waited = 0
        while True:
            try:
                async with self._slots:
                    return await asyncio.wait_for(self._page(host, token, target), _PAGE_SECONDS)
            except asyncio.TimeoutError:
                raise Fault(f"{host} did not answer within {_PAGE_SECONDS} seconds.") from None
            except Fault as fault:
                wait = max(fault.wait or 0, 1)
                waited += wait
                if fault.status != 429 or waited > _THROTTLED_SECONDS:
                    raise
            await asyncio.sleep(wait)

    async def _page(self, host: str, token: str, target: str) -> JSON:
        with await self._client.send(Origin(host, 443), "GET", target, {"authorization": f"Bearer {token}"}) as response:
            data = await response.read()
        if response.status != 200:
            fault = errors.from_reply(response.status, data)
            fault.take_headers(response.headers)
            raise fault
        return decode(data)


def _endpoint_of(account: JSON) -> Endpoint:
    properties = section(account, "properties")
    for url in (string(section(properties, "endpoints"), "AI Foundry API"), string(properties, "endpoint")):
        try:
            if (parsed := endpoint.parse(url)).resource:
                return parsed
        except ValueError:
            continue
    raise Fault("It has no custom subdomain, which sign-in without a key needs.")


def _is_ready(properties: JSON) -> bool:
    return properties.get("provisioningState") in (None, "Succeeded") and properties.get("deploymentState") != "Paused"


def _deployment(listed: JSON) -> Deployment:
    properties = section(listed, "properties")
    model, quotas = (
        section(properties, "model"),
        [each for each in objects(properties, "rateLimits") if each.get("key") == "token"],
    )
    quota = sum((may(each, "count", float) or 0) * 60 / (may(each, "renewalPeriod", float) or 60) for each in quotas[:1])
    return Deployment(
        need(listed, "name", str),
        string(model, "format"),
        string(model, "name"),
        int(quota),
        string(section(listed, "sku"), "name"),
    )
