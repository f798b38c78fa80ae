"""Faces a Claude deployment on behalf of an OpenAI client: the hub as a Messages request, and the reply's parts."""

from __future__ import annotations

from . import errors, history, hub, signatures, tools, usage
from .data import JSON, Malformed, as_text, need, objects, present, section, string, without
from .sequencer import Part, Sequencer

_USUAL_MAX_TOKENS = 32000  # Messages requires a limit, and OpenAI clients often give none
_EFFORTS = {"minimal": "low", "none": None}
_STOP_REASONS = {"tool_use": "end_turn", "pause_turn": "end_turn", "model_context_window_exceeded": "max_tokens"}
_CUT_OFF = ("max_tokens", "model_context_window_exceeded", "refusal")
_BREAKPOINT = {"cache_control": {"type": "ephemeral"}}


def write(prompt: hub.Prompt, issuer: str, stream: bool, cache_key: str, notes: list[str]) -> JSON:
    if prompt.search:
        raise errors.not_carried("Web search ('web_search_options')", "Use a deployment that serves the Responses API.")
    turns = [hub.turn(turn["role"], content) for turn in prompt.turns if (content := _blocks(turn["content"], issuer))]
    schema = prompt.format and prompt.format["schema"]
    system = [hub.text(words) for words in prompt.system if words.strip()]
    if prompt.format and not schema:
        system.append(hub.text(hub.format_in_words(None)))
    if not turns:  # OpenAI answers a lone system message; Claude wants a user's
        turns, system = [hub.turn("user", system)], []
    offered = [_tool(tool) for tool in prompt.tools]
    # The last two user turns: one breakpoint writes the cache, and the other finds what the previous request wrote.
    for cached in (system or offered, *[turn["content"] for turn in turns if turn["role"] == "user"][-2:]):
        if cached:
            cached[-1] = cached[-1] | _BREAKPOINT
    effort = _EFFORTS.get(prompt.effort, prompt.effort) if prompt.effort else None
    thinks = bool(effort) and prompt.choice not in ("any", "tool") and not history.lacks_opening_thinking(turns)
    temperature = None if thinks or prompt.temperature is None else min(max(prompt.temperature, 0), 1)
    top_p = None if thinks or temperature is not None else prompt.top_p  # newer models take one of the two
    changed = {
        "temperature": temperature != prompt.temperature,
        "top_p": top_p != prompt.top_p,
        **dict.fromkeys(prompt.extras, True),
    }
    notes.extend(f"could not pass on '{name}' as given" for name, lost in changed.items() if lost)
    return present(
        max_tokens=prompt.max_tokens or _USUAL_MAX_TOKENS,
        system=system or None,
        tools=offered or None,
        tool_choice=_choice(prompt) if offered else None,
        messages=turns,
        temperature=temperature,
        top_p=top_p,
        stop_sequences=[stop for stop in prompt.stops if stop.strip()] or None,
        thinking={"type": "adaptive", "display": "summarized"} if thinks else None,
        output_config=present(effort=effort, format={"type": "json_schema", "schema": schema} if schema else None) or None,
        stream=stream or None,
    )


def _tool(tool: JSON) -> JSON:
    schema = tools.object_root(tool["input_schema"])
    return present(
        name=tools.safe(tool["name"]), description=tool["description"] or None, input_schema=schema, strict=tool["strict"] or None
    )


def _choice(prompt: hub.Prompt) -> JSON | None:
    if prompt.choice == "auto" and prompt.parallel:
        return None
    one_at_a_time = True if not prompt.parallel and prompt.choice != "none" else None
    return present(
        type=prompt.choice, name=tools.safe(prompt.forced) if prompt.forced else None, disable_parallel_tool_use=one_at_a_time
    )


def _blocks(content: list[JSON], issuer: str) -> list[JSON]:
    blocks: list[JSON] = []
    for block in content:
        kind = block["type"]
        if kind in hub.THINKING:
            block = section(signatures.unseal(issuer, signatures.of_block(block)), "block")
            if block.get("type") not in hub.THINKING:
                continue
        elif kind == "tool_use":
            block = {**block, "id": tools.safe(block["id"]), "name": tools.safe(block["name"])}
        elif kind == "tool_result":
            block = {**block, "tool_use_id": tools.safe(block["tool_use_id"]), "content": _blocks(block["content"], issuer)}
        elif kind == "text" and not block["text"].strip() and not any(kept["type"] in hub.THINKING for kept in blocks):
            continue  # after thinking it stays, since Claude wants that turn back as it was
        blocks.append(without(block, "detail"))
    return blocks


class Reader:
    def __init__(self, sequencer: Sequencer, prompt: hub.Prompt, issuer: str) -> None:
        self._sequencer, self._issuer = sequencer, issuer
        self._open: dict[int, tuple[Part, JSON]] = {}
        self._usage: JSON = {}
        self._ending: JSON = {}
        self.decided, self.model = False, ""

    def event(self, event: JSON) -> None:
        kind = event.get("type")
        if kind == "content_block_delta":
            part, block = self._open_block(event)
            delta = section(event, "delta")
            part.add(string(delta, "text") or string(delta, "thinking") or string(delta, "partial_json"))
            if "signature" in delta:
                block["signature"] = string(block, "signature") + string(delta, "signature")
        elif kind == "content_block_start":
            block = dict(section(event, "content_block"))
            self._open[need(event, "index", int)] = self._begin(block), block
        elif kind == "content_block_stop":
            self._close(*self._open_block(event))
        elif kind in ("message_start", "message_delta"):
            message = section(event, "message")
            self.model = string(message, "model") or self.model
            self._usage |= present(**section(message or event, "usage"))
            self._ending |= section(event, "delta")
        elif kind == "message_stop":
            self._finish()
        elif kind == "error":
            raise errors.from_body(event)

    def whole(self, body: JSON) -> None:
        need(body, "content", list)
        content = objects(body, "content")
        for block in content:
            part = self._begin(block)
            # A whole reply shows a call that was cut off as if it were complete.
            if block["type"] == "tool_use" and not (block is content[-1] and body.get("stop_reason") in _CUT_OFF):
                part.add(as_text(section(block, "input")))
            self._close(part, block)
        self.model, self._usage, self._ending = string(body, "model"), section(body, "usage"), body
        self._finish()

    def end(self) -> None:
        raise errors.unfinished()

    def _open_block(self, event: JSON) -> tuple[Part, JSON]:
        if need(event, "index", int) not in self._open:
            raise Malformed("an event refers to a block that never started")
        return self._open[event["index"]]

    def _begin(self, block: JSON) -> Part:
        kind = need(block, "type", str)
        if kind == "tool_use":
            return self._sequencer.open(kind, id=string(block, "id"), name=need(block, "name", str))
        if kind not in ("text", *hub.THINKING):
            return Part(block)  # the work of a server tool, which no translated request offers
        part = self._sequencer.open("text") if kind == "text" else self._sequencer.open("thinking", signature="")
        part.add(string(block, "text") or string(block, "thinking"))
        return part

    def _close(self, part: Part, block: JSON) -> None:
        if block["type"] in hub.THINKING:
            signed = {**block, "thinking": part.content} if block["type"] == "thinking" else block
            part.close(signature=signatures.seal(self._issuer, {"block": signed}), needed=True)
        else:
            part.close()

    def _finish(self) -> None:
        reason = string(self._ending, "stop_reason") or "end_turn"
        counts = usage.from_messages(self._usage) if self._usage else None
        self.decided = True
        self._sequencer.finish(_STOP_REASONS.get(reason, reason), counts, string(self._ending, "stop_sequence") or None)
