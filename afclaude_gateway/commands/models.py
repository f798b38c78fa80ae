"""`afclaude models`: what is configured, and what is known about it. It asks Azure nothing."""

from __future__ import annotations

import argparse
import json

from afclaude_dialects.data import JSON

from .. import settings, terminal
from ..relay import Relay


async def run(options: argparse.Namespace) -> int:
    loaded = settings.load(options.config)
    if not loaded.models:
        raise settings.not_configured()
    with Relay(loaded) as relay:
        rows = [_row(relay, name) for name in loaded.models]
    if options.json:
        print(json.dumps(rows, indent=2))
        return 0
    lines: list[tuple[object, ...]] = [("Model", "Underlying model", "Route", "Window", "Roles")]
    for row in rows:
        window = "" if row["route"] == "embeddings" else terminal.amount(row["window"])
        lines.append((row["name"], row["model"] or "?", row["route"] or "?", window, " ".join(row["roles"])))
    print(terminal.table(lines), end="\n\n")
    for name, targets in loaded.models.items():
        print(terminal.wrapped(f"{name}: {', then '.join(map(str, targets))}", rest="  "))
    return 0


def _row(relay: Relay, name: str) -> JSON:
    targets = relay.settings.models[name]
    return {
        "name": name,
        "deployments": [{"deployment": target.deployment, "endpoint": str(target.endpoint)} for target in targets],
        "model": relay.model_of(targets[0]) or None,
        "route": relay.route_of(targets[0]),
        "window": relay.window_of(name),
        "max_output": relay.limits_of(targets[0]).max_output,
        "roles": [role for role, holder in relay.settings.roles.items() if holder == name],
    }
