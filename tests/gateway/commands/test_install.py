"""afclaude mcp install and uninstall."""

import json
import subprocess
import sys
import tempfile

import pytest
from lab import posix_only, said

from afclaude_gateway.config import loader
from afclaude_gateway.system import files, temporary

CALL = {
    "jsonrpc": "2.0",
    "id": 1,
    "method": "tools/call",
    "params": {"name": "ask_foundry", "arguments": {"prompt": "hi"}},
}


def reply_to(process, message):
    process.stdin.write(json.dumps(message).encode() + b"\n")
    process.stdin.flush()
    return json.loads(process.stdout.readline())


def started(lab, env, command=None):
    return lab.start(command or lab.command, env, stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def desktop_file(lab):
    folder = {"darwin": "Library/Application Support", "win32": "."}.get(sys.platform, ".config")
    (lab.home / folder / "Claude").mkdir(parents=True)
    return lab.home / folder / "Claude" / "claude_desktop_config.json"


def test_install_keeps_the_rest_of_the_file_and_its_entry_works_with_a_short_path(lab):
    path = desktop_file(lab)
    theirs = {"theme": "é", "mcpServers": {"other": {"command": "x"}}}
    path.write_text(json.dumps(theirs), encoding="utf-8-sig")
    for _ in range(2):
        said(lab.run("mcp", "install", "claude-desktop", deployment="cedar"))
    document = json.loads(path.read_bytes())
    entry = document["mcpServers"].pop("afclaude")
    assert document == theirs

    path_without_az = lab.env()["PATH"].replace(str(lab.bin), "")
    env = lab.env(PATH=path_without_az) | entry["env"]
    process = started(lab, env, [entry["command"], *entry["args"]])
    answer = reply_to(process, CALL)["result"]
    assert answer["content"][0]["text"] == "OK"
    assert answer["structuredContent"]["model"] == "gpt-5.6-sol"


def test_install_saves_no_key_and_uninstall_removes_only_its_own_entry(lab):
    path = lab.home / ".claude.json"
    theirs = {"theme": "dark", "mcpServers": {"other": {"command": "x"}}}
    path.write_text(json.dumps(theirs))
    key = "0123456789abcdef-key"
    keyed = {"Foundry__Auth": "key", "Foundry__ApiKey": key}
    assert "not saved" in said(lab.run("mcp", "install", "claude-code", deployment="d", **keyed))
    assert "afclaude" in json.loads(path.read_bytes())["mcpServers"]
    assert key not in path.read_text()
    assert "Removed" in said(lab.run("mcp", "uninstall", "claude-code"))
    assert "not registered" in said(lab.run("mcp", "uninstall", "claude-code"))
    assert json.loads(path.read_bytes()) == theirs


def test_install_saves_the_variables_and_no_projects_file_and_keeps_what_the_user_added(lab):
    path = desktop_file(lab)
    earlier_env = {"HTTPS_PROXY": "mine", "Foundry__Deployment": "old"}
    path.write_text(json.dumps({"mcpServers": {"afclaude": {"env": earlier_env}}}))
    config = lab.work / "afclaude.config.json"
    config.write_text('{"Endpoint": "sim.openai.azure.com", "Deployment": "found"}')
    shell = {"AFClaude__TraceDir": "", "AFClaude__Mcp__Root": '"src"'}
    said(lab.run("mcp", "install", "claude-desktop", deployment="cedar", **shell))

    entry = json.loads(path.read_bytes())["mcpServers"]["afclaude"]
    assert entry["env"]["HTTPS_PROXY"] == "mine"
    assert entry["env"]["AFClaude__Mcp__Root"] == str(lab.work / "src")
    assert "AFClaude__TraceDir" not in entry["env"]
    assert "--config" not in entry["args"]
    assert list(loader.load(None, entry["env"], folders=[]).models) == ["cedar"]


@pytest.mark.parametrize("broken", ['{"mcpServers": {', '{"mcpServers": []}'])
def test_install_leaves_a_broken_file_untouched(lab, broken):
    (lab.home / ".claude.json").write_text(broken)
    assert "left as it is" in said(lab.run("mcp", "install", "claude-code", deployment="cedar"), 1)
    assert (lab.home / ".claude.json").read_text() == broken


@posix_only  # a link stands in for Windows's redirection
def test_a_file_that_the_store_would_hide_is_not_called_registered(lab):
    hidden = lab.home / "PythonSoftwareFoundation.Python.3.13_x"
    hidden.mkdir()
    (lab.home / "shown").symlink_to(hidden)
    done = lab.run("mcp", "install", "claude-code", CLAUDE_CONFIG_DIR=str(lab.home / "shown"))
    assert "does not see it" in said(done, 1)


@posix_only
def test_the_folders_that_others_are_given_are_real_ones(tmp_path, monkeypatch):
    (tmp_path / "real").mkdir()
    (tmp_path / "shown").symlink_to(tmp_path / "real")
    monkeypatch.setattr(files, "application_data", lambda _: tmp_path / "shown")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "shown"))
    with temporary.folder() as folder:
        assert folder.parent.name == files.default_home_folder().parent.name == "real"
