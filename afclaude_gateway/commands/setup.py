"""`afclaude setup`: finds deployments, lets the user choose, and saves the result."""

from __future__ import annotations

import argparse
import json
import os
import re
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from afclaude_dialects.data import JSON, present
from afclaude_dialects.errors import Fault

from .. import config_keys, config_tree, fleet, home, settings, terminal
from ..azure.discovery import Discovery, Resource
from ..azure.endpoint import Endpoint
from ..net.client import Client
from ..settings import Settings

T = TypeVar("T")
_BY_HAND = "If you may call models but not list them, set Foundry__Endpoint and Foundry__Deployment, or use the picker."


async def run(options: argparse.Namespace) -> int:
    ask = not getattr(options, "yes", False)
    if ask and not terminal.interactive():
        raise Fault(
            "The picker needs a terminal.", "Run `afclaude setup --yes`, or set Foundry__Endpoint and Foundry__Deployment."
        )
    current = settings.load(options.config, for_setup=True)
    resources = await _discover(current)
    found = fleet.usable(resources)
    if not found and not ask:
        raise Fault("No deployment was found.", _BY_HAND)
    chosen = _choose(found) if ask else found
    models = fleet.models_of(chosen) if chosen else _typed()
    path = Path(os.path.expanduser(options.config)) if options.config else home.chosen() / "config.json"
    searched = {resource.endpoint.identity for resource in resources} if chosen else None
    saved = _save(path, lambda before: fleet.updated(before, models, searched))
    models, roles = saved["Models"], saved["Roles"]
    rows = [
        (name, chain[0].get("Model", ""), len(chain), " ".join(role for role in roles if roles[role] == name))
        for name, chain in models.items()
    ]
    print(f"\n{terminal.table([('Model', 'Underlying model', 'Targets', 'Roles'), *rows])}\n", file=sys.stderr)
    terminal.say(f"Saved to {path}.")
    if current.file_was_found:
        terminal.say(f"In this folder {current.file.name if current.file else ''} is used instead.")
    if any(name.lower() == "foundry__deployment" for name in os.environ):
        terminal.say("The variable Foundry__Deployment still chooses the default.")
    return 0


async def _discover(current: Settings) -> list[Resource]:
    def progress(done: int, total: int) -> None:
        if sys.stderr.isatty() or done == total:
            print(f"Searched {done} of {total} subscriptions.", end="\n" if done == total else "\r", file=sys.stderr, flush=True)

    terminal.say("Looking for your deployments.")
    client = Client(current.option("Tls", "Strict", True))
    discovery = Discovery(client, current.sign_in, progress)
    try:
        resources = await discovery.resources()
    finally:
        client.close()
    for problem in discovery.problems:
        terminal.say(problem)
    return resources


def _answer(question: str, read: Callable[[str], T]) -> T:
    # asyncio's own handler would leave Ctrl+C waiting for the Enter key.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        while True:
            print(question, end="", file=sys.stderr, flush=True)
            if not (line := sys.stdin.readline()):
                raise Fault("Nothing was chosen, and nothing was saved.")
            try:
                return read(line.strip())
            except ValueError as error:
                print(terminal.wrapped(f"That {error}."), file=sys.stderr)
    finally:
        signal.signal(signal.SIGINT, before)


def _choose(found: list[Resource]) -> list[Resource]:
    if not found:
        terminal.say("No deployment could be listed. If you know of one, type it in.")
        return []
    for number, resource in enumerate(found, 1):
        print(
            "\n" + terminal.wrapped(f"{resource.name} ({resource.location}, {resource.subscription})", f"{number:2}. ", "    "),
            file=sys.stderr,
        )
        for each in resource.deployments:
            quota = f", {terminal.amount(each.tokens_per_minute)} tokens a minute" if each.tokens_per_minute else ""
            print(terminal.wrapped(f"{each.name}: {each.model} ({each.vendor}{quota})", "      ", "        "), file=sys.stderr)
    print("\n 0. Type an endpoint and a deployment\n", file=sys.stderr)

    def read(line: str) -> list[Resource]:
        numbers = re.findall(r"[^\s,;.]+", line)
        if line.lower() in ("", "all"):
            return found
        if numbers == ["0"]:
            return []
        if not numbers or not all(number.isdecimal() and 1 <= int(number) <= len(found) for number in numbers):
            raise ValueError(f"must be numbers from 1 to {len(found)}, in the order to try them, or 0")
        return [found[number - 1] for number in dict.fromkeys(map(int, numbers))]

    return _answer(f"Which resources? [{'all' if len(found) > 1 else 1}] ", read)


def _typed() -> dict[str, list[JSON]]:
    def checked(key: str, optional: bool = False) -> Callable[[str], str | None]:
        def read(line: str) -> str | None:
            value = None if optional and not line else config_keys.TARGET[key](config_tree.Entry(key, line, key))
            return value.url if isinstance(value, Endpoint) else value

        return read

    url, name = _answer("Endpoint: ", checked("Endpoint")), _answer("Deployment: ", checked("Deployment"))
    if str(url).startswith("http://"):
        return {str(name): [{"Endpoint": url, "Deployment": name, "Auth": "none"}]}
    return {
        str(name): [
            present(
                Endpoint=url, Deployment=name, Tenant=_answer("Tenant [az's current one]: ", checked("Tenant", optional=True))
            )
        ]
    }


def _save(path: Path, change: Callable[[config_tree.Tree], JSON]) -> JSON:
    """Rewrites the Foundry section. The old file stays as NAME.bak, for its comments."""
    old = config_tree.read_text(path) if path.exists() else ""
    section = change(config_keys.section(settings.sections(path, old)["foundry"]))
    written = config_tree.plain(config_tree.parse(old, str(path)))
    nested = settings.is_shared(path) or "foundry" in map(str.lower, written)
    ours = ["foundry", *(() if settings.is_shared(path) else map(str.lower, config_keys.FOUNDRY))]
    others = {key: value for key, value in written.items() if (config_tree.path_of(key) or [key])[0].strip().lower() not in ours}
    new = json.dumps(others | ({"Foundry": section} if nested else section), indent=2) + "\n"
    try:
        if old and old != new:
            home.replace(path.with_name(f"{path.name}.bak"), old.encode())
        home.replace(path, new.encode(), durable=True)
    except OSError as error:
        cure = "Name another file with --config, or set AFClaude__Home."
        raise Fault(f"Cannot write {path}: {error.strerror}.", cure) from None
    return section
