"""Brings a settings file's models up to date with what was discovered. Pure.

The file records what earlier runs saw. A deployment that was seen before and is not in the file was
therefore removed by the user, and a fact that differs from the record was edited by the user.
"""

from __future__ import annotations

from collections.abc import Callable

from afclaude_translation.jsonutil import JSON

from ..azure import places
from ..azure.places import Obstacle
from ..config import old_setup
from . import roles
from .offers import Offer, Search
from .section import Section, key_of, place_of, resource_of


def chosen_in(section: Section, search: Search) -> list[Offer]:
    """Returns the deployments that are in the file or are new, unless the user chose otherwise."""
    wanted = section.target_keys() | search.added
    chosen = []
    for offer in search.offers:
        is_wanted = offer.key in wanted or offer.key not in section.discovered
        if is_wanted and offer.key not in search.declined:
            chosen.append(offer)
    return chosen


def update(section: Section, search: Search) -> list[str]:
    """Edits the section, and returns a line for each change."""
    offers = {offer.key: offer for offer in search.offers}
    closed_chains = [name for name, targets in section.models.items() if _is_closed(targets)]
    chosen = chosen_in(section, search)
    changes = _remove_targets(section, search, {offer.key for offer in chosen})
    changes += _refresh_facts(section, offers)
    changes += _keep_closed(section, closed_chains, search)
    old_models = set(section.models)
    changes += _add_targets(section, search, offers, chosen)
    changes += roles.update(section, search, old_models)
    for key in list(section.discovered):
        if key.partition(" ")[0] in search.resources and key not in offers:
            del section.discovered[key]
    for key, offer in offers.items():
        section.discovered[key] = offer.facts() | {"Tenant": offer.place.tenant}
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


def crossings(section: Section) -> list[str]:
    """Returns a sentence for each chain and role that is known to lead work to another place."""
    sentences = []
    for name, (first, *others) in section.models.items():
        for target in others:
            if obstacle := _known_obstacle(first, target):
                sentences.append(
                    f"{name} can fail over to {_describe(target)}, which {obstacle.value}."
                )
    for role, name in _roles_in_other_tenants(section).items():
        sentences.append(
            f"The role {role} is with {name}, which is in another tenant than Default."
        )
    return sentences


def split_tenants(section: Section) -> list[str]:
    """Undoes what version 0.1 of `setup` put together across tenants, and returns the changes."""

    def is_from_old_setup(target: JSON) -> bool:
        has_version = "Version" in section.others
        return has_version and old_setup.wrote(key_of(target), target, section.discovered)

    changes = []
    for name, targets in list(section.models.items()):
        first, *others = targets
        apart = [each for each in others if _known_obstacle(first, each) is Obstacle.TENANT]
        apart = [each for each in apart if is_from_old_setup(each)]
        for tenant in dict.fromkeys(target["Tenant"] for target in apart):
            moved = [target for target in apart if target["Tenant"] == tenant]
            targets[:] = [target for target in targets if target not in moved]
            heads = {key_of(chain[0]): each for each, chain in section.models.items()}
            new_name = heads.get(key_of(moved[0])) or _unused_name(section, moved[0])
            section.models.setdefault(new_name, moved)
            described = ", ".join(map(_describe, moved))
            changes.append(f"Move {described}, in another tenant, from {name} to {new_name}.")
    for role, name in _roles_in_other_tenants(section).items():
        if is_from_old_setup(section.models[name][0]):
            del section.roles[role]
            changes.append(f"Take the role {role} from {name}, which is in another tenant.")
    return changes


def _known_obstacle(first: JSON, other: JSON) -> Obstacle | None:
    return places.obstacle(place_of(first), place_of(other), must_be_sure=False)


def _roles_in_other_tenants(section: Section) -> dict[str, str]:
    names = {role: section.model_named(name) for role, name in section.roles.items()}
    default = section.default_model()
    apart = {}
    for role, name in names.items():
        if default and name:
            first_targets = section.models[default][0], section.models[name][0]
            if _known_obstacle(*first_targets) is Obstacle.TENANT:
                apart[role] = name
    return apart


def _remove_targets(section: Section, search: Search, chosen: set[str]) -> list[str]:
    """A target goes only if its resource was searched, since a sign-in may have expired."""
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


def _keep_closed(section: Section, names: list[str], search: Search) -> list[str]:
    """A chain can leave its place when its first target goes, or a SKU or version changes."""
    changes = []
    for name in names:
        targets = section.models.get(name, [])
        for target in targets[1:]:
            obstacle = places.obstacle(place_of(targets[0]), place_of(target))
            if obstacle and not search.allows(place_of(targets[0]), place_of(target)):
                targets.remove(target)
                changes.append(f"Remove {_describe(target)} from {name}: it {obstacle.value}.")
    return changes


def _is_closed(targets: list[JSON]) -> bool:
    """Returns whether a chain is known to keep data within its first target's place."""
    first, *others = map(place_of, targets)
    return first.boundary is not None and not any(places.obstacle(first, each) for each in others)


def _add_targets(
    section: Section, search: Search, offers: dict[str, Offer], chosen: list[Offer]
) -> list[str]:
    present = section.target_keys()
    by_merit = sorted(chosen, key=lambda offer: offer.merit, reverse=True)
    # The first to come leads its chain, and gets the plain name where two deployments have one.
    by_merit = _those_first(by_merit, lambda offer: offer.place.tenant == search.tenant)
    by_merit = _those_first(by_merit, search.answers)
    new = [offer for offer in by_merit if offer.key not in present]
    changes = []
    for name, targets in section.models.items():
        first = offers.get(key_of(targets[0]))
        if first is None:
            continue
        in_chain = {key_of(target) for target in targets}
        additions = []
        for offer in _fallbacks_for(first, by_merit, search):
            is_asked_for = places.obstacle(first.place, offer.place)  # by --cross-boundaries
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


def _those_first(offers: list[Offer], is_preferred: Callable[[Offer], bool]) -> list[Offer]:
    return sorted(offers, key=is_preferred, reverse=True)


def _extend_chain(section: Section, name: str, first: Offer, additions: list[Offer]) -> list[str]:
    """The targets that are there keep their order. Capacity that is paid for goes before them."""
    targets = section.models[name]
    changes = []
    for offer in additions:
        if offer.is_provisioned and not first.is_provisioned and _is_same_place(offer, first):
            targets.insert(0, offer.target())
            first = offer
            changes.append(f"Put the provisioned {_describe(targets[0])} first in {name}.")
        else:
            _append(section, targets, first, offer)
            changes.append(f"Add {_describe(targets[-1])} to {name}, as a fallback.")
    return changes


def _belongs_with(head: Offer, offer: Offer, search: Search) -> bool:
    """A deployment in another tenant or a narrower place needs a model of its own."""
    is_same_model = head.deployment.model.lower() == offer.deployment.model.lower()
    both_ways = search.allows(head.place, offer.place) and search.allows(offer.place, head.place)
    return is_same_model and both_ways


def _is_same_place(one: Offer, other: Offer) -> bool:
    return not (places.obstacle(one.place, other.place) or places.obstacle(other.place, one.place))


def _fallbacks_for(first: Offer, offers: list[Offer], search: Search) -> list[Offer]:
    fallbacks = []
    for offer in offers:
        is_same_model = offer.deployment.model.lower() == first.deployment.model.lower()
        is_allowed = search.allows(first.place, offer.place)
        if offer.key != first.key and is_same_model and is_allowed:
            fallbacks.append(offer)
    return sorted(fallbacks, key=lambda offer: not _is_same_place(offer, first))


def _append(section: Section, targets: list[JSON], first: Offer, offer: Offer) -> None:
    """A later target inherits the first one's routing, so only an exception is written on it."""
    can_share = offer.can_share_load_with(first) and _is_same_place(offer, first)
    if can_share and len(targets) == 1 and "Routing" not in section.others:
        targets[0].setdefault("Routing", "balanced")
    target = offer.target()
    if not can_share and (section.others | targets[0]).get("Routing") == "balanced":
        target["Routing"] = "ordered"
    targets.append(target)


def _unused_name(section: Section, target: JSON) -> str:
    name = str(target["Deployment"])
    while section.model_named(name):
        name += f"@{_resource_label(target)}"
    return name


def _resource_label(target: JSON) -> str:
    return resource_of(target).rpartition("://")[2].partition(".")[0]


def _describe(target: JSON) -> str:
    return f"{target['Deployment']} on {_resource_label(target)}"
