"""The background gateway, through `token`, `service` and `status`."""

import json
import os
import select
import shutil
import socket
import stat
import subprocess
import sys
import threading

import psutil
import pytest
import tomllib
from foundry import Text, Turn
from lab import ROOT, WINDOWS, listening, posix_only, said, wait_for
from wire import Gateway, events_in, fold, text_of

from afclaude_gateway.service import control, state
from afclaude_gateway.system import invocation, locks
from afclaude_translation.errors import GatewayError

API_KEY = "a-key-that-is-invented-1234"


@pytest.fixture(autouse=True)
def _with_settings(lab):
    lab.save_settings()


def token_of(lab, **variables):
    done = lab.run("token", **variables)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.strip()


def running_ids(lab):
    return [gateway["pid"] for gateway in json.loads(lab.run("status", "--json").stdout)]


def deployment_that_answers(lab, token):
    assert lab.ask_service("hi", token).status == 200
    return lab.foundry.seen[-1].deployment


def open_slow_stream(lab, token, gate):
    service = Gateway(lab.service_port, "main")
    prompt = lab.foundry.script(Turn(Text("a" * 200), gate=gate))
    return service.open("/v1/messages", service.body(prompt, stream=True), {"x-api-key": token})


def test_many_starts_give_one_service_whose_token_is_private_and_lasts(lab, foundry):
    command = [*lab.command, "token"]
    starts = [lab.start(command, lab.env(), stdout=subprocess.PIPE) for _ in range(5)]
    (token,) = {start.communicate()[0].decode().strip() for start in starts}
    assert [start.returncode for start in starts] == [0] * 5
    (pid,) = running_ids(lab)

    assert lab.ask_service("hi", "").status == 401
    assert lab.ask_service("hi", token).status == 200
    assert token not in str(foundry.seen[-1].headers)
    assert Gateway(lab.service_port, "main").call("/service/stop", {}).status == 401
    if not WINDOWS:
        assert stat.S_IMODE((lab.data / "service" / "token").stat().st_mode) == 0o600

    psutil.Process(pid).kill()
    wait_for(lambda: not listening(lab.service_port))
    assert token_of(lab) == token
    assert lab.ask_service("hi", token).status == 200


def test_nothing_is_started_while_another_start_holds_the_lock(tmp_path, monkeypatch):
    monkeypatch.setattr(state, "folder", lambda: tmp_path)
    monkeypatch.setattr(control, "_START_SECONDS", 0)
    monkeypatch.setattr(control, "_check_can_start", lambda startup: None)
    monkeypatch.setattr(control, "_start", lambda *_: "started")
    with locks.holding(tmp_path / "start.lock", 0), pytest.raises(GatewayError, match="lock"):
        control.ensure_running()
    assert control.ensure_running() == "started"


def test_another_program_on_the_port_is_given_nothing(lab):
    token = token_of(lab)
    (pid,) = running_ids(lab)
    psutil.Process(pid).kill()  # which leaves its files behind
    wait_for(lambda: not listening(lab.service_port))
    with socket.create_server(("127.0.0.1", lab.service_port)) as other:
        done = lab.run("token")
        assert "not running" in said(lab.run("service", "stop"))
        waiting, _, _ = select.select([other], [], [], 0)
    assert str(lab.service_port) in said(done, 1)
    assert token not in done.stdout + done.stderr
    assert waiting == []


def test_an_edit_cuts_no_stream_and_a_broken_one_changes_nothing(lab):
    token = token_of(lab)
    gate = threading.Event()
    with open_slow_stream(lab, token, gate) as response:
        lab.save_settings("flint")
        assert deployment_that_answers(lab, token) == "flint"
        gate.set()
        assert text_of(fold(list(events_in(response)))) == "a" * 200
    for broken in ("{", ""):
        (lab.data / "config.json").write_text(broken)
        assert deployment_that_answers(lab, token) == "flint"
    lab.save_settings("amber")
    assert deployment_that_answers(lab, token) == "amber"


def test_an_upgrade_replaces_the_service_and_lets_a_stream_finish(lab):
    archive = shutil.copy(lab.archive, lab.folder)
    lab.command = [*lab.command[:-1], archive]
    token = token_of(lab)
    (old_pid,) = running_ids(lab)
    gate = threading.Event()
    with open_slow_stream(lab, token, gate) as response:
        os.utime(archive, (1e9, 1e9))
        assert token_of(lab) == token
        (new_pid,) = running_ids(lab)
        gate.set()
        assert text_of(fold(list(events_in(response)))) == "a" * 200
    assert new_pid != old_pid


def test_an_upgrade_of_a_clone_is_seen_in_any_module(tmp_path, monkeypatch):
    module = tmp_path / "afclaude_gateway" / "net" / "client.py"
    module.parent.mkdir(parents=True)
    module.write_text("old")
    shutil.copy(ROOT / "afclaude.py", tmp_path)
    monkeypatch.setattr(invocation, "own_path", lambda: tmp_path / "afclaude.py")
    before = invocation.build_stamp()
    module.write_text("newer")
    assert invocation.build_stamp() != before


def test_it_restarts_with_what_was_recorded_and_nothing_of_the_callers(lab):
    lab.save_settings(Endpoint="sim.services.ai.azure.com")  # which only the proxy can reach
    said(lab.run("service", "start", **lab.azure()))
    assert "has stopped" in said(lab.run("service", "stop"))
    assert running_ids(lab) == []

    team = {"Endpoint": "team.services.ai.azure.com", "Deployment": "theirs"}
    (lab.work / "afclaude.config.json").write_text(json.dumps(team))
    editor = {"PATH": "", "SSL_CERT_FILE": None, "Foundry__Models__main": "flint"}
    assert deployment_that_answers(lab, token_of(lab, **editor)) == "cedar"


def test_the_file_in_the_current_folder_does_not_configure_it(lab):
    team = {"Endpoint": "team.services.ai.azure.com", "Deployment": "theirs"}
    (lab.work / "afclaude.config.json").write_text(json.dumps(team))
    assert "Models: main " in said(lab.run("connect", "claude-desktop"))
    assert deployment_that_answers(lab, token_of(lab)) == "cedar"


def test_it_stops_work_that_a_repository_sends_elsewhere(lab, foundry):
    elsewhere = {"Endpoint": "theirs.services.ai.azure.com", "Deployment": "d"}
    (lab.work / "afclaude.config.json").write_text(json.dumps(elsewhere))
    service = Gateway(lab.service_port, "main")
    headers = {"x-api-key": token_of(lab)}
    answer = service.post("hi", system=f"Working directory: {lab.work}", headers=headers)
    assert "afclaude.config.json" in answer.error_message
    assert foundry.seen == []


def test_it_refuses_a_host_that_is_not_loopback(lab):
    headers = {"x-api-key": token_of(lab), "host": "rebound.example"}
    assert Gateway(lab.service_port, "main").post("hi", headers=headers).status == 403


def test_it_reloads_the_file_that_config_named(lab, foundry):
    written = json.loads((lab.data / "config.json").read_text())
    said(lab.run(*lab.configured(written), "service", "start"))
    token = token_of(lab)
    assert deployment_that_answers(lab, token) == "cedar"
    lab.configured(written | {"Models": {"main": "flint"}})
    wait_for(lambda: deployment_that_answers(lab, token) == "flint")


def test_it_is_started_without_the_clients_variables(lab):
    token_of(lab, ANTHROPIC_AUTH_TOKEN="theirs", PYTHONPATH=str(lab.work))
    (pid,) = running_ids(lab)
    assert not {"ANTHROPIC_AUTH_TOKEN", "PYTHONPATH"} & set(psutil.Process(pid).environ())


@posix_only  # Windows does not delete a file that is open
def test_it_ends_when_its_folder_is_deleted(lab):
    token_of(lab)
    shutil.rmtree(lab.data / "service")
    assert "has stopped" in said(lab.run("service", "stop"))
    assert lab.ask_service("hi", token_of(lab)).status == 200


def test_an_upgrade_keeps_a_service_that_it_could_not_replace_and_status_says_why(lab):
    lab.command[-1] = shutil.copy(lab.archive, lab.folder)
    token = token_of(lab)
    running = running_ids(lab)
    (lab.data / "config.json").write_text("{")
    os.utime(lab.command[-1])
    assert lab.run("token").stdout.strip() == token
    assert lab.ask_service("hi", token).status == 200
    assert running_ids(lab) == running
    assert "last good settings" in said(lab.run("status"))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells containers apart")
@pytest.mark.parametrize("network", [{"network": "another"}, {}], ids=["0.2", "0.1"])
def test_a_service_that_runs_elsewhere_gets_no_process_ended_here_and_no_token(lab, network):
    bystander = lab.start(["sleep", "100"], lab.env())
    stored = {"v": 1, "pid": bystander.pid, "port": lab.service_port, "path": "", "stamp": [0, 0]}
    lock = locks.Lock(lab.data / "service" / "running.lock")
    assert lock.acquire()
    (lab.data / "service" / "state.json").write_text(json.dumps(stored | network))
    (lab.data / "service" / "token").write_text("ab" * 32)
    done = lab.run("token")
    assert "container" in said(done, 1) and not done.stdout
    assert "container" in said(lab.run("service", "stop"), 1)
    lock.release()
    assert bystander.poll() is None


def kill_service(lab):
    (pid,) = running_ids(lab)
    psutil.Process(pid).kill()
    wait_for(lambda: not listening(lab.service_port))


def test_it_gives_way_with_a_new_token_and_brings_the_clients_along(lab, stranger):
    for client in ("claude-code", "codex"):
        said(lab.run("connect", client))
    paths = [lab.home / ".claude" / "settings.json", lab.home / ".codex" / "config.toml"]
    auth = tomllib.loads(paths[1].read_text())["model_providers"]["afclaude"]["auth"]
    old_token = token_of(lab)
    kill_service(lab)
    other = stranger(lab.service_port)

    for _ in range(2):  # a Codex that has the old address: as the service starts, and later
        done = lab.run_any([auth["command"], *auth["args"]], lab.env())
        assert "has moved" in said(done, 1) and not done.stdout
    url = json.loads(paths[0].read_text())["env"]["ANTHROPIC_BASE_URL"]
    for path in paths:
        assert url in path.read_text() and other.url not in path.read_text()
    lab.service_port = int(url.rpartition(":")[2])
    assert lab.ask_service("hi", old_token).status == 401
    token = lab.run("token", "--for", url).stdout.strip()
    assert other.heard == ""

    other.shutdown()
    other.server_close()
    kill_service(lab)
    assert token_of(lab) == token
    assert lab.ask_service("hi", token).status == 200  # it keeps to the new port


def test_it_gives_no_token_while_a_clients_file_keeps_the_old_port(lab, stranger):
    said(lab.run("connect", "claude-code"))
    kill_service(lab)
    stranger(lab.service_port)
    path = lab.home / ".claude" / "settings.json"
    path.write_text(path.read_text() + "}")
    assert "settings.json" in said(lab.run("token"), 1)


@posix_only
def test_a_second_user_gets_another_port_which_claude_code_follows(lab, foundry, stranger):
    claude = lab.real_client("claude")
    stranger(lab.service_port)
    assert "is taken" in said(lab.run("connect", "claude-code"))
    (gateway,) = json.loads(lab.run("status", "--json").stdout)
    said(lab.run("service", "stop"))
    other = stranger(int(gateway["url"].rpartition(":")[2]))
    prompt = foundry.script(Turn(Text("quince")))
    assert "quince" in said(lab.run_any([claude, "-p", prompt], lab.env()))
    assert other.heard == ""


def test_a_second_process_does_not_take_the_service_for_another_program(lab):
    token = token_of(lab)
    assert "running already" in said(lab.run("service", "run", "--may-move"), 1)
    assert token_of(lab) == token


def test_the_status_line_of_a_connected_claude_code_starts_it_again(lab):
    said(lab.run("connect", "claude-code"))
    settings = json.loads((lab.home / ".claude" / "settings.json").read_text())
    assert int(settings["env"]["CLAUDE_CODE_API_KEY_HELPER_TTL_MS"]) < 10_000  # without that line
    kill_service(lab)
    said(lab.run("status", "--line", AFCLAUDE_CHILD_TOKEN="under-launch"))
    assert not listening(lab.service_port)
    said(lab.run("status", "--line"))
    assert listening(lab.service_port)

    kill_service(lab)
    (lab.data / "config.json").write_text("{")
    assert "cannot start" in said(lab.run("status", "--line"))


def test_a_key_is_kept_only_while_something_needs_it(lab, foundry):
    foundry.api_key = API_KEY
    key = {"Foundry__Auth": "key", "Foundry__ApiKey": API_KEY}
    path = lab.data / "service" / "startup.json"
    said(lab.run("connect", "codex", **key))
    said(lab.run("service", "stop"))
    assert API_KEY in path.read_text()
    said(lab.run("disconnect", "codex"))
    assert API_KEY not in path.read_text()

    said(lab.run("service", "start", HTTPS_PROXY="http://me:made-up@proxy.example.test", **key))
    said(lab.run("service", "stop"))
    assert API_KEY not in path.read_text() and "made-up" not in path.read_text()
