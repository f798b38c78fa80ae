"""A clean home in which to run the built archive and real clients against the simulator."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import socket
import ssl
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from foundry import FakeAz, Foundry, Tunnel
from wire import Gateway

ROOT = Path(__file__).parent.parent
PYTHON = os.environ.get(
    "AFCLAUDE_PYTHON", sys._base_executable
)  # the interpreter that runs the product
CLIENTS = Path(os.environ.get("AFCLAUDE_CLIENTS", ROOT / ".tools" / "clients")) / "node_modules"
WINDOWS = os.name == "nt"
EVERY_MODEL = {
    "Models": {
        name: name for name in ("amber", "basalt", "cedar", "delta", "ember", "flint", "grove")
    }
}

posix_only = pytest.mark.skipif(WINDOWS, reason="needs POSIX signals, terminals or permissions")


def missing(what: str) -> None:
    """CI installs every outside program, so there a missing one is a failure."""
    (pytest.fail if os.environ.get("AFCLAUDE_REQUIRE_TOOLS") else pytest.skip)(
        f"{what} is not installed; see docs/development.md"
    )


def program(name: str) -> str:
    return shutil.which(name, path=os.pathsep.join([os.environ["PATH"], "/usr/sbin"])) or missing(
        name
    )


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_for(condition, seconds: float = 60) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.01)


def listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def said(done: subprocess.CompletedProcess, code: int = 0) -> str:
    """What a command told the user, with its wrapped lines joined."""
    text = done.stdout + done.stderr
    assert done.returncode == code and "Traceback" not in text, text
    return " ".join(text.split())


def serving(authority, *hosts: str) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert(*hosts).configure_cert(context)
    return context


class Lab:
    def __init__(self, folder: Path, archive: Path, tls: ssl.SSLContext, authority: Path):
        self.folder, self.archive, self.authority, self.tls = folder, archive, authority, tls
        self.command = [PYTHON, "-S", str(archive)]  # -S: the standard library and nothing else
        self.home, self.work, self.bin = folder / "home", folder / "work", folder / "bin"
        self.data = self.home / "afclaude"
        self.work.mkdir()
        self.home.mkdir()
        self.processes: list[subprocess.Popen] = []
        self.servers: list = []
        self.with_extras = [sys.executable, str(archive)]
        self.foundry = self.another_foundry()
        self.az = FakeAz(
            self.bin, subscriptions=list(self.foundry.inventory.subscriptions.values())
        )

    def env(self, deployment: str | None = None, **extra: str | None) -> dict[str, str]:
        """Built from nothing, so that no variable or setting of the caller's reaches the product or a client."""
        env = {
            "HOME": str(self.home),
            "PATH": os.pathsep.join([str(self.bin), "/usr/bin", "/bin"]),
            "LANG": "C.UTF-8",
        }
        env |= {"SSL_CERT_FILE": str(self.authority), "AFClaude__Home": str(self.data)}
        env |= {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1", "CLAUDE_CODE_MAX_RETRIES": "1"}
        if WINDOWS:
            env |= {name: os.environ[name] for name in ("SYSTEMROOT", "COMSPEC")} | {
                "PYTHONUTF8": "1"
            }
            env |= dict.fromkeys(("USERPROFILE", "APPDATA", "TEMP"), str(self.home))
            env["PATH"] = os.pathsep.join(
                [str(self.bin), str(Path(PYTHON).parent / "Library" / "bin")]
            )
        if deployment:
            env |= {"Foundry__Endpoint": self.foundry.url, "Foundry__Deployment": deployment}
        return {name: value for name, value in (env | extra).items() if value is not None}

    def azure(self) -> dict[str, str]:
        """Variables under which Azure's real host names lead to the simulator."""
        self.az.set(subscriptions=list(self.foundry.inventory.subscriptions.values()))
        return {"HTTPS_PROXY": f"http://127.0.0.1:{self.tunnel().port}"}

    def run(
        self, *args: str, deployment: str | None = None, **env: str | None
    ) -> subprocess.CompletedProcess:
        return self.run_any([*self.command, *args], self.env(deployment, **env))

    def run_any(
        self, command: list, env: dict[str, str], feed: str = ""
    ) -> subprocess.CompletedProcess:
        options = {"capture_output": True, "encoding": "utf-8", "errors": "replace", "timeout": 240}
        return subprocess.run(command, env=env, cwd=self.work, input=feed, **options)

    def start(self, command: list, env: dict[str, str], **options: object) -> subprocess.Popen:
        with (self.folder / "stderr").open("ab") as log:
            options = {"stdin": subprocess.DEVNULL, "stderr": log} | options
            self.processes.append(
                subprocess.Popen(command, env=env, cwd=self.work, start_new_session=True, **options)
            )
        return self.processes[-1]

    def listen(
        self, command: list, env: dict[str, str], port: int, **options: object
    ) -> subprocess.Popen:
        process = self.start(command, env, **options)
        wait_for(lambda: listening(port) or process.poll() is not None)
        assert process.poll() is None, self.log
        return process

    def serve(
        self, deployment: str | None = None, config: dict | None = None, **env: str | None
    ) -> Gateway:
        port = free_port()
        command = [*self.command, *self.configured(config), "--http", "--port", str(port)]
        return Gateway(
            port, deployment or "any", self.listen(command, self.env(deployment, **env), port)
        )

    @property
    def log(self) -> str:
        return " ".join((self.folder / "stderr").read_text(errors="replace").split())

    def configured(self, config: dict | None) -> list[str]:
        if config is None:
            return []
        (self.folder / "config.json").write_text(json.dumps(config))
        return ["--config", str(self.folder / "config.json")]

    def another_foundry(self, tls: ssl.SSLContext | None = None) -> Foundry:
        self.servers.append(Foundry(tls or self.tls))
        return self.servers[-1]

    def tunnel(self, credentials: str | None = None, scheme: str = "Basic") -> Tunnel:
        self.servers.append(Tunnel(self.foundry, credentials, scheme))
        return self.servers[-1]

    def real_client(self, name: str) -> Path:
        pattern = {
            "claude": "@anthropic-ai/claude-code-*/claude",
            "codex": "@openai/codex-*/vendor/*/bin/codex",
        }[name]
        (self.bin / name).symlink_to(min(CLIENTS.glob(pattern), default=None) or missing(name))
        return self.bin / name

    def stand_in(self, name: str, code: str) -> None:
        script = self.bin / f"{name}.py"
        script.write_text(
            f"import json, os, signal, sys, time, urllib.error, urllib.request\n{code}\n"
        )
        (self.bin / f"{name}.cmd").write_text(f'@"{PYTHON}" "{script}" %*\n')
        (self.bin / name).write_text(f'#!/bin/sh\nexec "{PYTHON}" "{script}" "$@"\n')
        (self.bin / name).chmod(0o755)

    def close(self) -> None:
        for process in self.processes:
            with contextlib.suppress(psutil.Error):
                for each in (
                    psutil.Process(process.pid).children(recursive=True)
                    if process.poll() is None
                    else ()
                ):
                    each.kill()
            with process:
                process.kill()
        for server in self.servers:
            server.shutdown()
            server.server_close()
