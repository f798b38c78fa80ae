"""Claude Code, with its titles, subagents, searches, compactions and auto mode."""

import asyncio
import json

from wire import THINK

from ..marks import marks_in
from .agent import Agent
from .threads import MessagesThread

_TOOLS = ["Bash", "Read", "Edit"]
_AUTO_MODE = {"safeguards": [{"type": "dangerous_tool_use", "classifier_context": {}}]}
_SEARCH = {"type": "web_search_20250305", "name": "web_search"}
_CHANCE_OF_AN_UPGRADE = 0.1  # which restarts the gateway while a subagent works
_WAYS_TO_TYPE_A_LIMIT = [
    "Mind {}",
    "Mind {}",
    "<hard_rules>{}</hard_rules>",
    "Fix <app-header> but mind {} Then fix </app-footer>",
]


class ClaudeCode(Agent):
    """Its user works at a terminal, mostly in auto mode."""

    def __init__(self, world, number):
        # Only a Claude Code that afclaude has set up says what each request is for.
        self.sends_hints = world.dice_for(f"hints {number}").random() < 0.85
        super().__init__(world, number)

    def actions(self):
        more = [self.clear, self.compact, self.search, self.delegate, self.check_call]
        return [*super().actions(), *more, self.change_mode, self.change_mode]

    async def work(self):
        """Some sessions then run a loop, which wakes too seldom for the cache to be kept."""
        await super().work()
        if self.dice.random() < 0.2:
            for _ in range(4):
                await asyncio.sleep(3700)
                await self.take_turn()

    def new_thread(self):
        self.limits = {}
        system = f"{self.draw_system_prompt()}\nPrimary working directory: {self.stated_folder}"
        options = {"stream": True, "metadata": {"user_id": "u"}}
        for fields, chance in ((THINK, 0.7), (_AUTO_MODE, 0.7)):
            if self.dice.random() < chance:
                options |= fields
        return MessagesThread(self, system, _TOOLS, options)

    def new_session(self, thread=None):
        super().new_session(thread)
        self.subagent = None
        # A fork does not name its origin, which may be from before a move or from after it.
        self.has_unclear_origin = len(self.models_so_far) > 1

    def start_program(self, is_resumed=False):
        self.subagent = None
        self.asked = self.menu.roles["Default"]
        self.arguments = ["claude", "--continue"] if is_resumed else ["claude"]
        if is_resumed and self.dice.random() < 0.2:
            self.put_on(self.draw_model())
            self.arguments += ["--model", self.asked]
        if self.dice.random() < 0.25:  # as in a container
            self.arguments = None
        is_readable = self.arguments and self.sends_hints
        self.is_in_doubt = is_resumed and (self.has_unclear_origin or not is_readable)
        if not is_readable and self.asked in self.menu.roles.values():
            # The client gives turns to a role's model by itself too, which moves nothing.
            self.placements = self.placements + self.left_placements

    def choose(self, model):
        """Uses `/model`, or `--model` for a new session."""
        self.put_on(model)
        self.is_in_doubt = False
        if self.thread.items or self.dice.random() < 0.5:
            self.thread.say(
                f"<command-name>/model</command-name><command-args>{model}</command-args>",
                f"<local-command-stdout>Set model to `{model}`</local-command-stdout>",
            )

    def draw_words(self):
        words = self.question()
        if self.dice.random() < 0.3:
            limit = self.account.new_mark("limit")
            self.limits = self.limits | {limit: ()}
            words += " " + self.dice.choice(_WAYS_TO_TYPE_A_LIMIT).format(limit)
        return words

    async def change_mode(self):
        """The next request in the new mode may be a subagent's."""
        options = dict(self.thread.options)
        if not options.pop("safeguards", None):
            options |= _AUTO_MODE
        self.thread = self.thread.fork()
        self.thread.options = options
        self.subagent = None
        await self.dice.choice([self.take_turn, self.delegate])()

    async def check_call(self):
        """The client checks a call itself, as after a hook has changed it."""
        entries = [{"user": self.question()}, {"Bash": self.account.new_mark("call")}]
        thread = MessagesThread(self, "You are a security monitor.")
        thread.say("<transcript>", *map(json.dumps, entries), "</transcript>")
        request = self._side_request(thread, "check", self.menu.roles["Default"])
        request.may_be_stopped = True  # that is how the judge denies it
        await self.send(request)

    async def clear(self):
        """A new conversation begins on the model that the client shows."""
        self.new_session()
        self.put_on(self.asked)
        self.left_placements = []
        self.is_in_doubt = False
        await self.take_turn()

    async def compact(self):
        asking = self.thread.fork()
        asking.say("CRITICAL: Respond with TEXT only, and sum up.")
        request = await self.send(self._side_request(asking, "compaction", self.asked))
        if request.reply:
            summary = self.account.new_mark("summary")
            self.limits = {limit: (*earlier, summary) for limit, earlier in self.limits.items()}
            self.thread = self.thread.fork()
            self.thread.items = []
            self.thread.say(f"This session is being continued from {summary}")
            await self.take_turn()

    async def search(self):
        options = {"stream": True, "tools": [_SEARCH]}
        thread = MessagesThread(self, "Search the web.", options=options)
        thread.say(self.question())
        request = self._side_request(thread, "search", self.asked)
        request.may_be_stopped = True  # not every model can search within its place
        await self.send(request)

    async def delegate(self):
        """A subagent on the Haiku role works in the background, between the user's turns."""
        if self.subagent is None or self.dice.random() < 0.3:
            self.subagent = MessagesThread(self, "Explore.", _TOOLS, self.thread.options)
            self.agent_id = f"agent{self.account.new_number()}"
        for _ in range(2):
            self.subagent.say(self.question())
            request = self._side_request(self.subagent, "subagent", self._small_model())
            request.headers["x-claude-code-agent-id"] = self.agent_id
            await self.send(request)
            await asyncio.sleep(self.dice.choice([1, 60]))
            if self.dice.random() < _CHANCE_OF_AN_UPGRADE:
                await self.runner.restart(self.account)

    def turn_request(self):
        headers = self._headers("main")
        return self.request_in(
            self.thread, "turn", self.asked, headers, session=self.session, limits=self.limits
        )

    def title_request(self, words):
        thread = MessagesThread(self, "Give this a title.", options={"stream": True})
        thread.say(f"<session>{marks_in(words)[0]}</session>")
        return self._side_request(thread, "title", self._small_model())

    def _small_model(self):
        return self.menu.roles.get("Haiku", self.menu.roles["Default"])

    def _side_request(self, thread, kind, model):
        headers = self._headers(kind if kind in ("subagent", "compaction") else "auxiliary")
        return self.side_request(
            thread, kind, model, headers, session=self.session, limits=self.limits
        )

    def _headers(self, request_class):
        headers = {
            "user-agent": "claude-cli/2.1.358 (external, cli)",
            "anthropic-version": "2023-06-01",
            "x-claude-code-session-id": self.session,
        }
        if self.sends_hints:
            headers["x-claude-code-request-class"] = request_class
            headers["x-claude-code-prompt-id"] = self.prompt_id
        return headers
