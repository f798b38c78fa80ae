"""Gets the answer to one question, from one model or from several side by side."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING

from afclaude_translation import blocks
from afclaude_translation.errors import GatewayError
from afclaude_translation.jsonutil import Output

from ..proxy import internal_requests
from ..proxy.dispatcher import Dispatcher
from ..system.log import unexpected_error
from . import attachments
from .definition import Question, tool_result
from .threads import Threads

if TYPE_CHECKING:
    from afclaude_translation.shapes import Message

_MAX_TOKENS = 32000
_CUT_OFF_BY = {
    "max_tokens": "the output limit",
    "model_context_window_exceeded": "the context window",
    "refusal": "a content filter or a refusal",
}


async def answer(dispatcher: Dispatcher, threads: Threads, question: Question) -> Output:
    """Returns the tool's result for a question. One model's failure loses no other's answer."""
    settings = dispatcher.settings
    try:
        root = settings.app.mcp_root
        content = await asyncio.to_thread(attachments.read_files, question.files, root)
    except GatewayError as error:
        return tool_result(str(error), is_error=True)
    content.append(blocks.text(question.prompt))
    named = [settings.model_named(name) or name for name in question.models]
    models = list(dict.fromkeys(named)) or [settings.roles["Default"]]

    asking = []
    for model in models:
        messages = [*threads.history(question.thread, model), blocks.message("user", content)]
        asking.append(_ask_model(dispatcher, model, question, messages))
    outcomes = dict(zip(models, await asyncio.gather(*asking)))
    answers = {model: text for model, text in outcomes.items() if isinstance(text, str)}
    if question.thread and answers:
        threads.add(question.thread, content, answers)
    return tool_result(_combine(outcomes), is_error=not answers)


def _combine(outcomes: dict[str, str | GatewayError]) -> str:
    sections = []
    for model, outcome in outcomes.items():
        if len(outcomes) == 1:
            return str(outcome)
        heading = model if isinstance(outcome, str) else f"{model} failed"
        sections.append(f"## {heading}\n\n{outcome}")
    return "\n\n".join(sections)


async def _ask_model(
    dispatcher: Dispatcher, model: str, question: Question, messages: list[Message]
) -> str | GatewayError:
    if model not in dispatcher.settings.models:
        hint = f"The models are: {', '.join(dispatcher.settings.chat_models)}."
        return GatewayError(f"There is no model '{model}'.", hint)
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
    return text.strip("\n")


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
