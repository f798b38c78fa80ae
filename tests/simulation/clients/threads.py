"""A history in each of the three APIs: how it is sent, and how a reply is read and added to it."""

from __future__ import annotations

import copy
import json
from typing import NamedTuple

import wire

from ..marks import marks_in

BREAKPOINT = {"cache_control": {"type": "ephemeral"}}
OUTPUT_LIMIT = 8000


class Reply(NamedTuple):
    """A whole answer, as a client has read it."""

    whole: dict
    items: list[dict]  # what it adds to the history
    calls: dict[str, str]  # the mark of each tool call, by its id


class Thread:
    """A system prompt, tools and messages. Each API has a subclass."""

    def __init__(self, owner, system, tools=(), options=None):
        self.owner = owner  # the client
        self.system = system
        self.tools = list(tools)  # their names
        self.options = options or {}  # further fields of each request
        self.items = []
        self.has_answer = False

    def fork(self):
        """Returns a copy that goes its own way."""
        other = copy.copy(self)
        other.items = list(self.items)
        return other

    def say(self, *texts):
        """Adds what the user has typed."""
        self.items += [{"role": "user", "content": text} for text in texts]

    def add_reply(self, reply, new_mark):
        """Adds a reply, and a result for each of its calls."""
        self.has_answer = True
        self.items += reply.items
        self._add_results({call_id: new_mark("result") for call_id in reply.calls})

    def body(self, model):
        """Returns a request with the whole history."""
        body = {"model": model, **self._prompt()}
        if self.tools:
            body["tools"] = [self._tool(**wire.tool(name)) for name in self.tools]
        return body | self.options


class MessagesThread(Thread):
    dialect = "messages"
    path = "/anthropic/v1/messages?beta=true"

    def say(self, *texts):
        self._add_blocks(wire.user(*texts)["content"])

    def _add_results(self, results):
        if results:
            self._add_blocks([wire.result(*each) for each in results.items()])

    def _add_blocks(self, blocks):
        if self.items and self.items[-1]["role"] == "user":
            blocks = self.items.pop()["content"] + blocks
        self.items.append(wire.user(*blocks))

    def _prompt(self):
        *earlier, last = self.items
        *blocks, last_block = last["content"]
        messages = [*earlier, wire.user(*blocks, last_block | BREAKPOINT)]
        system = [{"type": "text", "text": self.system, **BREAKPOINT}]
        return {"max_tokens": OUTPUT_LIMIT, "system": system, "messages": messages}

    def _tool(self, **definition):
        return definition

    def join(self, events):
        return wire.fold(events)

    def read(self, message):
        calls = {each["id"]: _mark_of(each) for each in wire.of_type(message, "tool_use")}
        return Reply(message, [wire.assistant(*message["content"])], calls)


class ChatThread(Thread):
    dialect = "chat"
    path = "/v1/chat/completions"

    def _add_results(self, results):
        for call_id, text in results.items():
            self.items.append({"role": "tool", "tool_call_id": call_id, "content": text})

    def _prompt(self):
        return {"messages": [{"role": "system", "content": self.system}, *self.items]}

    def _tool(self, input_schema, **named):
        return {"type": "function", "function": named | {"parameters": input_schema}}

    def join(self, events):
        message = {"role": "assistant"}
        calls = {}
        for delta in [choice.get("delta", {}) for event in events for choice in event["choices"]]:
            for key in ("content", "reasoning_content", "reasoning_state"):
                if delta.get(key):
                    message[key] = message.get(key, "") + delta[key]
            for fragment in delta.get("tool_calls", []):
                index = fragment.pop("index")
                if index in calls:
                    calls[index]["function"]["arguments"] += fragment["function"]["arguments"]
                else:
                    calls[index] = fragment
        if calls:
            message["tool_calls"] = list(calls.values())
        return {"choices": [{"message": message}]}

    def read(self, completion):
        message = completion["choices"][0]["message"]
        calls = {each["id"]: _mark_of(each) for each in message.get("tool_calls") or []}
        return Reply(completion, [message], calls)


class ResponsesThread(Thread):
    dialect = "responses"
    path = "/v1/responses"

    def _add_results(self, results):
        for call_id, text in results.items():
            self.items.append({"type": "function_call_output", "call_id": call_id, "output": text})

    def _prompt(self):
        """Reasoning that came without its encrypted form cannot be sent back."""
        items = []
        for item in self.items:
            if item.get("type") != "reasoning" or item.get("encrypted_content"):
                items.append(item)
        return {"instructions": self.system, "input": items}

    def _tool(self, input_schema, **named):
        return {"type": "function", "strict": False, "parameters": input_schema, **named}

    def join(self, events):
        assert events[-1]["type"] == "response.completed", events[-1]
        return events[-1]["response"]

    def read(self, response):
        items = response["output"]
        calls = {each["call_id"]: _mark_of(each) for each in items if "call_id" in each}
        return Reply(response, items, calls)


class EmbeddingThread(Thread):
    dialect = "embeddings"
    path = "/v1/embeddings"

    def _add_results(self, results):
        pass

    def _prompt(self):
        return {"input": self.items[-1]["content"] + self.system}

    def read(self, whole):
        """The simulated vector is the number of its request."""
        [number] = whole["data"][0]["embedding"]
        return Reply(whole, [f"#answer-{number}"], {})


def read_response(thread, status, data):
    """Returns a response's reply, or else None and the message of its error."""
    events = list(wire.events_in(data.splitlines())) or [json.loads(data)]
    for event in events:
        if error := event.get("error") or event.get("response", {}).get("error"):
            return None, error["message"]
    assert status == 200, data
    is_streamed = thread.options.get("stream")
    return thread.read(thread.join(events) if is_streamed else events[0]), ""


def _mark_of(call):
    [mark] = marks_in(call, "call")
    return mark
