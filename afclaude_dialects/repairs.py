"""From a refusal to the lessons that might answer it: one table of wordings, each with a pure function.

A function yields alternatives, best first. Each is a list of lessons that go together.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from . import attachments, lessons, tools
from .errors import Fault
from .hub import EFFORTS
from .lessons import BETA_FIELDS, ESSENTIAL_FIELDS, OTHER_LIMIT_NAME, Draft, Lesson, any_kind, step_for

_FORMATS = ("response_format", "text.format", "output_config.format")

Options = Iterator[list[Lesson]]


class Refusal(NamedTuple):
    fault: Fault
    draft: Draft
    known: Sequence[Lesson]

    @property
    def effort_path(self) -> str:
        return lessons.effort_path(self.draft.route)


def options(refusal: Refusal) -> Options:
    fault = refusal.fault
    quota = fault.headers.get("x-ratelimit-limit-tokens", "")
    if fault.status == 429 and re.fullmatch(r"[0-9]{1,12}", quota) and refusal.draft.route in ("chat", "responses"):
        yield [Lesson("quota", value=int(quota))]
    if fault.status == 413 and not refusal.draft.needs_search:  # Claude Code compacts by itself
        count = len(attachments.find(refusal.draft.body, "image"))
        yield [Lesson("attachments", "image", count // 2, lasting=False)]
    if fault.status in (400, 404, 422) and not fault.is_filtered:
        for pattern, repair in _REPAIRS:
            if found := re.search(pattern, f"{fault.message} [{fault.code}]", re.I):
                yield from repair(found, refusal)


def _path_in(body: Any, named: str) -> str:
    """`system.1.cache_control.ephemeral.scope` as `system.*:text.cache_control.scope`.

    Validators add steps that are no keys. A field that one kind of item may not have can be vital to another kind.
    """
    steps, node = re.findall(r"[^.\[\]]+", named), body
    path: list[str] = []
    for at, step in enumerate(steps):
        if isinstance(node, list) and step.isdecimal() and len(step) < 9 and int(step) < len(node):
            node, path = node[int(step)], list(map(any_kind, path))
            step = step_for(node)
        elif (
            isinstance(node, dict)
            and step in node
            and not (step == node.get("type") and at < len(steps) - 1 and steps[at + 1] in node)
        ):
            node = node[step]
        elif at == len(steps) - 1:
            return ""
        else:
            continue
        path.append(step)
    return ".".join(path)


def _for_field(named: str, refusal: Refusal) -> list[Lesson]:
    body = refusal.draft.body
    exact = _path_in(body, named) or _path_in(body, re.sub("([A-Z])", r"_\1", named).lower())  # Grok answers in camel case
    path = any_kind(exact)
    if path in _FORMATS:
        return [Lesson("format_in_words")]
    if path == "output_config":
        return [Lesson("format_in_words"), Lesson("drop", path)]
    if (
        path in OTHER_LIMIT_NAME
        and refusal.draft.route == "chat"
        and all(lesson.subject != OTHER_LIMIT_NAME[path] for lesson in refusal.known)
    ):
        return [Lesson("rename", path, OTHER_LIMIT_NAME[path])]
    if not path or path.rstrip(".*").rpartition(".")[2] in ESSENTIAL_FIELDS or ".parameters." in path or ".input_schema." in path:
        return []
    # A field that came without its beta flag says nothing about a request that has the flag.
    flag = next((family for family, paths in BETA_FIELDS.items() if path in paths), None)
    return [Lesson("drop", exact, flag if flag and not any(beta.startswith(flag) for beta in refusal.draft.betas) else None)]


def _fields(names: list[str], refusal: Refusal) -> Options:
    yield [lesson for name in names for lesson in _for_field(name, refusal)]


def _named_fields(found: re.Match[str], refusal: Refusal) -> Options:
    return _fields(re.findall(r"[\w.\[\]]+", found[1]), refusal)


def _extra_inputs(found: re.Match[str], refusal: Refusal) -> Options:
    names = re.findall(r"(?<![\w.\[\]])([\w.\[\]]+): Extra inputs|permitted, field: '([\w.\[\]]+)'", refusal.fault.message)
    return _fields([before or after for before, after in names] or [refusal.fault.param], refusal)


def _its_param(found: re.Match[str], refusal: Refusal) -> Options:
    return _fields([refusal.fault.param], refusal)


def _unsupported_value(found: re.Match[str], refusal: Refusal) -> Options:
    """Only sampling settings have a default that is as good an answer as any."""
    return _fields(
        [found[1]] if re.fullmatch(r"temperature|top_p|\w+_penalty|(text\.)?verbosity|reasoning\.summary", found[1]) else [],
        refusal,
    )


def _effort(found: re.Match[str], refusal: Refusal) -> Options:
    if refusal.fault.param.endswith("verbosity"):  # its levels have the same names
        yield _for_field(refusal.fault.param, refusal)
        return
    path = refusal.effort_path
    refused = lessons.values_at(refusal.draft.body, path)
    listed = re.split(r"supported (?:values|levels)|Input should be", refusal.fault.message, flags=re.I)[1:]
    allowed = [effort for effort in EFFORTS if listed and re.search(rf"\b{effort}\b", listed[-1])]
    if allowed := [effort for effort in allowed or lessons.allowed_efforts(refusal.known) if effort not in refused]:
        yield [Lesson("efforts", path, tuple(allowed))]
    yield [Lesson("drop", path, lasting=False)]


def _format_refused(found: re.Match[str], refusal: Refusal) -> Options:
    """The vendors enforce different parts of JSON Schema. Between equals, the schema is the client's own mistake."""
    yield [Lesson("format_in_words", lasting=False)] if refusal.draft.translated else []


def _effort_with_tools(found: re.Match[str], refusal: Refusal) -> Options:
    yield [Lesson("effort_with_tools", "none", "reasoning_effort" not in refusal.draft.body)]
    yield [Lesson("effort_with_tools", "drop", False)]


def _betas(found: re.Match[str], refusal: Refusal) -> Options:
    yield [Lesson("beta", name) for name in re.findall(r"[\w.-]+", found[1]) if name in refusal.draft.betas]


def _features(found: re.Match[str], refusal: Refusal) -> Options:
    needed = []
    for name in re.findall(r"\w+_\w+|advisor", found[1]):
        if name.startswith("structured_output"):
            needed += [Lesson("format_in_words"), Lesson("drop", "tools.*.strict")]
        elif name.startswith("tool_search"):
            needed += [Lesson("tool_type", "tool_search"), Lesson("drop", "tools.*.defer_loading")]
        else:
            needed.append(Lesson("tool_type", name))
    yield needed


def _plain_tools(found: re.Match[str], refusal: Refusal) -> Options:
    yield [Lesson("plain_tools")] if refusal.draft.route == "responses" else []


def _bad_image(found: re.Match[str], refusal: Refusal) -> Options:
    """Replaces the image that the refusal points to, or else all the earlier ones."""
    node: Any = refusal.draft.body
    located = re.search(r"(?:messages|input)[.\[][\w.\[\]]+", f"{refusal.fault.param} {refusal.fault.message}")
    for step in re.findall(r"\w+", located[0] if located else ""):
        if isinstance(node, list) and step.isdecimal() and len(step) < 9 and int(step) < len(node):
            node = node[int(step)]
        elif isinstance(node, dict) and isinstance(node.get(step), list):
            node = node[step]
    images = attachments.find({"messages": [node]}, "image")
    if len(images) == 1:
        yield [Lesson("bad_image", "", attachments.fingerprint(images[0]), lasting=False)]
    else:
        yield [Lesson("attachments", "image", 0, lasting=False)]


def _fewer_documents(found: re.Match[str], refusal: Refusal) -> Options:
    count = len(attachments.find(refusal.draft.body, "document"))
    yield [Lesson("attachments", "document", count // 2, lasting=False)]


def _schema_keywords(found: re.Match[str], refusal: Refusal) -> Options:
    named = [word for word in re.findall(r"[$\w]+", found[1]) if word in tools.OPTIONAL_KEYWORDS]
    yield [Lesson("schema_keyword", keyword, "strict") for keyword in named]
    yield [Lesson("schema_keyword", keyword) for keyword in named]


def _tool_type(found: re.Match[str], refusal: Refusal) -> Options:
    about_tools = "tool" in f"{refusal.fault.param} {refusal.fault.message}".lower()
    yield [Lesson("tool_type", found[1])] if about_tools and found[1] not in ("function", "custom", "namespace") else []


def _too_long(found: re.Match[str], refusal: Refusal) -> Options:
    path, longest = any_kind(_path_in(refusal.draft.body, found[1])), int(found[2])
    if path.endswith(("call_id", "tool_calls.*.id")) and longest >= 16:
        yield [Lesson("call_ids", "at most", longest)]
    elif path.endswith("description") or path in ("user", "prompt_cache_key", "safety_identifier"):
        yield [Lesson("shorten", path, longest)]
    elif path in ("input.*.output", "messages.*.content") and longest >= 1024:
        yield [Lesson("truncate_result", value=longest)]
    elif path == "input.*.id":
        yield [Lesson("no_item_ids", lasting=False)]


def _room_left(found: re.Match[str], refusal: Refusal) -> Options:
    room = int(found["window"]) - sum(map(int, re.findall(r"\d{1,9}", found["prompt"])))
    yield [Lesson("cap", value=room, lasting=False)] if room >= 1024 else []  # with less, compacting serves the user better


def _figure(action: str, subject: str = "") -> Callable[[re.Match[str], Refusal], Options]:
    return lambda found, _: iter([[Lesson(action, subject, int(found[1]))]])


def _always(*alternatives: Lesson) -> Callable[[re.Match[str], Refusal], Options]:
    return lambda *_: ([lesson] for lesson in alternatives)


_LEVEL = "|".join(EFFORTS)
_REPAIRS: tuple[tuple[str, Callable[[re.Match[str], Refusal], Options]], ...] = (
    # Flags, fields and tools that the deployment does not have.
    (r"Unexpected value\(s\) (.+?) for the .?anthropic-beta", _betas),
    (r"^([\w, ]+?) (?:is |are )?not supported in your workspace", _features),
    (r"not available for Azure AI Foundry workspaces: ([^\[]+)", _features),
    (r"tools\.\d+: Input tag '(\w+)'", _tool_type),
    (r"(?:Invalid value:|Tool|Unsupported tool type:?) '?(\w+)'?(?:\.| is not supported| \[)", _tool_type),
    (r"Function tools with reasoning_effort are not supported", _effort_with_tools),
    (r"(?:Unknown|Unsupported) parameter:? '?([\w.\[\]]*[\w\]])", _named_fields),
    (r"Unrecognized request arguments? supplied: ([\w, ]+)", _named_fields),
    (r"Extra parameters \[(.+?)\] are not allowed", _named_fields),
    (r"(?:does not support (?:the )?parameter|Argument not supported on this model):? '?(\w+)", _named_fields),
    (r"`temperature` and `top_p` cannot both", _always(Lesson("drop_beside", "top_p", "temperature"))),
    (r"`(temperature|top_p|top_k)` is (?:deprecated|not supported)", _named_fields),
    (r"Invalid schema for response_format|output_(config\.)?format\.schema", _format_refused),
    (r"'(response_format|text\.format)'.{0,40} is not supported", _named_fields),
    (r"Extra inputs are not permitted", _extra_inputs),
    (r"\[(?:unknown|unsupported)_parameter\]", _its_param),
    (r"Encrypted content is not supported", _always(Lesson("drop_item", "include", "reasoning.encrypted_content"))),
    (
        r"Invalid value: 'web_search_call\.action\.sources",
        _always(Lesson("drop_item", "include", "web_search_call.action.sources")),
    ),
    (r"output_format: This field is deprecated", _always(Lesson("rename", "output_format", "output_config.format"))),
    (r"'stream' does not support true|streaming is not supported|not support streaming", _always(Lesson("drop", "stream"))),
    (rf"(?:Invalid value:|Unsupported \w+ type:?|unknown variant) .?({'|'.join(lessons.EXTENSIONS)})\b", _plain_tools),
    (r"imagegen deployment must be provided", _always(Lesson("tool_type", "image_generation"))),
    (r"regex lookaround is not supported", _always(Lesson("schema_keyword", "pattern", "lookaround"))),
    (r"^tools\..{0,80}?propert(?:y|ies) (.{1,200}?) (?:is|are) not supported", _schema_keywords),
    (r"Invalid schema for function.{0,400}?'([$\w]+)' is not (?:permitted|supported)", _schema_keywords),
    (
        r"tool_choice.{0,60}?(not supported|incompatible)|not support.{0,20} tool_choice",
        _always(Lesson("tool_choice_in_words")),
    ),
    (r"thinking\.type\.disabled.? is not supported", _always(Lesson("default_thinking"))),
    # Values out of its range.
    (rf"effort'? does not support '({_LEVEL})'", _effort),
    (rf"'({_LEVEL})' is not supported with (this|the '.*') model", _effort),
    (r"effort: Input should be", _effort),
    (rf"does not support effort level '({_LEVEL})'", _effort),
    (rf"^(?:Invalid value: )?'({_LEVEL})'\. Supported values", _effort),
    (r"not support the effort parameter|effort.{0,20} is not supported", _always(Lesson("drop", "output_config.effort"))),
    (r"Unsupported value: '([\w.]+)'", _unsupported_value),
    (r"supports at most (\d{1,9}) completion tokens", _figure("cap")),
    (r"max_tokens: \d+ > (\d{1,9}), which is the maximum", _figure("cap")),
    (r"max_\w*tokens.{0,80}?(?:<=|less than or equal to) (\d{1,9})", _figure("cap")),
    (r"max_\w*tokens.{0,80}?Expected a value >= (\d{2,3})\b", _figure("floor")),
    (
        r"context length is (?P<window>\d{1,9}) tokens.{0,80}?\((?P<prompt>\d+ in the messages, (\d+ in the functions, )?)"
        r"(and )?\d+ in the completion",
        _room_left,
    ),
    (r"context length is (?P<window>\d{1,9}) tokens and your request has (?P<prompt>\d+) input tokens", _room_left),
    (r"exceed context limit: (?P<prompt>\d{1,9}) \+ \d+ > (?P<window>\d{1,9})", _room_left),
    (r"Invalid '([\w.\[\]]+)': string too long.{0,60}?maximum length (\d{1,9})", _too_long),
    (r"Invalid 'tools': array too long.{0,60}?maximum length (\d{1,9})", _figure("fewer_tools")),
    (r"Invalid 'stop': array too long", _always(Lesson("drop", "stop", lasting=False))),
    (r"Tool call id was .{0,200}? with a length of (\d{1,2})", _figure("call_ids", "exactly")),
    (r"adaptive thinking is not supported", _always(Lesson("thinking", "enabled"))),
    (r"thinking\.type\.enabled.? is not supported", _always(Lesson("thinking", "adaptive"))),
    # Attachments that stay in the history.
    (r"(?:maximum number of|too many) images\D{0,60}?(\d{1,4})\)? (?:allowed|per|in)", _figure("attachments", "image")),
    (r"too many images.{0,80}?(?:max(?:imum)?|limit)\D{0,24}(\d{1,4})", _figure("attachments", "image")),
    (r"(?:at most|maximum of|more than|up to) (\d{1,4}) image", _figure("attachments", "image")),
    (r"too much media: \d+ document pages \+ \d+ images > (\d{1,4})", _figure("attachments", "image")),
    (
        r"image(_url|s| inputs?)?'? (is |are )?(not|only) supported|not support (image|vision)|not a multimodal model",
        _always(Lesson("attachments", "image", 0)),
    ),
    (
        r"(invalid|unsupported|process) image|image (exceeds|dimensions|does not match)|valid image|image_parse_error",
        _bad_image,
    ),
    (
        r"(file|pdf|document)s?( content| inputs?)?'? (is |are )?(not|only) supported|not support (file|pdf|document)|"
        r"Invalid value: '(input_)?file'",
        _always(Lesson("attachments", "document", 0)),
    ),
    (r"PDF pages|document pages|PDF specified|(invalid|corrupt\w*) (pdf|file)|\[invalid_file\]", _fewer_documents),
    # Histories that it cannot read.
    (r"role.{0,40}Input should be 'system'|role.{0,20}developer|developer.{0,20} role", _always(Lesson("developer_as_system"))),
    (
        r"reasoning_content.{0,20} (is missing|must be passed back)|missing.{0,3}reasoning_content",
        _always(Lesson("reasoning_placeholder")),
    ),
    (r"not support assistant message prefill|Expected last role User", _always(Lesson("end_with_user"))),
    (r"Expected an ID that", _always(Lesson("no_item_ids", lasting=False), Lesson("no_reasoning", lasting=False))),
    (r"Invalid 'input\[\d+\]\.content': array too long", _always(Lesson("no_reasoning", lasting=False))),
    (r"Conflicting authenticated continuation identities", _always(Lesson("latest_reasoning"))),
    (r"blocks in the latest assistant message cannot be modified", _always(Lesson("no_reasoning", lasting=False))),
    (
        r"role 'system' is not supported|Unexpected role .system.|system message must be at the beginning|but got system",
        _always(Lesson("system_as_user")),
    ),
    (r"role 'system' must", _always(Lesson("system_as_user", lasting=False))),
    (r"Unexpected role 'user' after role 'tool'", _always(Lesson("answer_tools"))),
    (
        r"`tool_use` ids (were found without|must be unique)|unexpected `tool_use_id`",
        _always(Lesson("mend_history", lasting=False)),
    ),
    (
        r"Expected `thinking` or `redacted_thinking`|must start with a thinking block",
        _always(Lesson("drop", "thinking", lasting=False)),
    ),
    (
        r"Invalid `(signature|data)` in `\w*thinking`|invalid_encrypted_content|encrypted content .{0,200}could not be|"
        r"created under a different Azure OpenAI resource|Item with id '\w+' not found|provided without its required",
        _always(Lesson("no_reasoning", lasting=False), Lesson("no_compaction", lasting=False)),
    ),
)
