"""Facts about models."""

import pytest

from afclaude_translation import catalog


@pytest.mark.parametrize(
    ("model", "sku", "window", "max_output"),
    [
        ("Kimi-K2.6", "", 262_144, 262_144),
        ("claude-sonnet-4-5-20250929", "", 200_000, 64_000),
        ("gpt-4o-2024-05-13", "", 128_000, 4096),
        ("gpt-4.1", "GlobalStandard", 300_000, 32_768),
        ("gpt-4.1-mini", "DataZoneProvisionedManaged", 128_000, 32_768),
        ("claude-opus-9", "", 1_000_000, None),
        ("house-model", "", None, None),
    ],
)
def test_limits_come_from_the_table_unless_azure_has_others(model, sku, window, max_output):
    found = catalog.limits_of(model, sku)
    assert found.window == window
    assert found.max_output == max_output
