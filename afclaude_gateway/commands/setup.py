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
from typing import Any, TypeVar

from afclaude_translation.errors import GatewayError
from afclaude_translation.jsonutil import JSON, drop_none

from ..azure.discovery import Discovery, Resource
from ..azure.endpoint import Endpoint
from ..config import generate, keys, loader, sources, tree
from ..config.settings import Settings
from ..net.client import Client
from ..system import files, terminal

T = TypeVar("T")
_BY_HAND = "If you may call models but not list them, set Foundry__Endpoint and Foundry__Deployment, or use the picker."


async def run(options: argparse.Namespace) -> int:
    ask = not getattr(options, "yes", False)
    if ask and not terminal.is_interactive():
        raise GatewayError(
            "The picker needs a terminal.",
            "Run `afclaude setup --yes`, or set Foundry__Endpoint and Foundry__Deployment.",
        )
    current = loader.load(options.config, for_setup=True)
    resources = await _discover(current)
    found = generate.usable(resources)
    if not found and not ask:
        raise GatewayError("No deployment was found.", _BY_HAND)
    chosen = _choose(found) if ask else found
    models = generate.models_of(chosen) if chosen else _typed()
    path = (
        Path(os.path.expanduser(options.config))
        if options.config
        else files.home_folder() / "config.json"
    )
    searched = {resource.endpoint.identity for resource in resources} if chosen else None
    saved = _save(path, lambda before: generate.updated(before, models, searched))
    models, roles = saved["Models"], saved["Roles"]
    rows = [
        (
            name,
            chain[0].get("Model", ""),
            len(chain),
            " ".join(role for role in roles if roles[role] == name),
        )
        for name, chain in models.items()
    ]
    print(
        f"\n{terminal.table([('Model', 'Underlying model', 'Targets', 'Roles'), *rows])}\n",
        file=sys.stderr,
    )
    terminal.say(f"Saved to {path}.")
    if current.file_was_found:
        terminal.say(f"In this folder {current.file.name if current.file else ''} is used instead.")
    if any(name.lower() == "foundry__deployment" for name in os.environ):
        terminal.say("The variable Foundry__Deployment still chooses the default.")
    return 0


async def _discover(current: Settings) -> list[Resource]:
    def progress(done: int, total: int) -> None:
        if sys.stderr.isatty() or done == total:
            print(
                f"Searched {done} of {total} subscriptions.",
                end="\n" if done == total else "\r",
                file=sys.stderr,
                flush=True,
            )

    terminal.say("Looking for your deployments.")
    client = Client(current.app.strict_tls)
    discovery = Discovery(client, current.sign_in, progress)
    try:
        resources = await discovery.find_resources()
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
                raise GatewayError("Nothing was chosen, and nothing was saved.")
            try:
                return read(line.strip())
            except ValueError as error:
                print(terminal.wrap(f"That {error}."), file=sys.stderr)
    finally:
        signal.signal(signal.SIGINT, before)


def _choose(found: list[Resource]) -> list[Resource]:
    if not found:
        terminal.say("No deployment could be listed. If you know of one, type it in.")
        return []
    for number, resource in enumerate(found, 1):
        print(
            "\n"
            + terminal.wrap(
                f"{resource.name} ({resource.location}, {resource.subscription.name})",
                f"{number:2}. ",
                "    ",
            ),
            file=sys.stderr,
        )
        for each in resource.deployments:
            quota = (
                f", {terminal.abbreviate(each.tokens_per_minute)} tokens a minute"
                if each.tokens_per_minute
                else ""
            )
            print(
                terminal.wrap(
                    f"{each.name}: {each.model} ({each.vendor}{quota})", "      ", "        "
                ),
                file=sys.stderr,
            )
    print("\n 0. Type an endpoint and a deployment\n", file=sys.stderr)

    def read(line: str) -> list[Resource]:
        numbers = re.findall(r"[^\s,;.]+", line)
        if line.lower() in ("", "all"):
            return found
        if numbers == ["0"]:
            return []
        if not numbers or not all(
            number.isdecimal() and 1 <= int(number) <= len(found) for number in numbers
        ):
            raise ValueError(
                f"must be numbers from 1 to {len(found)}, in the order to try them, or 0"
            )
        return [found[number - 1] for number in dict.fromkeys(map(int, numbers))]

    return _answer(f"Which resources? [{'all' if len(found) > 1 else 1}] ", read)


def _typed() -> dict[str, list[JSON]]:
    def checked(key: str, optional: bool = False) -> Callable[[str], str | None]:
        def read(line: str) -> str | None:
            value: Any = (
                None if optional and not line else keys.TARGET[key](tree.Entry(key, line, key))
            )
            return value.url if isinstance(value, Endpoint) else value and str(value)

        return read

    url, name = (
        _answer("Endpoint: ", checked("Endpoint")),
        _answer("Deployment: ", checked("Deployment")),
    )
    if str(url).startswith("http://"):
        return {str(name): [{"Endpoint": url, "Deployment": name, "Auth": "none"}]}
    return {
        str(name): [
            drop_none(
                dict(
                    Endpoint=url,
                    Deployment=name,
                    Tenant=_answer("Tenant [az's current one]: ", checked("Tenant", optional=True)),
                )
            )
        ]
    }


def _save(path: Path, change: Callable[[tree.Tree], JSON]) -> JSON:
    """Rewrites the Foundry section. The old file stays as NAME.bak, for its comments."""
    old = tree.read_text(path) if path.exists() else ""
    section = change(sources.parse_sections(path, old)["foundry"].children())
    written = tree.parse(old, str(path)).to_json()
    nested = sources.is_shared(path) or "foundry" in map(str.lower, written)
    ours = ["foundry", *(() if sources.is_shared(path) else map(str.lower, keys.FOUNDRY))]
    others = {
        key: value
        for key, value in written.items()
        if (tree.path_of(key) or [key])[0].strip().lower() not in ours
    }
    new = json.dumps(others | ({"Foundry": section} if nested else section), indent=2) + "\n"
    try:
        if old and old != new:
            files.replace(path.with_name(f"{path.name}.bak"), old.encode())
        files.replace(path, new.encode(), durable=True)
    except OSError as error:
        hint = "Name another file with --config, or set AFClaude__Home."
        raise GatewayError(f"Cannot write {path}: {error.strerror}.", hint) from None
    return section
