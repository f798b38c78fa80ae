"""From discovered resources to the `Models` and `Roles` of a settings file. Pure."""

from __future__ import annotations

from afclaude_translation import catalog
from afclaude_translation.jsonutil import JSON, drop_none, without

from ..azure import endpoint
from ..azure.discovery import Deployment, Resource
from . import keys, tree

_DISCOVERED = ("Endpoint", "Deployment", "Model", "Sku", "Api", "Tenant", "Subscription", "Scope")
_ABOUT_ANY_HOST = ("Tenant", "Subscription", "CliTimeoutSeconds")
_NAMES = {name.lower(): name for name in (*keys.FOUNDRY, *catalog.ROLES)}


def usable(resources: list[Resource]) -> list[Resource]:
    """Those with a deployment that some route serves, the best first."""

    def serves(deployment: Deployment) -> bool:
        return (
            bool(catalog.api_for(deployment.model, deployment.vendor))
            and deployment.name.isprintable()
            and deployment.model.isprintable()
        )

    kept = [
        resource._replace(deployments=list(filter(serves, resource.deployments)))
        for resource in resources
    ]
    return sorted((resource for resource in kept if resource.deployments), key=_merit, reverse=True)


def _merit(resource: Resource) -> tuple[int, int]:
    return max(
        (catalog.rank_of(deployment.model), deployment.tokens_per_minute)
        for deployment in resource.deployments
    )


def models_of(resources: list[Resource]) -> dict[str, list[JSON]]:
    """Each deployment under its own name, followed by the same model in the other resources."""
    models: dict[str, list[JSON]] = {}
    for resource in resources:
        for deployment in resource.deployments:
            name = deployment.name
            if namesake := next(
                (chain for known, chain in models.items() if known.lower() == name.lower()), None
            ):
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
    return drop_none(
        dict(
            Endpoint=f"{resource.endpoint}/",
            Deployment=deployment.name,
            Model=deployment.model or None,
            Sku=deployment.sku or None,
            Api=catalog.api_for(deployment.model, deployment.vendor),
            Tenant=resource.subscription.tenant,
            Subscription=resource.subscription.id,
            Scope=resource.subscription.cloud.scope or None,
        )
    )


def updated(before: tree.Tree, found: dict[str, list[JSON]], searched: set[str] | None) -> JSON:
    """The file's Foundry section, with what was found on the `searched` resources or, with None, typed in.

    A target goes only if its resource was searched and it was not chosen. All else that the user wrote stays.
    """
    top = _by_name(before)
    old, old_roles = _take_models(top, before)
    own = {
        _place(target): without(target, *_DISCOVERED) for chain in old.values() for target in chain
    }
    models = {
        name: [own.get(_place(target), {}) | target for target in chain]
        for name, chain in found.items()
    }
    chosen = {_place(target) for chain in found.values() for target in chain}
    names = {name.lower(): name for name in found}
    for name, chain in old.items():
        known = models.get(name := names.setdefault(name.lower(), name), [])
        gone = {_place(target) for target in known}
        gone |= {
            place
            for place in map(_place, chain)
            if place[0] in (searched or ()) and place not in chosen
        }
        models[name] = known + [target for target in chain if _place(target) not in gone]
    chatting = {
        name: chain[0].get("Model", "")
        for name, chain in found.items()
        if chain[0].get("Api") != "embeddings"
    }
    proposed = catalog.propose_roles(chatting) or {"Default": next(iter(found))}
    kept = {
        role: names[name.lower()]
        for role, name in old_roles.items()
        if models.get(names.get(name.lower(), ""))
    }
    roles = kept | proposed if searched is None else proposed | kept
    return top | {
        "Version": keys.VERSION,
        "Models": {name: chain for name, chain in models.items() if chain},
        "Roles": roles,
    }


def _by_name(entries: tree.Tree) -> JSON:
    return {_NAMES.get(key, entry.name): entry.to_json() for key, entry in entries.items()}


def _take_models(top: JSON, before: tree.Tree) -> tuple[dict[str, list[JSON]], dict[str, str]]:
    """Takes the models and roles out of the top level, and with them the keys about its host, which new targets would inherit."""
    sections = {
        key: before[key.lower()].children() if top.pop(key, None) else {}
        for key in ("Models", "ModelRoles", "Roles")
    }
    single = {key: top.pop(key) for key in ("Deployment", "Model") if key in top}
    about_host = [
        key
        for key in keys.TARGET
        if "Endpoint" in top and key in top and key not in _ABOUT_ANY_HOST
    ]
    inherited = {key: top.pop(key) for key in about_host}
    models = {
        entry.name: [
            inherited | {"Deployment": entry.name} | _by_name(each.children())
            for each in tree.targets_of(entry)
        ]
        for entry in sections["Models"].values()
    }
    for alone in [single] + [
        {"Deployment": name} for name in _by_name(sections["ModelRoles"]).values()
    ]:
        if alone.get("Deployment"):
            models.setdefault(str(alone["Deployment"]), [inherited | alone])
    return models, {
        role: str(name)
        for role, name in _by_name(sections["ModelRoles"] | sections["Roles"]).items()
    }


def _place(target: JSON) -> tuple[str, str]:
    try:
        return endpoint.parse(str(target.get("Endpoint", "")).strip()).identity, str(
            target["Deployment"]
        )
    except ValueError:  # a variable may supply the endpoint
        return "", str(target["Deployment"])
