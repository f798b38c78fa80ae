"""Codex, which makes a session of its own for each title and subagent, and offers a web search."""

import json

from .agent import Agent
from .threads import ResponsesThread

_TOOLS = ["exec_command", "write_stdin"]
_SEARCH = {"type": "web_search", "external_web_access": False}
_OPTIONS = {"stream": True, "store": False, "include": ["reasoning.encrypted_content"]}


class CodexThread(ResponsesThread):
    """Its instructions are a message, and its folder is in another."""

    def body(self, model):
        body = super().body(model)
        instructions = {"role": "developer", "content": body.pop("instructions")}
        folder = f"<environment_context><cwd>{self.owner.stated_folder}</cwd></environment_context>"
        body["input"] = [instructions, {"role": "user", "content": folder}, *body["input"]]
        if self.tools:
            body["tools"].append(_SEARCH)
        return body


class Codex(Agent):
    """Its user works at a terminal, and resumes there or with `codex exec`."""

    origin = None  # the session that this one is a fork of

    def new_thread(self):
        options = _OPTIONS | {"reasoning": {"effort": self.dice.choice(["medium", "high"])}}
        return CodexThread(self, self.draw_system_prompt(), _TOOLS, options)

    def start_program(self, is_resumed=False):
        self.originator = self.dice.choice(["codex-tui", "codex_exec"])
        if self.originator == "codex_exec":  # at a terminal, a resumed chat keeps its model
            self.asked = self.menu.roles["Default"]
        self.arguments = ["codex", "resume"] if is_resumed else ["codex"]
        if is_resumed and self.dice.random() < 0.3:
            self.choose(self.draw_model())
        self.is_in_doubt = is_resumed

    def choose(self, model):
        """Uses `/model` at a terminal, and otherwise starts again with `-m`."""
        self.put_on(model)
        self.is_in_doubt = bool(self.thread.items)
        if self.originator == "codex_exec" or "resume" in self.arguments:
            self.arguments = [*self.arguments[:2], "-m", model]

    def draw_words(self):
        return self.question()

    async def fork(self):
        self.origin = self.session
        await super().fork()

    async def delegate(self):
        thread = CodexThread(self, "Review.", _TOOLS, _OPTIONS)
        thread.say(self.question())
        request = self._in_own_session(
            thread, "subagent", "subagent", parent_thread_id=self.session
        )
        request.headers["x-openai-subagent"] = "review"
        await self.send(request)

    def turn_request(self):
        metadata = {"request_kind": "turn", "thread_source": "user", "turn_id": self.prompt_id}
        if self.origin:
            metadata["forked_from_thread_id"] = self.origin
        headers = self._headers(self.session, metadata)
        request = self.request_in(self.thread, "turn", self.asked, headers, session=self.session)
        request.body["prompt_cache_key"] = self.session
        return request

    def title_request(self, words):
        thread = CodexThread(self, "Give this a title.", options=_OPTIONS)
        thread.say(words)
        return self._in_own_session(thread, "title", "thread_title")

    def _in_own_session(self, thread, kind, source, **metadata):
        session = f"{self.session}-{self.account.new_number()}"
        headers = self._headers(session, {"thread_source": source, **metadata})
        return self.side_request(thread, kind, self.asked, headers, session=session)

    def _headers(self, session, metadata):
        return {
            "user-agent": f"{self.originator}/0.177.3",
            "originator": self.originator,
            "session-id": session,
            "thread-id": session,
            "x-codex-turn-metadata": json.dumps(metadata),
        }
