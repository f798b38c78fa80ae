"""For which requests a learned adjustment holds, and when that is tested again.

A refusal shows only that this one request was refused. So an adjustment that costs quality holds at
first within a *scope*: the requests with the same value beside the same options or, if it edits the
history, that conversation. When another request would need it, a minimal request with that feature
alone, a *sample*, is sent. If that is refused, the limit is the deployment's, and the adjustment
holds for every request. If it is accepted, the lesson is *narrow*, and each new scope must be
refused for itself.

A deployment can gain a feature, and a refusal can be chance. So each such lesson is tested again,
soon at first, and never later than a little under two hours.
"""

from __future__ import annotations

import base64
from typing import TYPE_CHECKING, Any, NamedTuple

from ..jsonutil import JSON, digest, get_objects
from ..model import DIALECTS, ClientRequest, UpstreamRequest
from . import actions, attachments, fields, paths, tool_edits
from .actions import Adjustment, Edit

if TYPE_CHECKING:
    from ..shapes import Route

EVERY_REQUEST = "*"
_WHILE_REASONING = "reasoning"
_RETEST_SECONDS = (120, 480, 1800, 6000)
_MAX_SCOPES = 16
_SAMPLING = ("temperature", "top_p", "top_k", "presence_penalty", "frequency_penalty")
_WITH_LEVELS = ("reasoning.summary", "text.verbosity", "verbosity")
_OPTIONS_THAT_INTERACT = """
    thinking.type tool_choice.type output_config.effort reasoning.effort reasoning_effort
""".split()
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


class Evidence(NamedTuple):
    """What is known about one lesson."""

    tested_at: float  # seconds since 1970
    scopes: tuple[str, ...] = (EVERY_REQUEST,)
    is_narrow: bool = False
    retests: int = 0  # that found it still needed

    def is_due(self, now: float) -> bool:
        """Returns whether it is time for another test. That is also so if the clock went back."""
        interval = _RETEST_SECONDS[min(self.retests, len(_RETEST_SECONDS) - 1)]
        return abs(now - self.tested_at) >= interval

    def covers(self, scope: str) -> bool:
        """Returns whether the requests of a scope are known to be refused."""
        return EVERY_REQUEST in self.scopes or scope in self.scopes

    def scope_for(self, edit: Edit, request: ClientRequest) -> str:
        """Returns the widest scope that is known and holds a request, or else the narrowest."""
        if EVERY_REQUEST in self.scopes:
            return EVERY_REQUEST
        if _WHILE_REASONING in self.scopes and may_reason(edit.before):
            return _WHILE_REASONING
        return _scope_of(edit, request)

    def refused(self, scope: str, now: float) -> Evidence:
        """Returns the evidence after a request of a scope was refused."""
        if not self.is_due(now):
            scopes = tuple(dict.fromkeys([*self.scopes, scope]))
            return self._replace(scopes=scopes[-_MAX_SCOPES:])
        return Evidence(now, (scope,), self.is_narrow, self.retests + 1)

    def narrowed(self) -> Evidence:
        """Returns the evidence after a minimal request with the feature was accepted."""
        scopes = tuple(scope for scope in self.scopes if scope != EVERY_REQUEST)
        return self._replace(scopes=scopes, is_narrow=True)


def options_of(request: ClientRequest) -> str:
    """Returns a name for a request's combination of options."""
    body = request.body
    values = [paths.values_at(body, path) for path in _OPTIONS_THAT_INTERACT]
    choice = body.get("tool_choice")
    mode = choice if isinstance(choice, str) else ""
    return digest([request.dialect, sorted(body.keys() - {"stream"}), values, mode], 12)


def _scope_of(edit: Edit, request: ClientRequest) -> str:
    """Returns the scope in which a request lies, for the adjustment that an edit made."""
    changed = edit.changed_fields
    values = [edit.before.body.get(name) for name in changed if name not in fields.CONTENT]
    if changed and not values:
        history = request.body.get("messages") or request.body.get("input")
        values = [request.conversation or (history[:1] if isinstance(history, list) else history)]
    return digest([options_of(request), values], 12)


def first_scope(edit: Edit, request: ClientRequest, was_named: bool) -> str:
    """Returns the scope of a new lesson. `was_named` says that the refusal's words called for it.

    A deployment that names a field mostly lacks it. But it may take sampling settings and a forced
    tool whenever it does not reason, and a schema's keyword with another value. Words alone never
    take effort or output from other requests, since a sample can settle that.
    """
    adjustment = edit.adjustment
    if not actions.costs_quality(adjustment):
        return EVERY_REQUEST
    if not was_named or (adjustment.action == "schema_keyword" and adjustment.value is None):
        return _scope_of(edit, request)
    if edit.reduction in ("effort", "output limit") or adjustment.subject in _WITH_LEVELS:
        return _scope_of(edit, request)
    is_disputed = adjustment.action == "tool_choice_in_words" or adjustment.subject in _SAMPLING
    return _WHILE_REASONING if is_disputed and may_reason(edit.before) else EVERY_REQUEST


def sample_for(edit: Edit) -> UpstreamRequest | None:
    """Returns a minimal request with what an edit took out, or None if that cannot stand alone."""
    adjustment, before, after = edit
    if before.route not in DIALECTS:
        return None
    if attachments.refuses_all(adjustment.action, adjustment.value):
        ordinary = ordinary_attachment(before.route, adjustment.subject)
        return with_attachments(before.route, [ordinary])
    if adjustment.action == "bad_image":
        found = attachments.find(before.body, adjustment.subject or "image")
        named = [each for each in found if attachments.fingerprint(each) == adjustment.value]
        return with_attachments(before.route, named[:1])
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


def with_attachments(route: Route, shown: list[JSON]) -> UpstreamRequest:
    """Returns a minimal request with attachments, which are in the route's own form."""
    question = {"type": "input_text" if route == "responses" else "text", "text": _QUESTION}
    return UpstreamRequest(route, _minimal_body(route, [*shown, question]))


def with_chat_tool() -> UpstreamRequest:
    """Returns a minimal Chat request that offers an ordinary tool."""
    schema = {"type": "object", "properties": {"seconds": {"type": "integer"}}}
    function = {"name": "wait", "description": "Waits.", "parameters": schema}
    tools = [{"type": "function", "function": function}]
    return UpstreamRequest("chat", _minimal_body("chat", _QUESTION) | {"tools": tools})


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


def ordinary_attachment(route: Route, kind: str) -> JSON:
    """Returns a small image or document that any model which takes the kind can read."""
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
