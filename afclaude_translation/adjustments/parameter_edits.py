"""Edits to a request's options. Each takes an adjustment's subject and value, and gives a body."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

from .. import blocks, tools
from ..jsonutil import (
    JSON,
    digest,
    get_object,
    get_objects,
    get_parts,
    get_string,
    to_text,
    without,
)
from ..model import EFFORTS, UpstreamRequest
from ..usage import estimate_tokens
from . import fields, paths, server_state

_THINKING_BUDGETS = {"low": 2048, "medium": 8192}
_DEFAULT_THINKING_BUDGET = 16384
_MIN_THINKING_BUDGET = 1024
_MIN_USEFUL_OUTPUT_TOKENS = 256


def has_beta(request: UpstreamRequest, family: str) -> bool:
    """Returns whether the request has any version of a beta flag."""
    return any(beta.startswith(family) for beta in request.betas)


def beta_family(flag: str) -> str:
    """Returns a beta flag's name without its version."""
    return re.sub(r"(-updates)?-\d[\d-]*$", "", flag)


def drop_field(request: UpstreamRequest, path: str, unless_beta: str | None) -> JSON:
    """Removes a field, unless a beta flag makes it valid or it refers to the server's state."""
    if unless_beta and has_beta(request, unless_beta):
        return request.body
    body = paths.remove(request.body, path)
    if body is not request.body and server_state.is_lost_by_dropping(path, request.body):
        return request.body
    if paths.for_any_kind(path) == "tools.*.defer_loading":
        # With no tool deferred, Claude refuses the results of earlier tool searches.
        return paths.edit(body, "messages.*.content.*.content.*:tool_reference", _reference_as_text)
    return body


def _reference_as_text(reference: JSON) -> object:
    return blocks.text(tools.note_of_loading(str(reference.get("tool_name"))))


def drop_field_beside(request: UpstreamRequest, field: str, other_field: str) -> JSON:
    """Removes a field if the request has the other one too."""
    if other_field not in request.body:
        return request.body
    return paths.remove(request.body, field)


def drop_list_item(request: UpstreamRequest, path: str, unwanted: object) -> JSON:
    """Removes a value from a list."""

    def unless_unwanted(item: object) -> object:
        return paths.REMOVE if item == unwanted else item

    return paths.edit(request.body, f"{path}.*", unless_unwanted)


def rename_field(request: UpstreamRequest, old_name: str, new_path: str) -> JSON:
    """Moves a top-level field to another name, or into a top-level object."""
    if old_name not in request.body:
        return request.body
    value = request.body[old_name]
    name, _, inner_name = new_path.partition(".")
    if inner_name:
        value = {**get_object(request.body, name), inner_name: value}
    return {**without(request.body, old_name), name: value}


def shorten_text(request: UpstreamRequest, path: str, max_length: int) -> JSON:
    """Cuts descriptions to a length, and replaces longer identifiers with their hash."""

    def shorten(value: object) -> object:
        if not isinstance(value, str) or len(value) <= max_length:
            return value
        return value[:max_length] if path.endswith("description") else digest(value, max_length)

    return paths.edit(request.body, path, shorten)


def cap_output(request: UpstreamRequest, _: str, most: int) -> JSON:
    """Lowers the output limit."""
    return _change_output_limit(request.body, lambda limit: min(limit, most))


def floor_output(request: UpstreamRequest, _: str, least: int) -> JSON:
    """Raises the output limit."""
    return _change_output_limit(request.body, lambda limit: max(limit, least))


def fit_quota(request: UpstreamRequest, _: str, tokens_per_minute: int) -> JSON:
    """Lowers an output limit that would exceed a quota, which Azure charges in full on arrival."""
    # The first estimate is closer for text, and the second does not count an image's bytes.
    prompt_tokens = min(len(to_text(request.body)) // 4, estimate_tokens(request.body))
    room = tokens_per_minute - prompt_tokens
    half = room // 2  # the other half is left for the next request
    if half < _MIN_USEFUL_OUTPUT_TOKENS:
        return request.body
    return _change_output_limit(request.body, lambda limit: half if limit > room else limit)


def _change_output_limit(body: JSON, change: Callable[[int], int]) -> JSON:
    for name in fields.OUTPUT_LIMITS:
        limit = body.get(name)
        if type(limit) is not int or change(limit) == limit:
            continue
        body = {**body, name: change(limit)}
        budget = get_object(body, "thinking").get("budget_tokens")
        if type(budget) is int and budget >= body[name]:
            body = _with_thinking_budget(body, budget)
    return body


def _with_thinking_budget(body: JSON, budget: int) -> JSON:
    if type(body.get("max_tokens")) is int:
        budget = min(budget, body["max_tokens"] * 3 // 4)
    if budget < _MIN_THINKING_BUDGET:
        return without(body, "thinking")
    return {**body, "thinking": {"type": "enabled", "budget_tokens": budget}}


def use_nearest_effort(request: UpstreamRequest, path: str, allowed: Sequence[str]) -> JSON:
    """Moves the effort to the nearest level that the deployment has."""
    return paths.edit(request.body, path, lambda wanted: _nearest_effort(wanted, allowed))


def _nearest_effort(wanted: object, allowed: Sequence[str]) -> object:
    if wanted not in EFFORTS or wanted in allowed:
        return wanted
    # Some reasoning never becomes none while there is another level.
    choices = [effort for effort in allowed if effort != "none"] or list(allowed)
    choices.sort(key=EFFORTS.index, reverse=True)  # of two that are as near, the higher
    return min(choices, key=lambda effort: abs(EFFORTS.index(effort) - EFFORTS.index(wanted)))


def avoid_effort_with_tools(request: UpstreamRequest, remedy: str, even_if_unstated: bool) -> JSON:
    """Sets the effort to "none", or drops it, in a Chat request that has tools."""
    body = request.body
    if not body.get("tools") or ("reasoning_effort" not in body and not even_if_unstated):
        return body
    if remedy == "none":
        return {**body, "reasoning_effort": "none"}
    return without(body, "reasoning_effort")


def change_thinking_style(request: UpstreamRequest, style: str, _: object) -> JSON:
    """Switches between adaptive thinking and thinking with a budget."""
    body = request.body
    if paths.type_of(body.get("thinking")) in (style, "disabled", ""):
        return body
    if style == "adaptive":
        return {**body, "thinking": {**without(body["thinking"], "budget_tokens"), "type": style}}
    effort = get_string(get_object(body, "output_config"), "effort")
    return _with_thinking_budget(body, _THINKING_BUDGETS.get(effort, _DEFAULT_THINKING_BUDGET))


def use_default_thinking(request: UpstreamRequest, *_: object) -> JSON:
    """Removes a request to turn thinking off."""
    if paths.type_of(request.body.get("thinking")) != "disabled":
        return request.body
    return without(request.body, "thinking")


def ask_for_format_in_words(request: UpstreamRequest, *_: object) -> JSON:
    """Replaces an output format with an instruction."""
    path = fields.format_path(request.route)
    wanted = request.body
    for step in path.split("."):
        wanted = get_object(wanted, step)
    request = request._replace(body=paths.remove(request.body, path))
    if wanted.get("type") in (None, "text"):
        return request.body
    schema = (get_object(wanted, "json_schema") or wanted).get("schema")
    return add_instruction(request, blocks.describe_format(schema))


def add_instruction(request: UpstreamRequest, text: str) -> JSON:
    """Adds text to the system prompt."""
    body = request.body
    if request.route == "chat":
        message = {"role": "system", "content": text}
        return {**body, "messages": [message, *get_objects(body, "messages")]}
    if request.route == "responses":
        return {**body, "instructions": f"{get_string(body, 'instructions')}\n\n{text}".lstrip()}
    return {**body, "system": [*get_parts(body, "system"), blocks.text(text)]}
