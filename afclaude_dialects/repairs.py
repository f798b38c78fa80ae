"""From a refusal to the lessons that might answer it: one table of wordings, each with a pure function.

A function yields alternatives, best first. Each is a list of lessons that go together.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from .errors import Fault
from .hub import EFFORTS
from .lessons import BETA_FIELDS, Draft, Lesson, any_kind, edit, step_for

# Without one of these the answer would be to another question, so their refusal reaches the client.
_ESSENTIAL = frozenset(
    """model messages input system instructions tools tool_choice content role type text name arguments function tool_calls
    tool_call_id call_id output input_schema parameters source image_url file file_data file_url n previous_response_id
    conversation background prompt logprobs top_logprobs audio modalities dimensions encoding_format web_search_options
    mcp_servers container filters allowed_domains blocked_domains data_sources stop_sequences""".split()
)
_OTHER_NAME = {"max_tokens": "max_completion_tokens", "max_completion_tokens": "max_tokens"}
_FORMATS = ("response_format", "text.format", "output_config.format")
_EFFORT_PATHS = {"chat": "reasoning_effort", "responses": "reasoning.effort"}

Options = Iterator[list[Lesson]]


class Refusal(NamedTuple):
    fault: Fault
    draft: Draft
    known: Sequence[Lesson]

    @property
    def effort_path(self) -> str:
        return _EFFORT_PATHS.get(self.draft.route, "output_config.effort")


def options(refusal: Refusal) -> Options:
    fault = refusal.fault
    quota = fault.headers.get("x-ratelimit-limit-tokens", "")
    if fault.status == 429 and re.fullmatch(r"[0-9]{1,12}", quota) and refusal.draft.route in _EFFORT_PATHS:
        yield [Lesson("quota", value=int(quota))]
    if fault.status in (400, 404, 422):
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
        path in _OTHER_NAME
        and refusal.draft.route == "chat"
        and all(lesson.subject != _OTHER_NAME[path] for lesson in refusal.known)
    ):
        return [Lesson("rename", path, _OTHER_NAME[path])]
    if not path or path.rstrip(".*").rpartition(".")[2] in _ESSENTIAL or ".parameters." in path or ".input_schema." in path:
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
    refused: list[object] = []
    edit(refusal.draft.body, path, refused.append)
    listed = re.split(r"supported (?:values|levels)|Input should be", refusal.fault.message, flags=re.I)[1:]
    allowed = [effort for effort in EFFORTS if listed and re.search(rf"\b{effort}\b", listed[-1])]
    for lesson in () if allowed else refusal.known:
        if lesson.action == "efforts":
            allowed = list(lesson.value)
    if allowed := [effort for effort in allowed or EFFORTS if effort not in refused]:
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
    lessons = []
    for name in re.findall(r"\w+_\w+|advisor", found[1]):
        if name.startswith("structured_output"):
            lessons += [Lesson("format_in_words"), Lesson("drop", "tools.*.strict")]
        elif name.startswith("tool_search"):
            lessons += [Lesson("tool_type", "tool_search"), Lesson("drop", "tools.*.defer_loading")]
        else:
            lessons.append(Lesson("tool_type", name))
    yield lessons


def _tool_type(found: re.Match[str], refusal: Refusal) -> Options:
    about_tools = "tool" in f"{refusal.fault.param} {refusal.fault.message}".lower()
    yield [Lesson("tool_type", found[1])] if about_tools and found[1] not in ("function", "custom", "namespace") else []


def _too_long(found: re.Match[str], refusal: Refusal) -> Options:
    path, longest = any_kind(_path_in(refusal.draft.body, found[1])), int(found[2])
    if path.endswith(("call_id", "tool_calls.*.id")) and longest >= 16:
        yield [Lesson("call_ids", "at most", longest)]
    elif path.endswith("description") or path in ("user", "prompt_cache_key", "safety_identifier"):
        yield [Lesson("shorten", path, longest)]


def _room_left(found: re.Match[str], refusal: Refusal) -> Options:
    room = int(found["window"]) - sum(map(int, re.findall(r"\d{1,9}", found["prompt"])))
    yield [Lesson("cap", value=room, lasting=False)] if room >= 1024 else []  # with less, compacting serves the user better


def _figure(action: str, subject: str = "") -> Callable[[re.Match[str], Refusal], Options]:
    return lambda found, _: iter([[Lesson(action, subject, int(found[1]))]])


def _always(*lessons: Lesson) -> Callable[[re.Match[str], Refusal], Options]:
    return lambda *_: ([lesson] for lesson in lessons)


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
    # Histories that it cannot read.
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
        _always(Lesson("no_reasoning", lasting=False)),
    ),
)
