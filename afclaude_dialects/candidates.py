"""The changes that an experiment may make to a refused request, and how likely each is to help.

None of them changes the question. The system prompt, the messages, attachments, a required output
format and the function tools always stay.
"""

from __future__ import annotations

import enum
from collections.abc import Iterator, Sequence
from typing import Any

from . import history, lessons, tools
from .catalog import ModelLimits
from .data import JSON, objects, parts, section, string
from .experiment import Candidate, Change, Suspect
from .lessons import Draft, Lesson
from .usage import estimate


class _Stage(enum.IntEnum):
    LIKELY = enum.auto()  # sampling settings, and fields and flags that are new to afclaude
    EARLIER_REASONING = enum.auto()
    TUNING = enum.auto()  # effort, thinking, the output limit, cache keys
    FORM = enum.auto()  # established features, and the form of the history
    SCHEMAS = enum.auto()
    RISKY = enum.auto()


_SAMPLING_FIELDS = frozenset("temperature top_p top_k presence_penalty frequency_penalty seed logit_bias".split())
_TUNING_FIELDS = frozenset(
    """prompt_cache_key prompt_cache_retention stream_options service_tier verbosity summary
    display store metadata""".split()
)
_ESTABLISHED_FIELDS = frozenset(
    """parallel_tool_calls disable_parallel_tool_use cache_control context_management truncation
    max_tool_calls defer_loading strict client_metadata status phase annotations detail""".split()
)
# These are content, or have candidates of their own below.
_HANDLED_FIELDS = frozenset(
    """stream stop include user safety_identifier thinking reasoning reasoning_effort effort
    output_config output_format response_format format budget_tokens functions function_call
    description id tool_use_id is_error signature data encrypted_content reasoning_content refusal
    namespace title context citations mode inference_geo""".split()
)
_KEPT_FIELDS = lessons.ESSENTIAL_FIELDS | _HANDLED_FIELDS | set(lessons.OUTPUT_LIMITS)
_OPTION_OBJECTS = ("thinking", "output_config", "reasoning", "text", "tool_choice")
# In an item of any other kind, an unknown field could be the content itself.
_FAMILIAR_KINDS = frozenset(
    """user assistant system developer tool message text input_text output_text image input_image
    document tool_use tool_result function custom function_call function_call_output""".split()
) | {""}
_ESTABLISHED_BETAS = (
    "claude-code-",
    "interleaved-thinking-",
    "context-management-2025-06-27",
    "context-1m-",
    "effort-",
    "advanced-tool-use-",
    "fine-grained-tool-streaming-",
    "web-search-",
)
_OUTPUT_CAPS = (64_000, 32_768, 16_384, 8192, 4096)
_MAX_CHAT_TOOLS = 128  # documented
_MAX_DESCRIPTION_LENGTH = 1024  # documented
_MAX_USER_LENGTH = 64


def candidates_for(draft: Draft, known: Sequence[Lesson], limits: ModelLimits) -> list[Candidate]:
    """Returns the candidates that would change a request, each with only the options that would."""
    proposed = [
        *_output_limit(draft, limits),
        *_optional_fields(draft),
        *_beta_flags(draft),
        *_earlier_reasoning(draft),
        *_reasoning_settings(draft, known),
        *_tool_changes(draft),
        *_history_forms(draft),
        *_risky_changes(draft),
    ]
    useful = []
    for candidate in proposed:
        options = tuple(option for option in candidate.suspect.options if changes(option, draft))
        if options:
            useful.append(candidate._replace(suspect=Suspect(options)))
    return useful


def changes(change: Change, draft: Draft) -> bool:
    """Returns whether a change would alter a request."""
    return any(lessons.apply(adjustment, draft) != draft for adjustment in change)


def _candidate(stage: _Stage, *options: Lesson) -> Candidate:
    suspect = Suspect(tuple((option,) for option in options))
    return Candidate(stage, suspect, is_risky=stage is _Stage.RISKY)


def _output_limit(draft: Draft, limits: ModelLimits) -> Iterator[Candidate]:
    field = next((name for name in lessons.OUTPUT_LIMITS if name in draft.body), "")
    limit = draft.body.get(field)
    if not isinstance(limit, int):
        return
    if limits.max_output:
        yield _candidate(_Stage.LIKELY, Lesson("cap", value=limits.max_output))
    # Some models count the output limit against the window, so a long prompt may be the cause.
    lasting = not limits.window or estimate(draft.body) + limit <= limits.window
    caps = [Lesson("cap", value=cap, lasting=lasting) for cap in _OUTPUT_CAPS if cap < limit]
    options: list[Change] = [(cap,) for cap in caps]
    if draft.route == "chat" and field in lessons.OTHER_LIMIT_NAME:
        rename = Lesson("rename", field, lessons.OTHER_LIMIT_NAME[field])
        options = [(rename,), *options, *[(rename, cap) for cap in caps]]
    if draft.route in ("chat", "responses"):
        options = [(Lesson("floor", value=16),), *options, (Lesson("drop", field, None, lasting),)]
    yield Candidate(_Stage.TUNING, Suspect(tuple(options)))


def _optional_fields(draft: Draft) -> Iterator[Candidate]:
    for path in dict.fromkeys(_optional_paths(draft.body)):
        field = path.rpartition(".")[2]
        if draft.route == "responses" and field in ("store", "strict"):
            continue  # left out, both are on
        if field in _SAMPLING_FIELDS:
            beside = Lesson("drop_beside", "top_p", "temperature")
            milder = [beside] if field == "top_p" else []
            yield _candidate(_Stage.LIKELY, *milder, Lesson("drop", path))
        elif field in _TUNING_FIELDS:
            yield _candidate(_Stage.TUNING, Lesson("drop", path))
        elif field in _ESTABLISHED_FIELDS:
            yield _candidate(_Stage.FORM, Lesson("drop", path))
        else:
            yield _candidate(_Stage.LIKELY, Lesson("drop", path))
    for field in ("user", "safety_identifier"):
        shorten = Lesson("shorten", field, _MAX_USER_LENGTH)
        yield _candidate(_Stage.TUNING, shorten, Lesson("drop", field))
    for item in draft.body.get("include") or ():
        if isinstance(item, str) and "logprobs" not in item:
            yield _candidate(_Stage.TUNING, Lesson("drop_item", "include", item))
    if draft.route == "chat":
        yield _candidate(_Stage.TUNING, Lesson("drop", "stop"))  # afclaude then enforces it


def _optional_paths(body: JSON) -> Iterator[str]:
    yield from _optional_keys(body, "")
    for name in _OPTION_OBJECTS:
        yield from _optional_keys(body.get(name), f"{name}.")
    for name in ("system", "tools", "messages", "input"):
        yield from _paths_in_items(body.get(name), name)


def _paths_in_items(items: Any, path: str) -> Iterator[str]:
    for item in items if isinstance(items, list) else ():
        step = lessons.step_for(item)
        if isinstance(item, dict) and step.removeprefix("*:") in _FAMILIAR_KINDS:
            yield from _optional_keys(item, f"{path}.{step}.")
            yield from _optional_keys(item.get("function"), f"{path}.{step}.function.")
            yield from _optional_keys(item.get("cache_control"), f"{path}.{step}.cache_control.")
            yield from _paths_in_items(item.get("content"), f"{path}.*.content")


def _optional_keys(node: Any, prefix: str) -> list[str]:
    if not isinstance(node, dict):
        return []
    return [prefix + key for key in node if key not in _KEPT_FIELDS and "." not in key]


def _beta_flags(draft: Draft) -> Iterator[Candidate]:
    for beta in draft.betas:
        stage = _Stage.FORM if beta.startswith(_ESTABLISHED_BETAS) else _Stage.LIKELY
        yield _candidate(stage, Lesson("beta", beta))


def _earlier_reasoning(draft: Draft) -> Iterator[Candidate]:
    stage = _Stage.EARLIER_REASONING
    if draft.route == "chat":
        yield _candidate(stage, Lesson("drop", "messages.*.reasoning_content"))
    else:
        none = Lesson("no_reasoning", lasting=False)
        yield _candidate(stage, Lesson("latest_reasoning", lasting=False), none)


def _reasoning_settings(draft: Draft, known: Sequence[Lesson]) -> Iterator[Candidate]:
    path = lessons.effort_path(draft.route)
    options = _other_efforts(draft, path, known)
    if draft.route == "chat":
        options.insert(0, Lesson("effort_with_tools", "drop", False))
    yield _candidate(_Stage.TUNING, *options, Lesson("drop", path))

    style = string(section(draft.body, "thinking"), "type")
    if style == "disabled":
        yield _candidate(_Stage.TUNING, Lesson("default_thinking"))
    elif style:
        other = Lesson("thinking", "enabled" if style == "adaptive" else "adaptive")
        messages = objects(draft.body, "messages")
        turns = [{**message, "content": parts(message, "content")} for message in messages]
        lasting = not history.lacks_opening_thinking(turns)
        yield _candidate(_Stage.TUNING, other, Lesson("drop", "thinking", None, lasting))


def _other_efforts(draft: Draft, path: str, known: Sequence[Lesson]) -> list[Lesson]:
    """Returns adjustments that move the effort to each of the two nearest levels in turn."""
    allowed = lessons.allowed_efforts(known)
    options = []
    for _ in range(2):
        allowed = [effort for effort in allowed if effort not in lessons.values_at(draft.body, path)]
        if allowed:
            options.append(Lesson("efforts", path, tuple(allowed)))
            draft = lessons.apply(options[-1], draft)
    return options


def _tool_changes(draft: Draft) -> Iterator[Candidate]:
    offered = objects(draft.body, "tools")
    for kind in dict.fromkeys(string(tool, "type") for tool in offered):
        is_hosted = kind not in ("", "function", "custom", "namespace", "tool_search")
        # Claude's own client-side tools have a versioned type too, but are functions.
        if is_hosted and not kind.startswith(("bash_", "text_editor_", "computer", "memory_")):
            yield _candidate(_Stage.FORM, Lesson("tool_type", kind))
    if draft.route == "chat":
        yield _candidate(_Stage.LIKELY, Lesson("fewer_tools", value=_MAX_CHAT_TOOLS))
    for keyword in tools.OPTIONAL_KEYWORDS:
        only_strict = Lesson("schema_keyword", keyword, "strict")
        yield _candidate(_Stage.SCHEMAS, only_strict, Lesson("schema_keyword", keyword))
    if draft.route in ("chat", "responses"):
        path = "tools.*.function.description" if draft.route == "chat" else "tools.*.description"
        yield _candidate(_Stage.SCHEMAS, Lesson("shorten", path, _MAX_DESCRIPTION_LENGTH))


def _history_forms(draft: Draft) -> Iterator[Candidate]:
    yield _candidate(_Stage.FORM, Lesson("developer_as_system"))
    yield _candidate(_Stage.FORM, Lesson("system_as_user"))
    yield _candidate(_Stage.FORM, Lesson("end_with_user"))
    yield _candidate(_Stage.FORM, Lesson("rename", "output_format", "output_config.format"))
    id_forms = [Lesson("call_ids", "at most", 64), Lesson("call_ids", "at most", 40)]
    if draft.route == "chat":
        yield _candidate(_Stage.FORM, Lesson("answer_tools"))
        yield _candidate(_Stage.FORM, *id_forms, Lesson("call_ids", "exactly", 9))
    elif draft.route == "responses":
        yield _candidate(_Stage.FORM, *id_forms)
        yield _candidate(_Stage.FORM, Lesson("plain_tools"))
    else:
        yield _candidate(_Stage.FORM, Lesson("mend_history", lasting=False))


def _risky_changes(draft: Draft) -> Iterator[Candidate]:
    if draft.route == "chat":
        yield _candidate(_Stage.RISKY, Lesson("effort_with_tools", "none", True))
        yield _candidate(_Stage.RISKY, Lesson("reasoning_placeholder"))
    yield _candidate(_Stage.RISKY, Lesson("tool_choice_in_words"))
    if draft.route in ("chat", "responses"):
        yield _candidate(_Stage.RISKY, Lesson("drop", "stream"))  # afclaude then supplies it
