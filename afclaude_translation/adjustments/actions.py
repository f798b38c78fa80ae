"""An adjustment as data, and the table of what each kind does."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from ..jsonutil import JSON
from ..model import EFFORTS, UpstreamRequest
from ..responses import references
from . import attachments, fields, history_edits, parameter_edits, paths, tool_edits

if TYPE_CHECKING:
    from ..shapes import Action


class Adjustment(NamedTuple):
    """One edit that a deployment needs. The action decides what the subject and the value mean."""

    action: Action
    subject: str = ""
    value: Any = None
    lasting: bool = True  # it holds for the deployment, and not just for this request

    def __str__(self) -> str:
        description = _ACTIONS[self.action].description
        return description.format(subject=paths.for_any_kind(self.subject), value=self.value)


# Only the planner can make this one, since the kept history is not in the request.
WHOLE_HISTORY = Adjustment("whole_history", lasting=False)


class Edit(NamedTuple):
    """What an adjustment did to a request."""

    adjustment: Adjustment
    before: UpstreamRequest
    after: UpstreamRequest

    @property
    def changed_fields(self) -> list[str]:
        """The names of the top-level fields that differ."""
        before, after = self.before.body, self.after.body
        return [name for name in {**before, **after} if before.get(name) != after.get(name)]

    @property
    def reduction(self) -> str:
        """What the user gets less of, if it is reasoning, effort, caching or the output limit."""
        action, subject, value, _ = self.adjustment
        if action in ("cap", "quota"):
            return "output limit"
        if isinstance(value, frozenset):
            return ""  # these marks cost only what was lost, and shown, at an earlier refusal
        if _effort_of(self.after) < _effort_of(self.before):
            return "effort"
        if subject == "prompt_cache_key" and self.before.route == "chat":
            return ""  # other vendors' models cache without one
        if action in ("drop", "drop_item"):
            return _REDUCED_BY_DROPPING.get(str(value or subject).rpartition(".")[2], "")
        return "reasoning" if action in _REDUCE_REASONING else ""


_REDUCED_BY_DROPPING = {
    **dict.fromkeys(("thinking", "reasoning", "reasoning_content"), "reasoning"),
    "encrypted_content": "reasoning",
    **dict.fromkeys(("cache_control", "ttl", "prompt_cache_key"), "caching"),
    "prompt_cache_retention": "caching",
}
_REDUCE_REASONING = ("no_reasoning", "latest_reasoning", "effort_with_tools")


def _effort_of(request: UpstreamRequest) -> int:
    stated = paths.values_at(request.body, fields.effort_path(request.route))
    return max((EFFORTS.index(effort) for effort in EFFORTS if effort in stated), default=0)


def apply(adjustment: Adjustment, request: UpstreamRequest) -> UpstreamRequest:
    """Returns the request with the adjustment made."""
    if adjustment.action == "beta":
        betas = tuple(beta for beta in request.betas if beta != adjustment.subject)
        request = request._replace(betas=betas)
    body = _ACTIONS[adjustment.action].edit(request, adjustment.subject, adjustment.value)
    return request if body is request.body else request._replace(body=body)


def changes(adjustments: Sequence[Adjustment], request: UpstreamRequest) -> bool:
    """Returns whether any of the adjustments would alter the request."""
    if WHOLE_HISTORY in adjustments and references.names_earlier_work(request.body):
        return True
    return any(
        apply(adjustment, request) != request or needs_translation(adjustment, request.body)
        for adjustment in adjustments
    )


def needs_translation(adjustment: Adjustment, body: JSON) -> bool:
    """Returns whether an OpenAI request can take an adjustment only by being translated."""
    return _ACTIONS[adjustment.action].needs_translation(body, adjustment.subject)


def costs_quality(adjustment: Adjustment) -> bool:
    """Returns whether an adjustment takes anything away, and not only changes a form."""
    return adjustment.action not in _CHANGES_OF_FORM


def needed_key(adjustment: Adjustment) -> str:
    """Returns the one key that an adjustment searches a whole list for, or "" for other kinds.

    Such an adjustment changes nothing in a request that lacks the key, and never adds a key.
    """
    if adjustment.action == "schema_keyword":
        return adjustment.subject
    if adjustment.action not in ("drop", "shorten") or "*" not in adjustment.subject:
        return ""
    key = adjustment.subject.rpartition(".")[2]
    return "" if key.startswith("*") or key == "defer_loading" else key


def is_valid(adjustment: Adjustment) -> bool:
    """Returns whether an adjustment that was read from a file can be applied."""
    if adjustment.action not in _ACTIONS:
        return False
    value = adjustment.value
    if adjustment.action == "efforts":
        return isinstance(value, tuple) and bool(value) and all(item in EFFORTS for item in value)
    if adjustment.action == "attachments" and adjustment.subject not in attachments.KINDS:
        return False
    if adjustment.action == "enforce_within" and adjustment.subject not in tool_edits.COUNTERS:
        return False
    if adjustment.action == "bad_image" and adjustment.subject not in ("", *attachments.KINDS):
        return False
    return type(value) in _ACTIONS[adjustment.action].value_types


def is_dropped(path: str, adjustments: Sequence[Adjustment]) -> bool:
    """Returns whether one of the adjustments removes the field at this path."""
    return any(each.action == "drop" and each.subject == path for each in adjustments)


def allowed_efforts(adjustments: Sequence[Adjustment]) -> list[str]:
    """Returns the effort levels that a deployment is not known to refuse."""
    allowed = list(EFFORTS)
    for adjustment in adjustments:
        if adjustment.action == "efforts":
            allowed = list(adjustment.value)
    return allowed


def _drop_what_needs_beta(request: UpstreamRequest, flag: str, _: object) -> JSON:
    """What needs a beta flag goes with it, unless another version of the flag is still there."""
    family = parameter_edits.beta_family(flag)
    if parameter_edits.has_beta(request, family):
        return request.body
    if family in fields.BY_BETA:
        return parameter_edits.drop_field(request, fields.BY_BETA[family], None)
    if family == "advisor-tool":
        return tool_edits.drop_hosted_tool(request, "advisor_", None)
    return request.body


class _Action(NamedTuple):
    edit: Callable[[UpstreamRequest, str, Any], JSON]
    description: str  # for the user, after "For DEPLOYMENT, "
    value_types: tuple[type, ...] = (type(None), str, bool)
    needs_translation: Callable[[JSON, str], bool] = lambda body, subject: False


_CHANGES_OF_FORM = """
    rename floor call_ids developer_as_system answer_tools end_with_user reasoning_placeholder
    complete_items outputs_as_messages
""".split()
_NUMBER = (int,)
_ACTIONS: dict[Action, _Action] = {
    # Options.
    "drop": _Action(
        parameter_edits.drop_field,
        "left out '{subject}'",
        (type(None), str),
        # Translation supplies stop sequences and streaming.
        lambda body, field: field in ("stop", "stream") and bool(body.get(field)),
    ),
    "drop_beside": _Action(
        parameter_edits.drop_field_beside,
        "left out '{subject}', which it refuses beside '{value}'",
    ),
    "drop_item": _Action(parameter_edits.drop_list_item, "left out '{value}' from '{subject}'"),
    "beta": _Action(_drop_what_needs_beta, "left out the beta flag '{subject}'"),
    "rename": _Action(parameter_edits.rename_field, "sent '{subject}' as '{value}'", (str,)),
    "cap": _Action(parameter_edits.cap_output, "lowered the output limit to {value}", _NUMBER),
    "floor": _Action(parameter_edits.floor_output, "raised the output limit to {value}", _NUMBER),
    "quota": _Action(
        parameter_edits.fit_quota,
        "lowered the output limit to fit a quota of {value} tokens a minute",
        _NUMBER,
    ),
    "efforts": _Action(parameter_edits.use_nearest_effort, "used the nearest effort that it has"),
    "effort_with_tools": _Action(
        parameter_edits.avoid_effort_with_tools,
        "left out the effort, which Chat Completions refuses beside tools",
    ),
    "thinking": _Action(parameter_edits.change_thinking_style, "asked for '{subject}' thinking"),
    "default_thinking": _Action(
        parameter_edits.use_default_thinking,
        "left thinking on, since it cannot be turned off",
    ),
    "shorten": _Action(
        parameter_edits.shorten_text,
        "shortened '{subject}' to {value} characters",
        _NUMBER,
    ),
    "format_in_words": _Action(
        parameter_edits.ask_for_format_in_words,
        "asked for the output format in words, since it cannot be enforced",
    ),
    "enforce_within": _Action(
        tool_edits.enforce_within,
        "did not enforce the schemas past its limit of {value} {subject}",
        _NUMBER,
    ),
    # Tools.
    "fewer_tools": _Action(tool_edits.limit_tool_count, "offered only {value} tools", _NUMBER),
    "tool_type": _Action(tool_edits.drop_hosted_tool, "left out the hosted tool '{subject}'"),
    "tool_choice_in_words": _Action(
        tool_edits.ask_for_tool_in_words,
        "asked for the tool call in words, since it cannot be forced",
    ),
    "schema_keyword": _Action(
        tool_edits.drop_schema_keyword,
        "left out '{subject}' where it refuses that in a tool's schema",
    ),
    "plain_tools": _Action(
        lambda request, *_: request.body,
        "sent Codex's tools and agent messages in plain form",
        needs_translation=lambda body, _: tool_edits.uses_extensions(body),
    ),
    "tools_on_responses": _Action(
        lambda request, *_: request.body,  # it only chooses the route
        "sent requests with tools to Responses, since Chat Completions refuses them",
    ),
    # The history.
    "whole_history": _Action(lambda request, *_: request.body, references.WRITTEN_OUT_NOTE),
    "call_ids": _Action(
        history_edits.reformat_call_ids,
        "gave call ids {subject} {value} characters",
        _NUMBER,
    ),
    "system_as_user": _Action(
        history_edits.send_system_as_user,
        "sent later system messages as user messages",
    ),
    "developer_as_system": _Action(
        history_edits.send_developer_as_system,
        "sent developer messages as system messages",
    ),
    "answer_tools": _Action(
        history_edits.answer_tool_results,
        "put an assistant message between tool results and the next user message",
    ),
    "end_with_user": _Action(
        history_edits.end_with_user,
        "added a user message after the last assistant message",
    ),
    "mend_history": _Action(history_edits.pair_tool_calls, "repaired an interrupted tool turn"),
    "no_reasoning": _Action(
        history_edits.drop_reasoning,
        "left out earlier reasoning that it could not read",
    ),
    "latest_reasoning": _Action(
        history_edits.keep_latest_reasoning,
        "sent back only its latest reasoning",
    ),
    "reasoning_placeholder": _Action(
        history_edits.add_reasoning_placeholder,
        "added a placeholder to tool calls that had no reasoning",
    ),
    "no_item_ids": _Action(
        history_edits.drop_item_ids,
        "left out item ids that another provider issued",
    ),
    "no_compaction": _Action(
        history_edits.drop_compaction,
        "replaced a compacted history that it could not read with a note",
    ),
    "no_encrypted_messages": _Action(
        history_edits.drop_encrypted_messages,
        "replaced a message that it could not decrypt with a note",
    ),
    "complete_items": _Action(
        history_edits.complete_items,
        "added the 'type' and 'annotations' that it requires",
    ),
    "outputs_as_messages": _Action(
        history_edits.send_lone_outputs_as_messages,
        "sent a tool's output that answers no call as a message",
    ),
    "server_tools_as_text": _Action(
        history_edits.send_server_tools_as_text,
        "sent the earlier work of server tools that it does not know as text",
    ),
    "truncate_arguments": _Action(
        history_edits.truncate_arguments,
        "cut an earlier call's arguments, which were longer than {value} characters",
        _NUMBER,
    ),
    "truncate_result": _Action(
        history_edits.truncate_results,
        "cut tool results to {value} characters",
        _NUMBER,
    ),
    "attachments": _Action(
        attachments.keep_latest,
        "replaced earlier {subject}s with notes, since it takes at most {value}",
        _NUMBER,
    ),
    "bad_image": _Action(
        attachments.remove_one,
        "replaced an earlier attachment that it refuses with a note",
    ),
}
