"""Where content may go, as the manual promises it. It goes by where the deployments truly are."""

from __future__ import annotations

import itertools
from typing import NamedTuple

from .sites import ZONES, Site


class Menu(NamedTuple):
    """The models of one settings file."""

    author: str  # "user", "setup", "old setup" or "project"
    chains: dict[str, list[Site]]
    roles: dict[str, str]

    @property
    def chat_models(self):
        return [name for name, chain in self.chains.items() if not chain[0].embeds]

    def head(self, model):
        """Returns the deployment whose place is the model's."""
        return self.chains[model][0]


class Placement(NamedTuple):
    """The model on which a user has put some work."""

    menu: Menu
    model: str
    has_roles: bool = True  # the client asks for other models by itself
    picked: tuple[Site, ...] = ()  # their own model, whose boundary a project's file cannot widen


def areas_of(site):
    """Returns the names of the areas that a deployment keeps data in, the narrowest first."""
    region = site.resource.region
    areas = [region, ZONES[region], "anywhere"]
    return areas[["Standard", "DataZoneStandard", "GlobalStandard"].index(site.sku) :]


def is_narrow(site):
    return site.sku != "GlobalStandard"


def is_at_anthropic(site):
    return site.is_claude and site.version == "1"


def is_inside(site, boundaries):
    """Returns whether a deployment lies within each of some values of `Boundary`."""
    return all(each in areas_of(site) and not is_at_anthropic(site) for each in boundaries)


def keeps_boundary(source, site):
    return areas_of(source)[0] in areas_of(site)


def keeps_tenant_and_boundary(source, site):
    return source.resource.tenant == site.resource.tenant and keeps_boundary(source, site)


def keeps_place(source, site):
    """Returns whether work may go from one deployment to another, with no word from the user."""
    chose_azure = source.version == "2" if source.is_claude else is_narrow(source)
    keeps_hosting = not chose_azure or not is_at_anthropic(site)
    return keeps_tenant_and_boundary(source, site) and keeps_hosting


def risky_moves(menu):
    """Returns the changes of model that a history may follow, though not to every fallback."""
    moves = []
    for source, to in itertools.permutations(menu.chat_models, 2):
        may_go = []
        for site in menu.chains[to]:
            may_go.append(any(keeps_tenant_and_boundary(one, site) for one in menu.chains[source]))
        if may_go[0] and not all(may_go):
            moves.append((source, to))
    return moves


def has_roles_within(own, project):
    """Returns whether the user's models for a project's roles lie where that puts those."""
    for role, name in project.roles.items():
        chain = own.chains[own.roles.get(role, own.roles["Default"])]
        if not all(keeps_place(project.head(name), site) for site in chain):
            return False
    return True


def reach_of(placement, boundaries, sites):
    """Returns the deployments to which a placement lets content go, under some boundaries."""
    menu = _confined(placement.menu, boundaries)
    reach = set()
    for model in _models_for(placement, menu):
        reach.update(_listed_for(menu, model))
        reach.update(site for site in sites if keeps_place(menu.head(model), site))
        if placement.has_roles:
            for holder in _role_holders_for(menu, model):
                reach.update(_listed_for(menu, holder))
    if picked := [site for site in placement.picked if is_inside(site, boundaries)]:
        reach = {site for site in reach if site in picked or keeps_boundary(picked[0], site)}
    return reach


def _confined(menu, boundaries):
    chains = {}
    for name, chain in menu.chains.items():
        if menu.author == "old setup":  # nobody chose its fallbacks in another tenant
            chain = _listed_for(menu, name)
        if inside := [site for site in chain if is_inside(site, boundaries)]:
            chains[name] = inside
    return menu._replace(chains=chains)


def _models_for(placement, confined):
    """Any model of the same tenant may stand in for one that a boundary leaves out."""
    if placement.model in confined.chains:
        return [placement.model]
    tenant = placement.menu.head(placement.model).resource.tenant
    return [name for name in confined.chains if confined.head(name).resource.tenant == tenant]


def _listed_for(menu, model):
    """What the user wrote by hand stands. No program and no project may widen a place."""
    head = menu.head(model)
    if menu.author == "user":
        return menu.chains[model]
    if menu.author == "old setup":
        return [site for site in menu.chains[model] if site.resource.tenant == head.resource.tenant]
    return [site for site in menu.chains[model] if keeps_place(head, site)]


def _role_holders_for(menu, model):
    """The user chose the roles for the default model, so they stand wherever that may work."""
    head = menu.head(model)
    holders = [name for role, name in menu.roles.items() if role != "Judge"]
    beside = [name for name in menu.chat_models if keeps_place(head, menu.head(name))]
    if any(name not in menu.chains for name in holders):  # a boundary has given out roles anew
        if menu.roles["Default"] not in menu.chains:
            return beside
        holders = [name for name in holders if name in menu.chains] + beside
    if menu.roles["Default"] not in beside or menu.author not in ("user", "old setup"):
        return []
    if menu.author == "user":
        return holders
    return [name for name in holders if menu.head(name).resource.tenant == head.resource.tenant]
