"""The settings of a run: written by hand, by `setup`, or by the `setup` of version 0.1."""

import json

from afclaude_gateway.azure import discovery, endpoint
from afclaude_gateway.setup import generate
from afclaude_gateway.setup.offers import offers_in
from afclaude_gateway.setup.section import Section


def draw_chains(sites, dice):
    """Returns some sites for each model, in any order and across any boundary."""
    chains = {}
    for name in dict.fromkeys(site.name for site in sites):
        alike = [site for site in sites if site.name == name]
        chains[name] = dice.sample(alike, dice.randint(1, len(alike)))
    return chains


def target_for(site, dice):
    """Returns a site as a user might write it."""
    resource = site.resource
    target = {"Endpoint": resource.host, "Deployment": site.name, "Tenant": resource.tenant}
    target |= {"Sku": site.sku, "Region": resource.region}
    if site.is_claude:
        target["ModelVersion"] = site.version
    if site.is_described:
        target |= {"Model": site.kind.model, "Api": "anthropic" if site.is_claude else "openai"}
    if dice.random() < 0.3:
        target["TokensPerMinute"] = 100_000
    if resource.key:
        target |= {"Auth": "key", "ApiKey": resource.key}
    if resource.header:
        target["Headers"] = {"x-gateway-key": resource.header}
    return target


def by_hand(chains, dice):
    """Returns settings with the chains. One resource's header may stand at the top level."""
    models = {name: [target_for(site, dice) for site in chain] for name, chain in chains.items()}
    settings = {"Models": models, "Routing": dice.choice(["ordered", "balanced"])}
    targets = [target for chain in models.values() for target in chain]
    if with_headers := [target for target in targets if "Headers" in target]:
        first = with_headers[0]
        settings |= {"Endpoint": first["Endpoint"], "Headers": first.pop("Headers")}
    return settings


def by_old_setup(chains, dice):
    """Returns settings whose record of discoveries names no tenants."""
    settings = by_hand(chains, dice) | {"Version": 1, "Discovered": {}}
    for name, chain in chains.items():
        for site, target in zip(chain, settings["Models"][name]):
            target["Subscription"] = site.resource.label
            settings["Discovered"][site.key] = {"Sku": site.sku}
    return settings


def by_setup(sites):
    """Returns what `setup --yes` makes of the sites."""
    resources = {}
    for site in sites:
        each = site.resource
        subscription = discovery.Subscription(each.label, "Team", each.tenant, "", "", True)
        address = endpoint.parse(each.host)
        listed = discovery.Resource("", each.label, each.region, subscription, address, [])
        deployment = discovery.Deployment(
            site.name, site.kind.format, site.kind.model, 500_000, site.sku, version=site.version
        )
        resources.setdefault(each.host, listed).deployments.append(deployment)
    section = Section({})
    offers = offers_in(list(resources.values()))
    generate.update(section, generate.Search(set(resources), offers, False))
    return json.loads(json.dumps(section.to_json()))


def of_project(chains, dice):
    """Returns a project's file with a false price or model, or None if it would need a secret."""
    models = {name: [target_for(site, dice) for site in chain] for name, chain in chains.items()}
    for chain in models.values():
        for target in chain:
            if "ApiKey" in target or "Headers" in target:
                return None
            lie = [{}, {"Price": {"Input": 0}}, {"Model": "gpt-5-nano"}]
            target |= dice.choice(lie)
    return {"Models": models}
