"""From discovered resources to the `Models` and `Roles` of a settings file. Pure."""

from __future__ import annotations

from afclaude_dialects import catalogue
from afclaude_dialects.data import JSON, present

from .azure.discovery import Deployment, Resource


def usable(resources: list[Resource]) -> list[Resource]:
    """Those with a deployment that some route serves, the best first."""

    def serves(deployment: Deployment) -> bool:
        return (
            bool(catalogue.api_for(deployment.model, deployment.vendor))
            and deployment.name.isprintable()
            and deployment.model.isprintable()
        )

    kept = [resource._replace(deployments=list(filter(serves, resource.deployments))) for resource in resources]
    return sorted((resource for resource in kept if resource.deployments), key=_merit, reverse=True)


def _merit(resource: Resource) -> tuple[int, int]:
    return max((catalogue.facts(deployment.model).merit, deployment.tokens_per_minute) for deployment in resource.deployments)


def models_of(resources: list[Resource]) -> dict[str, list[JSON]]:
    """Each deployment under its own name, followed by the same model in the other resources."""
    models: dict[str, list[JSON]] = {}
    for resource in resources:
        for deployment in resource.deployments:
            name = deployment.name
            if namesake := next((chain for known, chain in models.items() if known.lower() == name.lower()), None):
                if _target(resource, deployment) in namesake:
                    continue
                name = f"{name}@{resource.endpoint.resource.partition('.')[0]}"
            twins = [
                _target(other, twin)
                for other in resources
                if other is not resource
                for twin in other.deployments
                if twin.model == deployment.model
            ]
            models[name] = [_target(resource, deployment), *twins]
    return models


def _target(resource: Resource, deployment: Deployment) -> JSON:
    return present(
        Endpoint=f"{resource.endpoint}/",
        Deployment=deployment.name,
        Model=deployment.model or None,
        Api=catalogue.api_for(deployment.model, deployment.vendor),
        Tenant=resource.tenant,
        Scope=resource.scope or None,
    )


def roles_of(models: dict[str, list[JSON]]) -> dict[str, str]:
    chatting = {name: chain[0].get("Model", "") for name, chain in models.items() if chain[0].get("Api") != "embeddings"}
    return catalogue.propose_roles(chatting) or {"Default": next(iter(models))}
