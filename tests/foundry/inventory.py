"""Resource Manager's lists. Each starts with an empty page, and a token sees its own tenant alone."""

from __future__ import annotations

import time

from .az import claims_of, subscription
from .model import SUBSCRIPTION, TENANT, Deployment


class Inventory:
    def __init__(self, deployments: dict[str, Deployment]):
        self.subscriptions: dict[str, dict] = {}
        self.lists: dict[str, list[dict]] = {}
        self.forbidden: set[str] = set()
        self.delay = 0.0
        self.waiting: list[str] = []
        self.most_at_once = 0
        self.resource_id = self.add("sim", deployments)

    def add(
        self,
        name: str,
        deployments: dict[str, Deployment],
        owner: str = SUBSCRIPTION,
        tenant: str = TENANT,
    ) -> str:
        self.subscriptions[owner] = subscription(owner, tenant)
        resource = f"/subscriptions/{owner}/resourceGroups/ai/providers/Microsoft.CognitiveServices/accounts/{name}"
        properties = {"endpoint": f"https://{name}.cognitiveservices.azure.com/"}
        self.lists.setdefault(
            f"/subscriptions/{owner}/providers/Microsoft.CognitiveServices/accounts", []
        ).extend(
            [
                {
                    "id": f"{resource}-speech",
                    "name": "speech",
                    "kind": "SpeechServices",
                    "properties": {},
                },
                {
                    "id": resource,
                    "name": name,
                    "kind": "AIServices",
                    "location": "swedencentral",
                    "properties": properties,
                },
            ]
        )
        self.lists[f"{resource}/deployments"] = [_listed(*each) for each in deployments.items()]
        return resource

    def page(self, target: str, authorization: str) -> tuple[int, dict]:
        self.waiting.append(target)
        self.most_at_once = max(self.most_at_once, len(self.waiting))
        time.sleep(self.delay)
        self.waiting.remove(target)
        path, claims, owner = (
            target.partition("?")[0],
            claims_of(authorization),
            target.split("/")[2],
        )
        if (
            "management" not in claims.get("aud", "")
            or claims["tid"] != self.subscriptions[owner]["tenantId"]
        ):
            return 401, {
                "error": {
                    "code": "InvalidAuthenticationToken",
                    "message": "Wrong audience or issuer.",
                }
            }
        if owner in self.forbidden:
            return 403, {
                "error": {
                    "code": "AuthorizationFailed",
                    "message": "The client does not have authorization.",
                }
            }
        if "page=2" in target:
            return 200, {"value": self.lists[path]}
        return 200, {"value": [], "nextLink": f"https://management.azure.com{target}&page=2"}


def _listed(name: str, deployment: Deployment) -> dict:
    properties = {
        "model": {"format": deployment.format, "name": deployment.model, "version": "1"},
        "rateLimits": [
            {
                "key": "token",
                "count": float(deployment.tokens_per_minute or 1e6),
                "renewalPeriod": 60.0,
            }
        ],
        "provisioningState": "Succeeded",
    }
    return {"name": name, "properties": properties}
