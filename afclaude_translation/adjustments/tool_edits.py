"""Edits to a request's tools. Each takes an adjustment's subject and value, and gives a body.

Claude's limits on enforced schemas count all of a request's together. A schema that is not enforced
still reaches the model: a tool's as it is, and an answer's in words.
"""

from __future__ import annotations

from collections.abc import Callable

from .. import schemas, tools
from ..jsonutil import JSON, get_object, get_objects, get_string, objects_in, to_text, without
from ..model import UpstreamRequest
from . import fields, paths
from .parameter_edits import add_instruction, ask_for_format_in_words

TOOLS = "strict tools"
UNIONS = "fields with a union type"
OPTIONAL = "optional fields"
COUNTERS: dict[str, Callable[[object], int]] = {
    TOOLS: lambda schema: 1,
    UNIONS: schemas.count_unions,
    OPTIONAL: schemas.count_optional_fields,
}


def name_of(node: object) -> str:
    """Returns the name in a tool, a call or a tool choice, or else its type."""
    if not isinstance(node, dict):
        return ""
    return get_string(get_object(node, "function") or node, "name") or paths.type_of(node)


def uses_extensions(body: JSON) -> bool:
    """Returns whether a Responses request has tools or items that few hosts but OpenAI's know."""
    types = paths.values_at(body, "tools.*.type") + paths.values_at(body, "input.*.type")
    return any(kind in fields.RESPONSES_EXTENSIONS for kind in types)


def limit_tool_count(request: UpstreamRequest, _: str, most: int) -> JSON:
    """Keeps the forced tool, those lately called or loaded, built-in ones, and then the rest.

    So a tool that was left out comes back when a tool search finds it. Otherwise the choice is the
    same on each turn, and the prompt cache holds.
    """
    body = request.body
    offered = get_objects(body, "tools")
    if len(offered) <= most:
        return body
    names = [name_of(tool) for tool in offered]
    latest_first = dict.fromkeys(reversed(_names_in_use(body)))
    used = [name for name in latest_first if name in names]
    built_in = [name for name in names if not name.startswith("mcp__")]
    preferred = [name_of(body.get("tool_choice"))]
    preferred += used[: most // 2]  # more would push out the client's own tools
    preferred += [name for name in used if not name.startswith("mcp__")]
    preferred += [*built_in, *used, *names]
    ranks = {name: rank for rank, name in enumerate(dict.fromkeys(preferred))}
    kept = sorted(range(len(offered)), key=lambda position: ranks[names[position]])[:most]
    return {**body, "tools": [offered[position] for position in sorted(kept)]}


def _names_in_use(body: JSON) -> list[str]:
    """Returns the tools that a history calls or loads, in its order."""
    names: list[str] = []
    for item in objects_in(body.get("messages") or body.get("input")):
        names += map(name_of, [item, *objects_in(item.get("tool_calls"))])
        if item.get("role") == "tool" or "output" in item:
            names += tools.loaded_in(to_text(item))
    return names


def drop_hosted_tool(request: UpstreamRequest, tool_type: str, _: object) -> JSON:
    """Removes the tools of one type, but only from a request that does not depend on them."""
    if request.needs_search and "web_search" in tool_type:
        return request.body
    forced = name_of(request.body.get("tool_choice"))
    kept = []
    for tool in get_objects(request.body, "tools"):
        if fields.is_openai(request.route):
            is_unwanted = paths.type_of(tool) == tool_type
        else:  # Claude's tool types end in a version, and its refusals name them without it
            is_unwanted = paths.type_of(tool).startswith(tool_type)
        if not is_unwanted or name_of(tool) == forced:
            kept.append(tool)
    return {**request.body, "tools": kept} if kept else request.body


def ask_for_tool_in_words(request: UpstreamRequest, *_: object) -> JSON:
    """Replaces a forced tool choice with an instruction."""
    choice = request.body.get("tool_choice")
    if choice == "required" or paths.type_of(choice) == "any":
        instruction = "Answer by calling one of the tools."
    elif paths.type_of(choice) in ("tool", "function"):
        instruction = f"Answer by calling the tool {name_of(choice)}."
    else:
        return request.body
    return add_instruction(request._replace(body=without(request.body, "tool_choice")), instruction)


def drop_schema_keyword(request: UpstreamRequest, keyword: str, scope: str | None) -> JSON:
    """Removes a keyword from all schemas, from the "strict" ones, or where it has "lookaround"."""

    def edit_tool(tool: object) -> object:
        if not isinstance(tool, dict):
            return tool
        if isinstance(tool.get("function"), dict):
            return {**tool, "function": edit_tool(tool["function"])}
        if isinstance(tool.get("tools"), list):  # a namespace
            return {**tool, "tools": [edit_tool(inner) for inner in tool["tools"]]}
        key = "input_schema" if "input_schema" in tool else "parameters"
        if key not in tool or (scope == "strict" and not tool.get("strict")):
            return tool
        return {**tool, key: schemas.without_keyword(tool[key], keyword, scope == "lookaround")}

    return paths.edit(request.body, "tools.*", edit_tool)


def enforce_within(request: UpstreamRequest, counted: str, most: int) -> JSON:
    """Enforces each schema that still fits: first the answer's, and then the tools' in order."""
    count = COUNTERS[counted]
    body = request.body
    for_answer = 0 if counted == TOOLS else count(_answers_schema(body))
    room = most
    if for_answer > most:
        body = ask_for_format_in_words(request)
    else:
        room -= for_answer
    offered = get_objects(body, "tools")
    edited = []
    for tool in offered:
        needed = count(tool.get("input_schema")) if tool.get("strict") else 0
        if needed > room:
            edited.append(without(tool, "strict"))
        else:
            edited.append(tool)
            room -= needed
    return body if edited == offered else {**body, "tools": edited}


def is_answer_the_larger(body: JSON) -> bool:
    """Returns whether the answer's schema is longer than those of all the strict tools."""
    strict = [tool.get("input_schema") for tool in get_objects(body, "tools") if tool.get("strict")]
    return len(to_text(_answers_schema(body))) > len(to_text(strict))


def _answers_schema(body: JSON) -> object:
    return get_object(get_object(body, "output_config"), "format").get("schema")
