"""Faces a Chat Completions client: its request into the hub, and the reply as chunks."""

from __future__ import annotations

from . import hub, openai_front, signatures, usage
from .data import JSON, count, may, need, objects, present, section, string, strings, without
from .errors import Fault

STATE = "reasoning_state"  # a field of ours, which a client that echoes whole messages carries back
_ANY_ISSUER = "chat"  # the blocks inside name their own
_FINISH_REASONS = {"tool_use": "tool_calls", "max_tokens": "length", "refusal": "content_filter"}


def read(request: hub.Request, notes: list[str]) -> tuple[hub.Prompt, Writer]:
    body = request.body
    if count(body, "n") > 1:
        raise Fault("'n' above 1 cannot be carried to this deployment.", "Send one request for each answer.", param="n")
    openai_front.refuse(body, "audio", "logprobs", "functions", "function_call", "data_sources")
    system: list[str] = []
    turns: list[JSON] = []
    for message in objects(body, "messages"):
        role = need(message, "role", str)
        if message.get("name") and role != "tool":
            notes.append("could not pass on the 'name' of a message")
        if role == "assistant":
            turns.append(hub.turn(role, _assistant(message, request.recall)))
        elif role == "tool":
            turns.append(
                hub.turn("user", [hub.result(need(message, "tool_call_id", str), openai_front.content(message, "content", role))])
            )
        else:
            openai_front.add_turn(system, turns, role, message)
    tools, free_form, hosted = [], set(), []
    for tool in objects(body, "tools"):
        kind = need(tool, "type", str)
        if kind == "function":
            tools.append(openai_front.function(need(tool, kind, dict), need(tool[kind], "name", str)))
        elif kind == "custom":
            tools.append(openai_front.free_form(need(tool, kind, dict), need(tool[kind], "name", str)))
            free_form.add(tools[-1]["name"])
        else:
            hosted.append(kind)
    hub.check_hosted(hosted, bool(tools), False, notes)
    choice, named = openai_front.choice(body)
    wanted, effort = section(body, "response_format"), may(body, "reasoning_effort", str)
    prompt = hub.Prompt(
        system=system,
        turns=turns,
        tools=tools,
        choice=choice,
        forced=need(named, "name", str) if named else "",
        parallel=may(body, "parallel_tool_calls", bool) is not False,
        max_tokens=may(body, "max_completion_tokens", int) or may(body, "max_tokens", int),
        temperature=may(body, "temperature", float),
        top_p=may(body, "top_p", float),
        stops=[stop for stop in ([body["stop"]] if isinstance(body.get("stop"), str) else strings(body, "stop")) if stop],
        effort=effort,
        thinking=effort not in (None, "none"),
        format=openai_front.answer_format(string(wanted, "type"), section(wanted, "json_schema")),
        search=None if body.get("web_search_options") is None else _search(section(body, "web_search_options")),
        extras=openai_front.extras(body),
    )
    return prompt, Writer(request, free_form)


def _search(options: JSON) -> JSON:
    place = section(section(options, "user_location"), "approximate")
    return {"name": "web_search", "user_location": {"type": "approximate", **place} if place else None}


def _assistant(message: JSON, recall: signatures.Recall) -> list[JSON]:
    calls = []
    for call in objects(message, "tool_calls"):
        if custom := section(call, "custom"):
            calls.append(openai_front.free_form_call(need(call, "id", str), need(custom, "name", str), string(custom, "input")))
        else:
            function = need(call, "function", dict)
            calls.append(hub.call(need(call, "id", str), need(function, "name", str), string(function, "arguments")))
    kept = objects(signatures.unseal(_ANY_ISSUER, message.get(STATE)), "blocks") or (recall.find(calls[0]["id"]) if calls else [])
    said = openai_front.content(message, "content" if message.get("content") else "refusal", "assistant")
    return [*_with_thinking(kept, said), *calls]


def _with_thinking(kept: list[JSON], said: list[JSON]) -> list[JSON]:
    """Puts thinking blocks back in their places. Text that stood between them was kept with them."""
    text_between = "".join(string(block, "text") for block in kept)
    text = hub.text_in(said)
    is_unedited = text.startswith(text_between) or not text_between.strip()
    blocks = []
    for block in kept:
        if block.get("type") != "text":
            blocks.append({"type": "thinking", "thinking": string(block, "thinking"), "signature": signatures.of_block(block)})
        elif is_unedited:
            blocks.append(hub.text(string(block, "text")))
    if text_between and is_unedited:
        rest = text.removeprefix(text_between)
        said = [hub.text(rest)] if rest else []
    return blocks + said


class Writer:
    def __init__(self, request: hub.Request, free_form: set[str]) -> None:
        self.events: list[JSON] = []
        self._request, self._free_form = request, free_form
        self._head = {
            "id": f"chatcmpl-{request.id}",
            "object": "chat.completion.chunk",
            "created": request.created,
            "model": request.model,
        }
        self._wants_usage = section(request.body, "stream_options").get("include_usage")
        self._role: JSON = {"role": "assistant"}
        self._message: JSON = {"role": "assistant", "content": None, "refusal": None}
        self._calls: list[JSON] = []
        self._thoughts: list[JSON] = []
        self._since_thought: list[JSON] = []
        self._sources: list[JSON] = []
        self._whole: JSON = {}

    def _emit(self, delta: JSON, finish_reason: str | None = None) -> None:
        self.events.append({**self._head, "choices": [{"index": 0, "delta": self._role | delta, "finish_reason": finish_reason}]})
        self._role = {}

    def start(self, block: JSON) -> None:
        if block["type"] == "tool_use" and block["name"] not in self._free_form:
            function = {"name": block["name"], "arguments": ""}
            self._emit({"tool_calls": [{"index": len(self._calls), "id": block["id"], "type": "function", "function": function}]})

    def delta(self, block: JSON, piece: str) -> None:
        if block["type"] in ("text", "thinking"):
            self._emit({"content" if block["type"] == "text" else "reasoning_content": piece})
        elif block["type"] == "tool_use" and block["name"] not in self._free_form:
            self._emit({"tool_calls": [{"index": len(self._calls), "function": {"arguments": piece}}]})

    def stop(self, block: JSON) -> None:
        kind = block["type"]
        if kind in hub.THINKING:
            self._thoughts += [*self._since_thought, block]
            self._since_thought = []
        elif kind == "text" and self._thoughts:
            self._since_thought.append(block)
        if kind == "web_search_tool_result" and isinstance(block["content"], list):
            cited = ({"url": each["url"], "title": each["title"], "start_index": 0, "end_index": 0} for each in block["content"])
            self._sources += [{"type": "url_citation", "url_citation": each} for each in cited]
        elif kind in ("text", "thinking") and block[kind]:
            key = "content" if kind == "text" else "reasoning_content"
            self._message[key] = (self._message.get(key) or "") + block[kind]
        elif kind == "tool_use" and block["name"] not in self._free_form:
            self._calls.append(
                {"id": block["id"], "type": "function", "function": {"name": block["name"], "arguments": block["arguments"]}}
            )
        elif kind == "tool_use" and not block.get("cut"):
            custom = {"name": block["name"], "input": openai_front.raw_input(block["arguments"])}
            self._calls.append({"id": block["id"], "type": "custom", "custom": custom})
            self._emit({"tool_calls": [{"index": len(self._calls) - 1, **self._calls[-1]}]})

    def finish(self, ending: hub.Ending) -> None:
        state = {STATE: signatures.seal(_ANY_ISSUER, {"blocks": self._thoughts})} if self._thoughts and self._calls else {}
        if state:
            self._request.recall.keep(self._calls[0]["id"], self._thoughts)
        reason = _FINISH_REASONS.get(ending.reason, "stop")
        counts = usage.to_openai(ending.usage, "prompt_tokens", "completion_tokens")
        last = state | present(annotations=self._sources or None, refusal=ending.explanation or None)
        self._emit(last, reason)
        if self._wants_usage:
            self.events.append({**self._head, "choices": [], "usage": counts})
        message = self._message | last | ({"tool_calls": self._calls} if self._calls else {})
        self._whole = {"choices": [{"index": 0, "message": message, "finish_reason": reason, "logprobs": None}], "usage": counts}

    def whole(self) -> JSON:
        return {**without(self._head, "object"), "object": "chat.completion", **self._whole}
