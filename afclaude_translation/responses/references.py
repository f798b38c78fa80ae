"""Lets a client name earlier work instead of sending it: a whole response, or single items.

Agent Framework sends `previous_response_id`, and the Vercel AI SDK sends `item_reference`. Every
response is kept, unless its request says `store: false`. Its ids are random, so no other client
can guess them.

- For a translated route, all that a request names is written out.
- A relayed response is *held* by the resource that made it, with reasoning that afclaude never
  sees. Its ids are passed on as they are, and written out only after a refusal.
- An id that is not kept here may be Azure's own, from before the gateway started.
"""

from __future__ import annotations

import contextlib
import re
from typing import NamedTuple

from ..errors import GatewayError, quote
from ..jsonutil import (
    JSON,
    MalformedJSONError,
    decode,
    digest,
    encode,
    get_objects,
    get_string,
    objects_in,
)
from ..model import ClientRequest, WrittenOut
from ..signatures import is_own_signature
from ..turns import Turn
from . import items

WRITTEN_OUT_NOTE = "sent the history of a response that it does not have, without that reasoning"
_PREVIOUS = "previous_response_id"
_ID_IN_ONE_RESOURCE = re.compile(rb'"(?:file_id|container_id)":"')


class Needs(NamedTuple):
    """What a request needs of the resource that gets it."""

    response_id: str = ""  # of the latest held response that it draws on
    can_move: bool = True  # with its history written out, another resource could serve it


def keep(request: ClientRequest, response: JSON, is_relayed: bool = False) -> None:
    """Keeps a finished response and its items, unless the client said that it needs none stored."""
    if request.body.get("store") is False or not isinstance(response.get("id"), str):
        return
    is_held = is_relayed and response.get("store") is not False
    held_in = response["id"] if is_held else ""
    with contextlib.suppress(MalformedJSONError):  # a host may take and give other shapes
        output = get_objects(response, "output")
        for item in output:
            entry = {"item": item, "model": request.model, "held_in": held_in}
            request.reasoning_cache.keep(_key(item), [entry])
        if response.get("status") not in ("queued", "in_progress"):
            _keep_turn(request, response["id"], output, is_held)


def _keep_turn(request: ClientRequest, response_id: str, output: list[JSON], is_held: bool) -> None:
    parent = _previous_turn(request)
    given = [_kept_item(request, item) for item in items.input_of(request.body)]
    lacks_parent = parent is None and bool(request.body.get(_PREVIOUS))
    if lacks_parent or request.body.get("conversation") or any(map(is_reference, given)):
        return  # only Azure has the whole history
    if parent:
        turn = parent._replace(model=request.model, is_held=is_held)
    else:
        turn = Turn(_name_of_conversation(given), request.model, is_held)
    request.turn_store.keep(response_id, turn, [encode(item) for item in [*given, *output]])


def _name_of_conversation(given: list[JSON]) -> str:
    """Goes by what the user said before the first answer. A system prompt may hold the time."""
    opening = []
    for item in given:
        if item.get("role") == "user":
            opening.append(item)
        elif opening:
            break
    return digest(opening, 32)


def _previous_turn(request: ClientRequest) -> Turn | None:
    """Returns the response that a request follows, if it is kept."""
    response_id = request.body.get(_PREVIOUS)
    return request.turn_store.find(response_id) if isinstance(response_id, str) else None


def earlier_models(request: ClientRequest) -> set[str]:
    """Returns the models, as the client named them, whose response or held items it names.

    A translated item is left out: that only saves the client from sending it, to whichever model.
    """
    if request.dialect != "responses":
        return set()
    named = filter(is_reference, _input_items(request.body))
    entries = [_entry_for(request, item) for item in named]
    models = {entry["model"] for entry in entries if entry.get("held_in")}
    if parent := _previous_turn(request):
        models.add(parent.model)
    return models


def write_out_once(request: ClientRequest) -> ClientRequest:
    """Returns the same request, for which `written_out` has no more work to do."""
    whole = written_out(request)
    if whole is request:
        return request
    return request._replace(written_out=WrittenOut(request.body, whole.body, whole.raw))


def written_out(request: ClientRequest) -> ClientRequest:
    """Returns the request with all that it names in place, as far as that is kept."""
    done = request.written_out
    if done and done.original is request.body:
        return request._replace(body=done.body, raw=done.raw)
    if request.dialect != "responses" or not names_earlier_work(request.body):
        return request
    parent = _previous_turn(request)
    try:
        earlier = [decode(item) for item in parent.items] if parent else []
        given = [_kept_item(request, item) for item in items.input_of(request.body)]
    except MalformedJSONError:
        return request  # whoever reads the input reports that
    body = {**request.body, "input": [*earlier, *given]}
    if parent:
        del body[_PREVIOUS]
    return request._replace(body=body, raw=encode(body))


def for_relay(request: ClientRequest, was_refused: bool, notes: list[str]) -> ClientRequest:
    """Returns the request for a Responses deployment, which may hold what it names."""
    if not names_earlier_work(request.body):
        return request
    parent = _previous_turn(request)
    if not was_refused and (parent is None or parent.is_held):
        given = items.input_of(request.body)
        resolved = [
            item if _held_in(request, item) else _kept_item(request, item) for item in given
        ]
        if resolved == given:
            return request
        return request._replace(body={**request.body, "input": resolved}, raw=b"")
    whole = written_out(request)
    if names_earlier_work(whole.body):
        return request  # only a resource that holds the rest can serve it
    if was_refused:
        notes.append(WRITTEN_OUT_NOTE)
    given = [item for item in items.input_of(whole.body) if not _is_held_reasoning(item)]
    return whole._replace(body={**whole.body, "input": given}, raw=b"")


def needs_of(request: ClientRequest, whole: ClientRequest) -> Needs:
    """Returns what a request needs of a resource. `whole` is the request `written_out`."""
    if request.dialect != "responses":
        return Needs()
    parent = _previous_turn(request)
    response_id = str(request.body.get(_PREVIOUS) or "")
    if parent and not parent.is_held:
        response_id = ""
    for item in _input_items(request.body):
        if is_reference(item) or _is_held_reasoning(item):
            response_id = _held_in(request, item) or response_id
    return Needs(response_id, can_move=whole is request or _stands_alone(whole))


def _stands_alone(whole: ClientRequest) -> bool:
    if names_earlier_work(whole.body) or _ID_IN_ONE_RESOURCE.search(whole.raw):
        return False
    compacted = [item for item in _input_items(whole.body) if item.get("type") == "compaction"]
    return all(is_own_signature(item.get("encrypted_content")) for item in compacted)


def names_earlier_work(body: JSON) -> bool:
    """Returns whether a request has `previous_response_id` or an `item_reference`."""
    return bool(body.get(_PREVIOUS)) or any(map(is_reference, _input_items(body)))


def is_reference(item: object) -> bool:
    """Returns whether an input item only names another. The type may be null or left out."""
    if not isinstance(item, dict):
        return False
    if item.get("type") is None:
        return "id" in item and item.keys() <= {"id", "type"}
    return bool(item["type"] == "item_reference")


def refuse_unknown(body: JSON) -> None:
    """Raises GatewayError if a request that was written out still names something."""
    if response_id := get_string(body, _PREVIOUS):
        raise GatewayError(
            f"The previous_response_id {quote(response_id)} was not found. afclaude keeps only "
            "recent responses, until it stops, and within their tenant and data boundary.",
            "Send the whole history. Most clients do that with `store: false`.",
            code="previous_response_not_found",  # on which VS Code sends its history again
            param=_PREVIOUS,
        )
    for reference in filter(is_reference, _input_items(body)):
        raise GatewayError(
            f"The item_reference {quote(reference.get('id'))} is unknown. afclaude keeps only "
            "recent items, until it stops, and within their tenant and data boundary.",
            "Send `store: false`, so that the client sends its items in full.",
            code="item_not_found",
            param="input",
        )


def _input_items(body: JSON) -> list[JSON]:
    return objects_in(body.get("input"))


def _is_held_reasoning(item: JSON) -> bool:
    has_content = item.get("encrypted_content") or item.get("content")
    return item.get("type") == "reasoning" and not has_content


def _kept_item(request: ClientRequest, item: JSON) -> JSON:
    """Returns what a reference stands for, if that is kept, or else the item itself."""
    kept: JSON = _entry_for(request, item).get("item", item) if is_reference(item) else item
    return kept


def _held_in(request: ClientRequest, item: JSON) -> str:
    return get_string(_entry_for(request, item), "held_in")


def _entry_for(request: ClientRequest, item: JSON) -> JSON:
    found = request.reasoning_cache.find(_key(item))
    return found[0] if found else {}


def _key(item: JSON) -> str:
    return f"item {item.get('id')}"
