"""afclaude connect and disconnect, and doctor's check of a connection."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
import tomllib
from foundry import Text, Turn
from lab import free_port, listening, posix_only, said

REPORT = "print(json.dumps([dict(os.environ), json.load(open(sys.argv[2]))]))"


@pytest.fixture(autouse=True)
def _with_settings(lab):
    lab.save_settings()


def claude_file(lab):
    (lab.home / ".claude").mkdir(exist_ok=True)
    return lab.home / ".claude" / "settings.json"


def output_in_an_editor(lab, command):
    """Runs a client's token command with none of the shell's variables."""
    env = lab.env(PATH="", SSL_CERT_FILE=None, AFClaude__Home=None)
    is_one_line = isinstance(command, str)
    return subprocess.check_output(command, shell=is_one_line, env=env, text=True).strip()


def test_claude_code_gets_what_launch_gives_it_and_launch_edits_nothing(lab):
    path = claude_file(lab)
    original = '{"env": {"ANTHROPIC_API_KEY": "secret-of-mine"}, "statusLine": {"type": "mine"}}'
    path.write_text(original)
    told = said(lab.run("connect", "claude-code"))
    assert "Replaced env.ANTHROPIC_API_KEY" in told
    assert "secret-of-mine" not in told
    text = path.read_text()
    connected = json.loads(text)
    assert connected["statusLine"] == {"type": "mine"}
    assert connected["env"]["ANTHROPIC_BASE_URL"] == f"http://127.0.0.1:{lab.service_port}"

    said(lab.run("service", "stop"))
    token = output_in_an_editor(lab, connected["apiKeyHelper"])
    assert lab.ask_service("hi", token).status == 200
    assert token not in text

    lab.stand_in("claude", REPORT)
    _, launched = json.loads(lab.run("launch").stdout)
    assert launched["modelPicker"] == connected["modelPicker"]
    assert launched["apiKeyHelper"] == ""
    given = launched["env"]
    different = {name for name in given if given[name] != connected["env"].get(name)}
    assert different == {
        "ANTHROPIC_BASE_URL",
        "ANTHROPIC_AUTH_TOKEN",
        "CLAUDE_CODE_DISABLE_AGENT_VIEW",
    }
    assert path.read_text() == text

    said(lab.run("disconnect", "claude-code"))
    assert path.read_text() == original
    assert "not connected" in said(lab.run("disconnect", "claude-code"))


@posix_only
@pytest.mark.parametrize(
    "client, program, arguments",
    [("claude-code", "claude", ["-p"]), ("codex", "codex", ["exec", "--skip-git-repo-check"])],
)
def test_a_real_client_starts_the_service_and_its_project_is_recorded(
    lab, foundry, client, program, arguments
):
    command = [lab.real_client(program), *arguments, foundry.script(Turn(Text("quince")))]
    said(lab.run("connect", client))
    said(lab.run("service", "stop"))
    (lab.work / "billing" / ".git").mkdir(parents=True)
    lab.work = lab.work / "billing" / "src"
    lab.work.mkdir()
    assert "quince" in said(lab.run_any(command, lab.env()))
    rows = json.loads(lab.run("usage", "--by", "project", "--json").stdout)
    assert "billing" in [row["project"] for row in rows]


def test_the_service_keeps_to_the_port_that_a_client_has(lab):
    said(lab.run("connect", "codex"))
    config = tomllib.loads((lab.home / ".codex" / "config.toml").read_text())
    provider = config["model_providers"][config["model_provider"]]
    old_port = lab.service_port
    assert provider["base_url"] == f"http://127.0.0.1:{old_port}/v1"

    said(lab.run("service", "stop"))
    lab.service_port = free_port()
    lab.save_settings()
    output_in_an_editor(lab, [provider["auth"]["command"], *provider["auth"]["args"]])
    assert listening(old_port)
    assert "afclaude disconnect codex" in said(lab.run("connect", "claude-code"), 1)

    said(lab.run("connect", "codex"))
    assert listening(lab.service_port)
    assert not listening(old_port)
    assert str(lab.service_port) in (lab.home / ".codex" / "config.toml").read_text()


def test_nothing_is_edited_or_started_for_a_broken_file_or_a_missing_deployment(lab):
    claude_file(lab).write_text("{")
    assert "left as it is" in said(lab.run("connect", "claude-code"), 1)
    lab.save_settings("absent")
    assert "no deployment 'absent'" in said(lab.run("connect", "codex"), 1)
    assert claude_file(lab).read_text() == "{"
    assert not (lab.home / ".codex").exists()
    assert not listening(lab.service_port)


def test_desktop_is_only_told_its_values(lab):
    told = said(lab.run("connect", "claude-desktop"))
    token = told.partition("API key: ")[2].split()[0]
    assert f"Base URL: http://127.0.0.1:{lab.service_port} " in told
    assert lab.ask_service("hi", token).status == 200
    assert list(lab.home.iterdir()) == [lab.data]


def test_doctor_finds_what_breaks_a_connection(lab):
    def failures():
        checks = json.loads(lab.run("doctor", "--json").stdout)
        return " ".join(check["detail"] for check in checks if not check["ok"])

    usual_command = lab.command
    archive = Path(shutil.copy(lab.archive, lab.folder))
    lab.command = [*usual_command[:-1], str(archive)]
    said(lab.run("connect", "claude-code"))
    assert failures() == ""

    path = claude_file(lab)
    path.write_text(json.dumps(json.loads(path.read_text()) | {"apiKeyHelper": "other"}))
    (lab.work / ".claude").mkdir()
    (lab.work / ".claude" / "settings.json").write_text('{"env": {"ANTHROPIC_BASE_URL": "x"}}')
    found = failures()
    assert "apiKeyHelper has been changed" in found
    assert "beats the connection" in found

    archive.unlink()
    lab.command = usual_command
    assert "moved or deleted" in failures()
