"""`Boundary`: leaves out each deployment that is not known to process data within it. Pure.

`sending.place_check` asks again before anything is sent.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from afclaude_translation import catalog
from afclaude_translation.errors import quote

from ..azure import places
from ..azure.places import Boundary, Place
from .settings import Problem, Settings, Target
from .tree import Entry


def parse(entries: Iterable[Entry], regions: Sequence[str]) -> list[Boundary]:
    """Returns the boundaries that some entries name, given the user's own regions."""
    boundaries = []
    for entry in entries:
        boundary = places.parse_boundary(str(entry.value), regions)
        if boundary is None:
            hint = "Write eu, us or a region such as swedencentral."
            raise entry.error(f"there is no Boundary {quote(entry.value)}", hint)
        boundaries.append(boundary)
    return boundaries


def confine(settings: Settings, boundaries: Sequence[Boundary]) -> Settings:
    """Returns the settings with only what lies inside. The best of that takes the other roles."""
    if set(boundaries) <= set(settings.boundaries):
        return settings
    models = {}
    outside = dict(settings.outside)
    for name, chain in settings.models.items():
        left_out = [target for target in chain if not target.is_within(boundaries)]
        if left_out:
            outside[name] = [*outside.get(name, []), *left_out]
        inside = [target for target in chain if target not in left_out]
        if chain[0] in left_out:
            inside = [target for target in inside if _may_lead(target, chain[0])]
        if inside:
            models[name] = inside
    targets = [target for chain in settings.models.values() for target in chain]
    confined = settings._replace(
        models=models,
        outside=outside,
        unconfined=settings.unconfined or tuple(targets),
        boundaries=tuple(dict.fromkeys([*settings.boundaries, *boundaries])),
        judge=tuple(target for target in settings.judge if target.is_within(boundaries)),
    )
    if not settings.models:
        return confined

    roles = _roles_inside(settings, confined)
    if not roles:
        problem = settings.problem or _nothing_inside(confined)
        return confined._replace(models={}, roles={}, problem=problem)
    return confined._replace(roles=roles, stand_ins=_stand_ins(settings, confined, roles))


def why_outside(target: Target) -> str:
    """Returns why a boundary leaves a target out, as the end of a sentence about it."""
    billing = target.billing
    place = Place.of("", "", billing.sku, billing.region, billing.model, target.model_version)
    if place.is_on_azure is False:
        return "may run outside Azure"
    if place.boundary is None:
        return "has no known Sku and Region"
    return f"processes data in: {place.boundary}"


def describe(settings: Settings) -> str:
    """Returns what the boundaries leave out, and which model is the default within them."""
    left_out = []
    for name, targets in settings.outside.items():
        if name in settings.models:
            left_out += [f"{target} (from {name})" for target in targets]
        else:
            left_out.append(name)
    boundary = f"the Boundary ({settings.boundary_names})"
    if not left_out:
        return f"All of your models lie within {boundary}."
    text = f"Left out by {boundary}: {', '.join(left_out)}."
    if settings.roles:
        text += f" The default is {settings.roles['Default']}."
    return text


def _may_lead(fallback: Target, first: Target) -> bool:
    """Version 0.1 of `setup` chained tenants, which the user never chose."""
    is_unasked = first.is_from_old_setup and fallback.is_from_old_setup
    return not (is_unasked and first.is_in_other_tenant(fallback))


def _roles_inside(before: Settings, confined: Settings) -> dict[str, str]:
    """Returns no role at all if nothing inside can be the default. Tenants stay apart."""
    default = before.roles["Default"]
    if default not in confined.models:
        first = before.models[default][0]
        in_its_tenant = [
            name
            for name in confined.chat_models
            if not first.is_in_other_tenant(confined.models[name][0])
        ]
        default = _propose_roles(confined, in_its_tenant).get("Default", "")
        if not default:
            return {}

    place = confined.models[default][0].chosen_place
    beside = [
        name
        for name in confined.chat_models
        if not places.obstacle_for_conversation(place, confined.models[name][0].place)
    ]
    proposed = _propose_roles(confined, beside)
    keeps_default = default == before.roles["Default"]
    roles = {}
    for role, holder in before.roles.items():
        if holder in beside or (keeps_default and holder in confined.models):
            roles[role] = holder
        elif role != "Judge":  # without one, a conversation's own model judges
            roles[role] = proposed.get(role, default)
    return roles | {"Default": default}


def _propose_roles(settings: Settings, names: list[str]) -> dict[str, str]:
    return catalog.propose_roles({name: settings.models[name][0].model for name in names})


def _stand_ins(before: Settings, confined: Settings, roles: dict[str, str]) -> dict[str, str]:
    """A client that is running, or is connected for all projects, still has the old names.

    A model in another tenant than its stand-in gets none, so a request for it is refused.
    """
    stand_ins = {}
    for name in before.models.keys() - confined.models.keys():
        held = [role for role, holder in before.roles.items() if holder == name and role in roles]
        stand_in = roles[held[0] if held else "Default"]
        if not before.models[name][0].is_in_other_tenant(confined.models[stand_in][0]):
            stand_ins[name.lower()] = stand_in
    for name, model in before.stand_ins.items():
        if model in confined.models:
            stand_ins[name] = model
        elif model.lower() in stand_ins:
            stand_ins[name] = stand_ins[model.lower()]
    return stand_ins


def _nothing_inside(confined: Settings) -> Problem:
    boundary = f"the Boundary ({confined.boundary_names})"
    narrowest = min(confined.boundaries, key=lambda each: not each.zone)
    if not all(each.contains(narrowest) for each in confined.boundaries):
        return Problem(
            f"No deployment can lie within {boundary}.",
            "Your settings and the project's afclaude.config.json each name one, and both hold.",
        )
    kind = "a Standard" if narrowest.zone else "a DataZoneStandard or Standard"
    need = f"You need {kind} deployment on a resource there"
    if names := confined.chat_models:
        return Problem(
            f"Within {boundary} you have only {', '.join(names)}, in another tenant than your "
            "default model.",
            f"{need}, in your default model's tenant. Or, to work in the other:\n"
            f"  afclaude config set Roles.Default {names[0]}",
        )
    return Problem(
        f"None of your models is known to process data within {boundary}.",
        f"{need}. Run `afclaude setup` once you have one, "
        "or give a model that you listed by hand its Sku and Region.",
    )
