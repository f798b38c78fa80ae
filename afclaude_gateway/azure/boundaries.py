"""Where a deployment may process data, by its SKU and its resource's region. Pure."""

from __future__ import annotations

import re
from typing import NamedTuple

# A region that is not listed counts as a zone of its own, which errs on the safe side.
EU_ZONE = "EU data zone"
_ZONES = {
    EU_ZONE: re.compile(
        r"(north|west)europe|(sweden|france|germany|poland|spain|italy|austria|belgium|denmark)\w+"
    ),
    "US data zone": re.compile(r"(east|west|central|(north|south|west)central)us\d?"),
}


class Boundary(NamedTuple):
    """A region, a data zone, or anywhere."""

    name: str
    zone: str = ""  # for a region, the data zone that it lies in

    def __str__(self) -> str:
        return self.name

    def contains(self, other: Boundary) -> bool:
        """Returns whether data that is processed within the other boundary stays within this."""
        return self.name in (ANYWHERE.name, other.name, other.zone)


ANYWHERE = Boundary("anywhere")


def boundary_of(sku: str, region: str) -> Boundary | None:
    """Returns a deployment's boundary, or None if too little is known."""
    sku = sku.lower()
    region = region.lower().replace(" ", "")
    if sku.startswith(("global", "developer")):
        return ANYWHERE
    if not sku or not region:
        return None
    zones = [name for name, pattern in _ZONES.items() if pattern.fullmatch(region)]
    zone = zones[0] if zones else f"data zone of {region}"
    if is_data_zone(sku):
        return Boundary(zone)
    return Boundary(region, zone) if sku in ("standard", "provisionedmanaged") else None


def is_data_zone(sku: str) -> bool:
    """Returns whether a deployment keeps its data within a data zone."""
    return sku.lower().startswith("datazone")


def is_provisioned(sku: str) -> bool:
    """Returns whether a deployment's capacity is paid for by the hour, used or not."""
    return "provisioned" in sku.lower()


def is_batch(sku: str) -> bool:
    """Returns whether a deployment takes only batch jobs."""
    return sku.lower().endswith("batch")
