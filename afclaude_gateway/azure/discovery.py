"""Lists the signed-in user's resources and deployments, from all subscriptions at once.

az knows the accounts, and the subscriptions that they had at the last `az login`. Resource Manager
is asked for those that have been added since.
"""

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
from ..system import tasks
from . import az, endpoint
from .endpoint import Endpoint
from .resource_manager import ResourceManager
from .sign_in import SignIn, sign_in_error
from .token_providers import AzProvider

_MAX_CONCURRENT_REQUESTS = 32
_PLAIN_ID = re.compile(r"[0-9A-Za-z][0-9A-Za-z-]+")
_SUBSCRIPTIONS_API_VERSION = "2022-12-01"
_CLOSED_STATES = ("Disabled", "Deleted")  # Warned and PastDue still serve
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
    state: str = "Enabled"

    def __str__(self) -> str:
        return f"Subscription {self.name} ({self.id})"

    @property
    def may_have_resources(self) -> bool:
        """A sign-in to a tenant alone is listed as a subscription with the tenant's id."""
        return self.id != self.tenant and self.state not in _CLOSED_STATES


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
        self.current_tenant = ""  # the one that az is in
        self._client = client
        self._sign_in = sign_in
        self._report_progress = report_progress
        self._slots = asyncio.Semaphore(_MAX_CONCURRENT_REQUESTS)
        # Tenants queue here, so that a gateway's own token need not wait behind them all.
        self._turns = tasks.Turns(1, az.TURN_SECONDS)
        self._wanted: set[str] = set()  # the ids of the subscriptions to search
        self._done: set[str] = set()

    async def find_resources(self) -> list[Resource]:
        """Returns the resources of every subscription, those of the default one first."""
        subscriptions = await self._list_subscriptions()
        self.current_tenant = subscriptions[0].tenant
        self._wanted = {each.id for each in subscriptions if each.may_have_resources}
        self._note_done([])
        # One token serves all the subscriptions of an account in a tenant.
        groups: dict[str, list[Subscription]] = {}
        for subscription in subscriptions:
            name = f"Tenant {subscription.tenant}"
            if subscription.user:
                name += f" (as {subscription.user})"
            groups.setdefault(name, []).append(subscription)
        resources = await self._gather({name: self._search_tenant(groups[name]) for name in groups})
        for each in subscriptions:
            if each.state in _CLOSED_STATES and not self._wanted:  # else it is hardly the one
                self.problems.append(f"{each} was skipped. Its state is {each.state}.")
        return resources

    async def _list_subscriptions(self) -> list[Subscription]:
        # Without --all, az leaves out every state but Enabled. With it, it adds the other clouds.
        printed = await az.run(["account", "list", "--all"], self._sign_in)
        try:
            listed = [_parse_subscription(row) for row in get_objects({"rows": printed}, "rows")]
        except MalformedJSONError as problem:
            raise az.unreadable_output_error(problem) from None
        if not listed:
            hint = f"Sign in with:\n  {self._sign_in.login_command}"
            raise sign_in_error("You are not signed in to Azure.", hint)
        if current := next((each for each in listed if each.is_default), None):
            listed = [each for each in listed if each.management_host == current.management_host]
        if wanted := self._sign_in.subscription.lower():
            listed = [each for each in listed if wanted in (each.id.lower(), each.name.lower())]
        if not listed:
            message = f"az knows no subscription '{self._sign_in.subscription}'."
            hint = (
                "Check Foundry__Subscription. If you were given it after you signed in, run:\n"
                f"  {self._sign_in.login_command}"
            )
            raise GatewayError(message, hint)
        by_id = {each.id: each for each in listed}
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
        known = [each for each in subscriptions if each.may_have_resources]
        try:
            manager = await self._open_manager(subscriptions[0])
        except GatewayError:
            self._note_done(known)
            raise
        in_known, in_new = await asyncio.gather(
            self._search_each(manager, known), self._search_new(manager, subscriptions[0])
        )
        return in_known + in_new

    async def _open_manager(self, account: Subscription) -> ResourceManager:
        if not _PLAIN_ID.fullmatch(account.tenant) or not _PLAIN_ID.fullmatch(account.id):
            raise az.unreadable_output_error("an id is not plain")  # they become arguments of az
        host = account.management_host
        sign_in = self._sign_in._replace(tenant=account.tenant, subscription=account.id)
        async with self._turns.take():
            token = await AzProvider(sign_in).fetch(f"https://{host}//.default")
        return ResourceManager(self._client, host, token.value, self._slots)

    async def _search_new(self, manager: ResourceManager, account: Subscription) -> list[Resource]:
        """Searches the account's subscriptions that az has not listed."""
        if self._sign_in.subscription:
            return []
        new = []
        with contextlib.suppress(GatewayError, MalformedJSONError):  # az's own list then stands
            for row in await manager.list_all("/subscriptions", _SUBSCRIPTIONS_API_VERSION):
                listed = account._replace(
                    id=require(row, "subscriptionId", str),
                    name=get_string(row, "displayName"),
                    is_default=False,
                    state=get_string(row, "state"),
                )
                if listed.may_have_resources and listed.id not in self._wanted:
                    self._wanted.add(listed.id)
                    new.append(listed)
        return await self._search_each(manager, new)

    async def _search_each(
        self, manager: ResourceManager, subscriptions: list[Subscription]
    ) -> list[Resource]:
        searches: dict[str, Awaitable[list[Resource]]] = {}
        for subscription in subscriptions:
            searches[str(subscription)] = self._search_subscription(manager, subscription)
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
            self._note_done([subscription])

    def _note_done(self, subscriptions: list[Subscription]) -> None:
        self._done.update(each.id for each in subscriptions)
        self._report_progress(len(self._done), len(self._wanted))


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
        state=get_string(row, "state"),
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
