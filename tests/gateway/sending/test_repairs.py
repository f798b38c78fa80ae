"""Which deployments get repairs, and how the user learns of them."""

import json
import subprocess
import sys

import pytest
from desk import Desk, request
from foundry import Text, Turn
from foundry.model import Deployment
from lab import ROOT, posix_only, said, wait_for
from misbehaving import CLAUDE_CODE, CODEX, CODEX_TOOLS, LIST, TOOLS, dsml

KIND = "turned markup into a tool call"


@pytest.mark.parametrize(
    "name, model, variables, is_repaired",
    [
        ("gpt-5", "DeepSeek-V4-Pro", {"Foundry__Api": "auto"}, True),
        ("gpt-5", "DeepSeek-V4-Pro", {"Foundry__Model": "DeepSeek-V4-Pro"}, True),
        ("grok-4.6", "grok-4.6", {"Foundry__Api": "auto"}, True),
        ("deepseek", "gpt-5.6-sol", {"Foundry__Api": "auto"}, False),
        ("deepseek", "gpt-5.6-sol", {}, False),
    ],
)
def test_the_model_decides_and_never_the_deployments_name(
    name, model, variables, is_repaired, monkeypatch
):
    deployments = {name: Deployment(model, "Any", ("chat", "responses"))}
    monkeypatch.setattr("desk.standard_deployments", lambda: deployments)
    desk = Desk("responses", name, **variables)
    body = {"model": name, "input": "go", "tools": CODEX_TOOLS}
    for _ in range(2):
        data = desk.exchange(request("responses", body, CODEX), Turn(Text(dsml(LIST))))
        assert (json.loads(data)["output"][0]["type"] == "function_call") == is_repaired
    (target,) = desk.dispatcher.settings.targets
    assert desk.dispatcher.notices.repairs == ({target.key: {KIND: 2}} if is_repaired else {})


def test_repairs_are_logged_and_counted_in_status(lab, foundry):
    gateway = lab.serve("flint")
    for _ in range(2):
        gateway.post(foundry.script(Turn(Text(dsml(LIST)))), tools=TOOLS, headers=CLAUDE_CODE)
    wait_for(lambda: f"For flint, 2 repairs: {KIND} (2)." in said(lab.run("status")))
    (listed,) = json.loads(lab.run("status", "--json").stdout)
    assert listed["targets"][0]["repairs"] == {KIND: 2}
    (log,) = lab.data.rglob("afclaude.log")
    assert log.read_text().count(f"For flint, {KIND}.") == 1


def test_starting_a_gateway_does_not_load_the_repairs():
    code = "import sys, afclaude_gateway.server.gateway; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True)
    assert "afclaude_translation.planner" in loaded and ".repairs" not in loaded


@posix_only
def test_codex_asks_a_silent_model_once_more_and_then_fails(lab, foundry):
    (lab.home / ".codex").mkdir()
    lab.real_client("codex")
    prompt = foundry.script(Turn())
    done = lab.run("exec", "codex", "exec", "--skip-git-repo-check", prompt, deployment="flint")
    assert "The model gave no answer" in said(done, 1)
    _, second = foundry.accepted(prompt)
    assert "Go on with the task" in second.flat
