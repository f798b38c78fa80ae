"""What to do about each kind of worded refusal. `rejections` says which wording is which kind."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from .. import schemas
from ..errors import GatewayError
from ..model import EFFORTS, UpstreamRequest
from . import attachments, fields, parameter_edits, paths, strictness
from .actions import Adjustment, allowed_efforts

if TYPE_CHECKING:
    from ..shapes import Action

_FORMAT_PATHS = ("response_format", "text.format", "output_config.format")
# Only these have a default that is as good as any value that the client chose.
_SAMPLING_FIELD = r"temperature|top_p|\w+_penalty|(text\.)?verbosity|reasoning\.summary"
_MIN_USEFUL_OUTPUT_TOKENS = 1024  # with less room, compacting serves the user better


class Rejection(NamedTuple):
    """A refused request."""

    error: GatewayError
    request: UpstreamRequest
    applied: Sequence[Adjustment]  # those that it already had


# Alternatives, the best first. Each is a list of adjustments that are made together.
Alternatives = Iterator[list[Adjustment]]
Handler = Callable[[re.Match[str], Rejection], Alternatives]


def always(*alternatives: Adjustment) -> Handler:
    """Returns a handler that offers these adjustments, one at a time."""
    return lambda *_: ([adjustment] for adjustment in alternatives)


def with_number(action: Action, subject: str = "") -> Handler:
    """Returns a handler whose adjustment has the number in the wording as its value."""
    return lambda match, _: iter([[Adjustment(action, subject, int(match[1]))]])


def for_this_request(action: Action, subject: str = "", value: object = None) -> Adjustment:
    """Returns an adjustment that never becomes a lesson."""
    return Adjustment(action, subject, value, lasting=False)


def half_of_attachments(request: UpstreamRequest, kind: str) -> Adjustment:
    """Returns the adjustment that keeps the later half of a kind of attachment."""
    return for_this_request("attachments", kind, len(attachments.find(request.body, kind)) // 2)


def _adjustments_for_field(named: str, rejection: Rejection) -> list[Adjustment]:
    """Returns what to do about one field that an error names."""
    request = rejection.request
    snake_case = re.sub("([A-Z])", r"_\1", named).lower()  # Grok answers in camel case
    exact_path = paths.from_error(request.body, named) or paths.from_error(request.body, snake_case)
    path = paths.for_any_kind(exact_path)
    if path in _FORMAT_PATHS:
        return [Adjustment("format_in_words")]
    if path == "output_config":
        return [Adjustment("format_in_words"), Adjustment("drop", path)]
    if path in fields.OTHER_LIMIT_NAME and request.route == "chat":
        other_name = fields.OTHER_LIMIT_NAME[path]
        if all(adjustment.subject != other_name for adjustment in rejection.applied):
            return [Adjustment("rename", path, other_name)]
    if not path or _is_essential(path):
        return []
    for family, beta_path in fields.BY_BETA.items():
        if path == beta_path and not parameter_edits.has_beta(request, family):
            # This says nothing about a later request that has the flag.
            return [Adjustment("drop", exact_path, family)]
    return [Adjustment("drop", exact_path)]


def _is_essential(path: str) -> bool:
    field = path.rstrip(".*").rpartition(".")[2]
    is_in_schema = ".parameters." in path or ".input_schema." in path
    return is_in_schema or fields.kind_of(field) is fields.Kind.ESSENTIAL


def _for_fields(names: list[str], rejection: Rejection) -> Alternatives:
    adjustments = []
    for name in names:
        adjustments += _adjustments_for_field(name, rejection)
    yield adjustments


def named_fields(match: re.Match[str], rejection: Rejection) -> Alternatives:
    """Leaves out the fields in the wording's first group."""
    return _for_fields(re.findall(r"[\w.\[\]]+", match[1]), rejection)


def extra_inputs(match: re.Match[str], rejection: Rejection) -> Alternatives:
    """Leaves out each field that the refusal calls an extra input."""
    message = rejection.error.message
    names = re.findall(r"(?<![\w.\[\]])([\w.\[\]]+): Extra inputs", message)
    names += re.findall(r"permitted, field: '([\w.\[\]]+)'", message)
    return _for_fields(names or [rejection.error.param], rejection)


def field_in_param(match: re.Match[str], rejection: Rejection) -> Alternatives:
    """Leaves out the field in the error's `param`."""
    return _for_fields([rejection.error.param], rejection)


def unsupported_value(match: re.Match[str], rejection: Rejection) -> Alternatives:
    """Leaves out a setting whose default will do."""
    if re.fullmatch(_SAMPLING_FIELD, match[1]):
        takes_no_other = "only the default" in rejection.error.message.lower()
        found = _adjustments_for_field(match[1], rejection)
        is_lasting = takes_no_other or "." in match[1] or match[1] == "verbosity"
        yield [each._replace(lasting=is_lasting) for each in found]


def unsupported_effort(match: re.Match[str], rejection: Rejection) -> Alternatives:
    """Takes the nearest effort that is offered, or else none."""
    error, request, applied = rejection
    if error.param.endswith("verbosity"):  # its levels have the same names
        yield _adjustments_for_field(error.param, rejection)
        return
    path = fields.effort_path(request.route)
    refused = paths.values_at(request.body, path)
    offered = _efforts_listed_in(error.message) or allowed_efforts(applied)
    allowed = tuple(effort for effort in offered if effort not in refused)
    if allowed:
        yield [Adjustment("efforts", path, allowed)]
    yield [for_this_request("drop", path)]


def _efforts_listed_in(message: str) -> list[str]:
    pieces = re.split(r"supported (?:values|levels)|Input should be", message, flags=re.IGNORECASE)
    if len(pieces) == 1:
        return []
    return [effort for effort in EFFORTS if re.search(rf"\b{effort}\b", pieces[-1])]


def effort_with_tools(match: re.Match[str], rejection: Rejection) -> Alternatives:
    """Turns the effort off beside tools, or else leaves it out."""
    was_unstated = "reasoning_effort" not in rejection.request.body
    yield [Adjustment("effort_with_tools", "none", was_unstated)]
    yield [Adjustment("effort_with_tools", "drop", False)]


def invalid_format_schema(match: re.Match[str], rejection: Rejection) -> Alternatives:
    """Asks for a translated request's format in words."""
    # The vendors enforce different parts of JSON Schema. Untranslated, it is the client's mistake.
    if rejection.request.translated:
        yield [for_this_request("format_in_words")]


def too_much_to_enforce(match: re.Match[str], rejection: Rejection) -> Alternatives:
    """With no limit to count against, the larger part goes unenforced, and then the other."""
    options = [for_this_request("drop", "tools.*.strict"), for_this_request("format_in_words")]
    if strictness.is_answer_the_larger(rejection.request.body):
        options.reverse()
    return ([option] for option in options)


def unknown_betas(match: re.Match[str], rejection: Rejection) -> Alternatives:
    """Leaves out the beta flags that are named."""
    named = re.findall(r"[\w.-]+", match[1])
    yield [Adjustment("beta", flag) for flag in named if flag in rejection.request.betas]


def missing_features(match: re.Match[str], rejection: Rejection) -> Alternatives:
    """Does without the features that Claude's workspace lacks."""
    adjustments = []
    for name in re.findall(r"\w+_\w+|advisor", match[1]):
        if name.startswith("structured_output"):
            adjustments.append(Adjustment("format_in_words"))
            adjustments.append(Adjustment("drop", "tools.*.strict"))
        elif name.startswith("tool_search"):
            adjustments.append(Adjustment("tool_type", "tool_search"))
            adjustments.append(Adjustment("drop", "tools.*.defer_loading"))
        else:
            adjustments.append(Adjustment("tool_type", name))
    yield adjustments


def unknown_tool_type(match: re.Match[str], rejection: Rejection) -> Alternatives:
    """Leaves out a hosted tool."""
    is_about_tools = "tool" in f"{rejection.error.param} {rejection.error.message}".lower()
    if is_about_tools and match[1] not in ("function", "custom", "namespace"):
        yield [Adjustment("tool_type", match[1])]


def unknown_extension(match: re.Match[str], rejection: Rejection) -> Alternatives:
    """Sends Codex's tools in plain form."""
    if rejection.request.route == "responses":
        yield [Adjustment("plain_tools")]


def schema_keywords(match: re.Match[str], rejection: Rejection) -> Alternatives:
    """Leaves the named keywords out of strict tools, or else out of all."""
    named = [word for word in re.findall(r"[$\w]+", match[1]) if word in schemas.OPTIONAL_KEYWORDS]
    yield [Adjustment("schema_keyword", keyword, "strict") for keyword in named]
    yield [Adjustment("schema_keyword", keyword) for keyword in named]


def string_too_long(match: re.Match[str], rejection: Rejection) -> Alternatives:
    """Shortens the named text, if it is of a kind that may be shortened."""
    path = paths.for_any_kind(paths.from_error(rejection.request.body, match[1]))
    max_length = int(match[2])
    if path.endswith(("call_id", "tool_calls.*.id")) and max_length >= 16:
        yield [Adjustment("call_ids", "at most", max_length)]
    elif path.endswith("description") or path in ("user", "prompt_cache_key", "safety_identifier"):
        yield [Adjustment("shorten", path, max_length)]
    elif path in ("input.*.output", "messages.*.content") and max_length >= 1024:
        yield [Adjustment("truncate_result", value=max_length)]
    elif path.endswith(("arguments", "*.input")) and max_length >= 4096:
        yield [Adjustment("truncate_arguments", value=max_length)]
    elif path == "input.*.id":
        yield [for_this_request("no_item_ids")]


def no_room_for_output(match: re.Match[str], rejection: Rejection) -> Alternatives:
    """Lowers the output limit to what the window has left."""
    prompt_tokens = sum(int(number) for number in re.findall(r"\d{1,9}", match["prompt"]))
    room = int(match["window"]) - prompt_tokens
    if room >= _MIN_USEFUL_OUTPUT_TOKENS:
        yield [for_this_request("cap", value=room)]


def bad_image(match: re.Match[str], rejection: Rejection) -> Alternatives:
    """Replaces the image that the refusal points to, or else all the earlier ones."""
    error, request, _ = rejection
    location = re.search(r"(?:messages|input)[.\[][\w.\[\]]+", f"{error.param} {error.message}")
    node: Any = request.body
    for step in re.findall(r"\w+", location[0] if location else ""):
        if paths.is_index(step, node):
            node = node[int(step)]
        elif isinstance(node, dict) and isinstance(node.get(step), list):
            node = node[step]
    images = attachments.find({"messages": [node]}, "image")
    if len(images) == 1:
        yield [for_this_request("bad_image", value=attachments.fingerprint(images[0]))]
    else:
        yield [for_this_request("attachments", "image", 0)]


def bad_documents(match: re.Match[str], rejection: Rejection) -> Alternatives:
    """Replaces the earlier half of the documents."""
    yield [half_of_attachments(rejection.request, "document")]
