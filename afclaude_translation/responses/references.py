"""Lets a client send a translated response's items back by id, as the Vercel AI SDK does.

An item's id holds its request's random id, so no other client can guess it.
"""

from __future__ import annotations

from collections.abc import Sequence

from ..errors import GatewayError, quote
from ..jsonutil import JSON, Output, get_string
from ..model import ClientRequest


def keep(request: ClientRequest, output: Sequence[Output]) -> None:
    """Stores a response's items, unless the client said that it needs none stored."""
    if request.body.get("store") is not False:
        for item in output:
            request.recall.keep(_key(str(item["id"])), [item])


def resolve(request: ClientRequest) -> ClientRequest:
    """Returns the request with the stored items in place. Other references may be Azure's own."""
    given = request.body.get("input")
    if not isinstance(given, list) or not any(map(is_reference, given)):
        return request
    resolved = []
    for item in given:
        found = request.recall.find(_key(get_string(item, "id"))) if is_reference(item) else []
        resolved += found or [item]
    if resolved == given:
        return request
    return request._replace(body={**request.body, "input": resolved}, raw=b"")


def is_reference(item: object) -> bool:
    """Returns whether an input item only names another. The type may be null or left out."""
    if not isinstance(item, dict):
        return False
    if item.get("type") is None:
        return "id" in item and item.keys() <= {"id", "type"}
    return bool(item["type"] == "item_reference")


def unknown_error(reference: JSON) -> GatewayError:
    """Returns the error for a reference that could not be resolved."""
    return GatewayError(
        f"The item_reference {quote(reference.get('id'))} is unknown. afclaude keeps only recent "
        "items, and only until it stops.",
        "Send `store: false`, so that the client sends its items in full.",
        code="item_not_found",
        param="input",
    )


def _key(item_id: str) -> str:
    return f"item {item_id}"
