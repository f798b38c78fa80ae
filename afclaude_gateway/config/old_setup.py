"""Tells what version 0.1 of `setup` wrote, which joined tenants without asking, from handwork."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping

_ALWAYS_WRITTEN = {"endpoint", "deployment", "api", "tenant"}


def wrote(key: str, names: Iterable[str], discovered: Mapping[str, Collection[str]]) -> bool:
    """Returns whether it wrote a target of a file that has a `Version`, as all of its files do.

    `names` are the settings on the target itself, and `discovered` has those that are recorded for
    each key. The first release kept no such record, and only version 0.2 records the tenant.
    """
    written = {name.lower() for name in names}
    if not discovered:
        return written >= _ALWAYS_WRITTEN
    for each, recorded in discovered.items():
        if each.lower() == key.lower() and "tenant" not in map(str.lower, recorded):
            return written >= _ALWAYS_WRITTEN or written >= {"tenant", "subscription"}
    return False
