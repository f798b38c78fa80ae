"""Every setting's name and form.

A *check* takes an entry and returns the value to use, or raises ValueError with the end of a
sentence that says what the value must be.
"""

from __future__ import annotations

import contextlib
import difflib
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from afclaude_translation.catalog import ROLES, STANDALONE_APIS
from afclaude_translation.errors import GatewayError

from ..azure import endpoint
from ..net.http11 import TOKEN
from ..system import files
from .tree import Entry

VERSION = 1
Check = Callable[[Entry], object]
Values = dict[str, Any]  # checked values, by the names in the tables below

_RESERVED_HEADERS = (
    "host",
    "content-length",
    "content-type",
    "transfer-encoding",
    "connection",
    "accept-encoding",
)
_SURROUNDING_SPACE = re.compile(r"^[\s\u200b\ufeff]+|[\s\u200b\ufeff]+$")


class Group:
    """The check of an object with settings of its own."""

    def __init__(self, prefix: str, **checks: Check) -> None:
        self.checks = checks
        self._prefix = prefix

    def __call__(self, entry: Entry) -> Values:
        return read(entry, self.checks, self._prefix)


def read(section: Entry, checks: Mapping[str, Check], prefix: str) -> Values:
    """Returns a section's checked values. An empty value counts as none."""
    names = {name.lower(): name for name in checks}
    values = {}
    for key, entry in section.children().items():
        if key not in names:
            raise unknown_key_error(entry, names)
        if entry.value is None or entry.value == "":
            continue
        name = names[key]
        try:
            values[name] = checks[name](entry)
        except ValueError as problem:
            subject = "it" if prefix + name == entry.where else prefix + name
            raise entry.error(f"{subject} {problem}") from None
    return values


def unknown_key_error(entry: Entry, names: Mapping[str, str]) -> GatewayError:
    """Returns the error for a misspelt key. `names` has the right ones, by their lower case."""
    (nearest,) = difflib.get_close_matches(entry.name.lower()[:100], names, 1, 0)
    return entry.error(f"there is no setting '{entry.name}'", f"Did you mean '{names[nearest]}'?")


def parse_endpoint(entry: Entry) -> endpoint.Endpoint:
    """The check of `Endpoint`."""
    return endpoint.parse(_text(entry))


def _text(entry: Entry) -> str:
    if type(entry.value) not in (str, int):
        raise ValueError("must be text")
    value = _SURROUNDING_SPACE.sub("", str(entry.value))
    is_quoted = len(value) > 2 and value[0] == value[-1] and value[0] in "\"'"
    if is_quoted:  # cmd.exe's `set` keeps the quotes
        value = value[1:-1]
    if not value or not value.isprintable():
        raise ValueError("must be one line of printable text")
    return value


def _matching(pattern: str, description: str) -> Callable[[Entry], str]:
    def check(entry: Entry) -> str:
        value = _text(entry)
        if not re.fullmatch(pattern, value):
            raise ValueError(f"must be {description}")
        return value

    return check


def _one_of(*choices: str) -> Callable[[Entry], str]:
    def check(entry: Entry) -> str:
        value = _text(entry).lower()
        if value not in choices:
            raise ValueError(f"must be one of {', '.join(choices)}")
        return value

    return check


def _number(least: float, most: float, kind: type = float) -> Check:
    def check(entry: Entry) -> object:
        with contextlib.suppress(ValueError):
            value = entry.value if type(entry.value) is float else float(_text(entry))
            if least <= value <= most and kind(value) == value:
                return kind(value)
        noun = "whole number" if kind is int else "number"
        raise ValueError(
            f"must be a {noun} from {least} to {most}, with no separator but a decimal point"
        )

    return check


def _flag(entry: Entry) -> bool:
    if type(entry.value) is bool:
        return entry.value
    return _one_of("true", "false", "1", "0")(entry) in ("true", "1")


def _keep_cache(entry: Entry) -> str:
    with contextlib.suppress(ValueError):
        return str(_flag(entry)).lower()
    return _one_of("claude", "true", "false")(entry)


def _path(entry: Entry) -> Path:
    return files.parse_path(_text(entry))


def _beta_policy(entry: Entry) -> str:
    if isinstance(entry.value, list):
        entry = entry._replace(value=",".join(map(_text, entry.value)) or "strip")
    value = _matching(r"[A-Za-z0-9_., -]+", "auto, strip, passthrough or a list of flags")(entry)
    return value.lower() if value.lower() in ("auto", "strip", "passthrough") else value


def _headers(entry: Entry) -> dict[str, str]:
    headers = {name: _text(child) for name, child in entry.children().items()}
    for name, value in headers.items():
        if name in _RESERVED_HEADERS or not re.fullmatch(TOKEN, name) or not value.isascii():
            reserved = ", ".join(_RESERVED_HEADERS)
            raise ValueError(f"must be ASCII header names and values, other than {reserved}")
    return headers


def _command(entry: Entry) -> tuple[str, ...]:
    words = entry.value
    if isinstance(words, dict) and all(map(str.isdecimal, words)):  # from numbered variables
        words = [words[number] for number in sorted(words, key=int)]
    if not isinstance(words, list) or not words or any(type(w.value) is not str for w in words):
        raise ValueError('must be a list of a program and its arguments, such as ["azd", "auth"]')
    return tuple(word.value for word in words)


def _unchecked(entry: Entry) -> Entry:
    return entry


def _version(entry: Entry) -> int:
    if _number(1, 1000, int)(entry) != VERSION:
        raise ValueError(f"is not {VERSION}, so the file needs a newer afclaude")
    return VERSION


def _boundary(entry: Entry) -> Entry:
    """Which regions there are depends on the targets, so `boundary` checks the rest."""
    return entry._replace(value=_text(entry))


_PRICE_KEYS = dict.fromkeys(("Input", "Cached", "CacheWrite", "Output"), _number(0, 1_000_000))

TARGET: dict[str, Check] = {
    "Endpoint": parse_endpoint,
    "Deployment": _text,
    "Model": _text,
    "ModelVersion": _text,
    "Sku": _text,
    "Region": _text,
    "TokensPerMinute": _number(1, 10**12, int),
    "Routing": _one_of("ordered", "balanced"),
    "Api": _one_of("auto", "anthropic", "responses", "chat", "openai", *STANDALONE_APIS),
    "AnthropicBeta": _beta_policy,
    "AnthropicBody": _one_of("auto", "strict", "passthrough"),
    "Auth": _one_of("az", "identity", "key", "command", "none"),
    "ApiKey": _matching(r"[!-~]+", "a key, with no spaces in it"),
    "TokenCommand": _command,
    # These three become arguments of az, which reads a file for `@name` and may be a batch file.
    "Tenant": _matching(r"[A-Za-z0-9][A-Za-z0-9.-]*", "a tenant's id or domain name"),
    "Subscription": _matching(
        r"[A-Za-z0-9][A-Za-z0-9_. -]*",
        "a subscription's id, or a name of letters, digits, spaces and _.-",
    ),
    "Scope": _matching(
        r"[A-Za-z0-9][A-Za-z0-9_.:/-]*", "a scope such as https://ai.azure.com/.default"
    ),
    "Headers": _headers,
    "CliTimeoutSeconds": _number(0.1, 3600),
    "ContextWindow": _number(1000, 100_000_000, int),
    "KeepCache": _keep_cache,
    "Price": Group("Foundry__Price__", **_PRICE_KEYS),
}
FOUNDRY: dict[str, Check] = {
    **TARGET,
    "Version": _version,
    "Boundary": _boundary,
    "Models": Entry.children,
    "Discovered": Entry.children,  # what `setup` has seen, so that it can tell the user's edits
    "Roles": Group("Foundry__Roles__", **dict.fromkeys(ROLES, _unchecked)),
    # From the .NET AFClaude. The last two need no action: limits are learned, windows passed on.
    "AutoCompactWindow": _number(1000, 100_000_000, int),
    "ModelRoles": Group("Foundry__ModelRoles__", **dict.fromkeys(ROLES, _text)),
    "MaxTokensParam": _unchecked,
    "ModelNameAliases": _unchecked,
}
AFCLAUDE: dict[str, Check] = {
    "Mode": _one_of("mcp", "http"),
    "Home": _path,
    "TraceDir": _path,
    "AzPath": _path,
    "Launch": Group("AFClaude__Launch__", Port=_number(0, 65535, int)),
    "Http": Group("AFClaude__Http__", Token=_text),
    "Mcp": Group("AFClaude__Mcp__", WaitSeconds=_number(0, 86400), Root=_path),
    "Tls": Group("AFClaude__Tls__", Strict=_flag),
    "Service": Group("AFClaude__Service__", Port=_number(1, 65535, int)),
    "Budget": Group("AFClaude__Budget__", DailyUsd=_number(0, 10**9)),
}


def _all_steps() -> list[list[str]]:
    listed = []
    for section, checks in (("Foundry", FOUNDRY), ("AFClaude", AFCLAUDE)):
        for name, check in checks.items():
            listed.append([section, name])
            if isinstance(check, Group) and name != "ModelRoles":  # it has the words of Roles
                listed += [[section, name, inner] for inner in check.checks]
    return listed


# Every setting and group, from its section down, as in ["Foundry", "Roles", "Default"].
ALL_STEPS = _all_steps()
# What a file that was merely found may not set, besides all of AFCLAUDE.
NEED_TRUST = "auth apikey tokencommand scope headers clitimeoutseconds keepcache judge".split()
# What such a file may set, though the budget does not heed it.
BILLING = ("model", "sku", "region", "price")
