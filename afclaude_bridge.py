"""For a client's dialect and a deployment's, the request to send and the translator of its reply. Pure.

Between equals the request is relayed with few edits. Otherwise it passes through the hub.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from afclaude_dialects import (
    candidates,
    chat_back,
    chat_front,
    history,
    lessons,
    messages_back,
    messages_front,
    passthrough,
    repairs,
    replies,
    responses_back,
    responses_front,
)
from afclaude_dialects.catalog import ModelLimits
from afclaude_dialects.data import JSON, Malformed, digest, encode, may, need, objects
from afclaude_dialects.errors import Fault
from afclaude_dialects.experiment import Candidate
from afclaude_dialects.hub import Prompt, Request, Writer
from afclaude_dialects.lessons import Draft, Lesson
from afclaude_dialects.sequencer import Sequencer
from afclaude_dialects.usage import estimate

_FRONTS: dict[str, Callable[[Request, list[str]], tuple[Prompt, Writer]]] = {
    "messages": messages_front.read,
    "chat": chat_front.read,
    "responses": responses_front.read,
}
_BACKS = {"messages": messages_back, "chat": chat_back, "responses": responses_back}
_RELAYS = {
    "messages": (passthrough.messages, replies.RelayedMessages),
    "chat": (passthrough.chat, replies.RelayedChat),
    "responses": (passthrough.responses, replies.RelayedResponses),
}
_STANDARD_FIELDS = frozenset(
    """model messages max_tokens system metadata stop_sequences stream temperature top_k top_p tools tool_choice thinking
    service_tier""".split()
)
_CODEX_LITE = "x-openai-internal-codex-responses-lite"


class Destination(NamedTuple):
    route: str  # messages, chat, responses, count_tokens or embeddings
    deployment: str
    issuer: str  # stands for the endpoint and the deployment in reasoning signatures
    beta_policy: str = "auto"
    body_policy: str = "auto"

    @property
    def claude(self) -> bool:
        return self.route in ("messages", "count_tokens")


class Plan(NamedTuple):
    draft: Draft
    data: bytes
    headers: dict[str, str]
    reply: replies.Reply
    notes: list[str]  # what could not be passed on as the client gave it


def check(dialect: str, body: JSON) -> None:
    """What every route needs of a request. The rest is checked by whoever reads it."""
    may(body, "model", str)
    may(body, "stream", bool)
    if dialect in ("messages", "count_tokens", "chat") and not objects(body, "messages"):
        need(body, "messages", list)
        raise Malformed("'messages' must hold at least one message")


def bad_request(error: Malformed) -> Fault:
    return Fault(f"The request is malformed: {error}.")


def plan(request: Request, to: Destination, known: Sequence[Lesson] = ()) -> Plan:
    notes: list[str] = []
    try:
        translated = not _can_relay(request, to, known)
        body, reply = _translate(request, to, known, notes) if translated else _relay(request, to)
        draft = _under_policies(Draft(to.route, body, _betas(request, to), request.dialect == "messages", translated), to, notes)
        if translated and request.dialect == to.route and Lesson("plain_tools") in known:
            notes.append(str(Lesson("plain_tools")))
        for lesson in known:
            if _allowed(lesson, to) and (taught := lessons.apply(lesson, draft)) != draft:
                notes.append(_note(lesson, draft, taught))
                draft = taught
    except Malformed as error:
        raise bad_request(error) from None
    untouched = draft.body is request.body and request.raw.startswith(b"{")
    return Plan(draft, request.raw if untouched else encode(draft.body), _headers(request, draft, to), reply, notes)


def repair(fault: Fault, draft: Draft, to: Destination, known: Sequence[Lesson]) -> list[Lesson]:
    """New lessons that change the refused request, or none."""
    try:
        for option in repairs.options(repairs.Refusal(fault, draft, known)):
            if new := [
                each for each in option if each not in known and _allowed(each, to) and lessons.apply(each, draft) != draft
            ]:
                return list(dict.fromkeys(new))
    except Malformed:
        pass  # a relayed request of the wrong shape; the deployment's own complaint says more than ours would
    return []


def experiment_candidates(draft: Draft, to: Destination, known: Sequence[Lesson], limits: ModelLimits) -> list[Candidate]:
    """Returns the changes that an experiment may make to a refused request."""
    try:
        found = candidates.candidates_for(draft, known, limits)
    except Malformed:
        return []
    return [candidate for candidate in found if _allowed(candidate.suspect.options[-1][0], to)]


def prefers_chat(request: Request, responses_lessons: Sequence[Lesson], chat_lessons: Sequence[Lesson]) -> bool:
    """Whether Responses refuses every effort and Chat may take one, as with DeepSeek."""
    if not _refused("reasoning.effort", responses_lessons) or _refused("reasoning_effort", chat_lessons):
        return False
    if any(lesson.action == "effort_with_tools" for lesson in chat_lessons):
        return False
    try:
        prompt, _ = _FRONTS[request.dialect](request, [])
    except (Fault, Malformed):
        return False
    return prompt.effort not in (None, "none") and not prompt.search


def prefers_responses(request: Request, chat_lessons: Sequence[Lesson]) -> bool:
    """Whether Chat would take this Chat request only with less reasoning than was asked for."""
    draft = Draft("chat", request.body)
    return any(lesson.action == "effort_with_tools" and lessons.apply(lesson, draft) != draft for lesson in chat_lessons)


def count_tokens(request: Request) -> bytes:
    return encode({"input_tokens": estimate([request.body.get(key) for key in ("system", "tools", "messages")])})


def _refused(field: str, known: Sequence[Lesson]) -> bool:
    return any(lesson.action == "drop" and lesson.subject == field for lesson in known)


def _can_relay(request: Request, to: Destination, known: Sequence[Lesson]) -> bool:
    """Stop sequences and streaming that the deployment refuses are supplied here, which takes the hub."""
    supplied = to.route in ("chat", "responses") and any(
        request.body.get(field) and _refused(field, known) for field in ("stop", "stream")
    )
    needs_plain_tools = Lesson("plain_tools") in known and lessons.uses_extensions(request.body)
    return request.dialect == to.route and not supplied and not needs_plain_tools


def _relay(request: Request, to: Destination) -> tuple[JSON, replies.Reply]:
    body = request.body if request.model == to.deployment else {**request.body, "model": to.deployment}
    if to.route not in _RELAYS:
        return passthrough.messages(body) if to.claude else body, replies.Reply()
    edit, watch = _RELAYS[to.route]
    return edit(body), watch(request)


def _translate(request: Request, to: Destination, known: Sequence[Lesson], notes: list[str]) -> tuple[JSON, replies.Reply]:
    prompt, writer = _FRONTS[request.dialect](request, notes)
    prompt, back = prompt._replace(turns=history.mend(prompt.turns)), _BACKS[to.route]
    # A stream can be closed at a stop sequence, and the rest is then never paid for.
    stream = (request.stream or bool(prompt.stops)) and not _refused("stream", known)
    opening = [block.get("text") for turn in prompt.turns[:1] for block in turn["content"]]
    body = {"model": to.deployment, **back.write(prompt, to.issuer, stream, digest(request.conversation or opening, 32), notes)}
    sequencer = Sequencer(writer, prompt, request.id, lambda: estimate(body))
    return body, replies.Translated(request, back.Reader(sequencer, prompt, to.issuer), sequencer, writer)


def _betas(request: Request, to: Destination) -> tuple[str, ...]:
    if not to.claude or to.beta_policy == "strip":
        return ()
    listed = request.headers.get("anthropic-beta", "") if to.beta_policy in ("auto", "passthrough") else to.beta_policy
    return tuple(name for name in map(str.strip, listed.split(",")) if name)


def _under_policies(draft: Draft, to: Destination, notes: list[str]) -> Draft:
    if not to.claude or to.body_policy != "strict" or draft.body.keys() <= _STANDARD_FIELDS:
        return draft
    notes.extend(f"left out '{key}' (Foundry__AnthropicBody=strict)" for key in draft.body if key not in _STANDARD_FIELDS)
    return draft._replace(body={key: value for key, value in draft.body.items() if key in _STANDARD_FIELDS})


def _allowed(lesson: Lesson, to: Destination) -> bool:
    return not to.claude or (to.beta_policy == "auto" if lesson.action == "beta" else to.body_policy != "passthrough")


def _note(lesson: Lesson, before: Draft, after: Draft) -> str:
    if lesson.action != "fewer_tools":
        return str(lesson)
    kept = set(map(lessons.tool_name, after.body["tools"]))
    return (
        f"{lesson}, and left out {', '.join(name for name in map(lessons.tool_name, before.body['tools']) if name not in kept)}"
    )


def _headers(request: Request, draft: Draft, to: Destination) -> dict[str, str]:
    """The client's credentials and everything else it sent stay behind."""
    if not to.claude:
        return {_CODEX_LITE: request.headers[_CODEX_LITE]} if _CODEX_LITE in request.headers and not draft.translated else {}
    headers = {"anthropic-version": request.headers.get("anthropic-version", "2023-06-01")}
    return headers | ({"anthropic-beta": ",".join(draft.betas)} if draft.betas else {})
