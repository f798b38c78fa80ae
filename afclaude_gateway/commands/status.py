"""`afclaude status`: this user's running gateways, and the state of their targets."""

from __future__ import annotations

import argparse
import json
import math
import time
from urllib.parse import urlsplit

from afclaude_translation.jsonutil import JSON, without

from ..status import registry
from ..system import files, terminal
from . import status_line


async def run(options: argparse.Namespace) -> int:
    """Prints the gateways."""
    if options.line:
        status_line.print_line()
        return 0
    gateways = [_as_of_now(stored) for stored in registry.running_gateways(files.home_folder())]
    if options.json:
        print(json.dumps(gateways, indent=2))
    else:
        print("\n\n".join(map(_format_gateway, gateways)) or "No gateway is running.", flush=True)
    for warning in registry.failures_to_write(files.home_folder()):
        terminal.say(warning)
    return 0


def _as_of_now(stored: JSON) -> JSON:
    age = max(time.time() - stored["time"], 0)
    targets = [_target_as_of_now(target, age) for target in stored["targets"]]
    return {**without(stored, "time"), "targets": targets}


def _target_as_of_now(stored: JSON, age: float) -> JSON:
    target = without(stored, "failing_seconds", "throttled_seconds")
    target |= {"state": "ready", "ready_in_seconds": 0}
    for state in ("throttled", "failing"):
        seconds = math.ceil(stored[f"{state}_seconds"] - age)
        if seconds > 0:
            target |= {"state": state, "ready_in_seconds": seconds}
    limit = stored["tokens_per_minute"]
    target["tokens_left"] = None
    if limit:
        refilled = stored["tokens_left"] + age * limit / 60
        target["tokens_left"] = int(min(max(refilled, 0), limit))
    return target


def _format_gateway(gateway: JSON) -> str:
    rows = [["Deployment", "Where", "Model", "State", "Quota left"]]
    problems = filter(None, (target.get("problem") for target in gateway["targets"]))
    notes = [*dict.fromkeys(problems), *gateway.get("warnings", [])]
    for target in gateway["targets"]:
        state = target["state"]
        if target["ready_in_seconds"]:
            state += f" {target['ready_in_seconds']} s"
        where = target["region"] or _short_host(target["endpoint"])
        rows.append([target["deployment"], where, target["model"] or "?", state, _quota_of(target)])
        if target["adjustments"]:
            notes.append(f"For {target['deployment']}, {'; '.join(target['adjustments'])}.")
        if target.get("repairs"):  # a gateway of an earlier version has no such key
            notes.append(_repairs_of(target))
    notes = [terminal.wrap(note, indent="  ") for note in notes]
    title = f"{gateway['command']}, on {gateway['url']}, process {gateway['pid']}"
    return "\n".join([terminal.printable(title), terminal.table(rows), *notes])


def _repairs_of(target: JSON) -> str:
    counts = target["repairs"]
    total = terminal.pluralize(sum(counts.values()), "repair")
    kinds = "; ".join(f"{kind} ({count})" for kind, count in counts.items())
    return f"For {target['deployment']}, {total}: {kinds}."


def _short_host(endpoint: str) -> str:
    """Returns the name of an Azure resource, or any other host in full."""
    host = urlsplit(endpoint).netloc
    return host.partition(".")[0] if ".azure." in host else host


def _quota_of(target: JSON) -> str:
    if not target["tokens_per_minute"]:
        return "?"
    left = terminal.abbreviate(target["tokens_left"])
    return f"{left} of {terminal.abbreviate(target['tokens_per_minute'])}"
