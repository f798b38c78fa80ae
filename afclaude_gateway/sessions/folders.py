"""Tells in which folder a request's client says that it runs. Pure."""

from __future__ import annotations

import html
import re
import string
from collections.abc import Iterator

from afclaude_translation.jsonutil import objects_in
from afclaude_translation.model import ClientRequest

# How Claude Code and Codex tell the model where they run.
_IN_WORDS = re.compile(r"orking directory: (.{1,500})")
_UNDER_BARE = re.compile(r"CWD: (.{1,500})")
_IN_XML = re.compile(r"<cwd>([^<]{1,500})</cwd>")
_ENVIRONMENT = re.compile(r"\s*(<environment_context>|(<system-reminder>\s*)?# Environment)")


def stated_folder(request: ClientRequest) -> str:
    """Returns where the client last said that it runs. A file's or a tool's words do not count."""
    for text in _clients_own_texts(request):
        if folder := _folder_in(text):
            return folder
    return ""


def texts_in(content: object) -> list[str]:
    """Returns the texts of a message's content, which is a string or a list of parts."""
    texts = [content, *(part.get("text") for part in objects_in(content))]
    return [text for text in texts if isinstance(text, str)]


def _clients_own_texts(request: ClientRequest) -> Iterator[str]:
    """Yields the latest first."""
    body = request.body
    for item in reversed(objects_in(body.get("messages") or body.get("input"))):
        role = item.get("role")
        if role == "user":
            yield from filter(_ENVIRONMENT.match, texts_in(item.get("content")))
        elif role in ("system", "developer"):
            yield from texts_in(item.get("content"))
    yield from texts_in(body.get("system"))
    yield from texts_in(body.get("instructions"))


def _folder_in(text: str) -> str:
    if match := _UNDER_BARE.match(text) or _IN_WORDS.search(text):
        return match[1].strip(string.whitespace)
    if match := _IN_XML.search(text):
        return html.unescape(match[1].strip(string.whitespace))
    return ""
