"""afclaude doctor."""

import base64
import json
import re
import zlib

import pytest
from foundry import Call, Text, Thought, Turn
from foundry.server import front_door
from lab import said


def test_doctor_walks_the_chain_and_gives_the_command_for_a_missing_role(lab, foundry):
    lab.stand_in("claude", "")
    env = lab.azure() | {
        "Foundry__Endpoint": "sim.services.ai.azure.com",
        "Foundry__Deployment": "cedar",
    }
    healthy = lab.run("doctor", "--json", **env)
    said(healthy)
    links = [
        "settings",
        "az",
        "sign-in",
        "tenant",
        "proxy",
        "DNS",
        "TLS",
        "deployment cedar",
        "claude",
        "Claude Code's settings",
    ]
    assert [check["check"] for check in json.loads(healthy.stdout)] == links
    foundry.denial = front_door(
        401, "PermissionDenied", "Principal does not have access to API/Operation."
    )
    command = 'az role assignment create --assignee 44444444-4444-4444-8444-444444444444 --role "Cognitive Services User"'
    assert f'{command} --scope "{foundry.inventory.resource_id}"' in said(
        lab.run("doctor", **env), 1
    )


def able_model(seen):
    if seen.images:
        png = base64.b64decode(seen.images[0]["image_url"].partition(",")[2])
        pixel = zlib.decompress(png[41:-16])[1:4]
        return Turn(
            Text(
                "yellow"
                if pixel[0] and pixel[1]
                else ["red", "green", "blue"][pixel.index(max(pixel))]
            )
        )
    key = re.search(r"key (k\w+)", seen.flat)[1]
    return (
        Turn(Text(seen.results[0]))
        if seen.results
        else Turn(Thought("hmm"), Call("lookup", {"key": key}))
    )


@pytest.mark.parametrize(
    "model, passes",
    [(able_model, True), (Turn(Text("The value is v123.")), False)],
    ids=["able", "bluffing"],
)
def test_doctor_deep_tells_a_model_that_drives_tools_from_one_that_bluffs(
    lab, foundry, model, passes
):
    foundry.scripts |= {"lookup tool": [model], "Which colour": [model]}
    checks = json.loads(lab.run("doctor", "--deep", "--json", deployment="cedar").stdout)
    trials = {check["check"]: check["ok"] for check in checks if " on " in check["check"]}
    assert trials == dict.fromkeys(
        ["tools on cedar", "image on cedar", "reasoning on cedar"], passes
    )
