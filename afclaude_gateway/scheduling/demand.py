"""What the scheduler needs to know about a request: its conversation and its size."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

from afclaude_translation.adjustments.fields import OUTPUT_LIMITS
from afclaude_translation.apis import APIS
from afclaude_translation.jsonutil import objects_in
from afclaude_translation.messages import threads
from afclaude_translation.model import ClientRequest
from afclaude_translation.responses import references
from afclaude_translation.usage import estimate_prompt

_INSTRUCTION_ROLES = ("system", "developer")


class Demand(NamedTuple):
    """One request. The keys are equal for the requests of one conversation."""

    conversation: Hashable
    opening: Hashable  # a session's side calls start differently, and so have other caches
    is_first_turn: bool
    is_named: bool  # by the client; or else another's first turn may have the same key
    prompt_tokens: int
    output_limit: int
    uses_quota: bool = True
    stored_response: str = ""  # the id of one that it draws on, which only one resource has
    is_main_thread: bool = False  # a person waits for it
    is_subagent: bool = False
    can_move: bool = True  # all that it draws on is kept here too, and can be sent with it


def measure(as_sent: ClientRequest, model: str) -> Demand:
    """Returns the demand of a request for a model. The history that it names counts too."""
    request = references.written_out(as_sent)
    needs = references.needs_of(as_sent, request)
    history = request.body.get("messages") or request.body.get("input")
    if not isinstance(history, list):
        history = [{"role": "user", "content": history}]
    items = objects_in(history)
    opening = hash((model, *_opening_texts(items)))
    # A thread may move: where it is not known, the client is told to send all of it.
    thread = threads.previous_id(request.body)
    previous_id = thread or request.body.get("previous_response_id")
    uses_quota = APIS[request.dialect].is_billed
    is_main_thread = request.is_main_thread
    conversation: Hashable = opening
    if request.conversation:
        conversation = hash((model, request.conversation, request.agent))
    return Demand(
        conversation=conversation,
        opening=opening,
        is_first_turn=not previous_id and all(map(_is_from_client, items)),
        is_named=bool(request.conversation),
        prompt_tokens=estimate_prompt(request.raw, request.body) if uses_quota else 0,
        output_limit=_output_limit(request),
        uses_quota=uses_quota,
        stored_response=thread or needs.response_id,
        can_move=needs.can_move,
        is_main_thread=is_main_thread,
        is_subagent=bool(request.session) and not is_main_thread,
    )


def _opening_texts(items: list[dict[str, object]]) -> list[str]:
    """Returns the text up to the user's first message. Cache markers move, so they stay out."""
    texts = []
    for item in items:
        content = item.get("content")
        for part in content if isinstance(content, list) else [content]:
            text = part.get("text") if isinstance(part, dict) else part
            if isinstance(text, str):
                texts.append(text)
        if item.get("role") not in _INSTRUCTION_ROLES:
            break
    return texts


def _is_from_client(item: dict[str, object]) -> bool:
    return item.get("role") in ("user", *_INSTRUCTION_ROLES)


def _output_limit(request: ClientRequest) -> int:
    for name in OUTPUT_LIMITS:
        limit = request.body.get(name)
        if type(limit) is int and limit > 0:
            return limit
    return 0
