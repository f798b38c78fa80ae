"""The questions that `setup` asks at a terminal."""

from __future__ import annotations

import getpass
import re
import signal
import sys
from collections.abc import Callable, Sequence
from typing import TypeVar

from afclaude_translation.errors import GatewayError
from afclaude_translation.jsonutil import JSON

from ..azure.endpoint import Endpoint
from ..azure.places import Boundary
from ..config import keys, tree
from ..system import terminal
from .offers import Offer

T = TypeVar("T")


def choose(
    offers: list[Offer], default: list[Offer], boundaries: Sequence[Boundary]
) -> list[Offer]:
    """Shows the deployments and returns those chosen. None at all means that one will be typed."""
    _show(offers, default, boundaries)
    show("\n  0  Type an endpoint and a deployment\n")
    show("Type numbers such as 1 4-6, or all. To change the default choice: +3 -9-11.")
    default_numbers = [number for number, offer in enumerate(offers, 1) if offer in default]

    def parse(line: str) -> list[Offer]:
        if not line:
            return default
        return [offers[number - 1] for number in parse_numbers(line, default_numbers, len(offers))]

    label = "all" if len(default) == len(offers) else "those marked *"
    return _ask(f"Which deployments? [{label}] ", parse)


def parse_numbers(line: str, default: list[int], count: int) -> list[int]:
    """Returns the numbers that an answer means, or raises ValueError."""
    if line == "0":
        return []
    by_sign: dict[str, set[int]] = {"": set(), "+": set(), "-": set()}
    for word in re.findall(r"[^\s,;.]+", line.lower().replace("all", f"1-{count}")):
        match = re.fullmatch(r"([-+]?)([0-9]{1,6})(?:-([0-9]{1,6}))?", word)
        if not match or not 1 <= int(match[2]) <= int(match[3] or match[2]) <= count:
            raise ValueError(f"must be numbers from 1 to {count}, or 0")
        numbers = range(int(match[2]), int(match[3] or match[2]) + 1)
        by_sign[match[1]].update(numbers)
    start = by_sign[""] or set(default)
    chosen = sorted((start | by_sign["+"]) - by_sign["-"])
    if not chosen:
        raise ValueError("must leave at least one deployment")
    return chosen


def type_target(needs_tenant: bool, needs_key: bool, needs_place: bool) -> JSON:
    """Asks for an endpoint and a deployment, and returns them as a target."""
    url = _ask("Endpoint: ", _checked_as("Endpoint"))
    target = {"Endpoint": url, "Deployment": _ask("Deployment: ", _checked_as("Deployment"))}
    if needs_place:
        show("The Boundary needs to know where it processes data. Azure's portal shows that.")
        target["Sku"] = _ask("Deployment type, such as DataZoneStandard: ", _checked_as("Sku"))
        target["Region"] = _ask("Region, such as swedencentral: ", _checked_as("Region"))
    if url.startswith("http://"):
        return target | {"Auth": "none"}
    if needs_key:
        key = _ask("API key (not shown): ", _checked_as("ApiKey"), is_secret=True)
        return target | {"Auth": "key", "ApiKey": key}
    if needs_tenant:
        check = _checked_as("Tenant")
        if tenant := _ask("Tenant [az's current one]: ", lambda line: line and check(line)):
            target["Tenant"] = tenant
    return target


def confirm(question: str, default: bool) -> bool:
    """Asks a question that takes yes or no."""

    def parse(line: str) -> bool:
        if line.lower() not in ("", "y", "yes", "n", "no"):
            raise ValueError("must be y or n")
        return line.lower().startswith("y") if line else default

    return _ask(f"{question} {'[Y/n]' if default else '[y/N]'} ", parse)


def show(text: str) -> None:
    """Prints on stderr, since under `launch` the output belongs to Claude Code."""
    print(text, file=sys.stderr, flush=True)


def _show(offers: list[Offer], default: list[Offer], boundaries: Sequence[Boundary]) -> None:
    """What deployments share stands above them, so that each fits on one line of 80 columns."""
    rows = [["", "Deployment", "Model", "Quota", "Retires"]]
    for number, offer in enumerate(offers, 1):
        deployment = offer.deployment
        mark = "*" if offer in default and len(default) < len(offers) else ""
        quota = "?"
        if deployment.tokens_per_minute:
            quota = terminal.abbreviate(deployment.tokens_per_minute)
        label = f"{mark}{number}".rjust(3)
        rows.append([label, deployment.name, deployment.model, quota, offer.retires])
    heading, *lines = terminal.table_rows(rows)
    show(f"\n{heading}")
    last_title = ""
    for offer, line in zip(offers, lines):
        title = _title_of(offer, boundaries)
        if title != last_title:
            show(f"\n{terminal.wrap(title)}")
        last_title = title
        show(line)


def _title_of(offer: Offer, boundaries: Sequence[Boundary]) -> str:
    resource = offer.resource
    place = f"{resource.name} ({resource.location}, {resource.subscription.name})"
    title = f"{place}\n{offer.deployment.sku or 'Unknown SKU'}, data processed: {offer.boundary}"
    if offer.place.is_on_azure is False:
        title += ", also outside Azure"
    if not offer.is_within(boundaries):
        title += " (outside the Boundary)"
    return title


def _checked_as(setting: str) -> Callable[[str], str]:
    def check(line: str) -> str:
        value = keys.TARGET[setting](tree.Entry(setting, line, setting))
        return value.url if isinstance(value, Endpoint) else str(value)

    return check


def _ask(question: str, parse: Callable[[str], T], is_secret: bool = False) -> T:
    # asyncio's own handler would leave Ctrl+C waiting for the Enter key.
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        while True:
            line = _read_line(question, is_secret)
            try:
                return parse(line.strip())
            except ValueError as problem:
                show(terminal.wrap(f"That {problem}."))
    except EOFError:
        show("")
        raise GatewayError("Nothing was chosen, and nothing was saved.") from None
    finally:
        signal.signal(signal.SIGINT, previous_handler)


def _read_line(question: str, is_secret: bool) -> str:
    if is_secret:
        return getpass.getpass(question)
    print(question, end="", file=sys.stderr, flush=True)
    line = sys.stdin.readline()
    if not line:
        raise EOFError
    return line
