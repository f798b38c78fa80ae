"""launch and exec, with a stand-in for the child."""

import json
import os
import re
import signal
import socket
import subprocess
import sys

import pytest
from foundry.model import OTHER_TENANT, TENANT
from lab import posix_only, said

from afclaude_gateway.commands import arguments, child_gateway, dispatch
from afclaude_gateway.system import processes, wording

REPORT = "print(json.dumps([sys.argv[1:], dict(os.environ), json.load(open(sys.argv[2]))]))"
ASK = """
body = json.dumps({"max_tokens": 99, "messages": [{"role": "user", "content": "hi"}]}).encode()
url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
for token in ("wrong", os.environ["OPENAI_API_KEY"]):
    headers = {"content-type": "application/json", "authorization": "Bearer " + token}
    request = urllib.request.Request(url, body, headers)
    try:
        print(urllib.request.urlopen(request).status)
    except urllib.error.HTTPError as error:
        print(error.code)
"""


def test_arguments_and_the_exit_code_pass_through(lab):
    lab.stand_in("claude", f"{REPORT}\nsys.exit(7)")
    others = ["--config", "a b", "--help", "x--yolo"]
    done = lab.run("launch", "--yolo", *others, deployment="amber")
    assert done.returncode == 7
    arguments = json.loads(done.stdout)[0]
    assert arguments[2:] == ["--dangerously-skip-permissions", *others]
    settings_file = arguments[1]
    assert not os.path.exists(settings_file)


def test_claude_code_is_told_its_models_and_nothing_that_diverts_it(lab):
    lab.stand_in("claude", REPORT)
    azure = lab.azure()
    said(lab.run("setup", "--yes", **azure))
    (lab.work / "mine.json").write_text('{"env": {"MINE": "kept"}}')
    shell = {
        "ANTHROPIC_API_KEY": "mine",
        "ANTHROPIC_FOUNDRY_RESOURCE": "mine",
        "no_proxy": "corp.example",
    }
    done = lab.run("launch", "--model=delta", "--settings", "mine.json", **azure, **shell)
    _, env, settings = json.loads(done.stdout)

    assert env["ANTHROPIC_MODEL"] == "delta"
    assert env["ANTHROPIC_DEFAULT_OPUS_MODEL"] == "amber"
    assert env["ANTHROPIC_DEFAULT_HAIKU_MODEL"] == "basalt"
    assert settings["modelSettings"]["delta"] == {"autoCompactWindow": 272000}
    assert env["NO_PROXY"] == "corp.example,127.0.0.1,localhost"
    assert "ANTHROPIC_API_KEY" not in env
    assert "ANTHROPIC_FOUNDRY_RESOURCE" not in env
    assert env["CLAUDE_CODE_USE_FOUNDRY"] == "1"
    assert env["ANTHROPIC_FOUNDRY_BASE_URL"] == env["ANTHROPIC_BASE_URL"] + "/anthropic"
    assert "simulated" not in str(env)  # every token from the fake az ends in this word
    assert settings["env"]["MINE"] == "kept"
    offered = [row["model"] for row in settings["modelPicker"]["options"]]
    assert offered == ["amber", "basalt", "cedar", "delta", "ember", "flint"]


def test_exec_starts_a_gateway_that_only_the_child_can_use_and_sums_up(lab):
    lab.stand_in("program", ASK)
    done = lab.run("exec", "program", deployment="amber")
    assert done.stdout.split() == ["401", "200"]
    assert "3 requests, 300 tokens in (0 cached), 30 out." in done.stderr


def test_a_deployment_that_served_last_time_is_not_asked_again(lab, foundry):
    lab.stand_in("claude", "")
    said(lab.run("launch", deployment="amber"))
    foundry.seen.clear()
    said(lab.run("launch", deployment="amber"))
    assert foundry.seen == []
    assert len(lab.az.token_calls) == 2


def test_what_is_missing_is_named_before_the_child_starts(lab):
    assert "npm install" in said(lab.run("launch", deployment="amber", PATH=str(lab.bin)), 1)
    lab.stand_in("claude", "open('started', 'w')")
    assert "no deployment 'absent'" in said(lab.run("launch", deployment="absent"), 1)
    with socket.create_server(("127.0.0.1", 0)) as busy:
        port = busy.getsockname()[1]
        done = lab.run("launch", deployment="amber", AFClaude__Launch__Port=str(port))
        assert "AFClaude__Launch__Port" in said(done, 1)
    lab.az.set(error="ERROR: Please run 'az login' to setup account.")
    assert "az login" in said(lab.run("launch", deployment="amber"), 1)
    assert not (lab.work / "started").exists()


@pytest.mark.parametrize("argument", ["--bg", "--tmux=classic", "agents"])
def test_a_session_that_would_outlive_launch_is_sent_to_connect(lab, argument):
    lab.stand_in("claude", "open('started', 'w')")
    told = said(lab.run("launch", argument, deployment="amber"), 1)
    assert "afclaude connect claude-code" in told
    assert not (lab.work / "started").exists()


def test_the_resume_hint_names_the_same_python_and_the_same_files(monkeypatch, capsys):
    options = arguments.parse(["--home", "h", "--config", "c.json", "launch"])
    monkeypatch.setattr(processes, "find_program", lambda name: None)
    monkeypatch.setattr(wording, "_reader", dispatch.reader_of(options))
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    child_gateway.tell_how_to_resume(["launch", "--resume", "id"])
    hint = r"python\S* \S+afclaude.py --home \S+h --config \S+c.json launch --resume id"
    assert re.search(hint, capsys.readouterr().err)


@pytest.mark.parametrize("command", ["launch", "exec"])
def test_help_needs_no_settings(lab, command):
    assert f"usage: afclaude {command}" in said(lab.run(command, "--help"))


@posix_only
def test_a_program_in_the_current_folder_is_never_run(lab):
    lab.stand_in("claude", "")
    (lab.bin / "claude").rename(lab.work / "claude")
    assert "not found" in said(lab.run("launch", deployment="amber", PATH=f".::{lab.bin}"), 1)


@posix_only
@pytest.mark.parametrize(
    "name, send, code", [("SIGINT", "killpg", 5), ("SIGTERM", "kill", 128 + 15)]
)
def test_signals_belong_to_the_child(lab, name, send, code):
    lab.stand_in(
        "claude",
        "signal.signal(signal.SIGINT, lambda *_: sys.exit(5))\nprint(flush=True)\ntime.sleep(60)",
    )
    process = lab.start([*lab.command, "launch"], lab.env("amber"), stdout=subprocess.PIPE)
    process.stdout.readline()  # the child is ready
    send_signal = getattr(os, send)
    send_signal(process.pid, getattr(signal, name))
    assert process.wait(60) == code


def test_a_model_that_was_saved_in_the_picker_is_used_unless_one_is_asked_for(lab):
    lab.save_settings(Models={"main": "cedar", "other": "amber"})
    lab.stand_in("claude", "print(os.environ['ANTHROPIC_MODEL'])")
    (lab.work / ".claude").mkdir()
    (lab.work / ".claude" / "settings.json").write_text('{"model": "other"}')
    assert lab.run("launch").stdout.strip() == "other"
    assert lab.run("launch", "--model", "main").stdout.strip() == "main"


@posix_only  # Claude Code does not read that file on Windows
def test_the_mode_in_the_repositorys_root_stands_in_a_subfolder(lab):
    (lab.work / ".git").mkdir()
    (lab.work / ".claude").mkdir()
    (lab.work / ".claude" / "settings.local.json").write_text(
        '{"permissions": {"defaultMode": "plan"}}'
    )
    lab.work /= "src"
    lab.work.mkdir()
    lab.stand_in("claude", REPORT)
    _, _, settings = json.loads(lab.run("launch", deployment="cedar").stdout)
    assert "permissions" not in settings


@pytest.mark.parametrize("sonnet, is_manual", [("main", True), ("claude", False)])
def test_manual_mode_is_forced_only_if_no_claude_would_check_the_calls(lab, sonnet, is_manual):
    models = {"main": "cedar", "claude": {"Deployment": "amber", "Api": "anthropic"}}
    lab.save_settings(Models=models, Roles={"Default": "main", "Sonnet": sonnet})
    lab.stand_in("claude", REPORT)
    _, _, settings = json.loads(lab.run("launch").stdout)
    assert ("permissions" in settings) == is_manual


def test_on_another_tenants_model_no_role_stays_with_the_default(lab, foundry):
    models = {
        "main": {"Endpoint": "elsewhere.openai.azure.com", "Tenant": OTHER_TENANT},
        "amber": {"Endpoint": "sim.cognitiveservices.azure.com", "Tenant": TENANT},
    }
    config = lab.configured({"Models": models, "Roles": {"Default": "main", "Haiku": "main"}})
    lab.stand_in("claude", REPORT)
    done = lab.run(*config, "launch", "--model", "amber", **lab.azure())
    assert "takes the roles Default, Haiku" in said(done)
    variables = json.loads(done.stdout)[1]
    assert {variables[name] for name in variables if name.endswith("_MODEL")} == {"amber"}


def test_it_names_the_host_that_claudes_requests_go_to(lab):
    lab.stand_in("claude", "")
    env = lab.azure() | {"Foundry__Endpoint": "sim.cognitiveservices.azure.com"}
    first, second = (said(lab.run("launch", deployment="amber", **env)) for _ in range(2))
    assert "It answers on sim.services.ai.azure.com" in first
    assert "Using amber on sim.services.ai.azure.com" in second


def test_a_program_that_never_called_is_not_shown_the_cost_of_probes(lab):
    lab.stand_in("program", "")
    told = said(lab.run("exec", "program", deployment="amber"))
    assert "No request reached the gateway" in told
    assert "tokens in" not in told


def test_a_picked_model_is_put_back_at_once_and_kept_for_the_next_launch(lab):
    lab.save_settings(Models={"main": "cedar", "other": "amber"})
    path = lab.home / ".claude" / "settings.json"
    path.parent.mkdir()
    path.write_text('{"model": "opus"}')
    pick = f"""open({str(path)!r}, "w").write('{{"model": "other", "theme": "dark"}}')"""
    wait = f"while 'opus' not in open({str(path)!r}).read(): time.sleep(0.05)"
    lab.stand_in("claude", f"{pick}\n{wait}\n{pick}")
    said(lab.run("launch"))
    assert json.loads(path.read_text()) == {"model": "opus", "theme": "dark"}
    lab.stand_in("claude", "print(os.environ['ANTHROPIC_MODEL'])")
    assert lab.run("launch").stdout.strip() == "other"
