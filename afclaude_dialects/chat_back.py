"""Faces a Chat Completions deployment: the hub as a request, and the reply's parts."""

from __future__ import annotations

from . import attachments, errors, hub, signatures, tools, usage
from .data import JSON, Malformed, as_text, may, object_in, objects, present, section, string, without
from .sequencer import Part, Prose, Sequencer

_STOP_REASONS = {"length": "max_tokens", "model_length": "max_tokens", "content_filter": "refusal"}


def write(prompt: hub.Prompt, issuer: str, stream: bool, cache_key: str, notes: list[str]) -> JSON:
    if prompt.search:
        raise errors.not_carried(
            "Web search", "It needs a deployment that serves the Responses API, and this one is used through Chat."
        )
    messages = [{"role": "system", "content": "\n\n".join(prompt.system)}] if prompt.system else []
    for turn in prompt.turns:
        messages += _assistant(turn["content"], issuer) if turn["role"] == "assistant" else _others(turn)
    functions = [tools.for_openai(tool, notes) for tool in prompt.tools]
    notes.extend(f"could not pass on '{name}'" for name in prompt.extras if name not in hub.OPENAI_EXTRAS)
    return present(
        messages=messages,
        tools=[{"type": "function", "function": each if each["strict"] else without(each, "strict")} for each in functions]
        or None,
        tool_choice=_choice(prompt) if functions else None,
        parallel_tool_calls=False if functions and not prompt.parallel else None,
        max_completion_tokens=prompt.max_tokens,
        temperature=prompt.temperature,
        top_p=prompt.top_p,
        reasoning_effort=prompt.effort,
        response_format=_format(prompt.format) if prompt.format else None,
        prompt_cache_key=cache_key,
        stream=stream or None,
        stream_options={"include_usage": True} if stream else None,
        **{name: prompt.extras.get(name) for name in hub.OPENAI_EXTRAS},
    )


def _choice(prompt: hub.Prompt) -> JSON | str | None:
    if prompt.choice == "tool":
        return {"type": "function", "function": {"name": tools.safe(prompt.forced)}}
    return {"any": "required", "none": "none"}.get(prompt.choice)


def _format(wanted: JSON) -> JSON:
    return (
        {"type": "json_schema", "json_schema": tools.format_for_openai(wanted)} if wanted["schema"] else {"type": "json_object"}
    )


def _assistant(content: list[JSON], issuer: str) -> list[JSON]:
    """Call ids go back as they came, since Kimi copies their form. Limits on them are learned."""
    message: JSON = {"role": "assistant", "content": hub.text_in(content) or None}
    for block in content:
        if block["type"] == "tool_use":
            function = {"name": tools.safe(block["name"]), "arguments": as_text(block["input"])}
            message.setdefault("tool_calls", []).append({"id": block["id"], "type": "function", "function": function})
        elif block["type"] == "thinking" and signatures.unseal(issuer, block.get("signature")).get("echo"):
            message["reasoning_content"] = message.get("reasoning_content", "") + block["thinking"]
    return [message] if message["content"] or "tool_calls" in message else []


def _others(turn: JSON) -> list[JSON]:
    """Tool messages carry text alone, so their images and files follow in one user message."""
    messages, rest = [], []
    for block in turn["content"]:
        if block["type"] != "tool_result":
            rest.append(block)
            continue
        call_id, content = block["tool_use_id"], hub.result_content(block)
        messages.append(
            {
                "role": "tool",
                "tool_call_id": call_id,
                "content": hub.text_in(content) or "The result is attached to the next message.",
            }
        )
        if attached := hub.media_in(content):
            rest += [hub.text(f"{attachments.TOOL_ATTACHMENT_LABEL} {call_id}:"), *attached]
    if not rest:
        return messages
    return [
        *messages,
        {"role": turn["role"], "content": [_part(block) for block in rest] if hub.media_in(rest) else hub.text_in(rest)},
    ]


def _part(block: JSON) -> JSON:
    if block["type"] == "text":
        return hub.text(block["text"])
    if block["type"] == "image":
        return {"type": "image_url", "image_url": present(url=hub.url_of(block), detail=block.get("detail"))}
    if block["source"]["type"] == "url":
        raise errors.not_carried("A document given by URL", "Send its content as base64.")
    return {"type": "file", "file": {"filename": block.get("title", "document.pdf"), "file_data": hub.url_of(block)}}


class Reader:
    def __init__(self, sequencer: Sequencer, prompt: hub.Prompt, issuer: str) -> None:
        self._sequencer, self._issuer = sequencer, issuer
        self._thought: Part | None = None
        self._prose: Prose | None = None
        self._calls: dict[int | str | None, Part] = {}
        self._usage: usage.Usage | None = None
        self._reason = self._explanation = self.model = ""
        self.decided = False

    def event(self, event: JSON) -> None:
        if event.get("error"):
            raise errors.from_body(event)
        for choice in objects(event, "choices"):
            self._delta(section(choice, "delta"))
            if choice.get("finish_reason"):
                self._note_finish(choice)
                self.model = string(event, "model") or self.model
        if event.get("usage"):
            self._usage = usage.from_openai(section(event, "usage"))
            self.decided = bool(self._reason)

    def whole(self, body: JSON) -> None:
        if not (choices := objects(body, "choices")):
            raise Malformed("it has no choices")
        message = section(choices[0], "message")
        calls = [{**call, "index": index} for index, call in enumerate(objects(message, "tool_calls"))]
        choice = {
            **choices[0],
            "delta": {**message, "tool_calls": calls},
            "finish_reason": choices[0].get("finish_reason") or "stop",
        }
        self.event({**body, "choices": [choice]})
        self.end()

    def end(self) -> None:
        """Usage, and the verdict of Azure's asynchronous filter, come after the finish reason."""
        if not self._reason:
            raise errors.unfinished()
        self._close_words()
        self._sequencer.finish(self._reason, self._usage, explanation=self._explanation)

    def _note_finish(self, choice: JSON) -> None:
        if choice["finish_reason"] in ("error", "abort", "insufficient_system_resource"):
            raise errors.unfinished()
        reason = _STOP_REASONS.get(string(choice, "finish_reason"), "end_turn")
        if reason == "refusal":
            self._explanation = errors.filter_verdict(choice)
        if self._reason in ("", "end_turn"):
            self._reason = reason

    def _delta(self, delta: JSON) -> None:
        if delta.get("reasoning_content") or delta.get("reasoning"):
            self._think(string(delta, "reasoning_content") or string(delta, "reasoning"))
        content = delta.get("content") or delta.get("refusal")
        if isinstance(content, str):
            self._say(content)
        elif content:  # Mistral's reasoning models answer in parts
            for part in objects(delta, "content"):
                self._think("".join(string(inner, "text") for inner in objects(part, "thinking")))
                self._say(string(part, "text"))
        if delta.get("tool_calls"):
            for fragment in objects(delta, "tool_calls"):
                self._call(fragment)

    def _think(self, piece: str) -> None:
        if piece:
            if self._thought is None:
                self._close_words()
                self._thought = self._sequencer.open("thinking", signature=signatures.seal(self._issuer, {"echo": True}))
            self._thought.add(piece)

    def _say(self, piece: str) -> None:
        if piece:
            if self._prose is None:
                self._close_words()
                self._prose = Prose(self._sequencer, signatures.seal(self._issuer, {}))
            self._prose.add(piece)

    def _close_words(self) -> None:
        for words in (self._thought, self._prose):
            if words:
                words.close()
        self._thought = self._prose = None

    def _call(self, fragment: JSON) -> None:
        index, call_id, function = may(fragment, "index", int), string(fragment, "id"), section(fragment, "function")
        name, given = string(function, "name"), function.get("arguments")
        arguments = as_text(given) if isinstance(given, dict) else string(function, "arguments")
        part = (self._calls.get(call_id) if index is None else None) or self._calls.get(index)
        if part is None or (name and part.block["name"] and _is_another(part, call_id, arguments)):
            self._close_words()
            part = self._calls[index] = self._sequencer.open("tool_use", id=call_id, name=name)
            if call_id:
                self._calls[call_id] = part
        elif name and not part.started and name != part.block["name"]:
            part.block["name"] += name
        if arguments != "{}" or part.started or part.waiting:  # some hosts open with `{}`, and then send the arguments
            part.add(arguments)


def _is_another(call: Part, call_id: str, arguments: str) -> bool:
    """Some hosts give every call the same index, or none, and some give no ids."""
    return call_id != call.given_id if call_id else arguments.startswith("{") and object_in(call.content) is not None
