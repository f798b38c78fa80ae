"""`afclaude models`: what is configured, and what is known about it. It asks Azure nothing."""

from __future__ import annotations

import argparse
import json

from afclaude_translation.errors import GatewayError
from afclaude_translation.jsonutil import Output

from ..config import loader
from ..config.boundary import why_outside
from ..config.settings import Settings, Target, crossing_targets
from ..state.deployments import Deployments
from ..system import terminal


async def run(options: argparse.Namespace) -> int:
    """Prints the models."""
    settings = loader.load(options.config)
    if settings.is_empty:
        settings.check_usable()
    deployments = Deployments(settings)
    if settings.problem:
        terminal.say(GatewayError(*settings.problem))
    left_out = [name for name in settings.outside if name not in settings.models]
    if options.json:
        described = [_describe(deployments, name) for name in [*settings.models, *left_out]]
        print(json.dumps(described, indent=2))
        return 0
    rows = [["Model", "Underlying model", "Route", "Window", "Data processed", "Roles"]]
    rows += [_table_row(deployments, name) for name in settings.models]
    rows += [_row_of_left_out(name, settings.outside[name][0]) for name in left_out]
    print(terminal.table(rows), end="\n\n")
    for name, targets in settings.models.items():
        print(terminal.wrap(f"{name}: {_describe_order(targets)}", indent="  "))
    for name, targets in settings.outside.items():
        for target in targets:
            text = f"{name}: the Boundary leaves out {target}, which {why_outside(target)}"
            print(terminal.wrap(text, indent="  "))
    return 0


def _row_of_left_out(name: str, target: Target) -> list[str]:
    return [
        name,
        target.model or "?",
        "",
        "",
        f"{target.boundary or '?'}, outside the Boundary",
        "",
    ]


def _describe_order(targets: list[Target]) -> str:
    text = str(targets[0])
    for target in targets[1:]:
        is_balanced = targets[0].routing == target.routing == "balanced"
        text += f", {'balanced with' if is_balanced else 'then'} {target}"
    return text


def _roles_of(settings: Settings, name: str) -> list[str]:
    return [role for role, model in settings.roles.items() if model == name]


def _describe(deployments: Deployments, name: str) -> Output:
    settings = deployments.settings
    targets = settings.models.get(name) or settings.outside[name]
    listed = []
    for target in targets:
        boundary = str(target.boundary) if target.boundary else None
        address = {"deployment": target.deployment, "endpoint": str(target.endpoint)}
        listed.append({**address, "boundary": boundary})
    return {
        "name": name,
        "deployments": listed,
        "model": deployments.model_of(targets[0]) or None,
        "route": deployments.route_of(targets[0]),
        "window": deployments.window_of(name) if name in settings.models else None,
        "max_output": deployments.limits_of(targets[0]).max_output,
        "roles": _roles_of(deployments.settings, name),
        "routing": targets[0].routing,
        "boundary": listed[0]["boundary"],
        "outside_boundary": name not in settings.models,
    }


def _table_row(deployments: Deployments, name: str) -> list[str]:
    first_target = deployments.settings.models[name][0]
    route = deployments.route_of(first_target)
    window = terminal.abbreviate(deployments.window_of(name)) if first_target.can_chat else ""
    boundary = str(first_target.boundary or "?")
    if crossing_targets(deployments.settings.models[name]):
        boundary += ", until failover"
    if first_target.place.is_on_azure is False:
        boundary += ", also outside Azure"
    roles = " ".join(_roles_of(deployments.settings, name))
    return [name, deployments.model_of(first_target) or "?", route or "?", window, boundary, roles]
