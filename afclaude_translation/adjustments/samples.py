"""Minimal requests that hold one feature alone, and so show whether a deployment takes it."""

from __future__ import annotations

import base64
from typing import TYPE_CHECKING, Any

from ..jsonutil import JSON, get_objects
from ..model import DIALECTS, UpstreamRequest
from . import actions, attachments, fields, paths, tool_edits
from .actions import Adjustment, Edit

if TYPE_CHECKING:
    from ..shapes import Route

# What a sample holds in place of the request's own value, which may be the mistake.
_ORDINARY_VALUES: JSON = {
    "temperature": 0.5,
    "top_p": 0.9,
    "top_k": 40,
    "presence_penalty": 0.5,
    "frequency_penalty": 0.5,
    "pattern": "^[a-z]+$",
    "format": "date-time",
    "effort": "medium",
    "reasoning_effort": "medium",
    "verbosity": "medium",
    "summary": "auto",
    "seed": 1,
    "user": "afclaude",
    "safety_identifier": "afclaude",
    "prompt_cache_key": "afclaude",
    "metadata": {"user_id": "afclaude"},
}
_THINKING_BUDGET = 1024  # the least that Claude takes
_QUESTION = "Say OK."
_WHITE_SQUARE = (
    "iVBORw0KGgoAAAANSUhEUgAAACAAAAAgAQAAAABbAUdZAAAAD0lEQVR42mP4DwQMg5cAANrpf4Em8vpj"
    "AAAAAElFTkSuQmCC"
)
_BLANK_PAGE = (
    b"%PDF-1.4\n1 0 obj\n<</Type/Catalog/Pages 2 0 R>>\nendobj\n"
    b"2 0 obj\n<</Type/Pages/Kids[3 0 R]/Count 1>>\nendobj\n"
    b"3 0 obj\n<</Type/Page/Parent 2 0 R/MediaBox[0 0 72 72]/Resources<<>>>>\nendobj\n"
    b"xref\n0 4\n0000000000 65535 f \n0000000009 00000 n \n0000000054 00000 n \n"
    b"0000000105 00000 n \ntrailer\n<</Size 4/Root 1 0 R>>\nstartxref\n182\n%%EOF\n"
)


def for_feature(edit: Edit) -> UpstreamRequest | None:
    """Returns a minimal request with what an edit took out, or None if that cannot stand alone."""
    adjustment, before, after = edit
    if before.route not in DIALECTS:
        return None
    if attachments.refuses_all(adjustment.action, adjustment.value):
        return with_attachment(before.route, _ordinary_attachment(before.route, adjustment.subject))
    if adjustment.action == "bad_image":
        found = attachments.find(before.body, adjustment.subject or "image")
        named = [each for each in found if attachments.fingerprint(each) == adjustment.value]
        return with_attachment(before.route, named[0])
    feature = {}
    if fields.is_openai(before.route) and not may_reason(before):  # by default the model may
        name = fields.effort_path(before.route).partition(".")[0]
        feature[name] = before.body[name]
    for name in edit.changed_fields:
        if name in before.body and name not in fields.CONTENT:
            feature[name] = before.body[name]
    if "tools" in feature:
        kept = get_objects(after.body, "tools")
        feature["tools"] = [tool for tool in feature["tools"] if tool not in kept][:1]
    elif "tool_choice" in feature:
        offered = get_objects(before.body, "tools")
        forced = tool_edits.name_of(feature["tool_choice"])
        named = [tool for tool in offered if tool_edits.name_of(tool) == forced]
        feature["tools"] = (named or offered)[:1]
    replacements: JSON = {"budget_tokens": _THINKING_BUDGET}
    field = _field_of(adjustment)
    if field in _ORDINARY_VALUES:
        replacements[field] = _ORDINARY_VALUES[field]
    body = _minimal_body(before.route, _QUESTION) | _with_values(feature, replacements)
    sample = UpstreamRequest(before.route, body, before.betas)
    return sample if actions.changes([adjustment], sample) else None


def with_attachment(route: Route, attachment: JSON) -> UpstreamRequest:
    """Returns a minimal request with an attachment, which is in the route's own form."""
    question = {"type": "input_text" if route == "responses" else "text", "text": _QUESTION}
    return UpstreamRequest(route, _minimal_body(route, [attachment, question]))


def stands_for_any_value(adjustment: Adjustment) -> bool:
    """Returns whether a refusal of the sample shows that every request needs the adjustment."""
    field = _field_of(adjustment)
    return not field or field in _ORDINARY_VALUES


def may_reason(request: UpstreamRequest) -> bool:
    """Returns whether a request asks for reasoning, or leaves that to a model that may."""
    if fields.is_openai(request.route):
        return paths.values_at(request.body, fields.effort_path(request.route)) != ["none"]
    return paths.type_of(request.body.get("thinking")) not in ("", "disabled")


def _field_of(adjustment: Adjustment) -> str:
    """Returns the field that an adjustment removes whatever its value, or ""."""
    if adjustment.action not in ("drop", "schema_keyword"):
        return ""
    return adjustment.subject.rpartition(".")[2]


def _minimal_body(route: Route, content: object) -> JSON:
    history = [{"type": "message", "role": "user", "content": content}]
    if route == "responses":
        return {"input": history, "max_output_tokens": 16, "store": False}
    body: JSON = {"messages": [{"role": "user", "content": content}]}
    if route == "messages":  # on Chat, no name for the limit is accepted by every model
        body["max_tokens"] = _THINKING_BUDGET + 1
    return body


def _with_values(node: Any, values: JSON) -> Any:
    if isinstance(node, list):
        return [_with_values(item, values) for item in node]
    if not isinstance(node, dict):
        return node
    replaced = {}
    for key, value in node.items():
        # A schema's property may be named like a keyword.
        is_field = key in values and isinstance(value, dict) == isinstance(values[key], dict)
        replaced[key] = values[key] if is_field else _with_values(value, values)
    return replaced


def _ordinary_attachment(route: Route, kind: str) -> JSON:
    media_type, data = "image/png", _WHITE_SQUARE
    if kind == "document":
        media_type, data = "application/pdf", base64.b64encode(_BLANK_PAGE).decode()
    if route == "messages":
        return {"type": kind, "source": {"type": "base64", "media_type": media_type, "data": data}}
    url = f"data:{media_type};base64,{data}"
    file = {"filename": "blank.pdf", "file_data": url}
    if route == "chat":
        image = {"type": "image_url", "image_url": {"url": url}}
        return image if kind == "image" else {"type": "file", "file": file}
    image = {"type": "input_image", "image_url": url, "detail": "auto"}
    return image if kind == "image" else {"type": "input_file", **file}
