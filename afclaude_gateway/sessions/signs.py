"""What a request shows of its conversation's past, and of its user's choice of a model. Pure."""

from __future__ import annotations

import re

from afclaude_translation.jsonutil import JSON, digest, objects_in
from afclaude_translation.model import ClientRequest

from .folders import texts_in

SUMMARY = "This session is being continued"  # how Claude Code goes on after a compaction
_MODEL_COMMAND = re.compile(r"<command-name>/model<.*<command-args>(.*)</command-args>", re.DOTALL)
_MODEL_WAS_SET = re.compile(r"<local-command-stdout>Set model to `([^`]*?)( \([^`]*\))?`")
_CLIENTS_OWN_ROLES = ("user", "system", "developer")


def has_history(request: ClientRequest) -> bool:
    """Returns whether a request holds earlier work, and not only the first prompt."""
    items = _history_of(request)
    for item in items:
        is_about_tools = item.get("type") == "additional_tools"
        if item.get("role") not in _CLIENTS_OWN_ROLES and not is_about_tools:
            return True
    if request.codex_metadata.get("forked_from_thread_id"):
        return True
    return any(SUMMARY in text for item in items for text in texts_in(item.get("content")))


def parent_of(request: ClientRequest) -> str:
    """Returns the session that Codex copied this one from, or started it for, or ""."""
    metadata = request.codex_metadata
    return str(metadata.get("forked_from_thread_id") or metadata.get("parent_thread_id") or "")


def opening_of(request: ClientRequest) -> str:
    """Returns a hash of the first message, which Claude Code's copy of a session has too."""
    first = _history_of(request)[:1]
    return digest([texts_in(item.get("content")) for item in first], 24)


def is_title(request: ClientRequest) -> bool:
    """Returns whether a request asks for a title. It has the words of a turn that is on its way."""
    if request.dialect == "responses":
        return request.codex_metadata.get("thread_source") == "thread_title"
    items = _history_of(request)
    if len(items) != 1 or request.body.get("tools"):
        return False
    return any(text.startswith("<session>") for text in texts_in(items[0].get("content")))


def is_model_check(request: ClientRequest) -> bool:
    """Returns whether Claude Code only tries a name that was given to `/model`."""
    is_tiny = request.body.get("max_tokens") == 1 and not request.body.get("tools")
    return is_tiny and [texts_in(each.get("content")) for each in _history_of(request)] == [["Hi"]]


def names_just_chosen(request: ClientRequest) -> list[str]:
    """Returns what Claude Code calls the model that `/model` has set since the last answer."""
    texts = _latest_texts(request)
    names = []
    for text, following in zip(texts, texts[1:]):
        command = _MODEL_COMMAND.match(text)
        result = _MODEL_WAS_SET.match(following)
        if command and result:
            names = [result[1], command[1].strip()]
    return list(filter(None, names))


def words_and_prompt(request: ClientRequest) -> list[str]:
    """Returns hashes of a turn's last words, and of the sending of them.

    When the client repeats a request both are the same. When the user does, only the first is.
    """
    texts = _latest_texts(request)
    words = [request.session, request.model, *(text.strip() for text in texts[-1:])]
    prompt = (
        request.headers.get("x-claude-code-prompt-id")
        or request.codex_metadata.get("turn_id")
        or sum(text.strip() == words[-1] for text in texts)
    )
    return [digest(words, 16), digest([prompt], 16)]


def _history_of(request: ClientRequest) -> list[JSON]:
    return objects_in(request.body.get("messages") or request.body.get("input"))


def _latest_texts(request: ClientRequest) -> list[str]:
    """Returns the texts of the user's messages since the last answer."""
    texts: list[str] = []
    for item in reversed(_history_of(request)):
        if item.get("role") not in _CLIENTS_OWN_ROLES:
            break
        if item["role"] == "user":
            texts[:0] = texts_in(item.get("content"))
    return texts
