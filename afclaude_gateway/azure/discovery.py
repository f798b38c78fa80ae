"""Lists the signed-in user's resources and deployments, from all subscriptions at once."""

from __future__ import annotations

import asyncio
import contextlib
import re
from collections.abc import Awaitable, Callable
from typing import NamedTuple
from urllib.parse import quote

from afclaude_translation.errors import GatewayError
from afclaude_translation.jsonutil import (
    JSON,
    MalformedJSONError,
    get_object,
    get_objects,
    get_string,
    optional,
    require,
)

from ..net.client import Client
from . import az, endpoint
from .endpoint import Endpoint
from .resource_manager import ResourceManager
from .sign_in import SignIn, sign_in_error
from .token_providers import AzProvider

_MAX_CONCURRENT_REQUESTS = 32
_PLAIN_ID = re.compile(r"[0-9A-Za-z][0-9A-Za-z-]+")
_RESOURCE_KINDS = ("AIServices", "OpenAI")
_MANAGEMENT_HOSTS = {
    "AzureCloud": "management.azure.com",
    "AzureUSGovernment": "management.usgovcloudapi.net",
    "AzureChinaCloud": "management.chinacloudapi.cn",
}
_RESOURCE_ID = re.compile(r"/subscriptions/([\w-]+)/resourceGroups/([\w.-]+)/.*/([\w.-]+)", re.I)


class Subscription(NamedTuple):
    """A subscription, as az lists it."""

    id: str
    name: str
    tenant: str
    user: str
    management_host: str
    is_default: bool


class Deployment(NamedTuple):
    """A deployment, as Resource Manager lists it."""

    name: str
    vendor: str
    model: str
    tokens_per_minute: int
    sku: str
    version: str = ""


class Resource(NamedTuple):
    """A Foundry or Azure OpenAI resource, with the deployments that are ready."""

    id: str
    name: str
    location: str
    subscription: Subscription
    endpoint: Endpoint
    deployments: list[Deployment]


class Discovery:
    """One search. A subscription or tenant that fails becomes a line in `problems`."""

    def __init__(
        self,
        client: Client,
        sign_in: SignIn,
        report_progress: Callable[[int, int], None] = lambda done, total: None,
    ) -> None:
        self.problems: list[str] = []
        self._client = client
        self._sign_in = sign_in
        self._report_progress = report_progress
        self._slots = asyncio.Semaphore(_MAX_CONCURRENT_REQUESTS)
        self._searched = 0
        self._total = 0

    async def find_resources(self) -> list[Resource]:
        """Returns the resources of every subscription, those of the default one first."""
        subscriptions = await self._list_subscriptions()
        self._total = len(subscriptions)
        self._report_progress(0, self._total)
        # One token serves all the subscriptions of an account in a tenant.
        groups: dict[str, list[Subscription]] = {}
        for subscription in subscriptions:
            name = f"Tenant {subscription.tenant}"
            if subscription.user:
                name += f" (as {subscription.user})"
            groups.setdefault(name, []).append(subscription)
        return await self._gather({name: self._search_tenant(groups[name]) for name in groups})

    async def _list_subscriptions(self) -> list[Subscription]:
        printed = await az.run(["account", "list"], self._sign_in)
        try:
            listed = [_parse_subscription(row) for row in get_objects({"rows": printed}, "rows")]
        except MalformedJSONError:
            raise az.unreadable_output_error() from None
        if not listed:
            hint = f"Sign in with:\n  {self._sign_in.login_command}"
            raise sign_in_error("You are not signed in to Azure.", hint)
        if wanted := self._sign_in.subscription.lower():
            listed = [each for each in listed if wanted in (each.id.lower(), each.name.lower())]
        if not listed:
            message = f"az knows no subscription '{self._sign_in.subscription}'."
            raise GatewayError(message, "Check Foundry__Subscription.")
        # A sign-in to a tenant alone is listed as a subscription with the tenant's id.
        by_id = {each.id: each for each in listed if each.id != each.tenant}
        return sorted(by_id.values(), key=lambda subscription: not subscription.is_default)

    async def _gather(self, searches: dict[str, Awaitable[list[Resource]]]) -> list[Resource]:
        async def unless_it_fails(name: str) -> list[Resource]:
            try:
                return await searches[name]
            except (GatewayError, MalformedJSONError) as error:
                self.problems.append(f"{name} was skipped. {error}")
                return []

        resources = []
        for found in await asyncio.gather(*map(unless_it_fails, searches)):
            resources += found
        return resources

    async def _search_tenant(self, subscriptions: list[Subscription]) -> list[Resource]:
        first = subscriptions[0]
        if not _PLAIN_ID.fullmatch(first.tenant) or not _PLAIN_ID.fullmatch(first.id):
            raise az.unreadable_output_error()  # they become arguments of az
        host = first.management_host
        provider = AzProvider(self._sign_in._replace(tenant=first.tenant, subscription=first.id))
        token = await provider.fetch(f"https://{host}//.default")
        manager = ResourceManager(self._client, host, token.value, self._slots)
        searches: dict[str, Awaitable[list[Resource]]] = {}
        for subscription in subscriptions:
            name = f"Subscription {subscription.name} ({subscription.id})"
            searches[name] = self._search_subscription(manager, subscription)
        return await self._gather(searches)

    async def _search_subscription(
        self, manager: ResourceManager, subscription: Subscription
    ) -> list[Resource]:
        prefix = f"/subscriptions/{quote(subscription.id, safe='')}"
        searches: dict[str, Awaitable[list[Resource]]] = {}
        try:
            path = f"{prefix}/providers/Microsoft.CognitiveServices/accounts"
            for account in await manager.list_all(path):
                if account.get("kind") in _RESOURCE_KINDS:
                    name = f"Resource {account.get('id')}"
                    searches[name] = _read_resource(manager, subscription, account)
            return await self._gather(searches)
        finally:
            self._searched += 1
            self._report_progress(self._searched, self._total)


async def _read_resource(
    manager: ResourceManager, subscription: Subscription, account: JSON
) -> list[Resource]:
    resource_id = require(account, "id", str)
    address = _endpoint_of(account)
    listed = await manager.list_all(f"{quote(resource_id)}/deployments")
    deployments = [_parse_deployment(row) for row in listed if _is_ready(row)]
    name = get_string(account, "name")
    location = get_string(account, "location")
    return [Resource(resource_id, name, location, subscription, address, deployments)]


def _parse_subscription(row: JSON) -> Subscription:
    cloud = get_string(row, "cloudName")
    return Subscription(
        id=require(row, "id", str),
        name=get_string(row, "name"),
        tenant=require(row, "tenantId", str),
        user=get_string(get_object(row, "user"), "name"),
        management_host=_MANAGEMENT_HOSTS.get(cloud, _MANAGEMENT_HOSTS["AzureCloud"]),
        is_default=bool(row.get("isDefault")),
    )


def _endpoint_of(account: JSON) -> Endpoint:
    properties = get_object(account, "properties")
    foundry_url = get_string(get_object(properties, "endpoints"), "AI Foundry API")
    for url in (foundry_url, get_string(properties, "endpoint")):
        with contextlib.suppress(ValueError):
            parsed = endpoint.parse(url)
            if parsed.resource:
                return parsed
    where = az_options_for(get_string(account, "id"))
    raise GatewayError(
        "It has no custom subdomain, which sign-in without a key needs.",
        "An owner can add one, with any name that is free:\n"
        f"  az cognitiveservices account update {where} --custom-domain SUBDOMAIN",
    )


def az_options_for(resource_id: str) -> str:
    """Returns the options that name a resource to az, with placeholders if its id is not plain."""
    if match := _RESOURCE_ID.fullmatch(resource_id):
        return f"--subscription {match[1]} --resource-group {match[2]} --name {match[3]}"
    return "--resource-group GROUP --name RESOURCE"


def _is_ready(row: JSON) -> bool:
    properties = get_object(row, "properties")
    is_provisioned = properties.get("provisioningState") in (None, "Succeeded")
    return is_provisioned and properties.get("deploymentState") != "Paused"


def _parse_deployment(row: JSON) -> Deployment:
    properties = get_object(row, "properties")
    model = get_object(properties, "model")
    return Deployment(
        name=require(row, "name", str),
        vendor=get_string(model, "format"),
        model=get_string(model, "name"),
        tokens_per_minute=_tokens_per_minute(properties),
        sku=get_string(get_object(row, "sku"), "name"),
        version=get_string(model, "version"),
    )


def _tokens_per_minute(properties: JSON) -> int:
    for limit in get_objects(properties, "rateLimits"):
        if limit.get("key") == "token":
            count = optional(limit, "count", float) or 0
            period_seconds = optional(limit, "renewalPeriod", float) or 60
            return int(count * 60 / period_seconds)
    return 0
