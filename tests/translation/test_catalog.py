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


@pytest.mark.parametrize(
    ("first", "second", "chosen"),
    [
        ("claude-opus-5-5-fast", "claude-opus-5-5", "second"),
        ("claude-fable-5-2-fast", "claude-fable-5-2", "second"),
        ("claude-opus-5-7-fast", "claude-opus-5-6", "second"),
        ("FW-GLM-5.2-Fast", "FW-GLM-5.2", "second"),
        ("claude-opus-5-5-fast", "gpt-5.6-sol", "first"),
        ("grok-4.1-fast", "grok-3", "first"),
    ],
)
def test_a_fast_variant_takes_no_role_beside_a_plain_model(first, second, chosen):
    roles = catalog.propose_roles({"first": first, "second": second})
    assert set(roles.values()) == {chosen}
