"""ask_foundry, whatever the transport: its description, its arguments, and calls that outlast their caller's patience."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from afclaude_dialects import hub, limits
from afclaude_dialects.data import JSON, Malformed, need, present, section, string, strings
from afclaude_dialects.errors import Fault

from .. import questions, settings
from ..journal import internal_fault
from ..relay import Relay
from . import attachments
from .threads import Threads

NAME = "ask_foundry"
Progress = Callable[[float, str], Awaitable[None]]
_USUAL_WAIT_SECONDS = 50  # Claude Desktop drops a call after a minute
_PROGRESS_SECONDS = 5
_MAX_TOKENS = 32000
_STILL_WORKING = (
    "Still working. Call ask_foundry again with the same arguments to collect the answer; the request goes on and is billed once."
)
_CUT_OFF = {
    "max_tokens": "the output limit",
    "model_context_window_exceeded": "the context window",
    "refusal": "a content filter or a refusal",
}


class Question(NamedTuple):
    prompt: str
    models: tuple[str, ...]
    files: tuple[str, ...]
    thread: str
    effort: str
    system: str


class _Job:
    def __init__(self, task: asyncio.Task[JSON]) -> None:
        self.task, self.began, self.waiters = task, time.monotonic(), 0
        self.expiry: asyncio.TimerHandle | None = None


def _result(text: str, failed: bool = False) -> JSON:
    # Half a surrogate pair would make a strict client drop the whole message.
    return {"content": [hub.text(text.encode(errors="replace").decode())], "isError": failed}


def _question(arguments: JSON) -> Question:
    if unknown := arguments.keys() - set(Question._fields):
        raise Malformed(f"there is no argument '{min(unknown)}'; the arguments are {', '.join(Question._fields)}")
    models, files = (
        [arguments[key]] if isinstance(arguments.get(key), str) else strings(arguments, key) for key in ("models", "files")
    )
    words = [string(arguments, key) for key in ("thread", "effort", "system")]
    question = Question(need(arguments, "prompt", str), tuple(models), tuple(files), *words)
    if not question.prompt.strip():
        raise Malformed("'prompt' is empty")
    if question.effort not in ("", *hub.EFFORTS):
        raise Malformed(f"'effort' must be one of {', '.join(hub.EFFORTS)}")
    if len(files) > limits.MCP_FILES:
        raise Malformed(f"'files' may name {limits.MCP_FILES} files at most")
    return question


class Tool:
    def __init__(self, config: str | None) -> None:
        self._config = config
        self._relay: Relay | None = None
        self._jobs: dict[Question, _Job] = {}
        self._threads = Threads()

    def close(self) -> None:
        if self._relay:
            self._relay.client.close()

    def _ready(self) -> Relay:
        """Settings are read for each call, so that `afclaude setup` cures a running server."""
        loaded = settings.load(self._config)
        if not loaded.models:
            raise settings.not_configured()
        if self._relay is None or self._relay.settings != loaded:
            self.close()
            self._relay = Relay(loaded)
        return self._relay

    def definition(self) -> JSON:
        try:
            relay = self._ready()
            underlying = {name: relay.model_of(relay.settings.models[name][0]) for name in relay.settings.chat_models}
            listed = ", ".join(f"{name} ({model})" if model not in ("", name) else name for name, model in underlying.items())
            state = f"Models: {listed}. The default is {relay.settings.roles['Default']}."
        except Fault as fault:
            state = f"It is not set up yet: {fault}"
        names = {"type": "array", "items": {"type": "string"}}
        size = f"{limits.MCP_FILE_BYTES // limits.MB} MB"
        properties = {
            "prompt": {"type": "string", "description": "The question, with all the context that it needs."},
            "models": {**names, "description": "Models to ask side by side, instead of the default."},
            "files": {
                **names,
                "description": f"Paths of text files, images or PDFs in the project, {size} in all. The server reads them.",
            },
            "thread": {
                "type": "string",
                "description": f"A name under which the last {limits.MCP_THREAD_EXCHANGES} exchanges are remembered.",
            },
            "effort": {"type": "string", "enum": list(hub.EFFORTS), "description": "How hard a reasoning model thinks."},
            "system": {"type": "string", "description": "A system prompt for this call."},
        }
        purpose = (
            "Asks other models, on Azure AI Foundry, for a second opinion. They see only the prompt, the files and the thread."
        )
        return {
            "name": NAME,
            "description": f"{purpose} If the result says that it is still working, call again with the same arguments. {state}",
            "inputSchema": {"type": "object", "properties": properties, "required": ["prompt"]},
            "annotations": {
                "title": "Ask Foundry",
                "readOnlyHint": True,
                "destructiveHint": False,
                "idempotentHint": False,
                "openWorldHint": True,
            },
        }

    async def call(self, arguments: JSON, client: str, progress: Progress) -> JSON:
        try:
            question, relay = _question(arguments), self._ready()
            if question not in self._jobs:
                if sum(not job.task.done() for job in self._jobs.values()) >= limits.MCP_CALLS:
                    raise Fault(f"{limits.MCP_CALLS} calls are running already.", "Wait for one of them.")
                self._jobs[question] = _Job(asyncio.ensure_future(self._answer(relay, question)))
                self._jobs[question].task.add_done_callback(lambda _: self._expire_later(question))
            patience = relay.settings.option(
                "Mcp", "WaitSeconds", float("inf") if client == "claude-code" else _USUAL_WAIT_SECONDS
            )
            return await self._collect(question, patience, progress)
        except Malformed as error:
            return _result(f"Bad arguments: {error}.", failed=True)
        except Fault as fault:
            return _result(str(fault), failed=True)

    async def _collect(self, question: Question, patience: float, progress: Progress) -> JSON:
        job, deadline = self._jobs[question], time.monotonic() + patience
        job.waiters += 1
        try:
            while not job.task.done():
                if (left := deadline - time.monotonic()) <= 0:
                    return _result(_STILL_WORKING)
                await asyncio.wait([job.task], timeout=min(left, _PROGRESS_SECONDS))
                if not job.task.done():
                    await progress(
                        round(time.monotonic() - job.began, 6), f"Waiting for {', '.join(question.models) or 'the model'}"
                    )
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
        if (job := self._jobs.get(question)) and job.task.done():
            job.expiry = asyncio.get_running_loop().call_later(limits.MCP_ANSWER_SECONDS, self._forget, question, job)

    def _forget(self, question: Question, job: _Job) -> None:
        if job.expiry:
            job.expiry.cancel()
        if self._jobs.get(question) is job:
            del self._jobs[question]

    async def _answer(self, relay: Relay, question: Question) -> JSON:
        try:
            root = relay.settings.option("Mcp", "Root")
            content = [*await asyncio.to_thread(attachments.read, list(question.files), root), hub.text(question.prompt)]
        except Fault as fault:
            return _result(str(fault), failed=True)
        names = list(dict.fromkeys(relay.settings.model_named(name) or name for name in question.models)) or [
            relay.settings.roles["Default"]
        ]
        outcomes = dict(zip(names, await asyncio.gather(*(self._ask(relay, name, question, content) for name in names))))
        answers = {name: outcome for name, outcome in outcomes.items() if isinstance(outcome, str)}
        if question.thread and answers:
            self._threads.add(question.thread, content, answers)
        if len(names) == 1:
            return _result(str(outcomes[names[0]]), failed=not answers)
        return _result(
            "\n\n".join(f"## {name}{' failed' * (name not in answers)}\n\n{outcome}" for name, outcome in outcomes.items()),
            not answers,
        )

    async def _ask(self, relay: Relay, model: str, question: Question, content: list[JSON]) -> str | Fault:
        if model not in relay.settings.models:
            return Fault(f"There is no model '{model}'.", f"The models are: {', '.join(relay.settings.chat_models)}.")
        turns = [*self._threads.turns(question.thread, model), hub.turn("user", content)]
        body = present(model=model, max_tokens=_MAX_TOKENS, system=question.system or None, messages=turns)
        if question.effort == "none":
            body["thinking"] = {"type": "disabled"}
        elif question.effort:
            body |= {"thinking": {"type": "adaptive"}, "output_config": {"effort": question.effort.replace("minimal", "low")}}
        try:
            message = await questions.ask(relay, body)
            text = questions.text_of(message)
            if cause := _CUT_OFF.get(string(message, "stop_reason")):
                text += (
                    f"\n\n[The answer was cut off by {cause}. {string(section(message, 'stop_details'), 'explanation')}".rstrip()
                    + "]"
                )
            return text.strip("\n") if text.strip() else Fault(f"{model} gave an empty answer.", "Ask again.")
        except Fault as fault:
            return fault
        except Exception:
            return internal_fault()
