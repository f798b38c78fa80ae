"""How each gateway is configured and started, in a temporary home."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import trustme
from foundry import FakeAz
from foundry.az import make_token, subscription
from foundry.model import SUBSCRIPTION, TENANT
from lab import PYTHON, ROOT

PEERS = Path(os.environ.get("AFCLAUDE_PEERS", ROOT / ".tools"))
MODELS = {"anthropic": "claude-sonnet-4-6", "responses": "gpt-5.3-codex", "chat": "gpt-4.1"}
TOKEN = make_token("https://ai.azure.com", TENANT, 86400)  # for the peers, which cannot run az
Command = tuple[list, dict[str, str]]  # the arguments, and the variables to add


class Setup(NamedTuple):
    """What one gateway is to serve."""

    home: Path
    route: str
    port: int
    quotas: dict[str, int | None]  # tokens a minute, by the URL of each deployment

    @property
    def model(self) -> str:
        return MODELS[self.route]

    @property
    def url(self) -> str:
        return next(iter(self.quotas))


@contextlib.contextmanager
def temporary_home() -> Iterator[Path]:
    """Yields a folder with the archive, a fake az, `authority.pem` and `server.pem`."""
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder)
        authority = trustme.CA()
        authority.cert_pem.write_to_path(str(home / "authority.pem"))
        certificate = authority.issue_cert("localhost")
        certificate.private_key_and_cert_chain_pem.write_to_path(str(home / "server.pem"))
        FakeAz(home / "bin", subscriptions=[subscription(SUBSCRIPTION, TENANT)])
        build = [PYTHON, ROOT / "zipapp" / "build.py", home / "afclaude.pyz"]
        subprocess.run(build, check=True, stdout=subprocess.DEVNULL)
        yield home


@contextlib.contextmanager
def running(name: str, setup: Setup) -> Iterator[subprocess.Popen]:
    """Starts a gateway with an environment built from nothing, and kills it afterwards."""
    arguments, variables = COMMANDS[name](setup)
    home = setup.home
    environment = {
        "HOME": str(home),
        "TMPDIR": str(home),
        "PATH": f"{home}/bin:/usr/bin:/bin",
        "SSL_CERT_FILE": str(home / "authority.pem"),
        "NODE_EXTRA_CA_CERTS": str(home / "authority.pem"),
    }
    silent = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.DEVNULL)
    process = subprocess.Popen(
        arguments, env=environment | variables, cwd=home, start_new_session=True, **silent
    )
    try:
        yield process
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _write_json(path: Path, value: object) -> Path:
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(value))
    return path


def _afclaude(setup: Setup) -> Command:
    targets = []
    for url, quota in setup.quotas.items():
        target = {"Endpoint": url, "Model": setup.model, "Api": setup.route}
        if quota:
            target["TokensPerMinute"] = quota
        targets.append(target)
    settings = {"Routing": "balanced", "KeepCache": True, "Models": {setup.model: targets}}
    config = _write_json(setup.home / f"afclaude-{setup.port}.json", settings)
    program = [PYTHON, "-S", setup.home / "afclaude.pyz"]
    variables = {
        "AFClaude__Home": str(setup.home / f"afclaude-{setup.port}"),
        "AFClaude__Budget__DailyUsd": "1000000",  # so that its cost is measured too
    }
    return [*program, "--config", config, "--http", "--port", str(setup.port)], variables


def _floor(setup: Setup) -> Command:
    upstream_port = setup.url.rpartition(":")[2]
    return [PYTHON, "-S", ROOT / "benchmarks" / "floor.py", str(setup.port), upstream_port], {}


def _litellm(setup: Setup) -> Command:
    prefixes = {"anthropic": "azure_ai/", "responses": "azure/responses/", "chat": "azure/"}
    deployments = []
    for url, quota in setup.quotas.items():
        parameters = {
            "model": prefixes[setup.route] + setup.model,
            "api_base": f"{url}/anthropic" if setup.route == "anthropic" else url,
            "azure_ad_token": TOKEN,
            "api_version": "2025-04-01-preview",
        }
        if quota:
            parameters["tpm"] = quota
        deployments.append({"model_name": setup.model, "litellm_params": parameters})
    settings = {"model_list": deployments, "litellm_settings": {"drop_params": True}}
    if len(deployments) > 1:  # its own way to keep a conversation near its cache
        settings["router_settings"] = {"optional_pre_call_checks": ["prompt_caching"]}
    config = _write_json(setup.home / f"litellm-{setup.port}.yaml", settings)
    variables = {
        "LITELLM_LOCAL_MODEL_COST_MAP": "true",
        "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "true",
        "LITELLM_DANGEROUSLY_PERMIT_WEAK_OR_UNSET_MASTER_KEY": "true",
    }
    address = ["--host", "127.0.0.1", "--port", str(setup.port)]
    return [PEERS / "litellm/bin/litellm", "--config", config, *address], variables


_SWITCHYARD_ROUTES = """\
schema_version = 1
[llm_clients.foundry]
format = "{dialect}"
base_url = "{url}"
api_key_env = "KEY"
[targets.deployment]
id = "{model}"
llm_client = "foundry"
[routes.only]
id = "{model}"
type = "passthrough"
target = "deployment"
"""


def _switchyard(setup: Setup) -> Command:
    dialect, path = {
        "anthropic": ("anthropic_messages", "anthropic"),
        "responses": ("openai_responses", "openai/v1"),
        "chat": ("openai_chat", "openai/v1"),
    }[setup.route]
    routes = _SWITCHYARD_ROUTES.format(
        dialect=dialect, url=f"{setup.url}/{path}", model=setup.model
    )
    (setup.home / "routes.toml").write_text(routes)
    program = (
        "import signal, switchyard_rust.server as native; "
        f"server = native.Server('routes.toml', {setup.port}); signal.pause()"
    )
    return [PEERS / "switchyard/bin/python", "-c", program], {"KEY": TOKEN, "RUST_LOG": "error"}


def _claude_code_router(setup: Setup) -> Command:
    path, transformers = {
        "anthropic": ("anthropic/v1/messages", ["Anthropic"]),
        "responses": ("openai/v1/responses", ["openai-responses"]),
        "chat": ("openai/v1/chat/completions", []),
    }[setup.route]
    provider = {
        "name": "foundry",
        "api_base_url": f"{setup.url}/{path}",
        "api_key": TOKEN,
        "models": [setup.model],
        "transformer": {"use": transformers},
    }
    settings = {
        "LOG": False,
        "PORT": setup.port,
        "Providers": [provider],
        "Router": {"default": f"foundry,{setup.model}"},
    }
    _write_json(setup.home / ".claude-code-router" / "config.json", settings)
    program = PEERS / "ccr/node_modules/@musistudio/claude-code-router/dist/cli.js"
    return ["node", program, "start"], {}


COMMANDS = {
    "afclaude": _afclaude,
    "floor": _floor,
    "switchyard": _switchyard,
    "ccr": _claude_code_router,
    "litellm": _litellm,
}
