"""Every setting's name and form. A check returns the value to use, or raises ValueError with what the value must be."""

from __future__ import annotations

import difflib
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from afclaude_dialects.catalog import ROLES
from afclaude_dialects.errors import Fault

from . import home
from .azure import endpoint
from .config_tree import Entry, Tree
from .net.framing import TOKEN

VERSION = 1
Check = Callable[[Entry], Any]
_OWN_HEADERS = ("host", "content-length", "content-type", "transfer-encoding", "connection", "accept-encoding")


def read(entry: Entry, checks: Mapping[str, Check], prefix: str) -> dict[str, Any]:
    """A section's values by their proper names. An empty value counts as none."""
    names, values = {name.lower(): name for name in checks}, {}
    for key, inner in section(entry).items():
        if key not in names:
            raise unknown(inner, names)
        if inner.value is not None and inner.value != "":
            try:
                values[names[key]] = checks[names[key]](inner)
            except ValueError as error:
                shown = prefix + names[key]
                raise inner.wrong(f"{'it' if shown == inner.where else shown} {error}") from None
    return values


def unknown(entry: Entry, names: Mapping[str, str]) -> Fault:
    nearest = names[difflib.get_close_matches(entry.name.lower()[:100], names, 1, 0)[0]]
    return entry.wrong(f"there is no setting '{entry.name}'", f"Did you mean '{nearest}'?")


def section(entry: Entry) -> Tree:
    if not isinstance(entry.value, dict):
        raise entry.wrong("a JSON object is needed here")
    return entry.value


def text(entry: Entry) -> str:
    if type(entry.value) not in (str, int):
        raise ValueError("must be text")
    value = re.sub(r"^[\s\u200b\ufeff]+|[\s\u200b\ufeff]+$", "", str(entry.value))
    value = value[1:-1] if len(value) > 2 and value[0] == value[-1] in "\"'" else value  # cmd.exe's `set` keeps the quotes
    if not value or not value.isprintable():
        raise ValueError("must be one line of printable text")
    return value


def _matching(pattern: str, form: str) -> Check:
    def check(entry: Entry) -> str:
        if not re.fullmatch(pattern, value := text(entry)):
            raise ValueError(f"must be {form}")
        return value

    return check


def _one_of(*choices: str) -> Check:
    check = _matching(f"(?i){'|'.join(choices)}", f"one of {', '.join(choices)}")
    return lambda entry: check(entry).lower()


def _number(least: float, most: float, kind: type = float) -> Check:
    def check(entry: Entry) -> Any:
        try:
            value = float(entry.value if type(entry.value) is float else text(entry))
            if least <= value <= most and kind(value) == value:
                return kind(value)
        except ValueError:
            pass
        raise ValueError(
            f"must be a {'whole ' * (kind is int)}number from {least} to {most}, with no separator but a decimal point"
        )

    return check


def _flag(entry: Entry) -> bool:
    return entry.value if type(entry.value) is bool else _one_of("true", "false", "1", "0")(entry) in ("true", "1")


def _folder(entry: Entry) -> Path:
    return home.typed_path(text(entry))


def _betas(entry: Entry) -> str:
    if isinstance(entry.value, list):
        entry = entry._replace(value=",".join(map(text, entry.value)) or "strip")
    value = str(_matching(r"[A-Za-z0-9_., -]+", "auto, strip, passthrough or a list of flags")(entry))
    return value.lower() if value.lower() in ("auto", "strip", "passthrough") else value


def _headers(entry: Entry) -> dict[str, str]:
    headers = {name: text(inner) for name, inner in section(entry).items()}
    if any(name in _OWN_HEADERS or not re.fullmatch(TOKEN, name) or not value.isascii() for name, value in headers.items()):
        raise ValueError(f"must be ASCII header names and values, other than {', '.join(_OWN_HEADERS)}")
    return headers


def _group(prefix: str, **checks: Check) -> Check:
    return lambda entry: read(entry, checks, prefix)


def _as_written(entry: Entry) -> Entry:
    return entry


def _version(entry: Entry) -> int:
    if _number(1, 1000, int)(entry) != VERSION:
        raise ValueError(f"is not {VERSION}, so the file needs a newer afclaude")
    return VERSION


# Tenant, Subscription and Scope become arguments of az, which reads a file for `@name` and may be a batch file.
TARGET: dict[str, Check] = {
    "Endpoint": lambda entry: endpoint.parse(text(entry)),
    "Deployment": text,
    "Model": text,
    "Sku": text,
    "Api": _one_of("auto", "anthropic", "responses", "chat", "openai", "embeddings"),
    "AnthropicBeta": _betas,
    "AnthropicBody": _one_of("auto", "strict", "passthrough"),
    "Auth": _one_of("az", "identity", "none"),
    "Tenant": _matching(r"[A-Za-z0-9][A-Za-z0-9.-]*", "a tenant's id or domain name"),
    "Subscription": _matching(
        r"[A-Za-z0-9][A-Za-z0-9_. -]*", "a subscription's id, or a name of letters, digits, spaces and _.-"
    ),
    "Scope": _matching(r"[A-Za-z0-9][A-Za-z0-9_.:/-]*", "a scope such as https://ai.azure.com/.default"),
    "Headers": _headers,
    "CliTimeoutSeconds": _number(0.1, 3600),
    "ContextWindow": _number(1000, 100_000_000, int),
    "Price": _group("Foundry__Price__", **dict.fromkeys(("Input", "Cached", "CacheWrite", "Output"), _number(0, 1_000_000))),
}
_ROLES = dict.fromkeys(ROLES, _as_written)
FOUNDRY: dict[str, Check] = {
    **TARGET,
    "Version": _version,
    "Models": section,
    "Roles": _group("Foundry__Roles__", **_ROLES),
    # Files of the .NET AFClaude. The last two are accepted and need no action: limits are learned, and windows are passed on.
    "ModelRoles": _group("Foundry__ModelRoles__", **dict.fromkeys(ROLES, text)),
    "MaxTokensParam": _as_written,
    "ModelNameAliases": _as_written,
}
AFCLAUDE: dict[str, Check] = {
    "Mode": _one_of("mcp", "http"),
    "Home": _folder,
    "TraceDir": _folder,
    "AzPath": lambda entry: str(_folder(entry)),
    "Launch": _group("AFClaude__Launch__", Port=_number(0, 65535, int)),
    "Http": _group("AFClaude__Http__", Token=text),
    "Mcp": _group("AFClaude__Mcp__", WaitSeconds=_number(0, 86400), Root=_folder),
    "Tls": _group("AFClaude__Tls__", Strict=_flag),
}
# What a file that was merely found in the current folder may not set.
NEEDS_TRUST = ("auth", "scope", "headers", "clitimeoutseconds")
