"""Faces a Responses client, such as Codex: parses its request. `writer` writes the response."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .. import blocks, openai_common, tools
from ..errors import quote, unsupported_error
from ..jsonutil import (
    JSON,
    get_object,
    get_objects,
    get_string,
    get_strings,
    optional,
    require,
    to_text,
    without,
)
from ..model import ClientRequest, NormalizedRequest
from ..signatures import read_reminder
from . import compaction, items, references
from .writer import OriginalTool, ResponseWriter

if TYPE_CHECKING:
    from ..shapes import Block, Message, Tool


class _FlatTools:
    """Namespaces, free-form tools and client-side tool search, flattened into plain functions."""

    def __init__(self) -> None:
        self.functions: dict[str, Tool] = {}
        self.originals: dict[str, OriginalTool] = {}
        self.hosted: list[str] = []

    def add(self, offered: list[JSON], namespace: JSON | None = None) -> None:
        for tool in offered:
            kind = require(tool, "type", str)
            is_client_search = kind == "tool_search" and tool.get("execution") == "client"
            if kind == "namespace":
                self.add(get_objects(tool, "tools"), tool)
            elif kind in ("function", "custom") or is_client_search:
                self._add_function(tool, namespace, is_first=tool is offered[0])
            else:
                self.hosted.append(kind)

    def _add_function(self, tool: JSON, namespace: JSON | None, is_first: bool) -> None:
        kind = tool["type"]
        name = kind if kind == "tool_search" else require(tool, "name", str)
        namespace_name = require(namespace, "name", str) if namespace else None
        flat_name = _flat_name(namespace_name, name)
        if kind == "custom":
            function = openai_common.parse_free_form_tool(tool, flat_name)
        else:
            function = openai_common.parse_function(tool, flat_name)
        if namespace and is_first and (about := get_string(namespace, "description")):
            function["description"] += f"\n\nAbout the {namespace_name} tools: {about}"
        self.functions[flat_name] = function
        self.originals[flat_name] = OriginalTool(kind, namespace_name, name)


def _flat_name(namespace: str | None, name: str) -> str:
    return f"{namespace.removesuffix('__')}__{name}" if namespace else name


def _flat_name_in(item: JSON) -> str:
    return _flat_name(get_string(item, "namespace"), require(item, "name", str))


def parse_request(
    request: ClientRequest, notes: list[str]
) -> tuple[NormalizedRequest, ResponseWriter]:
    """Returns the request in normalized form, and the writer for its response."""
    items.input_of(request.body)  # a wrong shape is told as that, and not as an unknown id
    body = references.written_out(request).body
    references.refuse_unknown(body)
    openai_common.refuse_fields(body, "conversation", "prompt", "background", "top_logprobs")
    if "message.output_text.logprobs" in get_strings(body, "include"):
        raise unsupported_error("'logprobs'", param="logprobs")
    flat_tools = _FlatTools()
    flat_tools.add(get_objects(body, "tools"))
    system, messages = _parse_input(body, flat_tools)
    choice = openai_common.parse_tool_choice(body)
    functions = list(flat_tools.functions.values())
    if choice.allowed is not None:
        names = [_flat_name_in(tool) for tool in choice.allowed]
        functions = openai_common.only_allowed(functions, names)
    tools.leave_out_hosted_tools(flat_tools.hosted, not flat_tools.functions, notes)

    reasoning = get_object(body, "reasoning")
    wants_thinking = bool(reasoning) and reasoning.get("effort") != "none"
    default_effort = "medium" if wants_thinking else None
    text_options = get_object(body, "text")
    text_format = get_object(text_options, "format")
    normalized = NormalizedRequest(
        system=system,
        messages=messages,
        tools=functions,
        tool_choice=choice.mode,
        forced_tool=_flat_name_in(choice.forced) if choice.forced else "",
        parallel_tool_calls=optional(body, "parallel_tool_calls", bool) is not False,
        max_tokens=optional(body, "max_output_tokens", int),
        temperature=optional(body, "temperature", float),
        top_p=optional(body, "top_p", float),
        stop_sequences=[],
        effort=optional(reasoning, "effort", str) or default_effort,
        wants_thinking=wants_thinking,
        output_format=openai_common.parse_output_format(
            get_string(text_format, "type"), text_format
        ),
        web_search=None,
        extras=openai_common.parse_extras({**body, "verbosity": text_options.get("verbosity")}),
    )
    return normalized, ResponseWriter(request, flat_tools.originals)


def _parse_input(body: JSON, flat_tools: _FlatTools) -> tuple[list[str], list[Message]]:
    """Returns the system prompt and the history. Tools that the input declares are added."""
    instructions = get_string(body, "instructions")
    system = [instructions] if instructions else []
    messages: list[Message] = []
    for item in items.input_of(body):
        if items.is_lone_output(item):
            item = items.as_message(item)
        kind = get_string(item, "type") or "message"
        if kind in ("additional_tools", "tool_search_output"):
            flat_tools.add(get_objects(item, "tools"))
        if kind == "message":
            openai_common.add_message(item, system, messages)
        elif content := _parse_user_item(kind, item):
            messages.append({"role": "user", "content": content})
        elif kind != "additional_tools":
            messages.append({"role": "assistant", "content": [_parse_assistant_item(kind, item)]})
    return system, messages


def _parse_user_item(kind: str, item: JSON) -> list[Block]:
    """Returns the blocks of an item that counts as the user's, or none for any other item."""
    if kind in ("function_call_output", "custom_tool_call_output"):
        output = openai_common.parse_content(item, "output", "tool")
        return [blocks.tool_result(require(item, "call_id", str), output)]
    if kind == "tool_search_output":
        found = _FlatTools()
        found.add(get_objects(item, "tools"))
        notes = [tools.note_of_loading(tools.safe_name(name)) for name in found.functions]
        text = blocks.text("\n".join(notes) or "No tool was found.")
        return [blocks.tool_result(get_string(item, "call_id"), [text])]
    if kind == "compaction":
        return [blocks.text(compaction.read_summary(item) or compaction.UNREADABLE_NOTE)]
    if kind == "reasoning" and (reminder := read_reminder(item.get("encrypted_content"))):
        return [blocks.text(reminder)]
    if kind == "agent_message":
        return _parse_agent_message(item)
    return []


def _parse_agent_message(item: JSON) -> list[Block]:
    """Parses a message from one of Codex's agents to another."""
    author = get_string(item, "author") or "another agent"
    said = openai_common.parse_content(item, "content", "user")
    return [blocks.text(f"Message from {author}:"), *said]


def _parse_assistant_item(kind: str, item: JSON) -> Block:
    if kind == "reasoning":
        summary = [get_string(part, "text") for part in get_objects(item, "summary")]
        signature = get_string(item, "encrypted_content")
        return {"type": "thinking", "thinking": "\n\n".join(summary), "signature": signature}
    if kind == "function_call":
        call_id = require(item, "call_id", str)
        return blocks.tool_use(call_id, _flat_name_in(item), get_string(item, "arguments"))
    if kind == "custom_tool_call":
        call_id = require(item, "call_id", str)
        return openai_common.free_form_call(call_id, _flat_name_in(item), get_string(item, "input"))
    if kind == "tool_search_call":
        arguments = to_text(item.get("arguments") or {})
        return blocks.tool_use(get_string(item, "call_id"), "tool_search", arguments)
    if kind == "web_search_call":
        return blocks.text(f"(Searched the web: {to_text(item.get('action'))})")
    if kind.endswith(("_call", "_call_output")) or kind.startswith("mcp_"):
        # The work of another provider's hosted tool. A generated image's bytes would be noise.
        return blocks.text(to_text(without(item, "id", "result", "encrypted_content")))
    raise unsupported_error(f"An input item of type {quote(kind)}")
