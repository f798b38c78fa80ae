"""Faces a Responses deployment: the hub as a stateless request, and the reply's parts."""

from __future__ import annotations

from . import errors, hub, signatures, tools, usage
from .data import JSON, as_text, count, digest, need, objects, present, section, string, without
from .sequencer import Part, Prose, Sequencer

_LONGEST_ID = 64
_FEWEST_TOKENS = 16
_EXTRAS = ("user", "safety_identifier", "service_tier")
_DELTAS = frozenset(
    f"response.{name}.delta"
    for name in ("output_text", "refusal", "function_call_arguments", "reasoning_summary_text", "reasoning_text")
)


def write(prompt: hub.Prompt, issuer: str, stream: bool, cache_key: str, notes: list[str]) -> JSON:
    # JSON mode is refused unless the input itself asks for JSON.
    items = _others(hub.turn("system", [hub.text(hub.format_in_words(None))])) if prompt.format == {"schema": None} else []
    for turn in prompt.turns:
        items += _assistant(turn["content"], issuer) if turn["role"] == "assistant" else _others(turn)
    # `strict` is always stated: left out, it is on, and the model then fills in every optional field.
    offered = [{"type": "function", **tools.for_openai(tool, notes)} for tool in prompt.tools]
    include = ["reasoning.encrypted_content"] if prompt.keeps_state else []
    if prompt.search:
        offered.append(_search(prompt.search))
        include.append("web_search_call.action.sources")
    notes.extend(f"could not pass on '{name}'" for name in prompt.extras if name not in (*_EXTRAS, "verbosity"))
    return present(
        instructions="\n\n".join(prompt.system) or None,
        tools=offered or None,
        input=items or "",
        tool_choice=_choice(prompt) if offered else None,
        parallel_tool_calls=False if offered and not prompt.parallel else None,
        max_tool_calls=prompt.search.get("max_uses") if prompt.search else None,
        max_output_tokens=None if prompt.max_tokens is None else max(prompt.max_tokens, _FEWEST_TOKENS),
        temperature=prompt.temperature,
        top_p=prompt.top_p,
        reasoning=present(effort=prompt.effort, summary="auto" if prompt.thinking else None) or None,
        include=include or None,
        text=present(format=_format(prompt.format) if prompt.format else None, verbosity=prompt.extras.get("verbosity")) or None,
        prompt_cache_key=cache_key,
        store=False,
        stream=stream or None,
        **{name: prompt.extras.get(name) for name in _EXTRAS},
    )


def _search(tool: JSON) -> JSON:
    if tool.get("blocked_domains"):
        raise errors.not_carried("Web search with 'blocked_domains'", "Use 'allowed_domains', or neither.")
    filters = {"allowed_domains": tool["allowed_domains"]} if tool.get("allowed_domains") else None
    return present(type="web_search", filters=filters, user_location=tool.get("user_location"))


def _choice(prompt: hub.Prompt) -> JSON | str | None:
    if prompt.choice != "tool":
        return {"any": "required", "none": "none"}.get(prompt.choice)
    if prompt.search and prompt.forced == prompt.search.get("name"):
        return {"type": "web_search"} if prompt.tools else "required"
    return {"type": "function", "name": tools.safe(prompt.forced)}


def _format(wanted: JSON) -> JSON:
    return {"type": "json_schema", **tools.format_for_openai(wanted)} if wanted["schema"] else {"type": "json_object"}


def _assistant(content: list[JSON], issuer: str) -> list[JSON]:
    items: list[JSON] = []
    thoughts: dict[str, JSON] = {}
    phase = None
    for block in content:
        if block["type"] == "text":
            items.append(
                present(type="message", role="assistant", content=[{"type": "output_text", "text": block["text"]}], phase=phase)
            )
            phase = None
        elif block["type"] == "tool_use":
            call_id = tools.short_id(block["id"], _LONGEST_ID)
            items.append(
                {
                    "type": "function_call",
                    "call_id": call_id,
                    "name": tools.safe(block["name"]),
                    "arguments": as_text(block["input"]),
                }
            )
        else:
            state = signatures.unseal(issuer, signatures.of_block(block))
            phase = state.get("phase")
            if (item_id := string(state, "id")) and item_id not in thoughts:
                summary = [{"type": "summary_text", "text": block["thinking"]}] if block.get("thinking") else []
                thoughts[item_id] = {"type": "reasoning", "id": item_id, "summary": summary}
                items.append(thoughts[item_id])
            if item_id and state.get("encrypted"):
                thoughts[item_id]["encrypted_content"] = state["encrypted"]
    # With `store: false` an id alone refers to nothing, and reasoning that led to no output is refused.
    if len(items) == len(thoughts):
        return []
    return [item for item in items if item["type"] != "reasoning" or "encrypted_content" in item]


def _others(turn: JSON) -> list[JSON]:
    items, rest = [], []
    for block in turn["content"]:
        if block["type"] == "tool_result":
            content = hub.result_content(block)
            output = [_part(inner) for inner in content] if hub.media_in(content) else hub.text_in(content)
            items.append(
                {"type": "function_call_output", "call_id": tools.short_id(block["tool_use_id"], _LONGEST_ID), "output": output}
            )
        else:
            rest.append(_part(block))
    return [*items, {"type": "message", "role": turn["role"], "content": rest}] if rest else items


def _part(block: JSON) -> JSON:
    if block["type"] == "text":
        return {"type": "input_text", "text": block["text"]}
    if block["type"] == "image":
        return {"type": "input_image", "image_url": hub.url_of(block), "detail": block.get("detail", "auto")}
    if block["source"]["type"] == "url":
        return {"type": "input_file", "file_url": hub.url_of(block)}
    return {"type": "input_file", "filename": block.get("title", "document.pdf"), "file_data": hub.url_of(block)}


def failure_in(event: JSON) -> errors.Fault | None:
    """The fault that an event states. Azure may send `response.failed` with no reason, and `error` after it."""
    if event.get("type") == "error" or event.get("error"):
        return errors.from_body(event if event.get("error") else without(event, "type"))
    if event.get("type") == "response.failed" and section(event, "response").get("error"):
        return errors.from_body({"error": event["response"]["error"]})
    return None


class _Item:
    """One output item, and how much of its content has come."""

    def __init__(self, part: Part | Prose) -> None:
        self.part, self.length, self.summary_index, self.done = part, 0, 0, False

    def add(self, piece: str) -> None:
        self.length += len(piece)
        self.part.add(piece)


class Reader:
    def __init__(self, sequencer: Sequencer, prompt: hub.Prompt, issuer: str) -> None:
        self._sequencer, self._issuer, self._keeps_state = sequencer, issuer, prompt.keeps_state
        self._items: dict[str | int, _Item] = {}
        self._unsealed: set[str] = set()  # reasoning whose encrypted content may yet come with the last event
        self._sourceless: list[Part] = []  # searches whose sources must be taken from the answer's citations
        self._cited: list[JSON] = []
        self.decided, self.model = False, ""

    def event(self, event: JSON) -> None:
        kind = string(event, "type")
        if kind in _DELTAS:
            if item := self._find(event, string(event, "item_id")):
                if "summary_index" in event and event["summary_index"] != item.summary_index:
                    item.summary_index = event["summary_index"]
                    item.add("\n\n")
                item.add(string(event, "delta"))
        elif kind == "response.output_item.added":
            self._item(event, section(event, "item"))
        elif kind == "response.output_item.done":
            self._complete(event, section(event, "item"))
        elif kind == "response.function_call_arguments.done":
            if item := self._find(event, string(event, "item_id")):
                item.add(string(event, "arguments")[item.length :])
        elif kind in ("response.completed", "response.incomplete"):
            self._finish(section(event, "response"))
        elif fault := failure_in(event):
            raise fault
        elif kind == "response.failed":
            self.decided = True

    def whole(self, body: JSON) -> None:
        need(body, "output", list)
        if body.get("status") not in (None, "completed", "incomplete"):
            raise errors.unfinished()
        self._finish(body)

    def end(self) -> None:
        raise errors.unfinished()

    def _find(self, event: JSON, item_id: str) -> _Item | None:
        return self._items.get(item_id) or (self._items.get(count(event, "output_index")) if "output_index" in event else None)

    def _item(self, event: JSON, item: JSON) -> _Item:
        item_id = string(item, "id") or string(item, "call_id")
        if (found := self._find(event, item_id)) is None:
            found = _Item(self._open(item))
            if item_id:
                self._items[item_id] = found
            if "output_index" in event:
                self._items[count(event, "output_index")] = found
        return found

    def _open(self, item: JSON) -> Part | Prose:
        kind, unsigned = item.get("type"), signatures.seal(self._issuer, {})
        if kind == "message":
            if item.get("phase") and self._keeps_state:  # a text block has no field for it, so a block of its own goes first
                self._carry({"phase": item["phase"]})
            return Prose(self._sequencer, unsigned)
        if kind == "reasoning":
            return self._sequencer.open("thinking", signature=unsigned)
        if kind == "function_call":
            return self._sequencer.open("tool_use", id=string(item, "call_id"), name=need(item, "name", str))
        return Part({"type": "other"})

    def _carry(self, state: JSON) -> None:
        self._sequencer.open("redacted_thinking", data=signatures.seal(self._issuer, state)).close()

    def _complete(self, event: JSON, item: JSON) -> None:
        found, kind = self._item(event, item), item.get("type")
        if kind == "reasoning" and string(item, "id") in self._unsealed and item.get("encrypted_content"):
            self._unsealed.remove(item["id"])
            self._carry({"id": item["id"], "encrypted": item["encrypted_content"]})
        if found.done:
            return
        found.done = True
        if kind == "message":
            found.add(
                "".join(string(part, "text") or string(part, "refusal") for part in objects(item, "content"))[found.length :]
            )
            self._cited += [note for part in objects(item, "content") for note in objects(part, "annotations")]
        elif kind == "function_call":
            found.add(string(item, "arguments")[found.length :])
        elif kind == "reasoning" and isinstance(found.part, Part):
            if not found.length:
                found.add("\n\n".join(string(part, "text") for part in objects(item, "summary") or objects(item, "content")))
            state = present(id=item.get("id"), encrypted=item.get("encrypted_content"))
            if "encrypted" not in state and self._keeps_state:
                self._unsealed.add(string(item, "id"))
            # Even with no text or content yet, the block marks the item's place.
            found.part.block |= {"signature": signatures.seal(self._issuer, state), "needed": self._keeps_state}
        elif kind == "web_search_call":
            self._searched(item)
        found.part.close()

    def _searched(self, item: JSON) -> None:
        action, call_id = section(item, "action"), f"srvtoolu_{digest(item.get('id'), 24)}"
        call = self._sequencer.open("server_tool_use", id=call_id, name="web_search")
        call.add(as_text({"query": action.get("query") or action.get("url") or ""}))
        call.close()
        sources = objects(action, "sources") or ([action] if action.get("url") else [])
        found = self._sequencer.open("web_search_tool_result", tool_use_id=call_id, content=_results(sources))
        if item.get("status") == "failed":
            found.close(content={"type": "web_search_tool_result_error", "error_code": "unavailable"})
        elif sources:
            found.close()
        else:
            self._sourceless.append(found)

    def _finish(self, response: JSON) -> None:
        for index, item in enumerate(objects(response, "output")):
            self._complete({"output_index": index}, item)
        for unfinished in self._items.values():
            if not unfinished.done:
                unfinished.part.close()
        for found in self._sourceless:
            found.close(content=_results(self._cited))
        why = string(section(response, "incomplete_details"), "reason")
        reason = (
            "refusal"
            if why == "content_filter"
            else "max_tokens"
            if why or response.get("status") == "incomplete"
            else "end_turn"
        )
        counts = usage.from_openai(section(response, "usage")) if response.get("usage") else None
        self.decided, self.model = True, string(response, "model")
        self._sequencer.finish(
            reason, counts, explanation=errors.filter_verdict(response.get("content_filters")) if reason == "refusal" else ""
        )


def _results(sources: list[JSON]) -> list[JSON]:
    titles = {url: string(source, "title") or url for source in sources if (url := string(source, "url"))}
    return [
        {"type": "web_search_result", "url": url, "title": title, "encrypted_content": "", "page_age": None}
        for url, title in titles.items()
    ]
