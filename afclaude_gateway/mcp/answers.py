"""Gets the answer to one question, from one model or from several side by side.

A question may belong to a thread: a named conversation, in memory and within bounds.
"""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING, NamedTuple

from afclaude_translation import blocks, limits
from afclaude_translation.errors import GatewayError
from afclaude_translation.jsonutil import Output, encode

from ..proxy import internal_requests
from ..proxy.dispatcher import Dispatcher
from ..system.log import unexpected_error
from ..system.tables import remember
from . import attachments, second_opinion
from .definition import Question, tool_result

if TYPE_CHECKING:
    from afclaude_translation.shapes import ContentBlock, Message

_MAX_TOKENS = 32000
_CUT_OFF_BY = {
    "max_tokens": "the output limit",
    "model_context_window_exceeded": "the context window",
    "refusal": "a content filter or a refusal",
}


class _Reply(NamedTuple):
    text: str
    model: str  # the underlying one
    deployment: str


async def answer(
    dispatcher: Dispatcher, threads: Threads, question: Question, client: str
) -> Output:
    """Returns the tool's result for a question. One model's failure loses no other's answer."""
    settings = dispatcher.settings
    try:
        root = settings.app.mcp_root
        files = await asyncio.to_thread(attachments.read_files, question.files, root)
    except GatewayError as error:
        return tool_result(str(error), is_error=True)
    content = [*files.content, blocks.text(question.prompt)]
    named = [settings.model_named(name) or name for name in question.models]

    async def ask(model: str) -> _Reply | GatewayError:
        messages = [*threads.history(question.thread, model), blocks.message("user", content)]
        return await _ask_model(dispatcher, model, question, messages)

    if models := list(dict.fromkeys(named)):
        outcomes = dict(zip(models, await asyncio.gather(*map(ask, models))))
    else:
        of_thread = threads.last_model(question.thread)
        deployments = dispatcher.deployments
        for model in second_opinion.models_for(client, deployments, question.session, of_thread):
            outcome = await ask(model)
            if isinstance(outcome, _Reply) or not outcome.blocks_target:
                break
        outcomes = {model: outcome}
    replies = {name: reply for name, reply in outcomes.items() if isinstance(reply, _Reply)}
    if question.thread and replies:
        threads.add(question.thread, content, {name: replies[name].text for name in replies})
    note = _note_on_letters(files.partly_unreadable)
    if len(outcomes) > 1:
        return tool_result(_combine(outcomes) + note, is_error=not replies)
    (outcome,) = outcomes.values()
    if isinstance(outcome, GatewayError):
        return tool_result(str(outcome), is_error=True)
    # The text stays the bare answer. A host that shows the structured form gets the answer too.
    text = outcome.text + note
    structured = {"model": outcome.model, "deployment": outcome.deployment, "answer": text}
    return tool_result(text) | {"structuredContent": structured}


def _note_on_letters(names: list[str]) -> str:
    if not names:
        return ""
    return (
        f"\n\n[Some letters in {', '.join(map(repr, names))} were unreadable, and were replaced. "
        "To send them all, save the text as UTF-8.]"
    )


def _combine(outcomes: dict[str, _Reply | GatewayError]) -> str:
    sections = []
    for name, outcome in outcomes.items():
        if isinstance(outcome, _Reply):
            sections.append(f"## {name}\n\n{outcome.text}")
        else:
            sections.append(f"## {name} failed\n\n{outcome}")
    return "\n\n".join(sections)


async def _ask_model(
    dispatcher: Dispatcher, model: str, question: Question, messages: list[Message]
) -> _Reply | GatewayError:
    if model not in dispatcher.settings.models:
        hint = f"The models are: {', '.join(dispatcher.settings.chat_models)}."
        unknown = GatewayError(f"There is no model '{model}'.", hint)
        return dispatcher.settings.outside_error(model) or unknown
    try:
        reply = await internal_requests.ask(dispatcher, _build_request(model, question, messages))
    except GatewayError as error:
        return error
    except Exception:
        return unexpected_error()
    text = reply.text
    if cause := _CUT_OFF_BY.get(reply.stop_reason):
        note = f"The answer was cut off by {cause}. {reply.explanation}".rstrip()
        text += f"\n\n[{note}]"
    if not text.strip():
        return GatewayError(f"{model} gave an empty answer.", "Ask again.")
    target = reply.answered_by or dispatcher.settings.models[model][0]
    underlying = dispatcher.deployments.model_of(target) or model
    return _Reply(text.strip("\n").encode(errors="replace").decode(), underlying, target.deployment)


def _build_request(model: str, question: Question, messages: list[Message]) -> Output:
    body: Output = {"model": model, "max_tokens": _MAX_TOKENS, "messages": messages}
    if question.system:
        body["system"] = question.system
    if question.effort == "none":
        body["thinking"] = {"type": "disabled"}
    elif question.effort:
        body["thinking"] = {"type": "adaptive"}
        body["output_config"] = {"effort": question.effort.replace("minimal", "low")}
    return body


class _Exchange(NamedTuple):
    question: list[ContentBlock]
    answers: dict[str, str]  # by model
    size: int

    def answer_for(self, model: str) -> str:
        """A model is shown its own answer. If it gave none, it is shown the others', with names."""
        if model in self.answers:
            return self.answers[model]
        return "\n\n".join(f"({other} answered:)\n{text}" for other, text in self.answers.items())


class Threads:
    """The threads of one server. The oldest exchanges and the longest unused threads go first."""

    def __init__(self) -> None:
        self._threads: dict[str, list[_Exchange]] = {}

    def history(self, name: str, model: str) -> list[Message]:
        """Returns a thread's messages, as one model should see them."""
        messages = []
        for exchange in self._threads.get(name, []):
            messages.append(blocks.message("user", exchange.question))
            messages.append(blocks.message("assistant", [blocks.text(exchange.answer_for(model))]))
        return messages

    def last_model(self, name: str) -> str:
        """Returns the first of the models that last answered in a thread, or ""."""
        exchanges = self._threads.get(name)
        return next(iter(exchanges[-1].answers)) if exchanges else ""

    def add(self, name: str, question: list[ContentBlock], answers: dict[str, str]) -> None:
        """Adds an exchange to a thread."""
        exchanges = self._threads.get(name, [])
        exchanges.append(_Exchange(question, answers, len(encode([question, answers]))))
        del exchanges[: -limits.MCP_THREAD_EXCHANGES]
        while len(exchanges) > 1 and sum(each.size for each in exchanges) > limits.MCP_THREAD_BYTES:
            del exchanges[0]
        remember(self._threads, name, exchanges, limits.MCP_THREADS)
