"""Programs on the vendors' SDKs. Each of their requests is where its caller put it."""

import asyncio

from wire import THINK

from .. import faults
from ..places import Placement, risky_moves
from .client import Client
from .threads import ChatThread, EmbeddingThread, MessagesThread, ResponsesThread

_FORCED = {"tool_choice": {"type": "tool", "name": "lookup"}}
_STATELESS = {"store": False, "include": ["reasoning.encrypted_content"]}
# Some are one request's mistake on Claude: a temperature above 1, and thinking with a forced tool.
_STYLES = [
    (MessagesThread, {}),
    (MessagesThread, THINK),
    (MessagesThread, THINK | _FORCED),
    (MessagesThread, {"temperature": 0.2}),
    (MessagesThread, {"temperature": 1.5}),
    (ChatThread, {}),
    (ChatThread, {"temperature": 0.2}),
    (ChatThread, {"reasoning_effort": "high"}),
    (ResponsesThread, {"store": False}),
    (ResponsesThread, _STATELESS | {"reasoning": {"effort": "high"}}),
    (ResponsesThread, {"store": False, "prompt_cache_key": "k"}),
]


class Script(Client):
    """Holds a conversation in any API, and sends its whole history each time."""

    def __init__(self, world, number):
        super().__init__(world, number)
        self.thread = self.new_thread()
        self.choose(self.dice.choice(self.menu.chat_models))

    def new_thread(self):
        kind, options = self.dice.choice(_STYLES)
        options = options | {"stream": self.dice.random() < 0.7}
        has_tools = "tool_choice" in options or self.dice.random() < 0.7
        tools = ["lookup", "store"] if has_tools else []
        return kind(self, self.draw_system_prompt(), tools, options)

    def choose(self, model):
        self.model = model
        self.placements = [Placement(self.menu, model, has_roles=False)]

    async def take_turn(self, patience=None):
        self.thread.say(self.question())
        return await self.send(self.request_in(self.thread, "turn", self.model, {}), patience)


class ChainingScript(Script):
    """Sends only what is new since `previous_response_id`, and often changes its model."""

    previous = None  # the last request that was answered
    known_items = 0  # how many of the history's that covers

    def __init__(self, world, number):
        super().__init__(world, number)
        if moves := risky_moves(self.menu):
            source, _ = self.dice.choice(moves)
            self.choose(source)

    def new_thread(self):
        options = {"stream": self.dice.random() < 0.7}
        return ResponsesThread(self, self.draw_system_prompt(), ["lookup"], options)

    async def step(self):
        """A change of model may meet an outage, so that a fallback is asked for the history."""
        outages = []
        risky = [to for source, to in risky_moves(self.menu) if source == self.model]
        if risky or self.dice.random() < 0.6:
            self.choose(self.dice.choice(risky or self.menu.chat_models))
            first, *fallbacks = self.menu.chains[self.model]
            if fallbacks and (risky or self.dice.random() < 0.3):
                outages.append(faults.brief_outage(self.world, first))
        await asyncio.gather(*outages, super().step())

    async def take_turn(self, patience=None):
        self.thread.say(self.question())
        request = await self._send_news(patience)
        if self.previous and request.status == 400:  # the history may be unknown there
            self.previous = None
            request = await self._send_news(patience)
        return request

    async def _send_news(self, patience):
        request = self.request_in(self.thread, "turn", self.model, {})
        if previous := self.previous:
            request.body["previous_response_id"] = previous.reply.whole["id"]
            request.body["input"] = self.thread.items[self.known_items :]
            request.may_be_stopped = not self._is_chain_kept()
        sent_items = len(self.thread.items)
        await self.send(request, patience)
        if request.reply:
            self.previous = request
            self.known_items = sent_items + len(request.reply.items)
        return request

    def _is_chain_kept(self):
        """Returns whether this gateway has seen the whole chain, all of it for this model."""
        chain = [each for each in self.account.requests if each.thread is self.thread]
        for request in reversed([each for each in chain if each.reply]):
            if request.process is not self.runner.process or request.body["model"] != self.model:
                return False
            if "previous_response_id" not in request.body:
                return True
        return False


class Indexer(Script):
    """Asks for embeddings of long texts."""

    def __init__(self, world, number):
        super().__init__(world, number)
        self.runner = world.service  # a project's file has no model for them
        self.folder = self.runner.folder
        self.choose(self.dice.choice(sorted(self.menu.chains.keys() - self.menu.chat_models)))

    async def take_turn(self, patience=None):
        thread = EmbeddingThread(self, " Index this." * 2000)
        thread.say(self.question())
        return await self.send(self.request_in(thread, "embedding", self.model, {}), patience)
