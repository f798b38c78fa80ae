"""afclaude usage."""

import json
import re

from foundry import Text, Turn
from lab import said, wait_for


def test_usage_adds_up_across_processes(lab, foundry):
    def count_records():
        return sum(path.read_bytes().count(b"}}") for path in lab.data.glob("usage/*"))

    env = {
        "Foundry__Api": "responses",
        "Foundry__Price": '{"Input": 2, "Cached": 0.2, "Output": 10}',
    }
    prompt = foundry.script(Turn(Text("a"), usage=(1_000_000, 500_000, 100_000)))
    for _ in range(2):
        lab.serve("cedar", **env).ask(prompt)
    wait_for(lambda: count_records() == 2)

    (row,) = json.loads(lab.run("usage", "--json", deployment="cedar", **env).stdout)
    assert row["requests"] == 2
    assert row["input_tokens"] == 2_000_000
    assert row["cached_tokens"] == 1_000_000
    assert row["cost"] == 4.2
    table = said(lab.run("usage", deployment="cedar", **env))
    assert re.search(r"cedar 2 0 2.0M 50% 200k .* 4.20 .* 2.2M #+", table)
