"""The changes that an experiment may make to a refused request, and how likely each is to help.

None of them changes the question. The system prompt, the messages, attachments, a required output
format, the function tools and references to the server's state always stay, though Claude may be
asked for the format in words.
"""

from __future__ import annotations

import enum
import re
from collections.abc import Iterator, Sequence
from typing import Any

from .. import history, schemas
from ..catalog import ModelLimits
from ..jsonutil import JSON, get_object, get_objects, get_string
from ..model import UpstreamRequest
from ..responses import references
from ..usage import estimate_tokens
from . import actions, fields, history_edits, paths
from .actions import Adjustment
from .experiment import Candidate, Change, Suspect

MENTIONED = 0  # the stage before all others


class _Stage(enum.IntEnum):
    LIKELY = enum.auto()  # sampling settings, and fields and flags that are new to afclaude
    EARLIER_REASONING = enum.auto()
    TUNING = enum.auto()  # effort, thinking, the output limit, cache keys
    FORM = enum.auto()  # established features, and the form of the history
    SCHEMAS = enum.auto()
    RISKY = enum.auto()


_STAGES = {
    fields.Kind.UNFAMILIAR: _Stage.LIKELY,
    fields.Kind.TUNING: _Stage.TUNING,
    fields.Kind.ESTABLISHED: _Stage.FORM,
}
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
_MAX_ARGUMENTS_LENGTH = 1_048_576  # longer ones come only from a model that ran away


def candidates_for(
    request: UpstreamRequest, applied: Sequence[Adjustment], limits: ModelLimits
) -> list[Candidate]:
    """Returns the candidates that would change a request, each with only the options that would."""
    proposed = [
        *_output_limit(request, limits),
        *_optional_fields(request),
        *_beta_flags(request),
        *_earlier_reasoning(request),
        *_reasoning_settings(request, applied),
        *_tool_changes(request),
        *_history_forms(request),
        *_risky_changes(request, applied),
    ]
    useful = []
    for candidate in proposed:
        options = tuple(
            option for option in candidate.suspect.options if actions.changes(option, request)
        )
        if options:
            useful.append(candidate._replace(suspect=Suspect(options)))
    return useful


def with_mentioned_first(message: str, found: Sequence[Candidate]) -> list[Candidate]:
    """Gives the first stage to the candidates whose field occurs in a refusal's words."""
    words = set(re.findall(r"[$\w-]+", message.lower()))
    staged = []
    for candidate in found:
        field = candidate.suspect.options[-1][0].subject.rpartition(".")[2]
        is_mentioned = field.lower() in words and not candidate.is_risky
        staged.append(candidate._replace(stage=MENTIONED) if is_mentioned else candidate)
    return staged


def _candidate(stage: _Stage, *options: Adjustment) -> Candidate:
    suspect = Suspect(tuple((option,) for option in options))
    return Candidate(stage, suspect, is_risky=stage is _Stage.RISKY)


def _output_limit(request: UpstreamRequest, limits: ModelLimits) -> Iterator[Candidate]:
    field = next((name for name in fields.OUTPUT_LIMITS if name in request.body), "")
    limit = request.body.get(field)
    if not isinstance(limit, int):
        return
    if limits.max_output:
        yield _candidate(_Stage.LIKELY, Adjustment("cap", value=limits.max_output))
    # Some models count the output limit against the window, so a long prompt may be the cause.
    lasting = not limits.window or estimate_tokens(request.body) + limit <= limits.window
    caps = [Adjustment("cap", value=cap, lasting=lasting) for cap in _OUTPUT_CAPS if cap < limit]
    options: list[Change] = [(cap,) for cap in caps]
    if request.route == "chat" and field in fields.OTHER_LIMIT_NAME:
        rename = Adjustment("rename", field, fields.OTHER_LIMIT_NAME[field])
        options = [(rename,), *options, *[(rename, cap) for cap in caps]]
    if fields.is_openai(request.route):
        options = [
            (Adjustment("floor", value=16),),
            *options,
            (Adjustment("drop", field, None, lasting),),
        ]
    yield Candidate(_Stage.TUNING, Suspect(tuple(options)))


def _optional_fields(request: UpstreamRequest) -> Iterator[Candidate]:
    for path in dict.fromkeys(_optional_paths(request.body)):
        field = path.rpartition(".")[2]
        if request.route == "responses" and field in ("store", "strict"):
            continue  # left out, both are on
        milder = [Adjustment("drop_beside", "top_p", "temperature")] if field == "top_p" else []
        yield _candidate(_STAGES[fields.kind_of(field)], *milder, Adjustment("drop", path))
    for field in ("user", "safety_identifier"):
        shorten = Adjustment("shorten", field, _MAX_USER_LENGTH)
        yield _candidate(_Stage.TUNING, shorten, Adjustment("drop", field))
    for item in request.body.get("include") or ():
        if isinstance(item, str) and "logprobs" not in item:
            yield _candidate(_Stage.TUNING, Adjustment("drop_item", "include", item))
    if request.route == "chat":
        yield _candidate(_Stage.TUNING, Adjustment("drop", "stop"))  # afclaude then enforces it


def _optional_paths(body: JSON) -> Iterator[str]:
    yield from _optional_keys(body, "")
    for name in fields.OPTION_OBJECTS:
        yield from _optional_keys(body.get(name), f"{name}.")
    for name in ("system", "tools", "messages", "input"):
        yield from _paths_in_items(body.get(name), name)


def _paths_in_items(items: Any, path: str) -> Iterator[str]:
    for item in items if isinstance(items, list) else ():
        step = paths.step_for(item)
        if isinstance(item, dict) and step.removeprefix("*:") in _FAMILIAR_KINDS:
            yield from _optional_keys(item, f"{path}.{step}.")
            yield from _optional_keys(item.get("function"), f"{path}.{step}.function.")
            yield from _optional_keys(item.get("cache_control"), f"{path}.{step}.cache_control.")
            yield from _paths_in_items(item.get("content"), f"{path}.*.content")


def _optional_keys(node: Any, prefix: str) -> list[str]:
    if not isinstance(node, dict):
        return []
    return [prefix + key for key in node if fields.kind_of(key) in _STAGES and "." not in key]


def _beta_flags(request: UpstreamRequest) -> Iterator[Candidate]:
    for beta in request.betas:
        stage = _Stage.FORM if beta.startswith(_ESTABLISHED_BETAS) else _Stage.LIKELY
        yield _candidate(stage, Adjustment("beta", beta))


def _earlier_reasoning(request: UpstreamRequest) -> Iterator[Candidate]:
    stage = _Stage.EARLIER_REASONING
    if request.route == "chat":
        yield _candidate(stage, Adjustment("drop", "messages.*.reasoning_content"))
    else:
        none = Adjustment("no_reasoning", lasting=False)
        yield _candidate(stage, Adjustment("latest_reasoning", lasting=False), none)
        yield _candidate(_Stage.FORM, Adjustment("no_encrypted_messages", lasting=False))


def _reasoning_settings(
    request: UpstreamRequest, applied: Sequence[Adjustment]
) -> Iterator[Candidate]:
    path = fields.effort_path(request.route)
    options = _other_efforts(request, path, applied)
    if request.route == "chat":
        options.insert(0, Adjustment("effort_with_tools", "drop", False))
    yield _candidate(_Stage.TUNING, *options, Adjustment("drop", path))

    style = get_string(get_object(request.body, "thinking"), "type")
    if style == "disabled":
        yield _candidate(_Stage.TUNING, Adjustment("default_thinking"))
    elif style:
        other = Adjustment("thinking", "enabled" if style == "adaptive" else "adaptive")
        lasting = not history.lacks_opening_thinking(history_edits.claude_messages(request.body))
        yield _candidate(_Stage.TUNING, other, Adjustment("drop", "thinking", None, lasting))


def _other_efforts(
    request: UpstreamRequest, path: str, applied: Sequence[Adjustment]
) -> list[Adjustment]:
    """Returns adjustments that move the effort to each of the two nearest levels in turn."""
    allowed = actions.allowed_efforts(applied)
    options = []
    for _ in range(2):
        refused = paths.values_at(request.body, path)
        allowed = [effort for effort in allowed if effort not in refused]
        if allowed:
            options.append(Adjustment("efforts", path, tuple(allowed)))
            request = actions.apply(options[-1], request)
    return options


def _tool_changes(request: UpstreamRequest) -> Iterator[Candidate]:
    offered = get_objects(request.body, "tools")
    for kind in dict.fromkeys(get_string(tool, "type") for tool in offered):
        is_hosted = kind not in ("", "function", "custom", "namespace", "tool_search")
        # Claude's own client-side tools have a versioned type too, but are functions.
        if is_hosted and not kind.startswith(("bash_", "text_editor_", "computer", "memory_")):
            yield _candidate(_Stage.FORM, Adjustment("tool_type", kind))
    if request.route == "chat":
        yield _candidate(_Stage.LIKELY, Adjustment("fewer_tools", value=_MAX_CHAT_TOOLS))
    for keyword in schemas.OPTIONAL_KEYWORDS:
        only_strict = Adjustment("schema_keyword", keyword, "strict")
        yield _candidate(_Stage.SCHEMAS, only_strict, Adjustment("schema_keyword", keyword))
    if fields.is_openai(request.route):
        path = "tools.*.function.description" if request.route == "chat" else "tools.*.description"
        yield _candidate(_Stage.SCHEMAS, Adjustment("shorten", path, _MAX_DESCRIPTION_LENGTH))


def _history_forms(request: UpstreamRequest) -> Iterator[Candidate]:
    yield _candidate(_Stage.FORM, Adjustment("developer_as_system"))
    yield _candidate(_Stage.FORM, Adjustment("system_as_user"))
    yield _candidate(_Stage.FORM, Adjustment("end_with_user"))
    yield _candidate(_Stage.FORM, Adjustment("rename", "output_format", "output_config.format"))
    yield _candidate(_Stage.FORM, Adjustment("truncate_arguments", value=_MAX_ARGUMENTS_LENGTH))
    id_forms = [Adjustment("call_ids", "at most", 64), Adjustment("call_ids", "at most", 40)]
    if request.route == "chat":
        yield _candidate(_Stage.FORM, Adjustment("answer_tools"))
        yield _candidate(_Stage.FORM, *id_forms, Adjustment("call_ids", "exactly", 9))
    elif request.route == "responses":
        yield _candidate(_Stage.FORM, *id_forms)
        yield _candidate(_Stage.LIKELY, Adjustment("complete_items"))
        yield _candidate(_Stage.LIKELY, Adjustment("outputs_as_messages"))
        yield _candidate(_Stage.FORM, Adjustment("plain_tools"))
    else:
        unusual = Adjustment("server_tools_as_text", "unusual")
        yield _candidate(_Stage.FORM, unusual, unusual._replace(subject="all"))
        yield _candidate(_Stage.FORM, Adjustment("mend_history", lasting=False))


def _risky_changes(request: UpstreamRequest, applied: Sequence[Adjustment]) -> Iterator[Candidate]:
    yield _candidate(_Stage.RISKY, actions.WHOLE_HISTORY)
    if request.route == "messages" and request.translated:  # Claude enforces less than OpenAI
        yield _candidate(_Stage.RISKY, Adjustment("format_in_words", lasting=False))
    if request.route == "chat":
        yield _candidate(_Stage.RISKY, Adjustment("effort_with_tools", "none", True))
        yield _candidate(_Stage.RISKY, Adjustment("reasoning_placeholder"))
    yield _candidate(_Stage.RISKY, Adjustment("tool_choice_in_words"))
    # A follow-up's route has worked before, and translation would hide the client's own mistake.
    is_follow_up = actions.WHOLE_HISTORY in applied or references.names_earlier_work(request.body)
    if fields.is_openai(request.route) and not is_follow_up:
        yield _candidate(_Stage.RISKY, Adjustment("drop", "stream"))  # afclaude then supplies it
