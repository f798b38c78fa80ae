"""The parts of the comparison that decide whether it fails. `scripts/test.py --compare` runs it."""

import copy
import json
from collections import Counter

import pytest
from comparison import differences, facts
from comparison.differences import ABSENT, Difference, Intended
from comparison.intended import TABLE
from foundry import Seen

REQUEST = {
    "system": [{"type": "text", "text": "Be kind.\nBe safe."}],
    "tools": [{"name": "Read", "description": "Reads."}, {"name": "Edit", "description": "Edits."}],
    "messages": [{"role": "user", "content": "Hello."}],
    "thinking": {"type": "adaptive"},
    "metadata": {"user_id": json.dumps({"session_id": "0a1b2c3d-0000-4000-8000-0123456789ab"})},
}


def changed_facts(**changes):
    def facts_of(body):
        return facts.of_request(Seen("messages", "amber", {}, copy.deepcopy(body), b""))

    found = differences.between("run", facts_of(REQUEST), facts_of(REQUEST | changes))
    return [difference.fact for difference in found]


@pytest.mark.parametrize(
    "changes, expected",
    [
        (
            {"system": [{"type": "text", "text": "Be kind.\n"}]},
            ["instructions: system[0].text | Be safe."],
        ),
        (
            {"tools": REQUEST["tools"][1:]},
            ["tools: list[Read].description", "tools: list[Read].name"],
        ),
        ({"messages": [{"role": "user", "content": "Bye."}]}, ["history: 0.content"]),
        ({"thinking": {"type": "disabled"}}, ["fields: thinking.type"]),
        ({"metadata": {"user_id": '{"session_id": "ffffffff-0000-4000-8000-0123456789ab"}'}}, []),
    ],
)
def test_a_change_in_a_request_shows_as_itself_and_an_id_does_not(changes, expected):
    assert changed_facts(**changes) == expected


def test_a_row_covers_only_its_own_run_fact_and_direction():
    row = Intended("codex, *, {500,503}", "tools: [a]*", "present", ABSENT, "A reason.")
    covered = Difference("codex, launched, 503", "tools: [a].name", "present", ABSENT)
    assert differences.problems([covered], [row]) == []
    for other in (
        covered._replace(run="codex, launched, 5030"),
        covered._replace(fact="tools: a.name"),
        covered._replace(alone=ABSENT, ours="present"),
    ):
        (problem,) = differences.problems([covered, other], [row])
        assert other.fact in problem and other.run in problem


def test_a_row_that_covers_nothing_is_a_problem():
    problems = differences.problems([], TABLE)
    assert len(problems) == len(TABLE)
    assert "no longer applies" in problems[0]


def test_anthropics_host_counts_unless_it_is_rare_and_any_other_always():
    assert list(facts.of_hosts(Counter({"api.anthropic.com:443": 1, "a:443": 1}))) == [
        "hosts: a:443"
    ]
    assert facts.of_hosts(Counter({"api.anthropic.com:443": 3}))
