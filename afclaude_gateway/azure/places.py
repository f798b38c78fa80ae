"""Where a deployment may process data, and whether content may go from one to another. Pure.

Everything asks `obstacle`.
"""

from __future__ import annotations

import enum
import re
from collections.abc import Iterable
from typing import NamedTuple

from afclaude_translation.catalog import is_claude

_HOSTED_ON_AZURE = "2"  # the version of a Claude model that keeps prompts on Azure
# A region that is not listed counts as a zone of its own, which errs on the safe side.
EU_ZONE = "EU data zone"
_US_ZONE = "US data zone"
_ZONES = {
    EU_ZONE: re.compile(
        r"(north|west)europe|(sweden|france|germany|poland|spain|italy|austria|belgium|denmark)\w+"
    ),
    _US_ZONE: re.compile(r"(east|west|central|(north|south|west)central)us\d?"),
}

_REGIONAL_SKUS = ("standard", "provisionedmanaged", "regional")
_REGIONS = """
    australiacentral australiaeast australiasoutheast austriaeast belgiumcentral brazilsouth
    canadacentral canadaeast centralindia centralus chilecentral denmarkeast eastasia eastus eastus2
    francecentral germanywestcentral indonesiacentral israelcentral italynorth japaneast japanwest
    koreacentral koreasouth malaysiawest mexicocentral newzealandnorth northcentralus northeurope
    norwayeast polandcentral qatarcentral southafricanorth southcentralus southeastasia southindia
    spaincentral swedencentral switzerlandnorth switzerlandwest uaenorth uksouth ukwest
    usgovarizona usgovvirginia westcentralus westeurope westindia westus westus2 westus3
""".split()


class Place(NamedTuple):
    """Where a deployment processes data, as far as that is known."""

    resource: str
    tenant: str
    sku: str
    region: str
    is_on_azure: bool | None  # its model is hosted there
    account: str = ""  # deployments that take the same sign-in are in one tenant

    @classmethod
    def of(
        cls, resource: str, tenant: str, sku: str, region: str, model: str, version: str
    ) -> Place:
        """Returns the place of a deployment with these settings."""
        if is_fireworks(model) and boundary_of(sku, region) != ANYWHERE:
            sku, region = "DataZoneStandard", "eastus"  # wherever its resource is
        return cls(resource, tenant, sku, region, hosting_of(model, version))

    @property
    def boundary(self) -> Boundary | None:
        """The region or the data zone that the data stays in."""
        return boundary_of(self.sku, self.region)

    @property
    def is_narrow(self) -> bool:
        """Whether the SKU promises that data stays in a region or a data zone."""
        return bool(self.sku) and self.boundary != ANYWHERE

    def with_bing(self) -> Place:
        """Returns the place of a web search on this deployment, which Bing carries out."""
        return self._replace(sku="GlobalStandard")


class Obstacle(enum.Enum):
    """Why content may not go somewhere. The value follows the name of that place."""

    TENANT = "is in another tenant"
    BOUNDARY = "is outside the data boundary"
    HOSTING = "may run outside Azure"
    UNKNOWN = "is not known to have the same tenant and data boundary"


def hosting_of(model: str, version: str) -> bool | None:
    """Returns whether a model runs on Azure. Of Claude, only one version does."""
    if is_fireworks(model):
        return False
    if is_claude(model) or (not model and version.isdecimal()):  # other versions are dates
        return version == _HOSTED_ON_AZURE if version else None
    return True if model else None


def obstacle(source: Place, destination: Place, must_be_sure: bool = True) -> Obstacle | None:
    """Returns what keeps content from going from one place to another, if anything.

    Without `must_be_sure`, what the settings leave unknown is no obstacle.
    """
    same_tenant = _is_same_tenant(source, destination)
    within_boundary = _is_within_boundary(source, destination)
    if same_tenant is False:
        return Obstacle.TENANT
    if within_boundary is False:
        return Obstacle.BOUNDARY
    keeps_to_azure = must_be_sure if source.is_on_azure is None else source.is_on_azure
    if keeps_to_azure and destination.is_on_azure is False:
        return Obstacle.HOSTING
    if must_be_sure and not (same_tenant and within_boundary):
        return Obstacle.UNKNOWN
    return None


def obstacle_for_conversation(source: Place, destination: Place) -> Obstacle | None:
    """Returns what keeps a conversation from another place. A narrow one needs certainty."""
    return obstacle(source, destination, must_be_sure=source.is_narrow)


def is_within(place: Place, model: str, boundaries: Iterable[Boundary]) -> bool:
    """Returns whether a model in a place is known to keep data within each of some boundaries."""
    is_at_anthropic = place.is_on_azure is False and not is_fireworks(model)
    known = None if is_at_anthropic else place.boundary
    return all(known is not None and each.contains(known) for each in boundaries)


def is_fireworks(model: str) -> bool:
    """Returns whether a model runs on Fireworks' own machines, whose one data zone is the US."""
    return model.lower().startswith("fw-")


def _is_same_tenant(one: Place, other: Place) -> bool | None:
    if one.resource == other.resource:
        return True
    # A tenant has an id and domain names, which cannot be compared with each other.
    if one.tenant and other.tenant and ("." in one.tenant) == ("." in other.tenant):
        return one.tenant.lower() == other.tenant.lower()
    return True if one.account and one.account == other.account else None


def _is_within_boundary(source: Place, destination: Place) -> bool | None:
    if source.boundary == ANYWHERE:
        return True
    if source.boundary and destination.boundary:
        return source.boundary.contains(destination.boundary)
    # One resource can hold deployments with different boundaries, so the SKU must be known.
    is_same_kind = bool(source.sku) and _plain(source.sku) == _plain(destination.sku)
    is_same_region = bool(source.region) and _plain(source.region) == _plain(destination.region)
    if is_same_kind and (is_same_region or source.resource == destination.resource):
        return True
    return False if source.is_narrow and destination.boundary == ANYWHERE else None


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
    sku = _plain(sku)
    region = _plain(region)
    if sku.startswith(("global", "developer")):
        return ANYWHERE
    if not sku or not region:
        return None
    zones = [name for name, pattern in _ZONES.items() if pattern.fullmatch(region)]
    zone = zones[0] if zones else f"data zone of {region}"
    if is_data_zone(sku):
        return Boundary(zone)
    return Boundary(region, zone) if sku.startswith(_REGIONAL_SKUS) else None


def is_data_zone(sku: str) -> bool:
    """Returns whether a deployment keeps its data within a data zone."""
    return _plain(sku).startswith("datazone")


def is_provisioned(sku: str) -> bool:
    """Returns whether a deployment's capacity is paid for by the hour, used or not."""
    return "provisioned" in sku.lower()


def is_batch(sku: str) -> bool:
    """Returns whether a deployment takes only batch jobs."""
    return sku.lower().endswith("batch")


def parse_boundary(text: str, own_regions: Iterable[str]) -> Boundary | None:
    """Returns the boundary that a user typed, or None. A region may be newer than the list here."""
    name = _plain(text)
    if name in ("eu", "us"):
        return Boundary(EU_ZONE if name == "eu" else _US_ZONE)
    if name in _REGIONS or name in map(_plain, filter(None, own_regions)):
        return boundary_of("Standard", name)
    return None


def _plain(name: str) -> str:
    """The portal writes SKUs and regions with spaces and capitals."""
    return "".join(name.lower().replace("-", " ").replace("_", " ").split())
