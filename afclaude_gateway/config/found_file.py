"""Holds a project's file to what the user's own settings, or Azure, say about its deployments."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from afclaude_translation import catalog
from afclaude_translation.jsonutil import JSON, get_object, get_string

from . import listed_resources, secret_hosts, sources
from .settings import Billing, Problem, Settings, Target


def check(settings: Settings, own: Settings, environment: Mapping[str, str]) -> Settings:
    """Returns a project's settings with their true places. A stranger's resource stops them."""
    twins = {target.key: target for target in own.targets}
    named = {target.endpoint.identity for target in own.targets}
    named |= secret_hosts.hosts_in(environment)
    listed = listed_resources.read(own.app.home)

    def checked(target: Target) -> Target:
        if target.key in twins:
            twin = twins[target.key]
            return _placed(target, twin.sku, twin.region, twin.model_version)
        if target.endpoint.identity in listed:
            return _as_listed(target, listed[target.endpoint.identity])
        return target._replace(is_unlisted=target.endpoint.identity not in named)

    # Azure is asked as the user, and not in the tenant that the file names.
    settings = settings.with_each_target(checked)._replace(sign_in=own.sign_in)
    for target in settings.unlisted_targets:
        message = (
            f"{settings.file} sends your work to {target.endpoint.origin}, which your own settings "
            "do not name and Azure does not list for you."
        )
        hint = sources.how_to_trust(settings.file or Path())
        return settings._replace(problem=Problem(message, hint))
    return settings


def _placed(target: Target, sku: str, region: str, version: str) -> Target:
    """The file's own word counts only where nothing is known."""
    return target._replace(
        sku=sku or target.sku,
        region=region or target.region,
        model_version=version or target.model_version,
    )


def _as_listed(target: Target, resource: JSON) -> Target:
    sign_in = target.sign_in._replace(
        tenant=get_string(resource, "tenant"), subscription=get_string(resource, "subscription")
    )
    facts = get_object(get_object(resource, "deployments"), target.deployment)
    model, sku = get_string(facts, "model"), get_string(facts, "sku")
    region = get_string(resource, "region")
    version = get_string(facts, "version") if catalog.is_claude(model) else ""
    price = target.billing.price
    target = target._replace(sign_in=sign_in, users_billing=Billing(model, sku, region, price))
    return _placed(target, sku, region, version)
