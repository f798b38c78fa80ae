"""What can be learned about a deployment, as data, and the edit that each lesson makes to a request.

Edits copy what they change. They take whatever JSON a client sent, so they pass over what has another shape.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from . import attachments, compaction, history, hub, tools
from .data import JSON, as_text, digest, objects, parts, section, string, without
from .usage import estimate

OUTPUT_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
OTHER_LIMIT_NAME = {"max_tokens": "max_completion_tokens", "max_completion_tokens": "max_tokens"}
# Without one of these the answer would be to another question, so their refusal reaches the client.
ESSENTIAL_FIELDS = frozenset(
    """model messages input system instructions tools tool_choice content role type text name
    arguments function tool_calls tool_call_id call_id output input_schema parameters source
    image_url file file_data file_url file_id n previous_response_id conversation background prompt
    logprobs top_logprobs audio modalities dimensions encoding_format web_search_options mcp_servers
    container filters allowed_domains blocked_domains data_sources stop_sequences""".split()
)
EXTENSIONS = ("namespace", "custom", "custom_tool_call", "tool_search", "additional_tools", "agent_message")
_EFFORT_PATHS = {"chat": "reasoning_effort", "responses": "reasoning.effort"}
BETA_FIELDS = {
    "context-management": ("context_management",),
    "dangerous-tool-use": ("safeguards",),
    "prompt-caching-scope": ("system.*.cache_control.scope",),
    "thinking-display": ("thinking.display",),
    "advanced-tool-use": ("tools.*.defer_loading",),
    "fast-mode": ("speed",),
    "task-budgets": ("output_config.task_budget",),
}
_BETA_TOOLS = {"advisor-tool": "advisor_"}
_THINKING_BUDGETS = {"low": 2048, "medium": 8192}
_LEAST_BUDGET = 1024
_LEAST_USEFUL_OUTPUT = 256
_GONE: Any = object()


class Draft(NamedTuple):
    """A request in the deployment's dialect, before it is encoded."""

    route: str
    body: JSON
    betas: tuple[str, ...] = ()
    needs_search: bool = False  # the client would take an answer without the search for search results
    translated: bool = False


class Lesson(NamedTuple):
    action: str
    subject: str = ""
    value: Any = None
    lasting: bool = True  # true of the deployment, and not just of this request

    def __str__(self) -> str:
        return _ACTIONS[self.action][1].format(subject=any_kind(self.subject), value=self.value)


def is_sound(lesson: Lesson) -> bool:
    """Whether a lesson that was read from a file can be applied."""
    action, value = lesson.action, lesson.value
    if action == "efforts":
        return isinstance(value, tuple) and bool(value) and all(effort in hub.EFFORTS for effort in value)
    if action in ("cap", "floor", "quota", "shorten", "call_ids", "fewer_tools", "truncate_result"):
        return type(value) is int
    if action == "attachments":
        return type(value) is int and lesson.subject in ("image", "document")
    return action in _ACTIONS and (isinstance(value, str) or (action != "rename" and value in (None, True, False)))


def apply(lesson: Lesson, draft: Draft) -> Draft:
    if lesson.action == "plain_tools":  # the bridge carries it out, by translating
        return draft._replace(translated=draft.translated or uses_extensions(draft.body))
    if lesson.action == "beta":
        draft = (
            draft._replace(betas=tuple(beta for beta in draft.betas if beta != lesson.subject))
            if lesson.subject in draft.betas
            else draft
        )
    return draft._replace(body=_ACTIONS[lesson.action][0](draft, lesson.subject, lesson.value))


def edit(node: Any, path: str, change: Callable[[Any], Any]) -> Any:
    """Applies `change` at a dotted path, in which `*` stands for every item of a list, and `*:KIND` for those of one kind."""
    step, _, rest = path.partition(".")
    if step.startswith("*") and isinstance(node, list):
        edited = (
            item if step not in ("*", step_for(item)) else edit(item, rest, change) if rest else change(item) for item in node
        )
        return [item for item in edited if item is not _GONE]
    if not isinstance(node, dict) or step not in node:
        return node
    new = edit(node[step], rest, change) if rest else change(node[step])
    emptied = bool(rest) and new in ({}, []) and bool(node[step])
    return without(node, step) if new is _GONE or emptied else {**node, step: new}


def values_at(body: JSON, path: str) -> list[object]:
    """Returns the values at a dotted path."""
    found: list[object] = []
    edit(body, path, found.append)
    return found


def uses_extensions(body: JSON) -> bool:
    """Returns whether a Responses request has tools or items that few hosts but OpenAI's know."""
    kinds = {str(kind) for path in ("tools.*.type", "input.*.type") for kind in values_at(body, path)}
    return not kinds.isdisjoint(EXTENSIONS)


def effort_path(route: str) -> str:
    """Returns the path at which a route takes the reasoning effort."""
    return _EFFORT_PATHS.get(route, "output_config.effort")


def allowed_efforts(known: Sequence[Lesson]) -> list[str]:
    """Returns the effort levels that a deployment is not known to refuse."""
    allowed = list(hub.EFFORTS)
    for lesson in known:
        if lesson.action == "efforts":
            allowed = list(lesson.value)
    return allowed


def step_for(item: object) -> str:
    kind = (item.get("type") or item.get("role") or "") if isinstance(item, dict) else ""
    return f"*:{str(kind).replace('.', '_')}"


def any_kind(path: str) -> str:
    return re.sub(r"\*:[^.]*", "*", path)


def _removed(body: JSON, *paths: str) -> JSON:
    for path in paths:
        body = edit(body, path, lambda _: _GONE)
        if any_kind(path) == "tools.*.defer_loading":
            body = edit(body, "messages.*.content.*.content.*", _reference_in_words)
    return body


def _reference_in_words(block: Any) -> Any:
    return hub.text(f"The tool {block.get('tool_name')} can now be called.") if _kind(block) == "tool_reference" else block


def _kind(node: Any) -> str:
    return str(node.get("type", "")) if isinstance(node, dict) else ""


def _has_beta(draft: Draft, family: str) -> bool:
    return any(beta.startswith(family) for beta in draft.betas)


def _drop(draft: Draft, path: str, unless_beta: str | None) -> JSON:
    return draft.body if unless_beta and _has_beta(draft, unless_beta) else _removed(draft.body, path)


def _drop_item(draft: Draft, path: str, value: object) -> JSON:
    return dict(edit(draft.body, f"{path}.*", lambda item: _GONE if item == value else item))


def _beta(draft: Draft, name: str, _: object) -> JSON:
    """What needs a beta flag goes with it, unless another version of the flag is still there."""
    family = re.sub(r"(-updates)?-\d[\d-]*$", "", name)
    if _has_beta(draft, family):
        return draft.body
    body = _removed(draft.body, *BETA_FIELDS.get(family, ()))
    return _tool_type(draft._replace(body=body), _BETA_TOOLS[family], None) if family in _BETA_TOOLS else body


def _rename(draft: Draft, old: str, new: str) -> JSON:
    if old not in draft.body:
        return draft.body
    key, _, inner = new.partition(".")
    return {**without(draft.body, old), key: {**section(draft.body, key), inner: draft.body[old]} if inner else draft.body[old]}


def _with_limit(body: JSON, change: Callable[[int], int]) -> JSON:
    for key in OUTPUT_LIMITS:
        if type(body.get(key)) is int and (limit := change(body[key])) != body[key]:
            body = {**body, key: limit}
            if type(budget := section(body, "thinking").get("budget_tokens")) is int and budget >= limit:
                body = _with_budget(body, budget)
    return body


def _with_budget(body: JSON, budget: int) -> JSON:
    budget = min(budget, body["max_tokens"] * 3 // 4) if type(body.get("max_tokens")) is int else budget
    return (
        {**body, "thinking": {"type": "enabled", "budget_tokens": budget}}
        if budget >= _LEAST_BUDGET
        else without(body, "thinking")
    )


def _quota(draft: Draft, _: str, quota: int) -> JSON:
    """Azure charges the prompt and the whole output limit on arrival. Half of the room is left for the next request."""
    room = quota - min(len(as_text(draft.body)) // 4, estimate(draft.body))  # the estimate does not count an image's bytes
    return (
        draft.body
        if room < 2 * _LEAST_USEFUL_OUTPUT
        else _with_limit(draft.body, lambda limit: room // 2 if limit > room else limit)
    )


def _efforts(draft: Draft, path: str, allowed: Iterable[str]) -> JSON:
    ranks = [hub.EFFORTS.index(effort) for effort in allowed]

    def nearest(wanted: object) -> object:
        if wanted not in hub.EFFORTS:
            return wanted
        rank = hub.EFFORTS.index(wanted)
        # Some reasoning never becomes none while another level is to be had.
        return hub.EFFORTS[min(ranks, key=lambda other: (other == 0 < rank, abs(other - rank), -other))]

    return dict(edit(draft.body, path, nearest))


def _effort_with_tools(draft: Draft, remedy: str, also_unstated: bool) -> JSON:
    body = draft.body
    if not body.get("tools") or ("reasoning_effort" not in body and not also_unstated):
        return body
    return {**body, "reasoning_effort": "none"} if remedy == "none" else without(body, "reasoning_effort")


def _thinking(draft: Draft, style: str, _: object) -> JSON:
    body = draft.body
    if _kind(body.get("thinking")) in (style, "disabled", ""):
        return body
    if style == "adaptive":
        return {**body, "thinking": {**without(body["thinking"], "budget_tokens"), "type": style}}
    return _with_budget(body, _THINKING_BUDGETS.get(string(section(body, "output_config"), "effort"), 16384))


def _shorten(draft: Draft, path: str, longest: int) -> JSON:
    def shortened(value: object) -> object:
        if not isinstance(value, str) or len(value) <= longest:
            return value
        return value[:longest] if path.endswith("description") else digest(value, longest)

    return dict(edit(draft.body, path, shortened))


def _call_ids(draft: Draft, form: str, length: int) -> JSON:
    def fitted(call_id: object) -> object:
        if not isinstance(call_id, str):
            return call_id
        if form == "at most":
            return tools.short_id(call_id, length)
        return call_id if len(call_id) == length and call_id.isascii() and call_id.isalnum() else digest(call_id, length)

    body = draft.body
    for path in ("messages.*.tool_calls.*.id", "messages.*.tool_call_id", "input.*.call_id"):
        body = edit(body, path, fitted)
    return body


def _fewer_tools(draft: Draft, _: str, most: int) -> JSON:
    """Forced, used and built-in tools stay first; the rest go from the end, so the choice is the same on each turn."""
    body, offered = draft.body, objects(draft.body, "tools")
    if len(offered) <= most:
        return body
    calls = [call for message in objects(body, "messages") for call in objects(message, "tool_calls")]
    items = objects(body, "input") if isinstance(body.get("input"), list) else []
    used, forced = {tool_name(call) for call in calls + items}, tool_name(body.get("tool_choice"))
    names = [tool_name(tool) for tool in offered]
    ranked = sorted(
        range(len(offered)), key=lambda at: (names[at] != forced, names[at] not in used, names[at].startswith("mcp__"))
    )
    return {**body, "tools": [offered[at] for at in sorted(ranked[:most])]}


def tool_name(node: object) -> str:
    return (string(section(node, "function") or node, "name") or _kind(node)) if isinstance(node, dict) else ""


def _tool_type(draft: Draft, prefix: str, _: object) -> JSON:
    """A hosted tool is dropped only from a request that does not depend on it."""
    offered, forced = objects(draft.body, "tools"), tool_name(draft.body.get("tool_choice"))
    # Claude's tool types end in a version, and its refusals name them without it.
    pattern = re.escape(prefix) + ("" if draft.route in ("chat", "responses") else ".*")
    kept = [tool for tool in offered if not re.fullmatch(pattern, _kind(tool)) or tool_name(tool) == forced]
    return draft.body if not kept or (draft.needs_search and "web_search" in prefix) else {**draft.body, "tools": kept}


def _format_in_words(draft: Draft, _: str, __: object) -> JSON:
    path = {"chat": "response_format", "responses": "text.format"}.get(draft.route, "output_config.format")
    key, _, inner = path.partition(".")
    wanted, body = section(section(draft.body, key), inner) if inner else section(draft.body, key), _removed(draft.body, path)
    if wanted.get("type") in (None, "text"):
        return body
    words = hub.format_in_words((section(wanted, "json_schema") or wanted).get("schema"))
    return _with_instruction(body, draft.route, words)


def _with_instruction(body: JSON, route: str, words: str) -> JSON:
    if route == "chat":
        return {**body, "messages": [{"role": "system", "content": words}, *objects(body, "messages")]}
    if route == "responses":
        return {**body, "instructions": f"{string(body, 'instructions')}\n\n{words}".lstrip()}
    return {**body, "system": [*parts(body, "system"), hub.text(words)]}


def _tool_choice_in_words(draft: Draft, _: str, __: object) -> JSON:
    choice = draft.body.get("tool_choice")
    if choice == "required" or _kind(choice) == "any":
        words = "Answer by calling one of the tools."
    elif _kind(choice) in ("tool", "function"):
        words = f"Answer by calling the tool {tool_name(choice)}."
    else:
        return draft.body
    return _with_instruction(without(draft.body, "tool_choice"), draft.route, words)


def _schema_keyword(draft: Draft, keyword: str, scope: str | None) -> JSON:
    def loosened(tool: Any) -> Any:
        if not isinstance(tool, dict):
            return tool
        if isinstance(tool.get("function"), dict):
            return {**tool, "function": loosened(tool["function"])}
        if isinstance(tool.get("tools"), list):
            return {**tool, "tools": [loosened(inner) for inner in tool["tools"]]}
        key = "input_schema" if "input_schema" in tool else "parameters"
        if key not in tool or (scope == "strict" and not tool.get("strict")):
            return tool
        return {**tool, key: tools.without_keyword(tool[key], keyword, scope == "lookaround")}

    return dict(edit(draft.body, "tools.*", loosened))


def _default_thinking(draft: Draft, _: str, __: object) -> JSON:
    if _kind(draft.body.get("thinking")) != "disabled":
        return draft.body
    return without(draft.body, "thinking")


def _developer_as_system(draft: Draft, _: str, __: object) -> JSON:
    body = edit(draft.body, "messages.*:developer.role", lambda _: "system")
    return dict(edit(body, "input.*.role", lambda role: "system" if role == "developer" else role))


def _end_with_user(draft: Draft, _: str, __: object) -> JSON:
    messages = objects(draft.body, "messages")
    # From a Messages client, a last assistant message is the start of the answer that it wants.
    is_prefill = draft.route != "chat" and not draft.translated
    if is_prefill or not messages or messages[-1].get("role") != "assistant":
        return draft.body
    return {**draft.body, "messages": [*messages, {"role": "user", "content": "Continue."}]}


def _reasoning_placeholder(draft: Draft, _: str, __: object) -> JSON:
    def filled(message: JSON) -> JSON:
        if not message.get("tool_calls") or message.get("reasoning_content"):
            return message
        return {**message, "reasoning_content": "(not recorded)"}

    return dict(edit(draft.body, "messages.*:assistant", filled))


def _truncate_result(draft: Draft, _: str, longest: int) -> JSON:
    note = "\n[The rest of this result was left out, because it is too long for this deployment.]"

    def truncated(value: object) -> object:
        if not isinstance(value, str) or len(value) <= longest:
            return value
        return value[: longest - len(note)] + note

    body = edit(draft.body, "input.*.output", truncated)
    return dict(edit(body, "messages.*:tool.content", truncated))


def _no_item_ids(draft: Draft, _: str, __: object) -> JSON:
    def unlinked(item: Any) -> Any:
        needs_id = _kind(item) in ("reasoning", "item_reference", "compaction", "web_search_call")
        return item if needs_id or not isinstance(item, dict) else without(item, "id")

    return dict(edit(draft.body, "input.*", unlinked))


def _latest_reasoning(draft: Draft, _: str, __: object) -> JSON:
    earlier = values_at(draft.body, "input.*:reasoning")[:-1]
    if not earlier:
        return draft.body
    unwanted = {id(item) for item in earlier}
    body = edit(draft.body, "input.*", lambda item: _GONE if id(item) in unwanted else item)
    return _no_item_ids(draft._replace(body=body), "", None)


def _no_compaction(draft: Draft, _: str, __: object) -> JSON:
    note = compaction.user_item(compaction.UNREADABLE_NOTE)
    return dict(edit(draft.body, "input.*:compaction", lambda _: note))


def _system_as_user(draft: Draft, _: str, __: object) -> JSON:
    messages = objects(draft.body, "messages")
    first = next((at for at, message in enumerate(messages) if message.get("role") != "system"), len(messages))
    if all(message.get("role") != "system" for message in messages[first:]):
        return draft.body
    later = [
        {"role": "user", "content": message.get("content")} if message.get("role") == "system" else message
        for message in messages[first:]
    ]
    return {
        **draft.body,
        "messages": messages[:first] + [message for message in later if message.get("content") or message.get("role") != "user"],
    }


def _answer_tools(draft: Draft, _: str, __: object) -> JSON:
    messages: list[JSON] = []
    for message in objects(draft.body, "messages"):
        if message.get("role") == "user" and messages and messages[-1].get("role") == "tool":
            messages.append({"role": "assistant", "content": "I have the results."})
        messages.append(message)
    return {**draft.body, "messages": messages}


def _no_reasoning(draft: Draft, _: str, __: object) -> JSON:
    def unlinked(item: Any) -> Any:
        if _kind(item) == "reasoning":
            return _GONE
        return without(item, "id") if _kind(item) in ("message", "function_call", "custom_tool_call") else item

    body = edit(draft.body, "input.*", unlinked)
    if draft.route in ("chat", "responses"):
        return dict(body)
    thought_only = [
        message
        for message in objects(body, "messages")
        if all(_kind(block) in hub.THINKING for block in parts(message, "content"))
    ]
    body = edit(
        body, "messages.*", lambda message: _GONE if message in thought_only and message.get("role") == "assistant" else message
    )
    return dict(edit(body, "messages.*.content.*", lambda block: _GONE if _kind(block) in hub.THINKING else block))


def _mend_history(draft: Draft, _: str, __: object) -> JSON:
    turns = [
        {**message, "role": message.get("role"), "content": parts(message, "content")}
        for message in objects(draft.body, "messages")
    ]
    return {**draft.body, "messages": history.mend(turns)}


_ACTIONS: dict[str, tuple[Callable[[Draft, str, Any], JSON], str]] = {
    "drop": (_drop, "left out '{subject}'"),
    "drop_beside": (
        lambda draft, field, other: without(draft.body, field) if other in draft.body else draft.body,
        "left out '{subject}', which it refuses beside '{value}'",
    ),
    "drop_item": (_drop_item, "left out '{value}' from '{subject}'"),
    "beta": (_beta, "left out the beta flag '{subject}'"),
    "rename": (_rename, "sent '{subject}' as '{value}'"),
    "cap": (
        lambda draft, _, most: _with_limit(draft.body, lambda limit: min(limit, most)),
        "lowered the output limit to {value}",
    ),
    "floor": (
        lambda draft, _, least: _with_limit(draft.body, lambda limit: max(limit, least)),
        "raised the output limit to {value}",
    ),
    "quota": (_quota, "lowered the output limit to fit a quota of {value} tokens a minute"),
    "efforts": (_efforts, "used the nearest effort that it has"),
    "effort_with_tools": (_effort_with_tools, "gave up the effort, which Chat Completions refuses beside tools"),
    "thinking": (_thinking, "asked for '{subject}' thinking"),
    "shorten": (_shorten, "shortened '{subject}' to {value} characters"),
    "call_ids": (_call_ids, "gave call ids {subject} {value} characters"),
    "fewer_tools": (_fewer_tools, "offered only {value} tools"),
    "tool_type": (_tool_type, "left out the hosted tool '{subject}'"),
    "format_in_words": (_format_in_words, "asked for the answer's format in words, since it cannot be enforced"),
    "system_as_user": (_system_as_user, "sent later system messages as the user's"),
    "answer_tools": (_answer_tools, "put an assistant message between tool results and the user's next"),
    "no_reasoning": (_no_reasoning, "left out earlier reasoning that it could not read"),
    "plain_tools": (lambda draft, *_: draft.body, "sent Codex's tools and agent messages in plain form"),
    "latest_reasoning": (_latest_reasoning, "sent back only its latest reasoning"),
    "no_item_ids": (_no_item_ids, "left out item ids that another provider issued"),
    "no_compaction": (_no_compaction, "replaced a compacted history that it could not read with a note"),
    "reasoning_placeholder": (_reasoning_placeholder, "added a placeholder to tool calls that had no reasoning"),
    "developer_as_system": (_developer_as_system, "sent developer messages as system messages"),
    "end_with_user": (_end_with_user, "added a user message after the last assistant message"),
    "default_thinking": (_default_thinking, "left thinking on, since it cannot be turned off"),
    "tool_choice_in_words": (_tool_choice_in_words, "asked for the tool call in words, since it cannot be forced"),
    "schema_keyword": (_schema_keyword, "left out '{subject}' where it refuses that in a tool's schema"),
    "truncate_result": (_truncate_result, "cut tool results to {value} characters"),
    "attachments": (
        lambda draft, kind, count: attachments.keep_latest(draft.body, kind, count),
        "replaced earlier {subject}s with notes, since it takes at most {value}",
    ),
    "bad_image": (
        lambda draft, _, name: attachments.remove_one(draft.body, "image", name),
        "replaced an earlier image that it refuses with a note",
    ),
    "mend_history": (_mend_history, "mended an interrupted tool turn"),
}
