"""A stand-in for the lists of Azure Resource Manager."""

from __future__ import annotations

import time

from .az import claims_of, subscription
from .model import SUBSCRIPTION, TENANT, Deployment

_ACCOUNTS = "providers/Microsoft.CognitiveServices/accounts"


class Inventory:
    """Resources and their deployments. A token sees only those of its own tenant."""

    def __init__(self, deployments: dict[str, Deployment]):
        self.subscriptions: dict[str, dict] = {}
        self.lists: dict[str, list[dict]] = {}  # by URL path
        self.forbidden: set[str] = set()  # subscriptions that answer 403
        self.delay = 0.0  # seconds before each page
        self.waiting: list[str] = []  # the requests that are in that delay now
        self.most_at_once = 0
        self.resource_id = self.add("sim", deployments)

    def add(
        self,
        name: str,
        deployments: dict[str, Deployment],
        owner: str = SUBSCRIPTION,
        tenant: str = TENANT,
        location: str = "swedencentral",
        skus: dict[str, str] | None = None,
    ) -> str:
        """Adds a resource, beside a Speech resource that has no models, and returns its id.

        `skus` names the deployments whose SKU is not GlobalStandard.
        """
        self.subscriptions[owner] = subscription(owner, tenant)
        resource = f"/subscriptions/{owner}/resourceGroups/ai/{_ACCOUNTS}/{name}"
        speech = {
            "id": f"{resource}-speech",
            "name": "speech",
            "kind": "SpeechServices",
            "properties": {},
        }
        account = {
            "id": resource,
            "name": name,
            "kind": "AIServices",
            "location": location,
            "properties": {"endpoint": f"https://{name}.cognitiveservices.azure.com/"},
        }
        accounts = self.lists.setdefault(f"/subscriptions/{owner}/{_ACCOUNTS}", [])
        accounts.extend([speech, account])
        rows = []
        for deployment_name, deployment in deployments.items():
            sku = (skus or {}).get(deployment_name, "GlobalStandard")
            rows.append(_listed(deployment_name, deployment, sku))
        self.lists[f"{resource}/deployments"] = rows
        return resource

    def page(self, target: str, authorization: str) -> tuple[int, dict]:
        """Returns the status and body for a GET. Each list starts with an empty page."""
        self.waiting.append(target)
        self.most_at_once = max(self.most_at_once, len(self.waiting))
        time.sleep(self.delay)
        self.waiting.remove(target)

        path = target.partition("?")[0]
        claims = claims_of(authorization)
        if path == "/subscriptions":
            return 200, {"value": self._subscriptions_of(claims.get("tid"))}
        owner = target.split("/")[2]
        is_for_management = "management" in claims.get("aud", "")
        if not is_for_management or claims["tid"] != self.subscriptions[owner]["tenantId"]:
            error = {"code": "InvalidAuthenticationToken", "message": "Wrong audience or issuer."}
            return 401, {"error": error}
        if owner in self.forbidden:
            message = "The client does not have authorization."
            return 403, {"error": {"code": "AuthorizationFailed", "message": message}}
        if "page=2" in target:
            return 200, {"value": self.lists[path]}
        return 200, {"value": [], "nextLink": f"https://management.azure.com{target}&page=2"}

    def _subscriptions_of(self, tenant: str) -> list[dict]:
        return [
            {"subscriptionId": each["id"], "displayName": each["name"], "state": each["state"]}
            for each in self.subscriptions.values()
            if each["tenantId"] == tenant
        ]


def _listed(name: str, deployment: Deployment, sku: str) -> dict:
    quota = float(deployment.tokens_per_minute or 1e6)
    properties = {
        "model": {"format": deployment.format, "name": deployment.model, "version": "1"},
        "rateLimits": [{"key": "token", "count": quota, "renewalPeriod": 60.0}],
        "provisioningState": "Succeeded",
    }
    return {"name": name, "sku": {"name": sku}, "properties": properties}
