"""A clean home in which to run the built archive and real clients against the simulator."""

from __future__ import annotations

import contextlib
import http.server
import json
import os
import re
import shutil
import socket
import ssl
import subprocess
import sys
import threading
import time
from pathlib import Path

import psutil
import pytest
from foundry import FakeAz, Foundry, Tunnel
from wire import Answer, Gateway

ROOT = Path(__file__).parent.parent
# The interpreter that runs the product.
PYTHON = os.environ.get("AFCLAUDE_PYTHON", sys._base_executable)
CLIENTS = Path(os.environ.get("AFCLAUDE_CLIENTS", ROOT / ".tools" / "clients")) / "node_modules"
WINDOWS = os.name == "nt"
_DEPLOYMENTS = ("amber", "basalt", "cedar", "delta", "ember", "flint", "grove")
EVERY_MODEL = {"Models": {name: name for name in _DEPLOYMENTS}}
_CLIENT_PATTERNS = {
    "claude": "@anthropic-ai/claude-code-*/claude",
    "codex": "@openai/codex-*/vendor/*/bin/codex",
}
_ARCHIVE_IN_COMMAND = re.compile(r"[^\s`]*python\S* \S*afclaude\.pyz\S*")

posix_only = pytest.mark.skipif(WINDOWS, reason="needs POSIX signals, terminals or permissions")


def missing(what: str) -> None:
    """Skips the test for a missing program, or fails it in CI, which installs them all."""
    message = f"{what} is not installed; see docs/development.md"
    if os.environ.get("AFCLAUDE_REQUIRE_TOOLS"):
        pytest.fail(message)
    pytest.skip(message)


def program(name: str) -> str:
    """Returns the path of an outside program, or ends the test if it is missing."""
    search_path = os.pathsep.join([os.environ["PATH"], "/usr/sbin"])
    path = shutil.which(name, path=search_path)
    if path is None:
        missing(name)
    return path


def free_port() -> int:
    """Returns a loopback port on which nothing listens just now."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_for(condition, seconds: float = 60) -> None:
    """Waits until `condition()` is true, and fails the test if that takes too long."""
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.01)


def listening(port: int) -> bool:
    """Returns whether a loopback port accepts connections."""
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def said(done: subprocess.CompletedProcess, code: int = 0) -> str:
    """Checks a command's exit code, and returns its output with wrapped lines joined.

    The commands in it start with `afclaude`, as they would for somebody who has installed that.
    """
    text = done.stdout + done.stderr
    assert done.returncode == code, text
    assert "Traceback" not in text, text
    return _ARCHIVE_IN_COMMAND.sub("afclaude", " ".join(text.split()))


def serving(authority, *hosts: str) -> ssl.SSLContext:
    """Returns a server's TLS context, with a certificate for the hosts from the authority."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert(*hosts).configure_cert(context)
    return context


def _kill_with_children(process: subprocess.Popen) -> None:
    if process.poll() is None:
        with contextlib.suppress(psutil.Error):
            for child in psutil.Process(process.pid).children(recursive=True):
                child.kill()
    with process:  # closes its pipes and waits for it
        process.kill()


class Stranger(http.server.ThreadingHTTPServer):
    """Another program on loopback, or a proxy. It keeps what it is sent, and refuses it."""

    def __init__(self, port: int):
        super().__init__(("127.0.0.1", port), _Overhearing)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.heard = ""
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()


class _Overhearing(http.server.BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.heard += f"{self.requestline}\n{self.headers}{body.decode(errors='replace')}"
        self.send_error(400)

    def do_GET(self) -> None:
        self.do_POST()

    def log_message(self, *_: object) -> None:
        pass


class Lab:
    """A temporary home, a simulator and a fake az, and the processes that a test starts there."""

    def __init__(self, folder: Path, archive: Path, tls: ssl.SSLContext, authority: Path):
        self.folder = folder
        self.archive = archive
        self.authority = authority
        self.tls = tls
        self.command = [PYTHON, "-S", str(archive)]  # -S: the standard library and nothing else
        self.with_extras = [sys.executable, str(archive)]
        self.home = folder / "home"
        self.work = folder / "work"
        self.bin = folder / "bin"
        self.data = self.home / "afclaude"
        self.work.mkdir()
        self.home.mkdir()
        self.processes: list[subprocess.Popen] = []
        self.servers: list = []
        self.service_port = 0  # until `save_settings` chooses one
        self.foundry = self.another_foundry()
        subscriptions = list(self.foundry.inventory.subscriptions.values())
        self.az = FakeAz(self.bin, subscriptions=subscriptions)

    def env(self, deployment: str | None = None, **extra: str | None) -> dict[str, str]:
        """Returns the variables for a process. An extra that is None removes its variable.

        They are built from nothing, so that no setting of the caller's reaches the product or a
        client.
        """
        env = {
            "HOME": str(self.home),
            "PATH": os.pathsep.join([str(self.bin), "/usr/bin", "/bin"]),
            "LANG": "C.UTF-8",
            "SSL_CERT_FILE": str(self.authority),
            "AFClaude__Home": str(self.data),
            "CLAUDE_CODE_MAX_RETRIES": "1",
        }
        if WINDOWS:
            libraries = Path(PYTHON).parent / "Library" / "bin"
            env |= {
                "SYSTEMROOT": os.environ["SYSTEMROOT"],
                "COMSPEC": os.environ["COMSPEC"],
                "PYTHONUTF8": "1",
                "USERPROFILE": str(self.home),
                "APPDATA": str(self.home),
                "TEMP": str(self.home),
                "PATH": os.pathsep.join([str(self.bin), str(libraries)]),
            }
        if deployment:
            env |= {"Foundry__Endpoint": self.foundry.url, "Foundry__Deployment": deployment}
        env |= extra
        return {name: value for name, value in env.items() if value is not None}

    def azure(self) -> dict[str, str]:
        """Returns variables under which Azure's real host names lead to the simulator."""
        self.az.set(subscriptions=list(self.foundry.inventory.subscriptions.values()))
        return {"HTTPS_PROXY": f"http://127.0.0.1:{self.tunnel().port}"}

    def run(
        self, *args: str, deployment: str | None = None, **env: str | None
    ) -> subprocess.CompletedProcess:
        """Runs afclaude with these arguments, to its end."""
        return self.run_any([*self.command, *args], self.env(deployment, **env))

    def run_any(
        self, command: list, env: dict[str, str], feed: str = ""
    ) -> subprocess.CompletedProcess:
        """Runs any command to its end, with `feed` as its input."""
        return subprocess.run(
            command,
            env=env,
            cwd=self.work,
            input=feed,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=240,
        )

    def start(self, command: list, env: dict[str, str], **options: object) -> subprocess.Popen:
        """Starts a command in the background. `close` ends it."""
        with (self.folder / "stderr").open("ab") as log:
            options = {"stdin": subprocess.DEVNULL, "stderr": log} | options
            process = subprocess.Popen(
                command, env=env, cwd=self.work, start_new_session=True, **options
            )
        self.processes.append(process)
        return process

    def listen(
        self, command: list, env: dict[str, str], port: int, **options: object
    ) -> subprocess.Popen:
        """Starts a server, and waits until it listens on the port."""
        process = self.start(command, env, **options)
        wait_for(lambda: listening(port) or process.poll() is not None)
        assert process.poll() is None, self.log
        return process

    def serve(
        self, deployment: str | None = None, config: dict | None = None, **env: str | None
    ) -> Gateway:
        """Starts `afclaude --http`, and returns a client for it."""
        port = free_port()
        command = [*self.command, *self.configured(config), "--http", "--port", str(port)]
        process = self.listen(command, self.env(deployment, **env), port)
        return Gateway(port, deployment or "any", process)

    @property
    def log(self) -> str:
        """What the background processes wrote to stderr, with wrapped lines joined."""
        text = (self.folder / "stderr").read_text(errors="replace")
        return " ".join(text.split())

    def configured(self, config: dict | None) -> list[str]:
        """Writes a config file, and returns the arguments that name it."""
        if config is None:
            return []
        path = self.folder / "config.json"
        path.write_text(json.dumps(config))
        return ["--config", str(path)]

    def save_settings(self, deployment: str = "cedar", **more: object) -> None:
        """Writes the user's own settings file, with one model and a free port for the service."""
        self.service_port = self.service_port or free_port()
        settings = {
            "Endpoint": self.foundry.url,
            "Models": {"main": deployment},
            "AFClaude": {"Service": {"Port": self.service_port}},
        }
        self.data.mkdir(exist_ok=True)
        (self.data / "config.json").write_text(json.dumps(settings | more))

    def ask_service(self, prompt: str, token: str) -> Answer:
        """Sends a Messages request to the service."""
        service = Gateway(self.service_port, "main")
        return service.post(prompt, headers={"authorization": f"Bearer {token}"})

    def another_foundry(self, tls: ssl.SSLContext | None = None) -> Foundry:
        """Starts one more simulated resource."""
        foundry = Foundry(tls or self.tls)
        self.servers.append(foundry)
        return foundry

    def tunnel(self, credentials: str | None = None, scheme: str = "Basic") -> Tunnel:
        """Starts a proxy that leads to the simulator."""
        tunnel = Tunnel(self.foundry, credentials, scheme)
        self.servers.append(tunnel)
        return tunnel

    def real_client(self, name: str) -> Path:
        """Puts the real `claude` or `codex` on the PATH, or ends the test if it is missing."""
        found = sorted(CLIENTS.glob(_CLIENT_PATTERNS[name]))
        if not found:
            missing(name)
        link = self.bin / name
        link.symlink_to(found[0])
        return link

    def stand_in(self, name: str, code: str) -> None:
        """Puts a program on the lab's PATH that runs this Python code."""
        script = self.bin / f"{name}.py"
        imports = "import json, os, signal, sys, time, urllib.error, urllib.request"
        script.write_text(f"{imports}\n{code}\n")
        (self.bin / f"{name}.cmd").write_text(f'@"{PYTHON}" "{script}" %*\n')
        (self.bin / name).write_text(f'#!/bin/sh\nexec "{PYTHON}" "{script}" "$@"\n')
        (self.bin / name).chmod(0o755)

    def close(self) -> None:
        """Ends every process and server that the lab started."""
        for process in self.processes:
            _kill_with_children(process)
        has_strangers = any(isinstance(server, Stranger) for server in self.servers)
        if has_strangers or (self.service_port and listening(self.service_port)):
            self.run("service", "stop")
        for server in self.servers:
            server.shutdown()
            server.server_close()
