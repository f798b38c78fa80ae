"""afclaude status, and Claude Code's status line."""

import json
import re
import time

import pytest
from foundry import Text, Turn
from foundry.server import front_door
from lab import PYTHON, said, wait_for

from afclaude_gateway.commands import status
from afclaude_gateway.commands.status_line import format_line
from afclaude_gateway.sessions import session_files
from afclaude_gateway.system.local_time import local_day

NOW = 1798000000
ANSWER = {
    "model": "gpt-5",
    "place": "eastus2",
    "failed_over_from": "",
    "waited_seconds": 0,
    "reduced": "",
}


def throttled(seconds):
    return front_door(429, "RateLimitReached", "Slow down.", {"Retry-After": str(seconds)})


def line_for(lab, session_id):
    given = json.dumps({"session_id": session_id, "model": {"id": "main[1m]"}})
    return said(lab.run_any([*lab.command, "status", "--line"], lab.env(), given))


def test_status_and_the_line_follow_a_failover(lab, foundry):
    other = lab.another_foundry()
    chain = [
        {"Endpoint": foundry.url, "Region": "swedencentral"},
        {"Endpoint": other.url, "Region": "eastus2", "TokensPerMinute": 900_000},
    ]
    config = {"Deployment": "flint", "Price": {"Input": 10, "Cached": 1, "Output": 0}}
    targets = [config | target for target in chain]
    gateway = lab.serve(config={"Models": {"main": targets}})
    session = {"x-claude-code-session-id": "one"}
    turn = Turn(Text("done"), usage=(200_000, 100_000, 1))
    prompt = foundry.script(turn, throttled(600))
    other.scripts[prompt] = [turn]

    gateway.post(prompt, model="main", headers=session)
    wait_for(lambda: "cached" in line_for(lab, "one"))
    assert line_for(lab, "one") == "Mistral-Large-3 (swedencentral) | $1.10 | 50% cached"
    gateway.post(prompt, model="main", headers=session)
    after = "Mistral-Large-3 (eastus2) | $2.20 | 50% cached | failed over from swedencentral"
    wait_for(lambda: line_for(lab, "one") == after)
    assert line_for(lab, "two") == "main | $0.00"

    (listed,) = json.loads(lab.run("status", "--json").stdout)
    assert (listed["pid"], listed["url"]) == (gateway.process.pid, gateway.url)
    assert [target["state"] for target in listed["targets"]] == ["throttled", "ready"]
    table = said(lab.run("status"))
    assert re.search(r"swedencentral \S+ throttled \d+ s .* eastus2 \S+ ready \w+ of 900k", table)
    assert "For flint, sent 'max_completion_tokens' as 'max_tokens'" in table

    gateway.process.kill()
    gateway.process.wait()
    assert said(lab.run("status")) == "No gateway is running."
    assert list((lab.data / "running").iterdir()) == []


@pytest.mark.parametrize(
    "age, state, tokens_left", [(0, "failing", 0), (15, "throttled", 150), (90, "ready", 600)]
)
def test_a_stored_state_is_brought_up_to_now(age, state, tokens_left):
    stored = {
        "failing_seconds": 10,
        "throttled_seconds": 30,
        "tokens_per_minute": 600,
        "tokens_left": 0,
    }
    target = status._target_as_of_now(stored, age)
    assert (target["state"], target["tokens_left"]) == (state, tokens_left)


@pytest.mark.parametrize(
    "stored, ending",
    [
        ({"usd": 1.239}, "$1.24"),
        ({"unpriced_requests": 1}, "cost unknown"),
        ({"unpriced_requests": 1, "usd": 2}, "$2.00 + unknown"),
        ({"waiting_until": NOW + 13.5}, "$0.00 | waiting 14 s for quota"),
        ({"waiting_until": NOW - 1}, "$0.00"),
        ({"answers": {"main": ANSWER | {"waited_seconds": 4}}}, "$0.00 | waited 4 s for quota"),
        ({"budget_share": 0.85, "budget_day": local_day(NOW)}, "$0.00 | 85% of today's budget"),
        ({"budget_share": 0.85, "budget_day": local_day(NOW - 2 * 86400)}, "$0.00"),
    ],
)
def test_the_line(tmp_path, stored, ending):
    session = session_files.read(tmp_path, "new") | {"answers": {"main": ANSWER}} | stored
    assert format_line(session, "main", NOW) == f"gpt-5 (eastus2) | {ending}"


def test_after_a_change_of_model_the_old_answer_is_not_shown(tmp_path):
    session = session_files.read(tmp_path, "new") | {"answers": {"main": ANSWER}}
    assert format_line(session, "other", NOW) == "other | $0.00"


def test_a_name_cannot_control_the_terminal(tmp_path):
    hostile = dict.fromkeys(["model", "place", "failed_over_from"], "\x1b[2J\n" * 100)
    session = session_files.read(tmp_path, "new") | {"answers": {"main": ANSWER | hostile}}
    line = format_line(session, "main", time.time())
    assert line.isprintable()
    assert len(line) < 200


@pytest.mark.parametrize(
    "given", ["", "[]", '{"session_id": "../x", "model": 1}', "[" * 9999], ids=len
)
def test_any_input_gives_a_line(lab, given):
    done = lab.run_any([*lab.command, "status", "--line"], lab.env(), given)
    assert said(done) == "afclaude | $0.00"


def test_the_line_needs_neither_az_nor_the_settings_nor_the_gateways_code(lab):
    lab.data.mkdir()
    (lab.data / "config.json").write_text("not JSON")
    command = [PYTHON, "-S", "-X", "importtime", str(lab.archive), "status", "--line"]
    done = lab.run_any(command, lab.env(), "{}")
    assert done.stdout == "afclaude | $0.00\n"
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "json" in imported
    assert not imported & {"argparse", "asyncio", "ssl", "subprocess", "afclaude_translation"}
