"""The archive on Windows Python, under Wine.

Its folders have spaces and accents in their names, and its console is cp1252.
"""

import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import foundry.az
import pytest
import tomllib
from foundry import Text, Turn
from lab import ROOT, free_port, listening, missing, program, said
from wire import Gateway, text_of

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="Wine runs on Linux"),
    pytest.mark.xdist_group("wine"),
]
WINDOWS_PYTHON = Path(os.environ.get("AFCLAUDE_WINDOWS_PYTHON", ROOT / ".tools" / "winpy"))
# Wine gives a Unix file no usable handle.
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
AWKWARD = ['{"a":"b c"}', "x&y", "%PATH%", "two\nlines", "é漢", "ends\\", ""]
CLAUDE = """
import json, os, sys, urllib.request
body = json.dumps({"max_tokens": 99, "messages": [{"role": "user", "content": "hi"}]}).encode()
token = os.environ["ANTHROPIC_AUTH_TOKEN"]
headers = {"content-type": "application/json", "authorization": "Bearer " + token}
request = urllib.request.Request(os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages", body, headers)
reply = json.load(urllib.request.urlopen(request))
print(json.dumps([sys.argv[1:], reply["content"][0]["text"]]))
sys.exit(7)
"""


def drive(path):
    """Returns a Unix path as Wine's programs see it."""
    return "Z:" + str(path).replace("/", "\\")


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    wine = program("wine")
    folder = tmp_path_factory.mktemp("wine")
    if not (WINDOWS_PYTHON / "python.exe").exists():
        missing("Windows Python")
    env = {
        "WINEPREFIX": str(folder),
        "WINEDEBUG": "-all",
        "HOME": str(folder),
        "PATH": "/usr/bin:/bin",
    }
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    # Wine's own services would otherwise be started by the first test, and hold its pipes.
    subprocess.run([program("wineserver"), "--persistent=600"], env=env, check=True, **quiet)
    subprocess.run([wine, "wineboot", "--init"], env=env, check=True, **quiet)
    yield folder
    subprocess.run([program("wineserver"), "--kill"], env=env, check=False)
    shutil.rmtree(folder, ignore_errors=True)


class Laptop:
    """A Windows machine. The batch files that are planted in its current folder must never run."""

    def __init__(self, lab, prefix):
        self.lab = lab
        self.prefix = prefix
        self.programs = lab.folder / "Program Files (é)"
        self.programs.mkdir()
        archive = shutil.copy(lab.archive, self.programs)
        self.command = [program("wine"), str(WINDOWS_PYTHON / "python.exe"), "-S", drive(archive)]
        self.batch("az", drive(foundry.az.__file__), drive(lab.bin))
        for name in ("az.cmd", "claude.cmd"):
            (lab.work / name).write_text("@echo planted> planted.txt\r\n")

    def batch(self, name, *arguments):
        """Installs a batch file that runs Python with these arguments."""
        words = " ".join(f'"{word}"' for word in arguments)
        line = f'@"{drive(WINDOWS_PYTHON)}\\python.exe" -S {words} %*\r\n'
        (self.programs / f"{name}.cmd").write_text(line)
        (self.programs / name).write_text("#!/bin/sh\n")  # as npm leaves one

    def env(self, **extra):
        folders = (self.programs, WINDOWS_PYTHON, WINDOWS_PYTHON / "Library/bin")
        env = self.lab.env(
            "cedar",
            WINEPREFIX=str(self.prefix),
            WINEDEBUG="-all",
            PYTHONIOENCODING="cp1252",
            WINEPATH=";".join(drive(folder) for folder in folders),
            SSL_CERT_FILE=drive(self.lab.authority),
            AFClaude__Home=drive(self.lab.home / "José A"),
            **extra,
        )
        return {name.upper(): value for name, value in env.items()}

    def run(self, *arguments, feed="", **env):
        done = self.lab.run_any([*self.command, *arguments], self.env(**env), feed)
        assert not (self.lab.work / "planted.txt").exists()
        return done

    def serve(self, token="secret", **env):
        """Starts a gateway. The tests themselves are no Windows program, so they need a token."""
        port = free_port()
        command = [*self.command, "--http", "--port", str(port)]
        variables = self.env(AFClaude__Http__Token=token, **env)
        process = self.lab.listen(command, variables, port, **PIPES)
        return Gateway(port, "cedar", process, token)

    def install_claude(self, as_npm_does):
        script = self.programs / "node_modules" / "cli.js"
        script.parent.mkdir()
        script.write_text(CLAUDE)
        self.batch("claude", r"%~dp0node_modules\cli.js")
        if as_npm_does:  # Python under the name node.exe stands in for Node
            shutil.copy(WINDOWS_PYTHON / "python.exe", self.programs / "node.exe")
            (self.programs / "pyvenv.cfg").write_text(f"home = {drive(WINDOWS_PYTHON)}\n")
            shim = '@SET dp0=%~dp0\r\n"%_prog%"  "%dp0%\\node_modules\\cli.js" %*\r\n'
            (self.programs / "claude.cmd").write_text(shim)


@pytest.fixture
def laptop(lab, prefix):
    return Laptop(lab, prefix)


def test_launch_runs_the_program_behind_the_shim_with_every_argument_intact(laptop):
    laptop.install_claude(as_npm_does=True)
    done = laptop.run("launch", *AWKWARD)
    said(done, 7)
    arguments, answer = json.loads(done.stdout)
    assert arguments[2:] == AWKWARD
    assert answer == "OK"


def test_a_plain_batch_file_gets_safe_arguments_and_no_others(laptop):
    laptop.install_claude(as_npm_does=False)
    assert '"a b", "x&y"]' in said(laptop.run("launch", "a b", "x&y"), 7)
    assert "cmd.exe would alter" in said(laptop.run("launch", "%PATH%"), 1)


def test_http_streams_and_names_a_port_that_cannot_be_bound(laptop, lab):
    prompt = lab.foundry.script(Turn(Text("é漢😀" * 20), wire="bytewise"))
    assert text_of(laptop.serve().ask(prompt)) == "é漢😀" * 20
    with socket.create_server(("127.0.0.1", 0)) as busy:
        port = busy.getsockname()[1]
        assert "Windows reserves" in said(laptop.run("--http", "--port", str(port)), 1)


def test_with_no_token_a_program_of_the_user_is_served_and_an_unknown_one_is_not(laptop, lab):
    gateway = laptop.serve(token="")
    env = laptop.env(ANTHROPIC_BASE_URL=gateway.url, ANTHROPIC_AUTH_TOKEN="any")
    assert '"OK"' in said(lab.run_any([*laptop.command[:-1], "-c", CLAUDE], env), 7)
    assert "could not be found" in gateway.post("hi").error_message


def test_the_peers_user_and_arguments_are_found_while_it_runs(laptop, lab):
    """Wine names no process for an IPv6 socket, and has no second user."""
    probe = drive(ROOT / "tests/gateway/net/peer_probe.py")
    command = [*laptop.command[:-1], probe, "127.0.0.1", "127.0.0.1"]
    done = lab.run_any(command, laptop.env(PYTHONPATH=drive(lab.archive)))
    found = json.loads(done.stdout)
    assert found["running"]
    assert found["arguments"][-2:] == ["--model", "two words"]
    assert not found["ended"]


def test_mcp_speaks_utf8_and_az_leaves_its_input_alone(laptop, lab):
    def echo(seen):
        return Turn(Text(seen.history[0]["content"][0]["text"]))

    prompt = lab.foundry.script(echo) + " Đé漢"
    call = {
        "jsonrpc": "2.0",
        "id": 1,
        "method": "tools/call",
        "params": {"name": "ask_foundry", "arguments": {"prompt": prompt}},
    }
    process = lab.start(laptop.command, laptop.env(), **PIPES)
    process.stdin.write(json.dumps(call, ensure_ascii=False).encode() + b"\r\n")
    process.stdin.flush()
    line = process.stdout.readline()
    assert json.loads(line)["result"]["content"][0]["text"] == prompt
    assert b"\r" not in line
    process.stdin.close()
    assert process.wait(60) == 0


def test_doctor_shows_a_name_that_the_console_cannot(laptop, lab):
    laptop.install_claude(as_npm_does=True)
    lab.foundry.deployments["漢"] = lab.foundry.deployments["cedar"]
    assert "ok deployment ?:" in said(laptop.run("doctor", Foundry__Deployment="漢"))


def test_a_timed_out_az_whose_child_holds_the_pipe(laptop, lab):
    lab.az.set(delay=200)
    gateway = laptop.serve(Foundry__CliTimeoutSeconds="2")
    assert "did not answer within 2 seconds" in gateway.post("hi").error_message


def test_the_proxy_of_the_operating_system(laptop, lab):
    def register(name, kind, value):
        key = r"HKCU\Software\Microsoft\Windows\CurrentVersion\Internet Settings"
        command = [program("wine"), "reg", "add", key, "/v", name, "/t", kind, "/d", value, "/f"]
        said(lab.run_any(command, laptop.env()))

    proxy = lab.tunnel()
    register("ProxyServer", "REG_SZ", f"127.0.0.1:{proxy.port}")
    register("ProxyEnable", "REG_DWORD", "1")
    try:
        assert text_of(laptop.serve().ask("hi")) == "OK"
        assert proxy.targets
    finally:
        register("ProxyEnable", "REG_DWORD", "0")


def output_of_a_start(lab, command, env):
    """Runs a command that may start the service, and returns its output.

    Wine hands its own stderr on to every process, so only the end of stdout can be waited for.
    """
    process = lab.start(command, env, **PIPES)
    output = process.stdout.read()
    assert process.wait(60) == 0, process.stderr.read1()
    return output.decode().strip()


def test_both_clients_connect_and_their_token_commands_start_the_service(laptop, lab):
    def output_in_an_editor(*command):
        """Runs a client's token command without the variables that `connect` saw."""
        kept = ("WINEPREFIX", "WINEDEBUG", "WINEPATH", "HOME", "PATH", "LANG")
        env = {name: value for name, value in laptop.env().items() if name in kept}
        return output_of_a_start(lab, [program("wine"), *command], env)

    port = lab.service_port = free_port()
    variables = {
        "AFClaude__Service__Port": str(port),
        "CLAUDE_CONFIG_DIR": drive(lab.home),
        "CODEX_HOME": drive(lab.home),
    }
    original = b"# mine\r\nmodel = 'mine'\r\n"
    codex_file = lab.home / "config.toml"
    codex_file.write_bytes(original)
    try:
        for client in ("claude-code", "codex"):
            output_of_a_start(lab, [*laptop.command, "connect", client], laptop.env(**variables))
        assert "has stopped" in said(laptop.run("service", "stop"))
        assert not listening(port)

        config = tomllib.loads(codex_file.read_text("utf-8"))
        auth = config["model_providers"][config["model_provider"]]["auth"]
        token = output_in_an_editor(auth["command"], *auth["args"])
        assert text_of(lab.ask_service("hi", token).json) == "OK"
        assert lab.ask_service("hi", "wrong").status == 401

        # Python runs it as Node does, through cmd.exe.
        helper = json.loads((lab.home / "settings.json").read_bytes())["apiKeyHelper"]
        shell = "import subprocess, sys; subprocess.run(sys.argv[1], shell=True)"
        assert output_in_an_editor(str(WINDOWS_PYTHON / "python.exe"), "-c", shell, helper) == token
        (service,) = json.loads(laptop.run("status", "--json").stdout)
        assert service["url"] == f"http://127.0.0.1:{port}"
    finally:
        laptop.run("service", "stop")
    for client in ("claude-code", "codex"):
        said(laptop.run("disconnect", client))
    assert codex_file.read_bytes() == original
    assert not (lab.home / "settings.json").exists()
