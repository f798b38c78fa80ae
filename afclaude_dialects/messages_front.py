"""Faces a Messages client, such as Claude Code: its request into the hub, and the reply as Messages events."""

from __future__ import annotations

from . import hub, usage
from .data import JSON, Malformed, as_text, may, need, objects, parts, present, section, string, strings, without
from .errors import not_carried, quoted

_BILLING_LINE = "x-anthropic-billing-header:"  # differs between requests, and so would spoil the prompt cache
_DELTAS = {"text": ("text_delta", "text"), "thinking": ("thinking_delta", "thinking")}
_BUDGETS = ((2048, "low"), (8192, "medium"))


def read(request: hub.Request, notes: list[str]) -> tuple[hub.Prompt, Writer]:
    body = request.body
    for key in ("mcp_servers", "container"):
        if body.get(key):
            raise not_carried(f"'{key}'")
    thinking, config, choice = section(body, "thinking"), section(body, "output_config"), section(body, "tool_choice")
    effort, turns = may(config, "effort", str), []
    for message in objects(body, "messages"):
        role = need(message, "role", str)
        if role not in ("user", "assistant", "system"):
            raise Malformed(f"the role {quoted(role)} is not 'user', 'assistant' or 'system'")
        turns.append(hub.turn(role, _blocks(parts(message, "content"), role)))
        effort = may(section(message, "output_config"), "effort", str) or effort
    if turns and turns[-1]["role"] == "user" and not turns[-1]["content"]:
        turns[-1] = hub.turn("user", [hub.text(hub.EMPTY_MESSAGE)])
    tools, search = _tools(objects(body, "tools"), string(choice, "name"), notes)
    wanted = section(config, "format") or section(body, "output_format")
    system = [block["text"] for block in _blocks(parts(body, "system"), "system")]
    system = [words.partition("\n")[2] if words.startswith(_BILLING_LINE) else words for words in system]
    if choice.get("type", "auto") not in ("auto", "any", "none", "tool"):
        raise Malformed("the type of 'tool_choice' must be 'auto', 'any', 'none' or 'tool'")
    prompt = hub.Prompt(
        system=[words for words in system if words],
        turns=turns,
        tools=tools,
        choice=choice.get("type", "auto"),
        forced=string(choice, "name"),
        parallel=not may(choice, "disable_parallel_tool_use", bool),
        max_tokens=may(body, "max_tokens", int),
        temperature=may(body, "temperature", float),
        top_p=may(body, "top_p", float),
        stops=[stop for stop in strings(body, "stop_sequences") if stop],
        effort=effort or _effort_of(thinking),
        thinking=thinking.get("type") in ("enabled", "adaptive"),
        format={"name": "answer", "schema": need(wanted, "schema", dict), "strict": True} if wanted else None,
        search=search,
        extras=present(top_k=body.get("top_k")),
    )
    return prompt, Writer(request)


def _effort_of(thinking: JSON) -> str | None:
    if thinking.get("type") == "enabled":
        budget = need(thinking, "budget_tokens", int)
        return next((effort for most, effort in _BUDGETS if budget <= most), "high")
    return {"disabled": "none", "adaptive": "medium"}.get(string(thinking, "type"))


def _tools(offered: list[JSON], forced: str, notes: list[str]) -> tuple[list[JSON], JSON | None]:
    tools, hosted, search = [], {}, None
    for tool in offered:
        kind = string(tool, "type") or "custom"
        if kind == "custom":
            described = {"name": need(tool, "name", str), "description": string(tool, "description")}
            if examples := tool.get("input_examples"):
                described["description"] += f"\n\nExample arguments: {as_text(examples)}"
            tools.append({**described, "input_schema": need(tool, "input_schema", dict), "strict": tool.get("strict")})
        elif kind.startswith("web_search_"):
            search = tool
        elif not kind.startswith("tool_search_"):  # deferred tools are all offered at once, so there is nothing to search
            hosted[string(tool, "name")] = kind
    hub.check_hosted(list(hosted.values()), bool(tools or search), bool(forced) and forced in hosted, notes)
    return tools, search


def _blocks(content: list[JSON], place: str) -> list[JSON]:
    blocks = []
    for block in content:
        kind = need(block, "type", str)
        if kind == "text":
            if need(block, "text", str):
                blocks.append(block)
        elif kind == "tool_use" and place == "assistant":
            blocks.append(
                {"type": kind, "id": need(block, "id", str), "name": need(block, "name", str), "input": section(block, "input")}
            )
        elif kind == "tool_result" and place == "user":
            answer = hub.result(need(block, "tool_use_id", str), _blocks(parts(block, "content"), "tool_result"))
            blocks.append({**answer, "is_error": True} if block.get("is_error") else answer)
        elif kind in hub.THINKING and place == "assistant":
            blocks.append({**block, "thinking": string(block, "thinking")})
        elif kind in ("image", "document") and place in ("user", "tool_result"):
            blocks += _attachment(block)
        else:
            blocks.append(hub.text(_in_words(block, place)))
    return blocks


def _attachment(block: JSON) -> list[JSON]:
    source = need(block, "source", dict)
    about = [hub.text(words) for words in (string(block, "title"), string(block, "context")) if words]
    kind = need(source, "type", str)
    if kind == "text":
        return [*about, hub.text(need(source, "data", str))]
    if kind == "content":
        return about + _blocks(parts(source, "content"), "tool_result")
    if kind not in ("base64", "url"):
        raise not_carried(f"An attachment whose source is {quoted(kind)}", "Send its content as base64.")
    for key in ("url",) if kind == "url" else ("media_type", "data"):
        need(source, key, str)
    return [*about, {"type": block["type"], "source": source}]


def _in_words(block: JSON, place: str) -> str:
    """Blocks that only Claude has a form for, as text that any model can use."""
    kind = block["type"]
    if kind == "tool_reference":
        return f"The tool {need(block, 'tool_name', str)} can now be called."
    if kind == "web_search_tool_result" and isinstance(block.get("content"), list):
        return "Search results: " + as_text([without(found, "type", "encrypted_content") for found in objects(block, "content")])
    if kind in ("search_result", "server_tool_use", "mcp_tool_use", "tool_addition", "tool_removal") or kind.endswith(
        "_tool_result"
    ):
        return as_text(without(block, "cache_control"))
    if kind == "compaction":
        return string(block, "content")
    raise not_carried(f"A {quoted(kind)} block in {place} content")


class Writer:
    def __init__(self, request: hub.Request) -> None:
        self.events: list[JSON] = []
        self._content: list[JSON] = []
        self._begun = False
        self._message: JSON = {"id": f"msg_{request.id}", "type": "message", "role": "assistant", "model": request.model}
        self._message |= {"content": [], "stop_reason": None, "stop_sequence": None, "usage": usage.to_messages(usage.Usage())}

    def _emit(self, kind: str, **fields: object) -> None:
        if not self._begun:
            self._begun = True
            self.events.append({"type": "message_start", "message": dict(self._message)})
        self.events.append({"type": kind, **fields})

    def start(self, block: JSON) -> None:
        kind = block["type"]
        if kind in _DELTAS:
            empty = {"type": kind, kind: ""} | ({"signature": ""} if kind == "thinking" else {})
        else:
            empty = without(block, "cut") | ({"input": {}} if kind.endswith("tool_use") else {})
        self._emit("content_block_start", index=len(self._content), content_block=empty)

    def delta(self, block: JSON, piece: str) -> None:
        kind, key = _DELTAS.get(block["type"], ("input_json_delta", "partial_json"))
        self.events.append({"type": "content_block_delta", "index": len(self._content), "delta": {"type": kind, key: piece}})

    def stop(self, block: JSON) -> None:
        if block["type"] == "thinking":
            self._emit(
                "content_block_delta",
                index=len(self._content),
                delta={"type": "signature_delta", "signature": block["signature"]},
            )
        self._emit("content_block_stop", index=len(self._content))
        self._content.append(block)

    def finish(self, ending: hub.Ending) -> None:
        counts = usage.to_messages(ending.usage)
        if searches := sum(block["type"] == "server_tool_use" for block in self._content):
            counts["server_tool_use"] = {"web_search_requests": searches, "web_fetch_requests": 0}
        delta: JSON = {"stop_reason": ending.reason, "stop_sequence": ending.stop_sequence}
        if ending.explanation:
            delta["stop_details"] = {"type": "refusal", "category": None, "explanation": ending.explanation}
        self._emit("message_delta", delta=delta, usage=counts)
        self._emit("message_stop")
        self._message |= {**delta, "usage": counts}

    def whole(self) -> JSON:
        return {**self._message, "content": [_finished(block) for block in self._content if not block.get("cut")]}


def _finished(block: JSON) -> JSON:
    return {**hub.call(block["id"], block["name"], block["arguments"]), "type": block["type"]} if "arguments" in block else block


def fold(events: list[JSON]) -> JSON:
    """The message that a Messages stream spells, for afclaude's own questions."""
    message: JSON = {"content": []}
    pieces: dict[str, list[str]] = {}
    for event in events:
        delta = section(event, "delta")
        if event.get("type") == "content_block_start":
            message["content"].append(dict(section(event, "content_block")))
        elif event.get("type") == "content_block_delta":
            for key in delta.keys() & {"text", "thinking", "signature", "partial_json"}:
                pieces.setdefault(key.replace("partial_json", "arguments"), []).append(string(delta, key))
        elif event.get("type") == "content_block_stop" and message["content"]:
            message["content"][-1] = _finished(message["content"][-1] | {key: "".join(said) for key, said in pieces.items()})
            pieces = {}
        else:
            message |= delta
    return message
