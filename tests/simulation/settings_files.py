"""The settings of a run: written by hand, by `setup`, by that of version 0.1, or in a project."""

import json

from afclaude_gateway.azure import discovery, endpoint
from afclaude_gateway.setup import generate
from afclaude_gateway.setup.offers import offers_in
from afclaude_gateway.setup.section import Section, key_of

from . import billing
from .places import Menu

_LIES = [
    {},
    {"Price": {"Input": 0}},
    {"Model": "gpt-5-nano"},
    {"Sku": "Standard", "Region": "swedencentral"},
]


def own_settings(author, sites, dice):
    """Returns the user's own settings, and the models that those have."""
    if author == "setup":
        settings = _by_setup(sites)
        by_key = {site.key: site for site in sites}
        chains = {}
        for name, targets in settings["Models"].items():
            chains[name] = [by_key[key_of(target)] for target in targets]
        menu = Menu(author, chains, settings["Roles"])
    else:
        menu = _draw_menu(author, sites, dice)
        settings = _by_hand(menu, dice)
    if author == "old setup":
        _add_old_discoveries(settings, menu)
    if dice.random() < 0.8:
        menu.roles["Judge"] = dice.choice(menu.chat_models)
    return settings | {"Roles": menu.roles}, menu


def project_settings(sites, dice):
    """Returns a project's file, with lies about some of the deployments, and its models."""
    chains = {"team": dice.sample(sites, min(len(sites), 2)), "helper": [dice.choice(sites)]}
    menu = Menu("project", chains, {"Default": "team", "Haiku": "helper"})
    models = {}
    for name, chain in chains.items():
        models[name] = [_target_for(site, dice) | dice.choice(_LIES) for site in chain]
    return {"Models": models, "Roles": menu.roles}, menu


def _draw_menu(author, sites, dice):
    """Each model gets some of its sites, in any order and across any boundary."""
    chains = {}
    for name in dict.fromkeys(site.name for site in sites):
        alike = [site for site in sites if site.name == name]
        chains[name] = dice.sample(alike, min(dice.choice([1, 2, 2, 3]), len(alike)))
    menu = Menu(author, chains, {})
    for role in ("Default", "Haiku"):
        menu.roles[role] = dice.choice(menu.chat_models)
    return menu


def _target_for(site, dice):
    resource = site.resource
    target = {"Endpoint": resource.host, "Deployment": site.name, "Tenant": resource.tenant}
    target |= {"Sku": site.sku, "Region": resource.region}
    if site.is_claude:
        target["ModelVersion"] = site.version
    if site.is_described:
        api = {"messages": "anthropic", "embeddings": "embeddings"}.get(site.kind.routes[0])
        target |= {"Model": site.kind.model, "Api": api or "openai"}
    if dice.random() < 0.3:
        target["TokensPerMinute"] = 500_000  # more than the clients can use
    return target


def _own_target_for(site, dice):
    """It has the secrets too. Some get an agreed price, of which the user may type a part."""
    target = _target_for(site, dice)
    if site.resource.key:
        target |= {"Auth": "key", "ApiKey": site.resource.key}
    if site.resource.header:
        target["Headers"] = {"x-gateway-key": site.resource.header}
    if dice.random() < 0.2:
        site.agreed_share = 0.8
        price = dict(zip(["Input", "Cached", "CacheWrite", "Output"], billing.rates_of(site)))
        target["Price"] = dice.choice([price, {"Input": price["Input"]}])
    return target


def _by_hand(menu, dice):
    """One resource's header may stand at the top level."""
    models = {}
    for name, chain in menu.chains.items():
        models[name] = [_own_target_for(site, dice) for site in chain]
    settings = {"Models": models, "Routing": dice.choice(["ordered", "balanced"])}
    targets = [target for chain in models.values() for target in chain]
    if with_headers := [target for target in targets if "Headers" in target]:
        first = with_headers[0]
        settings |= {"Endpoint": first["Endpoint"], "Headers": first.pop("Headers")}
    return settings


def _add_old_discoveries(settings, menu):
    """That version's record of discoveries names no tenants."""
    settings |= {"Version": 1, "Discovered": {}}
    for name, chain in menu.chains.items():
        for site, target in zip(chain, settings["Models"][name]):
            target["Subscription"] = site.resource.label
            settings["Discovered"][site.key] = {"Sku": site.sku}


def _by_setup(sites):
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
