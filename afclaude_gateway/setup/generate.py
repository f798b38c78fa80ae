"""Brings a settings file's models up to date with what was discovered. Pure.

The file records what earlier runs saw. A deployment that was seen before and is not in the file was
therefore removed by the user, and a fact that differs from the record was edited by the user.
"""

from __future__ import annotations

from typing import NamedTuple

from afclaude_translation import catalog
from afclaude_translation.jsonutil import JSON

from ..azure.boundaries import ANYWHERE
from .offers import Offer
from .section import Section, boundary_of_target, key_of, resource_of


class Search(NamedTuple):
    """What a search found, and what the user wants of it."""

    resources: set[str]  # the identities of those whose deployments could be listed
    offers: list[Offer]
    chosen: list[Offer]
    may_cross_boundaries: bool


def default_choice(section: Section, offers: list[Offer]) -> list[Offer]:
    """Returns the deployments that are in the file, and those that are new."""
    present = section.target_keys()
    return [
        offer for offer in offers if offer.key in present or offer.key not in section.discovered
    ]


def update(section: Section, search: Search) -> list[str]:
    """Edits the section, and returns a line for each change."""
    offers = {offer.key: offer for offer in search.offers}
    closed_chains = [name for name, targets in section.models.items() if _is_closed(targets)]
    changes = _remove_targets(section, search)
    changes += _refresh_facts(section, offers)
    if not search.may_cross_boundaries:
        changes += _keep_closed(section, closed_chains)
    old_models = set(section.models)
    changes += _add_targets(section, search, offers)
    changes += _update_roles(section, search, offers, old_models)
    for key in list(section.discovered):
        if key.partition(" ")[0] in search.resources and key not in offers:
            del section.discovered[key]
    section.discovered |= {key: offer.facts() for key, offer in offers.items()}
    return changes


def add_typed(section: Section, target: JSON) -> list[str]:
    """Adds a target that the user typed, makes it the default, and returns the changes."""
    name = section.model_named(target["Deployment"]) or target["Deployment"]
    earlier = section.models.get(name, [])
    if earlier and key_of(earlier[0]) == key_of(target):
        earlier[0] |= target
    else:
        name = _unused_name(section, target)
        section.models[name] = [target]
    section.roles["Default"] = name
    return [f"Make {_describe(target)} the default, as the model {name}."]


def crossing_chains(section: Section) -> list[str]:
    """Returns the models that are known to fail over beyond their first target's boundary."""
    names = []
    for name, targets in section.models.items():
        first, *others = map(boundary_of_target, targets)
        if first and any(other and not first.contains(other) for other in others):
            names.append(name)
    return names


def _remove_targets(section: Section, search: Search) -> list[str]:
    """A target goes only if its resource was searched, since a sign-in may have expired."""
    chosen = {offer.key for offer in search.chosen}
    changes = []
    for name, targets in list(section.models.items()):
        routing = targets[0].get("Routing")
        for target in list(targets):
            if resource_of(target) in search.resources and key_of(target) not in chosen:
                targets.remove(target)
                changes.append(f"Remove {_describe(target)} from {name}.")
        if not targets:
            del section.models[name]
            changes.append(f"Remove the model {name}.")
        elif routing:  # the others inherited it from the first, which may have gone
            targets[0].setdefault("Routing", routing)
    return changes


def _refresh_facts(section: Section, offers: dict[str, Offer]) -> list[str]:
    changes = []
    for targets in section.models.values():
        for target in targets:
            key = key_of(target)
            facts = offers[key].facts() if key in offers else {}
            last_seen = section.discovered.get(key, {})
            for name, value in facts.items():
                is_unedited = target.get(name) == last_seen.get(name)
                if is_unedited and target.get(name) != value:
                    target[name] = value
                    changes.append(f"Set {name} of {_describe(target)} to {value}.")
    return list(dict.fromkeys(changes))


def _keep_closed(section: Section, names: list[str]) -> list[str]:
    """A chain can come to cross a boundary when its first target goes, or a SKU changes."""
    changes = []
    for name in names:
        targets = section.models.get(name, [])
        for target in targets[1:]:
            if not _is_closed([targets[0], target]):
                targets.remove(target)
                changes.append(f"Remove {_describe(target)} from {name}: its boundary differs.")
    return changes


def _is_closed(targets: list[JSON]) -> bool:
    """Returns whether a chain is known to keep data within its first target's boundary."""
    first, *others = map(boundary_of_target, targets)
    return first is not None and all(first.contains(other or ANYWHERE) for other in others)


def _add_targets(section: Section, search: Search, offers: dict[str, Offer]) -> list[str]:
    present = section.target_keys()
    by_merit = sorted(search.chosen, key=lambda offer: offer.merit, reverse=True)
    new = [offer for offer in by_merit if offer.key not in present]
    changes = []
    for name, targets in section.models.items():
        first = offers.get(key_of(targets[0]))
        if first is None:
            continue
        in_chain = {key_of(target) for target in targets}
        additions = []
        for offer in _fallbacks_for(first, by_merit, search):
            is_asked_for = not first.boundary.contains(offer.boundary)  # by --cross-boundaries
            if offer.key not in in_chain and (offer in new or is_asked_for):
                additions.append(offer)
        changes += _extend_chain(section, name, first, additions)

    for offer in new:
        heads = [offers.get(key_of(targets[0])) for targets in section.models.values()]
        if any(head and _belongs_with(head, offer, search) for head in heads):
            continue
        targets = [offer.target()]
        for fallback in _fallbacks_for(offer, by_merit, search):
            _append(section, targets, offer, fallback)
        name = _unused_name(section, targets[0])
        section.models[name] = targets
        changes.append(f"Add the model {name}: {', then '.join(map(_describe, targets))}.")
    return changes


def _extend_chain(section: Section, name: str, first: Offer, additions: list[Offer]) -> list[str]:
    """The targets that are there keep their order. Capacity that is paid for goes before them."""
    targets = section.models[name]
    changes = []
    for offer in additions:
        if offer.is_provisioned and not first.is_provisioned and offer.boundary == first.boundary:
            targets.insert(0, offer.target())
            first = offer
            changes.append(f"Put the provisioned {_describe(targets[0])} first in {name}.")
        else:
            _append(section, targets, first, offer)
            changes.append(f"Add {_describe(targets[-1])} to {name}, as a fallback.")
    return changes


def _belongs_with(head: Offer, offer: Offer, search: Search) -> bool:
    """A deployment with a narrower boundary needs a model of its own too, which keeps to that."""
    is_same_model = head.deployment.model.lower() == offer.deployment.model.lower()
    return is_same_model and (search.may_cross_boundaries or head.boundary == offer.boundary)


def _fallbacks_for(first: Offer, offers: list[Offer], search: Search) -> list[Offer]:
    fallbacks = []
    for offer in offers:
        is_same_model = offer.deployment.model.lower() == first.deployment.model.lower()
        is_allowed = search.may_cross_boundaries or first.boundary.contains(offer.boundary)
        if offer.key != first.key and is_same_model and is_allowed:
            fallbacks.append(offer)
    return sorted(fallbacks, key=lambda offer: offer.boundary != first.boundary)


def _append(section: Section, targets: list[JSON], first: Offer, offer: Offer) -> None:
    """A later target inherits the first one's routing, so only an exception is written on it."""
    can_share = offer.can_share_load_with(first) and offer.boundary == first.boundary
    if can_share and len(targets) == 1 and "Routing" not in section.others:
        targets[0].setdefault("Routing", "balanced")
    target = offer.target()
    if not can_share and (section.others | targets[0]).get("Routing") == "balanced":
        target["Routing"] = "ordered"
    targets.append(target)


def _update_roles(
    section: Section, search: Search, offers: dict[str, Offer], old_models: set[str]
) -> list[str]:
    """A role that is missing from an existing file goes only to a model that is new."""
    orphaned = [role for role, name in section.roles.items() if not section.model_named(name)]
    changes = []
    for role in orphaned:
        del section.roles[role]
    for role, name in _propose_roles(section, search, offers).items():
        is_new = name not in old_models and (role != "Default" or not old_models)
        if role not in section.roles and (is_new or role in orphaned):
            section.roles[role] = name
            changes.append(f"Give the role {role} to {name}.")
    changes += [f"Remove the role {role}." for role in orphaned if role not in section.roles]
    return changes


def _propose_roles(section: Section, search: Search, offers: dict[str, Offer]) -> dict[str, str]:
    heads = {}
    for name, targets in section.models.items():
        offer = offers.get(key_of(targets[0]))
        if offer and offer.api not in catalog.STANDALONE_APIS:
            heads[name] = offer
    names = sorted(heads, key=lambda name: heads[name].merit, reverse=True)
    suitable = [name for name in names if not heads[name].is_tiny] or names
    proposed = catalog.propose_roles({name: heads[name].deployment.model for name in suitable})
    default = heads.get(section.roles.get("Default") or proposed.get("Default", ""))
    if default is None or search.may_cross_boundaries:
        return proposed
    # Claude Code sends parts of one conversation to the other roles.
    within = [name for name in suitable if default.boundary.contains(heads[name].boundary)]
    return catalog.propose_roles({name: heads[name].deployment.model for name in within})


def _unused_name(section: Section, target: JSON) -> str:
    name = str(target["Deployment"])
    while section.model_named(name):
        name += f"@{_resource_label(target)}"
    return name


def _resource_label(target: JSON) -> str:
    return resource_of(target).rpartition("://")[2].partition(".")[0]


def _describe(target: JSON) -> str:
    return f"{target['Deployment']} on {_resource_label(target)}"
