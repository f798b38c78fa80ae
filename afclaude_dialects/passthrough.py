"""The few edits that a request needs when the deployment speaks the client's own dialect.

Most undo what another model left in the history. A request that needs none is returned as the same object.
"""

from __future__ import annotations

from . import chat_front, compaction, hub, signatures, tools
from .data import JSON, objects, section, string, without

_LONGEST_CLAUDE_ID = 256


def messages(body: JSON) -> JSON:
    history = objects(body, "messages")
    healed = [_healed(message) for message in history]
    if healed and healed[-1] is None and history[-1].get("role") == "user":
        healed[-1] = hub.turn("user", [hub.text(hub.EMPTY_MESSAGE)])
    return body if healed == history else {**body, "messages": [message for message in healed if message is not None]}


def _healed(message: JSON) -> JSON | None:
    if not isinstance(message.get("content"), list):
        is_blank = isinstance(message.get("content"), str) and not message["content"].strip()
        return None if is_blank and message.get("role") != "system" else message
    content = objects(message, "content")
    kept: list[JSON] = []
    for block in content:
        kind = block.get("type")
        if kind == "text":
            # Claude puts blank text between its thinking blocks, and wants that turn back as it was.
            follows_thinking = any(earlier.get("type") in hub.THINKING for earlier in kept)
            if not (string(block, "text") if follows_thinking else string(block, "text").strip()):
                continue
        elif kind in hub.THINKING:
            signature = signatures.of_block(block)
            if not signature or signatures.is_ours(signature):
                continue
        elif kind in ("tool_use", "tool_result"):
            key = "id" if kind == "tool_use" else "tool_use_id"
            if (call_id := string(block, key)) and (usable := tools.safe(call_id, _LONGEST_CLAUDE_ID)) != call_id:
                block = {**block, key: usable}
        kept.append(block)
    if message.get("role") == "assistant":
        kept = _without_foreign_searches(kept)
    if not kept and message.get("role") != "system":
        return None
    return message if kept == content else {**message, "content": kept}


def _without_foreign_searches(content: list[JSON]) -> list[JSON]:
    """Claude takes back only search results that it encrypted itself, so those of a bridged model become text."""
    foreign = {
        string(block, "tool_use_id"): " ".join(string(found, "url") for found in block["content"])
        for block in content
        if block.get("type") == "web_search_tool_result"
        and isinstance(block.get("content"), list)
        and any(not found.get("encrypted_content") for found in objects(block, "content"))
    }
    if not foreign:
        return content
    kept = [block for block in content if string(block, "tool_use_id") not in foreign]
    return [
        hub.text(f"(Searched the web: {foreign[block['id']]})") if string(block, "id") in foreign else block for block in kept
    ]


def chat(body: JSON) -> JSON:
    history, options = objects(body, "messages"), section(body, "stream_options")
    if any(chat_front.STATE in message for message in history):
        body = {**body, "messages": [without(message, chat_front.STATE) for message in history]}
    if body.get("stream") is True and not options.get("include_usage"):  # for the ledger; the client is spared the chunk
        body = {**body, "stream_options": {**options, "include_usage": True}}
    return body


def responses(body: JSON) -> JSON:
    edited = _described(body)
    if isinstance(body.get("input"), list):
        items = []
        for item in objects(body, "input"):
            if not signatures.is_ours(item.get("encrypted_content")):
                items.append(_described(item))
            elif summary := compaction.read_summary(item):
                items.append(compaction.user_item(summary))
        edited = {**edited, "input": items}
    return body if edited == body else edited


def _described(holder: JSON) -> JSON:
    """Azure, unlike OpenAI, refuses a tool namespace with an empty description."""
    if holder.get("type") == "namespace" and not holder.get("description"):
        holder = {**holder, "description": holder.get("name")}
    return {**holder, "tools": [_described(tool) for tool in objects(holder, "tools")]} if holder.get("tools") else holder
