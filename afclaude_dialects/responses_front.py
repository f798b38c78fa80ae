"""Faces a Responses client, such as Codex: its request into the hub, and the reply as Responses events."""

from __future__ import annotations

from typing import NamedTuple

from . import compaction, errors, hub, openai_front, signatures, usage
from .data import JSON, as_text, may, need, object_in, objects, parts, present, section, string, strings, without
from .errors import not_carried, quoted

_INCOMPLETE = {"max_tokens": "max_output_tokens", "refusal": "content_filter"}
_CALL_TYPES = {"function": "function_call", "custom": "custom_tool_call", "tool_search": "tool_search_call"}


class Origin(NamedTuple):
    """What a plain function of the hub was to the client."""

    kind: str
    namespace: str | None
    name: str


class _Toolbox:
    """Namespaces, free-form tools and client-side tool search, flattened into plain functions."""

    def __init__(self) -> None:
        self.tools: dict[str, JSON] = {}
        self.origins: dict[str, Origin] = {}
        self.hosted: list[str] = []

    def add(self, offered: list[JSON], namespace: JSON | None = None) -> None:
        for tool in offered:
            kind = need(tool, "type", str)
            if kind == "namespace":
                self.add(objects(tool, "tools"), tool)
            elif kind in ("function", "custom") or (kind == "tool_search" and tool.get("execution") == "client"):
                name = kind if kind == "tool_search" else need(tool, "name", str)
                origin = Origin(kind, need(namespace, "name", str) if namespace else None, name)
                flat = _flat(origin.namespace, name)
                self.origins[flat] = origin
                self.tools[flat] = (openai_front.free_form if kind == "custom" else openai_front.function)(tool, flat)
                if namespace and tool is offered[0] and (about := string(namespace, "description")):
                    self.tools[flat]["description"] += f"\n\nAbout the {origin.namespace} tools: {about}"
            else:
                self.hosted.append(kind)


def _flat(namespace: str | None, name: str) -> str:
    return f"{namespace.removesuffix('__')}__{name}" if namespace else name


def read(request: hub.Request, notes: list[str]) -> tuple[hub.Prompt, Writer]:
    body = request.body
    openai_front.refuse(body, "previous_response_id", "conversation", "prompt", "background", "top_logprobs")
    openai_front.refuse({"logprobs": "message.output_text.logprobs" in strings(body, "include")}, "logprobs")
    system = [words] if (words := string(body, "instructions")) else []
    turns: list[JSON] = []
    toolbox = _Toolbox()
    toolbox.add(objects(body, "tools"))
    for item in [{"role": "user", "content": body["input"]}] if isinstance(body.get("input"), str) else objects(body, "input"):
        kind = string(item, "type") or "message"
        if kind in ("additional_tools", "tool_search_output"):
            toolbox.add(objects(item, "tools"))
        if kind == "message":
            openai_front.add_turn(system, turns, need(item, "role", str), item)
        elif kind != "additional_tools":
            turns.append(_turn(kind, item))
    choice, named = openai_front.choice(body)
    hub.check_hosted(toolbox.hosted, bool(toolbox.tools), False, notes)
    reasoning, text = section(body, "reasoning"), section(body, "text")
    thinking = bool(reasoning) and reasoning.get("effort") != "none"
    prompt = hub.Prompt(
        system=system,
        turns=turns,
        tools=list(toolbox.tools.values()),
        choice=choice,
        forced=_flat(string(named, "namespace"), need(named, "name", str)) if named else "",
        parallel=may(body, "parallel_tool_calls", bool) is not False,
        max_tokens=may(body, "max_output_tokens", int),
        temperature=may(body, "temperature", float),
        top_p=may(body, "top_p", float),
        stops=[],
        effort=may(reasoning, "effort", str) or ("medium" if thinking else None),
        thinking=thinking,
        format=openai_front.answer_format(string(section(text, "format"), "type"), section(text, "format")),
        search=None,
        extras=openai_front.extras({**body, "verbosity": text.get("verbosity")}),
    )
    return prompt, Writer(request, toolbox.origins)


def _turn(kind: str, item: JSON) -> JSON:
    if kind in ("function_call_output", "custom_tool_call_output"):
        return hub.turn("user", [hub.result(need(item, "call_id", str), openai_front.content(item, "output", "tool"))])
    if kind == "tool_search_output":
        found = _Toolbox()
        found.add(objects(item, "tools"))
        return hub.turn(
            "user",
            [hub.result(string(item, "call_id"), [hub.text(f"Tools that can now be called: {as_text(list(found.tools))}")])],
        )
    if kind == "compaction":
        return hub.turn("user", [hub.text(compaction.read_summary(item) or compaction.UNREADABLE_NOTE)])
    if kind == "agent_message":
        return _agent_message(item)
    if kind == "reasoning":
        thought = "\n\n".join(string(part, "text") for part in objects(item, "summary"))
        block = {"type": "thinking", "thinking": thought, "signature": item.get("encrypted_content")}
    elif kind == "function_call":
        block = hub.call(
            need(item, "call_id", str), _flat(string(item, "namespace"), need(item, "name", str)), string(item, "arguments")
        )
    elif kind == "custom_tool_call":
        name = _flat(string(item, "namespace"), need(item, "name", str))
        block = openai_front.free_form_call(need(item, "call_id", str), name, string(item, "input"))
    elif kind == "tool_search_call":
        block = hub.call(string(item, "call_id"), "tool_search", as_text(item.get("arguments") or {}))
    elif kind == "web_search_call":
        block = hub.text(f"(Searched the web: {as_text(item.get('action'))})")
    elif kind.endswith(("_call", "_call_output")) or kind.startswith("mcp_"):
        # The work of another provider's hosted tool. A generated image's bytes would be noise.
        block = hub.text(as_text(without(item, "id", "result", "encrypted_content")))
    else:
        raise not_carried(f"An input item of type {quoted(kind)}")
    return hub.turn("assistant", [block])


def _agent_message(item: JSON) -> JSON:
    """A message from one of Codex's agents to another."""
    blocks = [hub.text(f"Message from {string(item, 'author') or 'another agent'}:")]
    for part in parts(item, "content"):
        if part.get("type") == "encrypted_content":
            # Codex puts a model's words there as they came, and only OpenAI's models encrypt them.
            blocks.append(hub.text(string(part, "encrypted_content")))
        else:
            blocks += openai_front.content({"content": [part]}, "content", "user")
    return hub.turn("user", blocks)


class Writer:
    def __init__(self, request: hub.Request, origins: dict[str, Origin]) -> None:
        self.events: list[JSON] = []
        self._id, self._origins, self._sequence = request.id, origins, 0
        self._is_for_codex = request.is_from_codex
        self._output: list[JSON] = []
        self._item: JSON = {}
        body = request.body
        self._response: JSON = {
            "id": f"resp_{request.id}",
            "object": "response",
            "created_at": request.created,
            "model": request.model,
        }
        self._response |= {
            "status": "in_progress",
            "output": [],
            "error": None,
            "incomplete_details": None,
            "usage": None,
            "store": False,
        }
        self._response |= {"tools": body.get("tools") or [], "tool_choice": body.get("tool_choice") or "auto"}
        self._response |= {
            "parallel_tool_calls": body.get("parallel_tool_calls") is not False,
            "metadata": body.get("metadata") or {},
        }

    def _emit(self, kind: str, **fields: object) -> None:
        if not self._sequence and kind != "created":
            self._emit("created", response=self._response)
            self._emit("in_progress", response=self._response)
        self.events.append({"type": f"response.{kind}", **fields, "sequence_number": self._sequence})
        self._sequence += 1

    def _in_item(self, kind: str, **fields: object) -> None:
        self._emit(kind, item_id=self._item["id"], output_index=len(self._output), **fields)

    def start(self, block: JSON) -> None:
        serial = f"{self._id}{len(self._output):03}"
        if block["type"] == "text":
            self._item = {"type": "message", "id": f"msg_{serial}", "role": "assistant", "status": "in_progress", "content": []}
        elif block["type"] == "tool_use":
            self._item = self._call(block, serial)
        else:
            self._item = {"type": "reasoning", "id": f"rs_{serial}", "summary": []}
        self._emit("output_item.added", output_index=len(self._output), item=self._item)
        if block["type"] == "text":
            self._in_item("content_part.added", content_index=0, part=_output_text(""))
        elif block["type"] == "thinking":
            self._in_item("reasoning_summary_part.added", summary_index=0, part={"type": "summary_text", "text": ""})

    def _call(self, block: JSON, serial: str) -> JSON:
        origin = self._origins.get(block["name"], Origin("function", None, block["name"]))
        item = {"type": _CALL_TYPES[origin.kind], "call_id": block["id"], "status": "in_progress"}
        if origin.kind == "tool_search":
            return item | {"id": f"tsc_{serial}", "execution": "client", "arguments": {}}
        fields = {"id": f"ctc_{serial}", "input": ""} if origin.kind == "custom" else {"id": f"fc_{serial}", "arguments": ""}
        return item | fields | present(name=origin.name, namespace=origin.namespace)

    def delta(self, block: JSON, piece: str) -> None:
        if block["type"] == "text":
            self._in_item("output_text.delta", content_index=0, delta=piece, logprobs=[])
        elif block["type"] == "thinking":
            self._in_item("reasoning_summary_text.delta", summary_index=0, delta=piece)
        elif self._item["type"] == "function_call":
            self._in_item("function_call_arguments.delta", delta=piece)

    def stop(self, block: JSON) -> None:
        if block.get("cut"):  # Codex runs a call as soon as its item is done
            self._output.append(self._item | {"status": "incomplete"})
            return
        item = self._item | self._completed(block)
        self._emit("output_item.done", output_index=len(self._output), item=item)
        self._output.append(item)

    def _completed(self, block: JSON) -> JSON:
        kind = self._item["type"]
        if kind == "reasoning":
            summary = {"type": "summary_text", "text": block.get("thinking", "")}
            if block["type"] == "thinking":
                self._in_item("reasoning_summary_text.done", summary_index=0, text=summary["text"])
                self._in_item("reasoning_summary_part.done", summary_index=0, part=summary)
            return {"summary": [summary] if summary["text"] else [], "encrypted_content": signatures.of_block(block)}
        if kind == "message":
            self._in_item("output_text.done", content_index=0, text=block["text"], logprobs=[])
            self._in_item("content_part.done", content_index=0, part=_output_text(block["text"]))
            return {"status": "completed", "content": [_output_text(block["text"])]}
        if kind == "custom_tool_call":
            raw = openai_front.raw_input(block["arguments"])
            self._in_item("custom_tool_call_input.delta", delta=raw)
            self._in_item("custom_tool_call_input.done", input=raw)
            return {"status": "completed", "input": raw}
        if kind == "tool_search_call":
            return {"status": "completed", "arguments": object_in(block["arguments"]) or {}}
        self._in_item("function_call_arguments.done", name=self._item["name"], arguments=block["arguments"])
        return {"status": "completed", "arguments": block["arguments"]}

    def finish(self, ending: hub.Ending) -> None:
        if ending.reason == "refusal" and self._is_for_codex:
            raise errors.filtered_for_codex(ending.explanation)
        why = _INCOMPLETE.get(ending.reason)
        status = "incomplete" if why else "completed"
        response = self._response | {
            "status": status,
            "incomplete_details": present(reason=why, message=ending.explanation or None) or None,
        }
        response |= {"output": self._output, "usage": usage.to_openai(ending.usage, "input_tokens", "output_tokens")}
        self._emit(status, response=response)
        self._response = response

    def whole(self) -> JSON:
        return self._response


def _output_text(words: str) -> JSON:
    return {"type": "output_text", "text": words, "annotations": [], "logprobs": []}
