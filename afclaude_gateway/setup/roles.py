"""Which model `setup` gives each role. Pure."""

from __future__ import annotations

from collections.abc import Callable

from afclaude_translation import catalog

from ..azure import places
from .offers import Offer, Search
from .section import Section, key_of, place_of

Heads = dict[str, Offer]  # each model's first target, the one with most merit first


def update(section: Section, search: Search, old_models: set[str]) -> list[str]:
    """Edits the roles, and returns the changes. One that a file lacks goes only to a new model."""
    orphaned = [role for role, name in section.roles.items() if not _can_hold(section, name)]
    for role in orphaned:
        del section.roles[role]
    default = None
    if "Default" in section.roles or (old_models and "Default" not in orphaned):
        default = section.default_model()
    changes = []
    for role, name in _propose(section, search, default).items():
        is_new = name not in old_models and (role != "Default" or not old_models)
        if role not in section.roles and (is_new or role in orphaned):
            section.roles[role] = name
            changes.append(f"Give the role {role} to {name}.")
    changes += [f"Remove the role {role}." for role in orphaned if role not in section.roles]
    return changes


def _can_hold(section: Section, name: str) -> bool:
    model = section.model_named(name)
    return model is not None and section.models[model][0].get("Api") not in catalog.STANDALONE_APIS


def _propose(section: Section, search: Search, default: str | None) -> dict[str, str]:
    heads = _heads_of(section, search)
    default = default or _by_model(_fit_for_default(heads, search)).get("Default")
    if default is None:
        return {}
    # Claude Code sends parts of one conversation to the other roles.
    place = heads[default].place if default in heads else place_of(section.models[default][0])
    if default not in heads and not place.tenant:
        return {}
    is_all_tiny = all(offer.is_tiny for offer in heads.values())
    beside = {}
    for name, offer in heads.items():
        is_usable = search.answers(offer) and offer.is_within(search.boundaries)
        is_fit = is_usable and (is_all_tiny or not offer.is_tiny)
        if name == default or (is_fit and search.allows(place, offer.place)):
            beside[name] = offer
    roles = _by_model(_without_wider_twins(beside))
    return roles | {"Default": default}


def _heads_of(section: Section, search: Search) -> Heads:
    offers = {offer.key: offer for offer in search.offers}
    heads = []
    for name, targets in section.models.items():
        offer = offers.get(key_of(targets[0]))
        if offer and offer.api not in catalog.STANDALONE_APIS:
            heads.append((name, offer))
    return dict(sorted(heads, key=lambda head: head[1].merit, reverse=True))


def _fit_for_default(heads: Heads, search: Search) -> Heads:
    """Narrows the models by each wish in turn, unless no model that is left meets it."""
    wishes: list[Callable[[Offer], bool]] = [
        lambda offer: offer.key not in search.forbidden,
        # Before the next two: neither a Boundary nor a VPN that is off may lead to another tenant.
        lambda offer: offer.place.tenant == search.tenant,
        lambda offer: offer.is_within(search.boundaries),
        search.answers,
        lambda offer: not offer.is_tiny,
        lambda offer: not offer.is_retired(search.today),
        lambda offer: not places.is_fireworks(offer.deployment.model),
    ]
    for wish in wishes:
        heads = {name: offer for name, offer in heads.items() if wish(offer)} or heads
    return _without_wider_twins(heads)


def _without_wider_twins(heads: Heads) -> Heads:
    """Of two deployments of one model, more quota is no reason to let data travel further."""
    large = [offer for offer in heads.values() if not offer.is_tiny]
    kept = {}
    for name, offer in heads.items():
        if not any(other.is_narrower_twin_of(offer) for other in large):
            kept[name] = offer
    return kept


def _by_model(heads: Heads) -> dict[str, str]:
    return catalog.propose_roles({name: offer.deployment.model for name, offer in heads.items()})
