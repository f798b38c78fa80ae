"""What Claude Code and Codex share: sessions, and a user who chooses, resumes and forks.

The client asks for models by itself, and may forget the user's choice in a resume. So `asked` is
what the client sends, and `chosen` is what the user wants. Only the user changes `placements`.
"""

import asyncio

from .client import Client

_SEND_AGAIN = "send the same message again"
_PATH_LENGTH = 200  # so that a prompt's size does not depend on where the tests run


class Agent(Client):
    """A coding agent in a folder."""

    def __init__(self, world, number):
        super().__init__(world, number)
        self.folder = self.dice.choice([*world.laptop.folders, self.folder, self.folder])
        self.runner = self.dice.choice(self._runners())
        self.stated_folder = str(self.folder.path).ljust(_PATH_LENGTH)
        self.left_placements = []  # until a turn has gone out, the gateway may not know of a move
        self.is_in_doubt = False  # the gateway cannot tell whether the user chose `asked`
        self.prompt_id = ""
        self.asked = self.menu.roles["Default"]
        self.new_session()
        self.start_program()
        self.choose(self.draw_model())
        self.left_placements = []

    # What the user does.

    async def step(self):
        action = self.dice.choice([super().step] * 7 + self.actions())
        if not self.thread.has_answer:
            action = super().step
        await action()

    def actions(self):
        """Returns what may happen besides a plain turn. One that is listed twice is more likely."""
        return [
            self.change_model,
            self.resume,
            self.resume,
            self.fork,
            self.delegate,
            self.delegate,
        ]

    def draw_model(self):
        """In a project that chooses the models, the name of a role means the project's."""
        menu = self.menu
        names = menu.chat_models
        if self.folder.menu:
            names = [name for name in names if name not in menu.roles.values()]
        return self.dice.choice([menu.roles["Default"], *names, *names])

    def put_on(self, model):
        """Notes that the user wants the conversation on a model."""
        self.account.note(f"the user of {self.session} chooses {model}")
        self.left_placements = self.left_placements + self.placements
        self.placements = self.world.laptop.placements_of(model, self.folder)
        self.asked = self.chosen = model
        self.models_so_far.add(model)

    async def change_model(self):
        self.choose(self.draw_model())
        await self.take_turn()

    async def resume(self):
        """Goes on in a new process, which may use the other gateway."""
        await asyncio.sleep(1)
        if not self.folder.menu:  # there each gateway has other names for the models
            self.runner = self.dice.choice(self._runners())
        self.placements = self.placements + self.left_placements
        self.account.note(f"{self.session} is resumed")
        self.start_program(is_resumed=True)
        await self.take_turn()

    async def fork(self):
        self.new_session(self.thread.fork())
        await self.resume()

    async def take_turn(self, patience=None):
        """Types a message. The client goes on by itself after a reply with calls."""
        words = self.draw_words()
        request = await self._type(words, patience)
        if _SEND_AGAIN in request.error:
            await self._send_turn()  # the client repeats it by itself, which is not the user's word
            request = await self._answer_stop(words)
        if request.reply and request.reply.calls and self.dice.random() < 0.7:
            await asyncio.sleep(1)
            request = await self._send_turn()
        return request

    async def _answer_stop(self, words):
        await asyncio.sleep(3)
        if self.chosen in self.menu.chains and self.dice.random() < 0.5:
            self.choose(self.chosen)
        else:
            self.put_on(self.asked)
        return await self._type(words)

    async def _type(self, words, patience=None):
        self.prompt_id = f"prompt{self.account.new_number()}"
        is_first = self.needs_title
        self.needs_title = False
        self.thread.say(words)
        if not is_first:
            return await self._send_turn(patience)

        self.runner.give_token(self.folder)
        title = asyncio.ensure_future(self.send(self.title_request(words)))
        # A hook may hold the turn up. Only the service learns of the folder in another way.
        is_folder_known = self.runner.is_service or self.runner.folder == self.folder
        is_held_up = is_folder_known and self.dice.random() < 0.15
        await asyncio.sleep(12 if is_held_up else 0.05)
        request = await self._send_turn(patience)
        await title
        return request

    async def _send_turn(self, patience=None):
        request = self.turn_request()
        request.may_be_stopped = self.is_in_doubt
        await self.send(request, patience)
        if any(arrival.is_work for arrival in request.arrivals):
            self.left_placements = []
        return request

    # What the client does.

    def _runners(self):
        """A `Boundary` in its folder holds on every gateway, and other settings on some."""
        runners = [self.world.service]
        for runner in self.world.runners[1:]:
            is_bounded = self.folder.boundary and runner.folder == self.world.laptop.plain_folder
            if runner.folder == self.folder or is_bounded:
                runners.append(runner)
        return runners

    def new_session(self, thread=None):
        """Begins a session, with the history of another if that is given."""
        self.session = f"{self.name}-{self.account.new_number()}"
        self.thread = thread or self.new_thread()
        self.needs_title = thread is None
        if thread is None:
            self.models_so_far = set()  # on which the user has put this history

    def side_request(self, thread, kind, model, headers, **more):
        """Returns a request beside the main thread, which cannot tell of a move."""
        request = self.request_in(thread, kind, model, headers, **more)
        request.placements = self.placements + self.left_placements
        request.may_be_stopped = kind == "title" or bool(self.left_placements)
        return request
