"""Compaction for Responses clients, on any deployment.

A client asks for it at `/responses/compact`, or by ending its input with a `compaction_trigger`
item. The model is asked for a summary, and the summary travels in the client's history as one
`compaction` item. Unlike an item that Azure encrypts, every deployment can read it afterwards.
"""

from __future__ import annotations

from ..errors import GatewayError
from ..jsonutil import JSON, get_object, get_objects, get_string, without
from ..signatures import decode_signature, encode_signature
from . import items

_ISSUER = "summary"
_ASK_FOR_SUMMARY = (
    "The conversation above will now be replaced by your summary of it. Write that summary, and "
    "call no tool. Keep the user's requests and constraints, the decisions made, what has been "
    "done and found, the files and names that matter, and what remains to be done."
)
_SUMMARY_HEADING = "A summary of the conversation so far:"
UNREADABLE_NOTE = (
    "[The earlier part of this conversation was compacted by another deployment, and cannot be "
    "read here. Ask the user for whatever is missing.]"
)


def is_requested(body: JSON) -> bool:
    """Returns whether a Responses request ends with a compaction trigger."""
    given = body.get("input")
    if not isinstance(given, list) or not given or not isinstance(given[-1], dict):
        return False
    return given[-1].get("type") == "compaction_trigger"


def summary_request(body: JSON) -> JSON:
    """Returns the streamed Responses request that asks the model for the summary."""
    history = [item for item in items.input_of(body) if item.get("type") != "compaction_trigger"]
    request = without(body, "text", "tool_choice", "max_output_tokens")
    request |= {
        "input": [*history, items.user_message(_ASK_FOR_SUMMARY)],
        "stream": True,
        "store": False,
    }
    if body.get("tools"):  # they stay, since they are part of the cached prefix
        request["tool_choice"] = "none"
    return request


def compaction_item(response: JSON) -> JSON:
    """Returns the item that carries the summary in a response to `summary_request`."""
    texts = []
    for item in get_objects(response, "output"):
        if item.get("type") == "message":
            texts += [get_string(part, "text") for part in get_objects(item, "content")]
    summary = "\n\n".join(texts).strip()
    if not summary or response.get("status") != "completed":
        raise GatewayError(
            "The model did not finish a summary of the conversation.", "Try again.", 502
        )
    content = encode_signature(_ISSUER, {"text": summary})
    item_id = f"cmp_{get_string(response, 'id')[-32:]}"
    return {"type": "compaction", "id": item_id, "encrypted_content": content}


def compact_reply(response: JSON) -> JSON:
    """Returns the body of the reply to `/responses/compact`."""
    return {
        "id": response.get("id"),
        "object": "response.compaction",
        "created_at": response.get("created_at"),
        "output": [compaction_item(response)],
        "usage": get_object(response, "usage"),
    }


def trigger_events(response: JSON) -> list[JSON]:
    """Returns the events of the reply to a compaction trigger. The last holds the response."""
    item = compaction_item(response)
    started = {**response, "status": "in_progress", "output": []}
    events: list[JSON] = [
        {"type": "response.created", "response": started},
        {"type": "response.output_item.added", "output_index": 0, "item": item},
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": {**response, "output": [item]}},
    ]
    return [{**event, "sequence_number": number} for number, event in enumerate(events)]


def read_summary(item: JSON) -> str:
    """Returns the text for a compaction item of afclaude's, or "" for any other item."""
    summary = get_string(decode_signature(_ISSUER, item.get("encrypted_content")), "text")
    return f"{_SUMMARY_HEADING}\n\n{summary}" if summary else ""
