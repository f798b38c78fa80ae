"""One user's machine, on which a client runs its sessions in one of three ways."""

from __future__ import annotations

import base64
import dataclasses
import json
from collections import Counter
from dataclasses import dataclass

from foundry import Deployment, Seen
from foundry.az import make_token
from foundry.inventory import Inventory
from foundry.model import TENANT, standard_deployments
from lab import Lab, said
from wire import PNG

from .clients import GPT, HAIKU, OLDER_GPT, OPUS, SONNET, Client
from .sessions import PICTURE, Session

ALONE, LAUNCHED, CONNECTED = "alone", "launched", "connected"
# Each deployment has its model's name, as the portal suggests and as a client alone expects.
_KINDS = {SONNET: "amber", OPUS: "amber", HAIKU: "basalt", GPT: "cedar", OLDER_GPT: "cedar"}


@dataclass
class Run:
    """What one session left behind."""

    requests: list[Seen]  # with those that were refused
    exit_code: int
    output: str


def _deployment_of(model: str) -> Deployment:
    """The quota is so large that afclaude need not pace a session that fills a window."""
    standard = standard_deployments()[_KINDS[model]]
    return dataclasses.replace(standard, model=model, tokens_per_minute=10**9)


def _deployment_name(session: Session) -> str:
    """A gateway remembers errors, so each has a deployment. Clients know it by its first words."""
    if session.kind == "error":
        return f"{session.model}-{session.name.replace(' ', '-')}"
    return session.model


class Machine:
    """A home with one client. A proxy leads to the simulator, and takes all other hosts too."""

    def __init__(self, lab: Lab, client: Client, way: str):
        self.lab = lab
        self.client = client
        self.way = way
        self.proxy = lab.tunnel()
        address = f"http://127.0.0.1:{self.proxy.port}"
        self.variables = {
            "HTTP_PROXY": address,
            "HTTPS_PROXY": address,
            "NO_PROXY": "127.0.0.1",
            "NODE_EXTRA_CA_CERTS": str(lab.authority),
        }
        self.sessions_by_host: Counter[str] = Counter()  # the first includes the setting up
        self.command = [lab.real_client(client.program)]
        (lab.work / PICTURE).write_bytes(base64.b64decode(PNG))

    def set_up(self, sessions: list[Session]) -> None:
        """Deploys the models, and does what a user does before the first session."""
        foundry = self.lab.foundry
        foundry.deployments = {model: _deployment_of(model) for model in _KINDS}
        foundry.inventory = Inventory(foundry.deployments)
        for session in sessions:
            foundry.deployments[_deployment_name(session)] = _deployment_of(session.model)

        if self.way == ALONE:
            token = make_token("https://ai.azure.com", TENANT, 3600)
            self.variables |= self.client.set_up_alone(self.lab, token)
            return
        self._set_up_afclaude(sessions)
        if self.way == LAUNCHED:
            self.command = [*self.lab.command, *self.client.launcher]
        else:
            said(self.lab.run("connect", self.client.name, **self.variables))

    def _set_up_afclaude(self, sessions: list[Session]) -> None:
        said(self.lab.run("setup", "--yes", **self.variables))
        settings = json.loads((self.lab.data / "config.json").read_text())
        # Nothing may depend on the default model, so it is one that no session uses.
        settings["Roles"]["Default"] = self.client.other_vendors_model
        # `setup` would have made these each other's fallbacks.
        for session in sessions:
            name = _deployment_name(session)
            (target,) = settings["Models"][session.model]
            settings["Models"][name] = [target | {"Deployment": name}]
        self.lab.save_settings(**settings)

    def run(self, session: Session) -> Run:
        """Runs a session to its end."""
        foundry = self.lab.foundry
        foundry.seen = []
        # Each client tells the model its folder, even after a compaction. A probe does not.
        folder = str(self.lab.work)
        foundry.scripts = {folder: session.steps}
        model = _deployment_name(session)
        has_mcp = session.kind == "work"
        arguments = self.client.arguments(model, "Do the task.", self.way == ALONE, has_mcp)
        done = self.lab.run_any([*self.command, *arguments], self.lab.env(**self.variables))
        self.sessions_by_host.update(set(self.proxy.targets))
        self.proxy.targets.clear()
        requests = [seen for seen in foundry.seen if folder.encode() in seen.raw]
        assert requests, f"{session.name}, {self.way}, sent nothing: {done.stdout}{done.stderr}"
        return Run(requests, done.returncode, done.stdout)
