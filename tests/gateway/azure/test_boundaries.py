"""Where a deployment may process data."""

import pytest

from afclaude_gateway.azure.places import boundary_of

EU = ("DataZoneStandard", "swedencentral")
SWEDEN = ("Standard", "Sweden Central")


@pytest.mark.parametrize(
    "outer, inner, is_within",
    [
        (("GlobalStandard", ""), EU, True),
        (EU, ("GlobalStandard", "swedencentral"), False),
        (EU, ("DataZoneProvisionedManaged", "francecentral"), True),
        (EU, ("DataZoneStandard", "eastus2"), False),
        (EU, SWEDEN, True),
        (EU, ("Standard", "uksouth"), False),
        (SWEDEN, EU, False),
        (SWEDEN, ("ProvisionedManaged", "swedencentral"), True),
        (SWEDEN, ("Standard", "francecentral"), False),
        (("DataZoneStandard", "japaneast"), ("DataZoneStandard", "southindia"), False),
    ],
)
def test_one_boundary_within_another(outer, inner, is_within):
    assert boundary_of(*outer).contains(boundary_of(*inner)) == is_within


@pytest.mark.parametrize("sku, region", [("", "eastus"), ("Standard", ""), ("Novel", "eastus")])
def test_a_boundary_is_never_guessed(sku, region):
    assert boundary_of(sku, region) is None
