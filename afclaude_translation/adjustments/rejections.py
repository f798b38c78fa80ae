"""The wordings of refusals, in the table at the end, and the handler that each leads to.

This is the quick way. A wording that is missing here costs a few more attempts, in `experiment`.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from .. import schemas
from ..errors import GatewayError
from ..model import EFFORTS, UpstreamRequest
from . import attachments, fields, parameter_edits, paths, tool_edits
from .actions import WHOLE_HISTORY, Adjustment, allowed_efforts

if TYPE_CHECKING:
    from ..shapes import Action

_FORMAT_PATHS = ("response_format", "text.format", "output_config.format")
# Only these have a default that is as good as any value that the client chose.
_SAMPLING_FIELD = r"temperature|top_p|\w+_penalty|(text\.)?verbosity|reasoning\.summary"
_ONE_BY_ONE = 4  # refused images; more of them would use up a request's attempts
_MANY_IMAGES = 20  # in a request with more, Claude takes only small ones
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
    if tool_edits.is_answer_the_larger(rejection.request.body):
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
    error, request, applied = rejection
    location = re.search(r"(?:messages|input)[.\[][\w.\[\]]+", f"{error.param} {error.message}")
    node: Any = request.body
    for step in re.findall(r"\w+", location[0] if location else ""):
        if paths.is_index(step, node):
            node = node[int(step)]
        elif isinstance(node, dict) and isinstance(node.get(step), list):
            node = node[step]
    images = attachments.find({"messages": [node]}, "image")
    if sum(each.action == "bad_image" and not each.lasting for each in applied) >= _ONE_BY_ONE:
        yield [half_of_attachments(request, "image")]
    elif len(images) == 1:
        yield [for_this_request("bad_image", value=attachments.fingerprint(images[0]))]
    else:
        yield [for_this_request("attachments", "image", 0)]


def bad_documents(match: re.Match[str], rejection: Rejection) -> Alternatives:
    """Replaces the earlier half of the documents."""
    yield [half_of_attachments(rejection.request, "document")]


def candidate_adjustments(rejection: Rejection) -> Alternatives:
    """Yields the alternatives that the refusal's status and wording suggest."""
    error, request, _ = rejection
    quota = error.headers.get("x-ratelimit-limit-tokens", "")
    if error.status == 429 and fields.is_openai(request.route):
        if re.fullmatch(r"[0-9]{1,12}", quota):
            yield [Adjustment("quota", value=int(quota))]
    elif error.status == 413 and not request.can_compact:
        for kind in attachments.KINDS:
            yield [half_of_attachments(request, kind)]
    elif error.status in (400, 404, 422) and not error.is_filtered:
        for pattern, handler in _WORDINGS:
            if match := re.search(pattern, f"{error.message} [{error.code}]", re.IGNORECASE):
                yield from handler(match, rejection)


_LEVEL = "|".join(EFFORTS)
_EXTENSION = "|".join(fields.RESPONSES_EXTENSIONS)
_DROP_REASONING = for_this_request("no_reasoning")
_IMAGE_LIMIT = with_number("attachments", "image")

# Each pattern is searched in "MESSAGE [CODE]", in any letter case.
_WORDINGS: tuple[tuple[str, Handler], ...] = (
    # Earlier work that another resource holds.
    (
        r"previous_response_(id|not_found)|item_not_found"
        r"|(response|item) with id .{1,200} not found",
        always(WHOLE_HISTORY),
    ),
    # Flags and tools that the deployment does not have.
    (r"Unexpected value\(s\) (.+?) for the .?anthropic-beta", unknown_betas),
    (r"^([\w, ]+?) (?:is |are )?not supported in your workspace", missing_features),
    (r"not available for Azure AI Foundry workspaces: ([^\[]+)", missing_features),
    (r"tools\.\d+: Input tag '(\w+)'", unknown_tool_type),
    (
        r"(?:Invalid value:|Tool|Unsupported tool type:?) '?(\w+)'?(?:\.| is not supported| \[)",
        unknown_tool_type,
    ),
    (
        rf"(?:Invalid value:|Unsupported \w+ type:?|unknown variant) .?({_EXTENSION})\b",
        unknown_extension,
    ),
    (r"imagegen deployment must be provided", always(Adjustment("tool_type", "image_generation"))),
    (r"Function tools with reasoning_effort are not supported", effort_with_tools),
    # Fields that it does not have.
    (r"(?:Unknown|Unsupported) parameter:? '?([\w.\[\]]*[\w\]])", named_fields),
    (r"Unrecognized request arguments? supplied: ([\w, ]+)", named_fields),
    (r"Extra parameters \[(.+?)\] are not allowed", named_fields),
    (r"does not support (?:the )?parameter:? '?(\w+)", named_fields),
    (r"Argument not supported on this model:? '?(\w+)", named_fields),
    (
        r"`temperature` and `top_p` cannot both",
        always(Adjustment("drop_beside", "top_p", "temperature")),
    ),
    (r"`(temperature|top_p|top_k)` is (?:deprecated|not supported)", named_fields),
    (r"Invalid schema for response_format", invalid_format_schema),
    (r"output_(config\.)?format\.schema", invalid_format_schema),
    (r"'(response_format|text\.format)'.{0,40} is not supported", named_fields),
    (r"Extra inputs are not permitted", extra_inputs),
    (r"\[(?:unknown|unsupported)_parameter\]", field_in_param),
    (
        r"Encrypted content is not supported",
        always(Adjustment("drop_item", "include", "reasoning.encrypted_content")),
    ),
    (
        r"Invalid value: 'web_search_call\.action\.sources",
        always(Adjustment("drop_item", "include", "web_search_call.action.sources")),
    ),
    (
        r"output_format: This field is deprecated",
        always(Adjustment("rename", "output_format", "output_config.format")),
    ),
    (
        r"'stream' does not support true|streaming is not supported|not support streaming",
        always(Adjustment("drop", "stream")),
    ),
    # Schemas and choices that it cannot enforce.
    (
        r"too many strict tools.{0,200}?(?:supported is|limit:) (\d{1,4})",
        with_number("enforce_within", tool_edits.TOOLS),
    ),
    (
        r"too many parameters with union types.{0,400}?limit: (\d{1,4})",
        with_number("enforce_within", tool_edits.UNIONS),
    ),
    (
        r"too many optional parameters.{0,400}?limit: (\d{1,4})",
        with_number("enforce_within", tool_edits.OPTIONAL),
    ),
    (
        r"too many (strict tools|parameters with union|optional parameters)"
        r"|compiled grammar is too large|schema is too complex|grammar compilation timed out",
        too_much_to_enforce,
    ),
    (
        r"regex lookaround is not supported",
        always(Adjustment("schema_keyword", "pattern", "lookaround")),
    ),
    (
        r"^tools\..{0,80}?propert(?:y|ies) (.{1,200}?) (?:is|are) not supported",
        schema_keywords,
    ),
    (
        r"schema for function.{0,400}?'([$\w]+)' is not (?:permitted|supported)",
        schema_keywords,
    ),
    (
        r"tool_choice.{0,60}?(not supported|incompatible)|not support.{0,20} tool_choice",
        always(Adjustment("tool_choice_in_words")),
    ),
    # Values out of its range.
    (rf"effort'? does not support '({_LEVEL})'", unsupported_effort),
    (rf"'({_LEVEL})' is not supported with (this|the '.*') model", unsupported_effort),
    (r"effort: Input should be", unsupported_effort),
    (rf"does not support effort level '({_LEVEL})'", unsupported_effort),
    (rf"^(?:Invalid value: )?'({_LEVEL})'\. Supported values", unsupported_effort),
    (
        r"not support the effort parameter|effort.{0,20} is not supported",
        always(Adjustment("drop", "output_config.effort")),
    ),
    (r"Unsupported value: '([\w.]+)'", unsupported_value),
    (r"supports at most (\d{1,9}) completion tokens", with_number("cap")),
    (r"max_tokens: \d+ > (\d{1,9}), which is the maximum", with_number("cap")),
    (r"max_\w*tokens.{0,80}?(?:<=|less than or equal to) (\d{1,9})", with_number("cap")),
    (r"max_\w*tokens.{0,80}?Expected a value >= (\d{2,3})\b", with_number("floor")),
    (
        r"context length is (?P<window>\d{1,9}) tokens.{0,80}?"
        r"\((?P<prompt>\d+ in the messages, (\d+ in the functions, )?)(and )?\d+ in the completion",
        no_room_for_output,
    ),
    (
        r"context length is (?P<window>\d{1,9}) tokens and your request has (?P<prompt>\d+) input",
        no_room_for_output,
    ),
    (
        r"exceed context limit: (?P<prompt>\d{1,9}) \+ \d+ > (?P<window>\d{1,9})",
        no_room_for_output,
    ),
    (
        r"Invalid '([\w.\[\]]+)': string too long.{0,60}?maximum length (\d{1,9})",
        string_too_long,
    ),
    (
        r"Invalid 'tools': array too long.{0,60}?maximum length (\d{1,9})",
        with_number("fewer_tools"),
    ),
    (r"Invalid 'stop': array too long", always(for_this_request("drop", "stop"))),
    (r"Tool call id was .{0,200}? with a length of (\d{1,2})", with_number("call_ids", "exactly")),
    (r"adaptive thinking is not supported", always(Adjustment("thinking", "enabled"))),
    (r"thinking\.type\.enabled.? is not supported", always(Adjustment("thinking", "adaptive"))),
    (r"thinking\.type\.disabled.? is not supported", always(Adjustment("default_thinking"))),
    # Attachments that stay in the history.
    (
        r"(?:maximum number of|too many) images\D{0,60}?(\d{1,4})\)? (?:allowed|per|in)",
        _IMAGE_LIMIT,
    ),
    (r"too many images.{0,80}?(?:max(?:imum)?|limit)\D{0,24}(\d{1,4})", _IMAGE_LIMIT),
    (r"(?:at most|maximum of|more than|up to) (\d{1,4}) image", _IMAGE_LIMIT),
    (r"too much media: \d+ document pages \+ \d+ images > (\d{1,4})", _IMAGE_LIMIT),
    (r"many-image requests", always(for_this_request("attachments", "image", _MANY_IMAGES))),
    (
        r"image(_url|s| inputs?)?'? (is |are )?(not|only) supported"
        r"|not support (image|vision)|not a multimodal model",
        always(Adjustment("attachments", "image", 0)),
    ),
    (
        r"(invalid|unsupported|process) image|image (exceeds|dimensions|does not match)"
        r"|valid image|image_parse_error",
        bad_image,
    ),
    (
        r"(file|pdf|document)s?( content| inputs?)?'? (is |are )?(not|only) supported"
        r"|not support (file|pdf|document)|Invalid value: '(input_)?file'",
        always(Adjustment("attachments", "document", 0)),
    ),
    (
        r"PDF pages|document pages|PDF specified|(invalid|corrupt\w*) (pdf|file)|\[invalid_file\]",
        bad_documents,
    ),
    # Items and blocks in a form that it does not take.
    (
        r"Required property 'annotations'|Invalid value: ''\. Supported values",
        always(Adjustment("complete_items")),
    ),
    (r"No tool call found|call_id", always(Adjustment("outputs_as_messages"))),
    (
        r"(server|mcp)_tool_use|\w_tool_result",
        always(
            Adjustment("server_tools_as_text", "unusual"),
            for_this_request("server_tools_as_text", "all"),
        ),
    ),
    (r"could not be decrypted", always(for_this_request("no_encrypted_messages"))),
    # Roles and their order.
    (
        r"role.{0,40}Input should be 'system'|role.{0,20}developer|developer.{0,20} role",
        always(Adjustment("developer_as_system")),
    ),
    (
        r"role 'system' is not supported|Unexpected role .system."
        r"|system message must be at the beginning|but got system",
        always(Adjustment("system_as_user")),
    ),
    (r"role 'system' must", always(for_this_request("system_as_user"))),
    (r"Unexpected role 'user' after role 'tool'", always(Adjustment("answer_tools"))),
    (
        r"not support assistant message prefill|Expected last role User",
        always(Adjustment("end_with_user")),
    ),
    (
        r"`tool_use` ids (were found without|must be unique)|unexpected `tool_use_id`",
        always(for_this_request("mend_history")),
    ),
    # Reasoning and items that it cannot read.
    (
        r"reasoning_content.{0,20} (is missing|must be passed back)|missing.{0,3}reasoning_content",
        always(Adjustment("reasoning_placeholder")),
    ),
    (r"Expected an ID that", always(for_this_request("no_item_ids"), _DROP_REASONING)),
    (r"Invalid 'input\[\d+\]\.content': array too long", always(_DROP_REASONING)),
    (r"Conflicting authenticated continuation identities", always(Adjustment("latest_reasoning"))),
    (r"blocks in the latest assistant message cannot be modified", always(_DROP_REASONING)),
    (
        r"Expected `thinking` or `redacted_thinking`|must start with a thinking block",
        always(for_this_request("drop", "thinking")),
    ),
    (
        r"Invalid `(signature|data)` in `\w*thinking`|invalid_encrypted_content"
        r"|encrypted content .{0,200}could not be|created under a different Azure OpenAI resource"
        r"|Item with id '\w+' not found|provided without its required",
        always(
            _DROP_REASONING,
            for_this_request("no_encrypted_messages"),
            for_this_request("no_compaction"),
        ),
    ),
)
