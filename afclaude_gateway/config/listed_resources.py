"""The resources that Azure lists for the user, as far as a project's file has named them.

Anybody can own a Foundry resource, so a file that was merely found is followed only to one that
the user's own settings name, or that is remembered here.
"""

from __future__ import annotations

import contextlib
import time
from collections.abc import Collection
from pathlib import Path

from afclaude_translation.errors import GatewayError
from afclaude_translation.jsonutil import JSON, encode, try_decode

from ..azure.sign_in import SignIn
from ..system import files

_VERSION = 1
_LASTS_SECONDS = 30 * 86400
_ASK_AGAIN_SECONDS = 60  # about a resource that was not listed

_in_memory: dict[Path, JSON] = {}  # for a home that cannot be written
_asked_at: dict[tuple[Path, str], float] = {}


def read(home: Path) -> dict[str, JSON]:
    """Returns the tenant, the subscription, the region and the deployments of each resource."""
    stored = _in_memory.get(home, {})
    with contextlib.suppress(OSError):
        stored = stored or try_decode(_path(home).read_bytes()) or {}
    resources = stored.get("resources")
    if stored.get("v") != _VERSION or not isinstance(resources, dict):
        return {}
    return {identity: each for identity, each in resources.items() if _is_current(each)}


async def ask_azure(
    identities: Collection[str], sign_in: SignIn, home: Path, strict_tls: bool
) -> None:
    """Remembers those of some resources that Azure lists for the user."""
    from ..azure.discovery import Discovery  # which most starts do not need
    from ..net.client import Client

    now = time.monotonic()
    never = float("-inf")
    if all(now - _asked_at.get((home, each), never) < _ASK_AGAIN_SECONDS for each in identities):
        return
    listed = []
    with contextlib.closing(Client(strict_tls)) as client, contextlib.suppress(GatewayError):
        listed = await Discovery(client, sign_in._replace(subscription="")).find_resources()
    _asked_at.update({(home, identity): time.monotonic() for identity in identities})

    found = {}
    for resource in listed:
        if resource.endpoint.identity in identities:
            found[resource.endpoint.identity] = {
                "time": time.time(),
                "tenant": resource.subscription.tenant,
                "subscription": resource.subscription.id,
                "region": resource.location,
                "deployments": {
                    each.name: {"sku": each.sku, "model": each.model, "version": each.version}
                    for each in resource.deployments
                },
            }
    if found:
        stored = {"v": _VERSION, "resources": read(home) | found}
        try:
            files.replace(_path(home), encode(stored))
        except OSError:
            _in_memory[home] = stored


def _is_current(entry: object) -> bool:
    listed_at = entry.get("time") if isinstance(entry, dict) else None
    return isinstance(listed_at, (int, float)) and 0 <= time.time() - listed_at < _LASTS_SECONDS


def _path(home: Path) -> Path:
    return home / "listed.json"
