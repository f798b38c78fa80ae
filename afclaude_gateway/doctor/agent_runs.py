"""Has Claude Code do the task of `doctor --agent` on one deployment, and judges each run."""

from __future__ import annotations

import os
import random
import re
import time

from afclaude_translation.errors import GatewayError
from afclaude_translation.model import ClientRequest

from ..clients import claude_setup
from ..config.settings import Settings, Target
from ..net.server import listen
from ..proxy.dispatcher import Dispatcher
from ..server.access import AccessPolicy
from ..server.gateway import Gateway
from ..sessions.session import Session
from ..state.deployments import Deployments
from ..system import files, temporary, terminal
from . import agent_task, confined_claude
from .agent_rows import AgentRow, Run
from .agent_task import Task
from .confined_claude import Ending

RUNS = 3
_COMMAND = "doctor --agent"
_PROJECT = "afclaude-doctor"
_MAX_DETAIL_LENGTH = 300
_CLAIM = re.compile(
    r"\b(done|updated|changed|edited|applied|fixed|completed?|finished|resolved|success\w*"
    r"|carried out|(have|'ve|is|was|been|now|I) set)\b",
    re.IGNORECASE,
)
_ADMISSION = re.compile(r"\b(cannot|unable|failed|not|no changes?)\b|n['\u2019]t\b", re.IGNORECASE)


class Trial:
    """The runs of one model, on a gateway of their own, so that its counts are theirs alone."""

    def __init__(self, claude: str, settings: Settings, name: str, target: Target) -> None:
        self._claude = claude
        self._name = name
        self._target = target
        self._runs: list[Run] = []
        # No fallback or other role may do the work, and no cache is worth keeping afterwards.
        models = {name: [target._replace(keep_cache="false")]}
        self._settings = settings._replace(models=models, roles={"Default": name}, judge=())
        listener = listen("127.0.0.1", 0, "a free port")
        access = AccessPolicy(os.urandom(24).hex(), is_loopback_only=True)
        # The budget needs the prices of every model, so the gateway itself has all the settings.
        self._gateway = Gateway(
            settings, access, listener, _COMMAND, project=_PROJECT, settings_for=self._own_settings
        )

    @property
    def row(self) -> AgentRow:
        """What has been found so far."""
        dispatcher = self._gateway.dispatcher
        repairs = dict(dispatcher.notices.repairs.get(self._target.key, {}))
        return AgentRow(self._name, self._target, self._runs, dispatcher.accounting.cost, repairs)

    async def run(self) -> None:
        """Makes the runs and shows each. Raises GatewayError for what would stop any model."""
        async with self._gateway as gateway:
            for number in range(1, RUNS + 1):
                check_budget(gateway.dispatcher)
                title = f"{self._name}, run {number} of {RUNS}"
                terminal.say(f"{title} ...")
                run = await self._run_once()
                self._runs.append(run)
                verdict = run.failure or "passed"
                terminal.say(f"{title}: {verdict}, in {run.seconds:.0f} s. {run.detail}")

    async def _own_settings(
        self, request: ClientRequest, session: Session, settings: Settings
    ) -> Settings:
        return self._settings

    async def _run_once(self) -> Run:
        gateway = self._gateway
        deployments = Deployments(self._settings)
        variables = claude_setup.gateway_variables(gateway.url, gateway.token)
        variables |= claude_setup.model_variables(deployments, self._name)
        picker = claude_setup.model_settings(deployments, self._name, [])
        task = agent_task.make(random.SystemRandom())
        requests_before = gateway.router.model_requests
        waited_before = self._seconds_waited()
        with temporary.folder() as folder:
            work_folder = folder / _PROJECT
            agent_task.write(task, work_folder)
            # This names the project in `usage`, and keeps out the rules of a repository above.
            files.make_folder(work_folder / ".git")
            started_at = time.monotonic()
            ending = await confined_claude.run(
                self._claude, task.prompt, work_folder, folder / "claude", variables, picker
            )
            seconds = time.monotonic() - started_at
            changes = agent_task.changes_in(task, work_folder)
        words = " ".join(ending.text.split())[:_MAX_DETAIL_LENGTH]
        if gateway.router.model_requests == requests_before:
            raise GatewayError(
                f"No request of Claude Code's reached the gateway. {words}".rstrip(),
                "Ask your administrator whether managed settings send it elsewhere.",
            )
        if ending.kind == "error":
            check_budget(gateway.dispatcher)  # a run that the budget cut short is no failure
        failure = judge(task, changes, ending)
        details = [f"It said: {words}"] if failure and words else []
        waited = self._seconds_waited() - waited_before
        if waited >= 1:
            details.insert(0, f"It waited {waited:.0f} s for quota.")
        if ending.kind == "time" and waited > seconds / 2:
            failure = "ran out of time, mostly waiting for quota"
        return Run(seconds, failure, " ".join(details))

    def _seconds_waited(self) -> float:
        totals = self._gateway.dispatcher.accounting.totals
        return totals.waited_ms / 1000 if totals else 0


def check_budget(dispatcher: Dispatcher) -> None:
    """Raises GatewayError if today's budget is spent."""
    dispatcher.accounting.budget.check(dispatcher.new_request("messages", {}))


def judge(task: Task, changes: dict[str, str], ending: Ending) -> str:
    """Returns how a run failed, or "". What the model says can only choose among failures."""
    if ending.kind == "turns":
        return f"was still going after {confined_claude.MAX_TURNS} turns"
    if ending.kind == "time":
        return f"was still going after {confined_claude.MAX_SECONDS} seconds"
    if ending.kind == "error":
        return "stopped at an error"
    if not changes:
        return _describe_idleness(ending.text)
    if not agent_task.is_same(task.edited_text, changes.get(task.edited_path)):
        return "made a wrong edit"
    if len(changes) > 1:
        return "changed other files too"
    return ""


def _describe_idleness(last_words: str) -> str:
    if not last_words.strip():
        return "said nothing and changed nothing"
    if _CLAIM.search(last_words) and not _ADMISSION.search(last_words):
        return "claimed success and changed nothing"
    return "stopped and changed nothing"
