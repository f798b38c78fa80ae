"""ask_foundry, on any transport. A call can outlast the client's timeout and be collected later."""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

from afclaude_translation import limits
from afclaude_translation.errors import GatewayError
from afclaude_translation.jsonutil import JSON, MalformedJSONError, Output

from ..config import loader
from ..config.settings import Settings
from ..proxy.dispatcher import Dispatcher
from ..sessions.session import Sessions
from ..system import repository, wording
from . import answers
from .answers import Threads
from .definition import Question, describe_tool, parse_arguments, tool_result

ReportProgress = Callable[[float, str], Awaitable[None]]  # takes seconds so far, and a message

_DEFAULT_WAIT_SECONDS = 50  # Claude Desktop drops a call after a minute
_PROGRESS_SECONDS = 5
_STILL_WORKING = (
    "Still working. Call ask_foundry again with the same arguments to collect the answer; "
    "the request goes on and is billed once."
)


class _Job:
    """A question that is being answered, or whose answer has not been collected."""

    def __init__(self, task: asyncio.Task[Output]) -> None:
        self.task = task
        self.started_at = time.monotonic()
        self.waiters = 0
        self.expiry: asyncio.TimerHandle | None = None


class Tool:
    """The tool of one MCP server."""

    def __init__(self, config: str | None) -> None:
        self._config = config
        self._dispatcher: Dispatcher | None = None
        self._jobs: dict[Question, _Job] = {}
        self._threads = Threads()

    def close(self) -> None:
        """Closes the idle connections."""
        if self._dispatcher:
            self._dispatcher.client.close()

    def definition(self) -> Output:
        """Returns the tool's definition, which lists the models."""
        try:
            dispatcher = self._current_dispatcher()
        except GatewayError as error:
            return describe_tool(wording.fit(f"It is not set up yet: {error}"))
        settings = dispatcher.settings
        labels = []
        for name in settings.chat_models:
            model = dispatcher.deployments.model_of(settings.models[name][0])
            labels.append(name if model in ("", name) else f"{name} ({model})")
        default = settings.roles["Default"]
        return describe_tool(
            f"Models: {', '.join(labels)}. The default is {default} or, if that is of your own "
            "family, the best model of another in the same place."
        )

    async def call(
        self, arguments: JSON, client: str, report: ReportProgress, session: str = ""
    ) -> Output:
        """Returns the result of a call by the named client."""
        try:
            question = parse_arguments(arguments)._replace(session=session)
            await loader.load_for_use(self._load_settings)
            dispatcher = self._current_dispatcher()
            if question not in self._jobs:
                self._start_job(dispatcher, question, client)
        except MalformedJSONError as error:
            return tool_result(f"Bad arguments: {error}.", is_error=True)
        except GatewayError as error:
            return tool_result(str(error), is_error=True)
        wait_seconds = dispatcher.settings.app.mcp_wait_seconds
        if wait_seconds is None:
            wait_seconds = math.inf if client == "claude-code" else _DEFAULT_WAIT_SECONDS
        return await self._collect(question, wait_seconds, report)

    def _load_settings(self) -> Settings:
        """The files that it reads may be those of another project than the current one."""
        settings = loader.load(self._config)
        if root := settings.app.mcp_root:
            return loader.load(self._config, folders=[Path.cwd(), root])
        return settings

    def _current_dispatcher(self) -> Dispatcher:
        """Settings are read for each call, so that `afclaude setup` takes effect at once."""
        settings = self._load_settings()
        settings.check_usable()
        if self._dispatcher is None:
            project = repository.name_of(settings.app.mcp_root or Path.cwd())
            self._dispatcher = Dispatcher(settings, sessions=Sessions(project))
        self._dispatcher.replace_settings(settings)
        return self._dispatcher

    def _start_job(self, dispatcher: Dispatcher, question: Question, client: str) -> None:
        running = [job for job in self._jobs.values() if not job.task.done()]
        if len(running) >= limits.MCP_CALLS:
            message = f"{limits.MCP_CALLS} calls are running already."
            raise GatewayError(message, "Wait for one of them.")
        task = asyncio.ensure_future(answers.answer(dispatcher, self._threads, question, client))
        task.add_done_callback(lambda _: self._expire_later(question))
        self._jobs[question] = _Job(task)

    async def _collect(
        self, question: Question, wait_seconds: float, report: ReportProgress
    ) -> Output:
        job = self._jobs[question]
        deadline = time.monotonic() + wait_seconds
        progress_message = f"Waiting for {', '.join(question.models) or 'the model'}"
        job.waiters += 1
        try:
            while not job.task.done():
                seconds_left = deadline - time.monotonic()
                if seconds_left <= 0:
                    return tool_result(_STILL_WORKING)
                await asyncio.wait([job.task], timeout=min(seconds_left, _PROGRESS_SECONDS))
                if not job.task.done():
                    await report(round(time.monotonic() - job.started_at, 6), progress_message)
        except asyncio.CancelledError:
            if job.waiters == 1:
                job.task.cancel()
                self._forget(question, job)
            raise
        finally:
            job.waiters -= 1
        self._forget(question, job)
        return job.task.result()

    def _expire_later(self, question: Question) -> None:
        job = self._jobs.get(question)
        if job and job.task.done():
            loop = asyncio.get_running_loop()
            job.expiry = loop.call_later(limits.MCP_ANSWER_SECONDS, self._forget, question, job)

    def _forget(self, question: Question, job: _Job) -> None:
        if job.expiry:
            job.expiry.cancel()
        if self._jobs.get(question) is job:
            del self._jobs[question]
