"""Learned facts on disk."""

import json
import time

import pytest
from lab import wait_for
from wire import THINK

from afclaude_gateway.recovery.capabilities import CapabilityCache
from afclaude_translation.adjustments.actions import Adjustment
from afclaude_translation.jsonutil import digest


def test_routes_and_adjustments_outlive_the_process(lab, foundry):
    def is_saved():
        paths = lab.data.glob("learned/*.json")
        return any(b"reasoning_effort" in path.read_bytes() for path in paths)

    lab.serve("flint").ask("hi", **THINK)
    wait_for(is_saved)
    foundry.seen.clear()
    lab.serve("flint").ask("hi", **THINK)
    assert [seen.status for seen in foundry.seen] == [200]
    assert "left out 'reasoning_effort'" in lab.log


def stored_adjustments(folder, adjustment, age=0):
    """Stores an adjustment that is `age` seconds old, and describes those that are read back."""
    path = folder / "learned" / f"{digest('host d', 16)}.json"
    path.parent.mkdir()
    facts = {
        "v": 1,
        "deployment": "host d",
        "since": time.time() - age,
        "api": "openai",
        "model": "gpt-4o",
        "closed": [],
        "proven": True,
        "lessons": {"chat": [adjustment]},
    }
    path.write_text(json.dumps(facts))
    known = CapabilityCache(folder).get("host d")
    return [str(each) for each in known.adjustments.get("chat", [])]


def test_adjustments_of_format_1_stay_readable(tmp_path):
    adjustment = {"action": "cap", "subject": "", "value": 16384}
    assert stored_adjustments(tmp_path, adjustment) == ["lowered the output limit to 16384"]


@pytest.mark.parametrize(
    "adjustment, age",
    [
        ({"action": "cap", "value": 16384}, 8 * 86400),
        ({"action": "from_the_future"}, 0),
        ({"action": "cap", "value": "many"}, 0),
        ({"action": "efforts", "value": ["heroic"]}, 0),
        ({"action": "drop", "value": {}}, 0),
    ],
)
def test_old_or_damaged_adjustments_are_forgotten(tmp_path, adjustment, age):
    assert stored_adjustments(tmp_path, adjustment, age) == []


def learn(cache, field):
    cache.get("host d").learn("chat", Adjustment("drop", field), "*", time.time())
    cache.save("host d")


def dropped_fields(cache):
    return {adjustment.subject for adjustment in cache.get("host d").adjustments["chat"]}


def test_two_gateways_keep_what_each_has_learned(tmp_path):
    one = CapabilityCache(tmp_path)
    other = CapabilityCache(tmp_path)
    other.get("host d")
    one.get("host d").note_route("", "chat", "openai", refused=["responses"])
    learn(one, "temperature")
    learn(other, "top_p")
    later = CapabilityCache(tmp_path)
    assert dropped_fields(later) == {"temperature", "top_p"}
    assert later.get("host d").unsupported_routes == ["responses"]


def test_facts_stay_in_memory_when_they_cannot_be_stored(tmp_path):
    (tmp_path / "learned").write_text("a file where the folder should be")
    cache = CapabilityCache(tmp_path)
    cache.get("host d").note_route("", "chat", "openai", refused=[])
    learn(cache, "temperature")
    learn(cache, "top_p")
    assert cache.get("host d").vendor == "openai"
    assert dropped_fields(cache) == {"temperature", "top_p"}
