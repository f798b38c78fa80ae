"""Messages, as each kind of user gets them."""

import json
import re
import sys

import pytest
from lab import posix_only, said, wait_for

from afclaude_gateway.system import invocation, terminal, wording


@pytest.fixture
def reader(monkeypatch):
    def become(*fields):
        monkeypatch.setattr(wording, "_reader", wording.Reader(*fields))

    return become


@pytest.mark.parametrize("program", ["afclaude", "py a.pyz"])
@pytest.mark.parametrize(
    "written, shown",
    [
        ("Run this:\n  afclaude setup", "Run this:\n  PROGRAM --config f setup"),
        ("Run `afclaude setup`.", "Run `PROGRAM --config f setup`."),
        ("No luck. Run: afclaude status", "No luck. Run: PROGRAM --config f status"),
        ("Name it:\n  afclaude --config g ...", "Name it:\n  PROGRAM --config g ..."),
        ("afclaude does not trust it.", "afclaude does not trust it."),
    ],
)
def test_a_command_starts_as_this_user_types_it(reader, program, written, shown):
    reader(program, "--config f")
    assert wording.fit(written) == shown.replace("PROGRAM", program)
    assert wording.fit(wording.fit(written)) == wording.fit(written)


@pytest.mark.parametrize(
    "written, shown",
    [
        ("Raise AFClaude__Budget__DailyUsd.", "Raise Budget.DailyUsd."),
        ("Check Foundry__Scope and Foundry__Api.", "Check Scope and Foundry__Api."),
        ("Check Foundry__Headers, Foundry__ApiKey.", "Check Foundry__Headers, ApiKey."),
        ("Set the variables Foundry__Endpoint and Foundry__Deployment.", None),
        ("Did you mean 'AFClaude__TraceDir'?", None),
    ],
)
def test_a_setting_is_named_as_config_does_unless_it_is_a_variable(
    reader, monkeypatch, written, shown
):
    monkeypatch.setenv("FOUNDRY__API", "chat")
    monkeypatch.setenv("Foundry__Headers__key", "a")
    assert wording.fit(written) == (shown or written)
    reader("afclaude", "", True)
    assert wording.fit(written) == written


def test_a_command_in_a_sentence_is_not_broken(reader):
    reader("python3 /a/long/way/to/afclaude.pyz")
    shown = terminal.wrap("word " * 10 + "and then run `afclaude setup --yes` again.")
    assert "`python3 /a/long/way/to/afclaude.pyz setup --yes`" in shown


def test_only_this_copy_is_called_by_its_name(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "argv", [str(tmp_path / "afclaude")])
    assert invocation.typed_command(str(tmp_path / "afclaude")) == ["afclaude"]
    for on_path in (None, str(tmp_path / "another" / "afclaude")):
        assert invocation.typed_command(on_path)[1] == str(invocation.own_path())


@posix_only
def test_the_command_that_a_client_is_given_can_be_pasted(lab):
    limit = {"AFClaude": {"Budget": {"DailyUsd": 0}}}
    gateway = lab.serve(config={"Endpoint": lab.foundry.url, "Deployment": "cedar"} | limit)
    message = gateway.post("hi").error_message
    assert "raise Budget.DailyUsd" in message
    (command,) = re.findall(r"^  (.+)", message, re.M)
    said(lab.run_any(["sh", "-c", command], lab.env()))
    assert gateway.post("hi").status == 200


def test_the_status_line_and_mcp_name_the_archive(lab):
    call = {"name": "ask_foundry", "arguments": {"prompt": "hi"}}
    request = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call})
    assert re.search(r"afclaude.pyz\S* setup", lab.run_any(lab.command, lab.env(), request).stdout)

    gateway = lab.serve("cedar", AFClaude__Budget__DailyUsd="0")
    gateway.post("hi", headers={"x-claude-code-session-id": "s1"})
    asked = [*lab.command, "status", "--line"], lab.env(CLAUDE_CODE_SESSION_ID="s1")
    wait_for(lambda: re.search(r"afclaude.pyz\S* config set", lab.run_any(*asked).stdout), 10)
