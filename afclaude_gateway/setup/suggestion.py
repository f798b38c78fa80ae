"""The az commands that would create a first deployment. afclaude prints them, and runs none."""

from __future__ import annotations

from ..azure.discovery import Resource, az_options_for

_MODEL = "gpt-5.6-sol"  # an OpenAI model needs no Marketplace purchase
_THOUSANDS_OF_TOKENS = 500


def how_to_deploy(resources: list[Resource]) -> str:
    """Returns the advice for somebody who has nothing deployed."""
    where = az_options_for(resources[0].id if resources else "")
    lines = [
        "If you were given access in a tenant that az has not signed in to, run this first:",
        "  az login --tenant TENANT",
    ]
    if not resources:
        lines += [
            "To create a Foundry resource:",
            f"  az cognitiveservices account create {where} --custom-domain RESOURCE "
            "--kind AIServices --sku S0 --location REGION",
        ]
    lines += [
        "To see the models and versions on offer, and then deploy one that is billed by use:",
        f"  az cognitiveservices account list-models {where} --output table",
        f"  az cognitiveservices account deployment create {where} --deployment-name {_MODEL} "
        f"--model-format OpenAI --model-name {_MODEL} --model-version VERSION "
        f"--sku-name GlobalStandard --sku-capacity {_THOUSANDS_OF_TOKENS}",
        "With DataZoneStandard as the SKU, data stays in the resource's data zone.",
    ]
    return "\n".join(lines)
