"""Edits to a request's history. Each takes an adjustment's subject and value, and gives a body."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, cast

from .. import blocks, history, openai_common, tools
from ..jsonutil import JSON, digest, get_objects, get_parts, get_string, require, to_text, without
from ..model import UpstreamRequest
from ..responses import compaction, items, references
from . import fields, paths, sealed
from .sealed import Marks

if TYPE_CHECKING:
    from ..shapes import Message

_CALL_ID_PATHS = ("messages.*.tool_calls.*.id", "messages.*.tool_call_id", "input.*.call_id")
_ITEMS_THAT_NEED_AN_ID = ("reasoning", "compaction", "web_search_call")
_ARGUMENT_PATHS = (
    "input.*.arguments",
    "input.*.input",
    "messages.*.tool_calls.*.function.arguments",
)
_KEPT_ARGUMENT_LENGTH = 500
_SERVER_CALLS = ("server_tool_use", "mcp_tool_use")
_USUAL_SERVER_TOOLS = ("web_search", "web_fetch", "tool_search_tool_regex", "tool_search_tool_bm25")
_TRUNCATION_NOTE = (
    "\n[The rest of this result was left out, because it is too long for this deployment.]"
)


def claude_messages(body: JSON) -> list[Message]:
    """Returns a Messages request's history, checked as far as pairing its tool calls needs."""
    messages = []
    for message in get_objects(body, "messages"):
        content = [_checked_block(block) for block in get_parts(message, "content")]
        messages.append({**message, "role": require(message, "role", str), "content": content})
    return cast("list[Message]", messages)


def _checked_block(block: JSON) -> JSON:
    kind = require(block, "type", str)
    if kind == "tool_use":
        return {**block, "id": get_string(block, "id")}
    if kind == "tool_result":
        call_id = get_string(block, "tool_use_id")
        return {**block, "tool_use_id": call_id, "content": get_parts(block, "content")}
    return block


def pair_tool_calls(request: UpstreamRequest, *_: object) -> JSON:
    """Mends a tool turn that was interrupted."""
    return {**request.body, "messages": history.pair_tool_calls(claude_messages(request.body))}


def reformat_call_ids(request: UpstreamRequest, form: str, length: int) -> JSON:
    """Gives call ids "at most" a length, or "exactly" that many letters and digits."""

    def reformat(call_id: object) -> object:
        if not isinstance(call_id, str):
            return call_id
        if form == "at most":
            return tools.shorten_id(call_id, length)
        has_form = len(call_id) == length and call_id.isascii() and call_id.isalnum()
        return call_id if has_form else digest(call_id, length)

    body = request.body
    for path in _CALL_ID_PATHS:
        body = paths.edit(body, path, reformat)
    return body


def send_system_as_user(request: UpstreamRequest, *_: object) -> JSON:
    """Turns system messages into user messages, except those that lead the history."""
    given = get_objects(request.body, "messages")
    edited = []
    has_begun = False
    for message in given:
        is_system = message.get("role") == "system"
        has_begun = has_begun or not is_system
        if not is_system or not has_begun:
            edited.append(message)
        elif message.get("content"):
            edited.append({"role": "user", "content": message["content"]})
    return request.body if edited == given else {**request.body, "messages": edited}


def send_developer_as_system(request: UpstreamRequest, *_: object) -> JSON:
    """Renames the role `developer`."""

    def rename(role: object) -> object:
        return "system" if role == "developer" else role

    body = paths.edit(request.body, "messages.*.role", rename)
    return paths.edit(body, "input.*.role", rename)


def answer_tool_results(request: UpstreamRequest, *_: object) -> JSON:
    """Puts an assistant message between tool results and the user's next message."""
    messages: list[JSON] = []
    for message in get_objects(request.body, "messages"):
        if message.get("role") == "user" and messages and messages[-1].get("role") == "tool":
            messages.append({"role": "assistant", "content": "I have the results."})
        messages.append(message)
    return {**request.body, "messages": messages}


def end_with_user(request: UpstreamRequest, *_: object) -> JSON:
    """Adds a user message to a history that ends with the assistant."""
    messages = get_objects(request.body, "messages")
    # From a Messages client, a last assistant message is the start of the answer that it wants.
    is_prefill = request.route != "chat" and not request.translated
    if is_prefill or not messages or messages[-1].get("role") != "assistant":
        return request.body
    return {**request.body, "messages": [*messages, {"role": "user", "content": "Continue."}]}


def drop_reasoning(request: UpstreamRequest, _: str, marks: Marks) -> JSON:
    """Removes earlier reasoning: all of it, or as far as it is marked."""
    unwanted = {id(part) for part in sealed.marked_parts(request.body, "no_reasoning", marks)}
    if not unwanted and marks is not None:
        return request.body
    if fields.is_openai(request.route):
        return _without_reasoning_items(request.body, unwanted)

    def without_reasoning(message: JSON) -> Any:
        content = get_parts(message, "content")
        kept = [block for block in content if id(block) not in unwanted]
        if not kept:
            return paths.REMOVE
        return message if len(kept) == len(content) else {**message, "content": kept}

    return paths.edit(request.body, "messages.*:assistant", without_reasoning)


def _without_reasoning_items(body: JSON, unwanted: set[int]) -> JSON:
    """An id links an item to its reasoning, so the ids go too, up to the reasoning that stays."""
    has_kept_reasoning = False

    def edit_item(item: object) -> object:
        nonlocal has_kept_reasoning
        if id(item) in unwanted:
            return paths.REMOVE
        has_kept_reasoning = has_kept_reasoning or paths.type_of(item) == "reasoning"
        return item if has_kept_reasoning else _without_id(item)

    return paths.edit(body, "input.*", edit_item)


def keep_latest_reasoning(request: UpstreamRequest, *_: object) -> JSON:
    """Removes all reasoning items but the last."""
    found = paths.values_at(request.body, "input.*:reasoning")
    if len(found) < 2:
        return request.body

    def unless_earlier(item: object) -> object:
        return item if item is found[-1] else paths.REMOVE

    body = paths.edit(request.body, "input.*:reasoning", unless_earlier)
    return drop_item_ids(request._replace(body=body))


def add_reasoning_placeholder(request: UpstreamRequest, *_: object) -> JSON:
    """Gives some reasoning to each assistant message that has tool calls and none."""

    def fill(message: JSON) -> JSON:
        if not message.get("tool_calls") or message.get("reasoning_content"):
            return message
        return {**message, "reasoning_content": "(not recorded)"}

    return paths.edit(request.body, "messages.*:assistant", fill)


def drop_item_ids(request: UpstreamRequest, *_: object) -> JSON:
    """Removes the id of each input item that can do without one."""
    return paths.edit(request.body, "input.*", _without_id)


def _without_id(item: object) -> object:
    if not isinstance(item, dict) or "id" not in item or references.is_reference(item):
        return item
    return item if paths.type_of(item) in _ITEMS_THAT_NEED_AN_ID else without(item, "id")


def drop_compaction(request: UpstreamRequest, _: str, marks: Marks) -> JSON:
    """Replaces a history that another deployment compacted with a note."""
    unwanted = {id(part) for part in sealed.marked_parts(request.body, "no_compaction", marks)}

    def as_note(item: JSON) -> JSON:
        return items.user_message(compaction.UNREADABLE_NOTE) if id(item) in unwanted else item

    return paths.edit(request.body, "input.*:compaction", as_note)


def truncate_results(request: UpstreamRequest, _: str, max_length: int) -> JSON:
    """Cuts tool results to a length, and says so in them."""

    def truncate(value: object) -> object:
        if not isinstance(value, str) or len(value) <= max_length:
            return value
        return value[: max_length - len(_TRUNCATION_NOTE)] + _TRUNCATION_NOTE

    body = paths.edit(request.body, "input.*.output", truncate)
    return paths.edit(body, "messages.*:tool.content", truncate)


def truncate_arguments(request: UpstreamRequest, _: str, max_length: int) -> JSON:
    """Replaces the arguments of a runaway call with their start and a note."""

    def truncate(value: object) -> object:
        if not isinstance(value, str) or len(value) <= max_length:
            return value
        note = "The rest was left out, because it is too long for this deployment."
        return to_text({"start": value[:_KEPT_ARGUMENT_LENGTH].rstrip(), "note": note})

    body = request.body
    for path in _ARGUMENT_PATHS:
        body = paths.edit(body, path, truncate)
    return body


def drop_encrypted_messages(request: UpstreamRequest, _: str, marks: Marks) -> JSON:
    """Replaces what another resource encrypted in an agent's message or a tool's output."""
    marked = sealed.marked_parts(request.body, "no_encrypted_messages", marks)
    unwanted = {id(part) for part in marked}
    if not unwanted:
        return request.body

    def as_text(part: JSON) -> JSON:
        if id(part) not in unwanted:
            return part
        return {"type": "input_text", "text": openai_common.readable_text(part)}

    body = paths.edit(request.body, "input.*.content.*:encrypted_content", as_text)
    return paths.edit(body, "input.*.output.*:encrypted_content", as_text)


def complete_items(request: UpstreamRequest, *_: object) -> JSON:
    """Adds the fields that the schema of Responses requires, and OpenAI's own server does not."""

    def with_type(item: object) -> object:
        if isinstance(item, dict) and "role" in item and "type" not in item:
            return {"type": "message", **item}
        return item

    def with_annotations(part: JSON) -> JSON:
        return part if "annotations" in part else {**part, "annotations": []}

    body = paths.edit(request.body, "input.*", with_type)
    return paths.edit(body, "input.*.content.*:output_text", with_annotations)


def send_lone_outputs_as_messages(request: UpstreamRequest, *_: object) -> JSON:
    """Turns each tool's output that has no `call_id` into a message."""

    def as_message(item: object) -> object:
        is_lone = isinstance(item, dict) and items.is_lone_output(item)
        return items.as_message(cast(JSON, item)) if is_lone else item

    return paths.edit(request.body, "input.*", as_message)


def send_server_tools_as_text(request: UpstreamRequest, which: str, _: object) -> JSON:
    """Turns the calls and results of server tools into text: "all", or the "unusual" ones."""

    def is_usual(call: JSON) -> bool:
        is_claudes = get_string(call, "id").startswith("srvtoolu_")
        return which != "all" and is_claudes and call.get("name") in _USUAL_SERVER_TOOLS

    def edit_message(message: JSON) -> JSON:
        content = get_parts(message, "content")
        calls = [block for block in content if block.get("type") in _SERVER_CALLS]
        kept_ids = [call["id"] for call in calls if is_usual(call)]
        edited: list[object] = []
        for block in content:
            is_of_server = block.get("type") in _SERVER_CALLS or "tool_use_id" in block
            if is_of_server and block.get("id", block.get("tool_use_id")) not in kept_ids:
                edited.append(blocks.text(blocks.server_block_as_text(block)))
            else:
                edited.append(block)
        return message if edited == content else {**message, "content": edited}

    return paths.edit(request.body, "messages.*:assistant", edit_message)
