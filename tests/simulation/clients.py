"""Conversations in each of the three APIs."""

import copy

from wire import THINK, tool

CLAUDE_CODE = {"user-agent": "claude-cli/2.1.358 (external, cli)"}
BREAKPOINT = {"cache_control": {"type": "ephemeral"}}
AUTO_MODE = {"tools": [tool("Bash")], "safeguards": [{"type": "dangerous_tool_use"}]}
FORCED = {"tools": [tool()], "tool_choice": {"type": "tool", "name": "lookup"}}
SEARCH = {"type": "web_search_20250305", "name": "web_search"}
# Some are one request's mistake on Claude: a temperature above 1, and thinking with a forced tool.
OPTIONS = {
    "messages": [
        {},
        THINK,
        THINK | {"tools": [tool()], "metadata": {"user_id": "u"}},
        THINK | FORCED,
        AUTO_MODE,
        {"temperature": 0.2},
        {"temperature": 1.5},
    ],
    "chat": [{}, {"temperature": 0.2}, {"reasoning_effort": "high"}],
    "responses": [{}, {"reasoning": {"effort": "high"}}, {"prompt_cache_key": "k"}],
}


class Conversation:
    """A client's conversation with one model. Each question can be told from all others."""

    def __init__(self, number, model, dice):
        self.number = number
        self.model = model
        self.dialect = dice.choice(["messages", "messages", "chat", "responses"])
        self.options = {"stream": dice.random() < 0.8, **dice.choice(OPTIONS[self.dialect])}
        self.headers = {}
        if self.dialect == "messages" and dice.random() < 0.8:
            self.headers = CLAUDE_CODE | {"x-claude-code-session-id": f"session{number}"}
        self._system = "Work on this code. " * dice.choice([50, 1500])
        self._history = []

    def for_search(self):
        """Returns the side call in which Claude Code asks for a web search."""
        side_call = copy.copy(self)
        side_call.number += 100
        side_call._history = []
        side_call.options = {"stream": True, "tools": [SEARCH]}
        return side_call

    def next_request(self):
        """Returns the next question, and the body that asks it."""
        question = f"question-{self.number}-{len(self._history) // 2}."
        history = [*self._history, {"role": "user", "content": question}]
        self._history = [*history, {"role": "assistant", "content": "Done."}]
        body = {"model": self.model, **self.options}
        if self.dialect == "messages":
            system = [{"type": "text", "text": self._system, **BREAKPOINT}]
            body |= {"max_tokens": 8000, "system": system, "messages": history}
        elif self.dialect == "chat":
            body["messages"] = [{"role": "system", "content": self._system}, *history]
        else:
            body |= {"instructions": self._system, "input": history, "store": False}
        return question, body
