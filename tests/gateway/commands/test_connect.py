"""afclaude connect and disconnect, and doctor's check of a connection."""

import contextlib
import http.client
import json
import re
import shutil
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import tomllib
from foundry import Text, Turn
from lab import PYTHON, free_port, listening, posix_only, said

from afclaude_gateway.system import processes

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
        "ANTHROPIC_FOUNDRY_BASE_URL",
        "ANTHROPIC_FOUNDRY_AUTH_TOKEN",
        "ANTHROPIC_MODEL",
        "CLAUDE_CODE_API_KEY_HELPER_TTL_MS",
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

    said(lab.run("connect", "claude-code"))  # which brings Codex along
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


@pytest.mark.parametrize(
    "client, name, original",
    [
        ("claude-code", ".claude/settings.json", '{"theme": "dark", "env": {"MINE": "1"}}'),
        ("codex", ".codex/config.toml", 'theme = "dark"\n'),
    ],
)
@pytest.mark.parametrize("connects_again", [False, True])
def test_disconnect_knows_its_entries_when_its_record_is_gone(
    lab, client, name, original, connects_again
):
    lab.save_settings("amber")
    path = lab.home / name
    path.parent.mkdir()
    path.write_text(original)
    said(lab.run("connect", client))
    (lab.data / "service" / f"{client}.json").unlink()
    if connects_again:
        said(lab.run("connect", client))
    said(lab.run("disconnect", client))
    left = (tomllib if client == "codex" else json).loads(path.read_text())
    assert left["theme"] == "dark"
    assert set(left) <= {"theme", "env", "modelOverrides"}
    assert set(left.get("env", {})) <= {"MINE", "NO_PROXY", "no_proxy"}


@posix_only
def test_the_client_is_given_no_python_of_a_virtual_environment_that_afclaude_does_not_need(lab):
    environment = lab.work / ".venv"
    subprocess.run([PYTHON, "-m", "venv", "--without-pip", environment], check=True)
    inside = shutil.copy(lab.archive, environment)
    for archive, depends_on_it in [(lab.archive, False), (inside, True)]:
        command = [environment / "bin" / "python", archive, "connect", "claude-code"]
        told = said(lab.run_any(command, lab.env()))
        assert ("stops working" in told) == depends_on_it
        assert (".venv" in claude_file(lab).read_text()) == depends_on_it


def test_codex_opens_its_chats_under_exec_and_connected_whichever_began_them(lab, foundry):
    def codex(*words, through=()):
        done = lab.run_any([*through, "codex", "exec", "--skip-git-repo-check", *words], lab.env())
        return re.search(r"session id: (\S+)", said(done))[1]

    lab.real_client("codex")
    under_exec = (*lab.command, "exec")
    first = codex("first", through=under_exec)
    assert "earlier chats with 'openai'" in said(lab.run("connect", "codex"))
    codex("resume", first, "goes on")
    second = codex("-c", "model_provider=afclaude_service", "second")  # as version 0.1 stored it
    said(lab.run("service", "stop"))
    codex("resume", second, "beside the connection", through=under_exec)
    assert not listening(lab.service_port)
    assert "afclaude exec codex exec resume ID" in said(lab.run("connect", "codex"))
    assert "afclaude exec codex resume" in said(lab.run("disconnect", "codex"))
    assert codex("resume", "--last", "after it", through=under_exec) == second
    assert all(words in foundry.seen[-1].flat for words in ("second", "beside the", "after it"))
    said(lab.run("connect", "codex"))
    assert codex("resume", "--last", "connected again") == second


def test_exec_sends_no_chat_of_another_provider_anywhere(lab, foundry):
    lab.real_client("codex")
    other = lab.serve("ember")
    (lab.home / ".codex").mkdir()
    (lab.home / ".codex" / "config.toml").write_text(
        'model_provider = "other"\n[model_providers.other]\nname = "other"\n'
        f'base_url = "http://127.0.0.1:{other.port}/v1"\n'
    )
    codex = ["codex", "exec", "--skip-git-repo-check"]
    chat = re.search(r"session id: (\S+)", said(lab.run_any([*codex, "hi"], lab.env())))[1]
    assert "codex fork ID" in said(lab.run("exec", *codex, "resume", chat, "quince"), 1)
    assert foundry.accepted("quince") == []


def test_a_restart_is_asked_for_only_when_a_value_has_changed(lab):
    lab.save_settings(Models={"main": "cedar", "other": "ember"})
    said(lab.run("connect", "codex"))
    path = lab.home / ".codex" / "config.toml"
    path.write_text(path.read_text() + "\n[tui]\nanimations = false\n")  # as Codex itself does
    assert "Restart" not in said(lab.run("config", "set", "Budget.DailyUsd", "5"))
    assert "Restart Codex" in said(lab.run("config", "set", "Roles.Default", "other"))


def test_a_user_of_auto_mode_is_told_of_the_judge_and_with_one_no_mode_is_forced(lab):
    claude_file(lab).write_text('{"permissions": {"defaultMode": "auto"}}')
    assert "config set Roles.Judge" in said(lab.run("connect", "claude-code"))
    said(lab.run("disconnect", "claude-code"))
    claude_file(lab).write_text("{}")
    said(lab.run("connect", "claude-code"))
    assert "defaultMode" in claude_file(lab).read_text()
    said(lab.run("config", "set", "Roles.Judge", "main"))
    assert "defaultMode" not in claude_file(lab).read_text()


def test_nor_is_one_forced_where_a_session_may_start_on_claude(lab):
    claude = {"Deployment": "amber", "Model": "claude-sonnet-5-6"}
    lab.save_settings(Models={"main": "cedar", "claude": claude}, Roles={"Default": "main"})
    said(lab.run("connect", "claude-code"))
    assert "defaultMode" not in claude_file(lab).read_text()


@pytest.mark.parametrize(
    "python, start",
    [
        (r"C:\Program Files\Python\python.exe", 'C:/"Program Files/Python/python.exe"'),
        (r"C:\py.exe", "C:/py.exe"),
    ],
)
def test_the_status_line_starts_with_no_quote_on_windows(monkeypatch, python, start):
    monkeypatch.setattr(processes, "WINDOWS", True)
    assert processes.line_for_any_shell([python, "status"]) == f"{start} status"


@pytest.mark.parametrize(
    "text, reason",
    [('{"theme": "dark",}', "trailing comma"), ('{"cleanupPeriodDays": "30"}', "claude doctor")],
)
def test_a_file_that_claude_code_ignores_is_not_connected(lab, text, reason):
    lab.real_client("claude")
    claude_file(lab).write_text(text)
    assert reason in said(lab.run("connect", "claude-code"), 1)
    assert claude_file(lab).read_text() == text
    assert not listening(lab.service_port)


def test_doctor_finds_the_later_edits_that_undo_a_connection(lab):
    lab.real_client("claude")
    path = claude_file(lab)
    path.write_text('{"cleanupPeriodDays": 30}', "utf-16")
    assert "could be asked" not in said(lab.run("connect", "claude-code"))
    said(lab.run("connect", "codex"))
    path.write_text(path.read_text("utf-16").replace(": 30", ': "30"'), "utf-16")
    with (lab.home / ".codex" / ".env").open("a") as file:
        file.write("NO_PROXY=mine\n")
    told = said(lab.run("doctor"), 1)
    assert "does not heed" in told
    assert "lacks 127.0.0.1" in told


def test_a_policy_that_only_claude_code_knows_of_is_named(lab):
    status = {"apiProvider": "foundry", "apiKeySource": "apiKeyHelper", "allowedProviders": []}
    lab.stand_in("claude", f"print(json.dumps({status}))")
    assert "allowedProviders" in said(lab.run("connect", "claude-code"), 1)


def test_a_chat_that_began_with_openai_is_stopped_and_told_how_to_go_on(lab, foundry):
    said(lab.run("connect", "codex"))
    config = tomllib.loads((lab.home / ".codex" / "config.toml").read_text())
    address = urlsplit(config["openai_base_url"])
    foundry.seen.clear()
    headers = {"authorization": "Bearer theirs", "thread-id": "a-chat", "content-encoding": "zstd"}
    answers = []
    for method, body in (("GET", None), ("POST", b"quince")):
        with contextlib.closing(http.client.HTTPConnection(address.netloc)) as connection:
            connection.request(method, f"{address.path}/responses", body, headers)
            response = connection.getresponse()
            answers.append((response.status, b"codex fork a-chat" in response.read()))
    assert answers == [(426, False), (400, True)]
    assert foundry.seen == []
