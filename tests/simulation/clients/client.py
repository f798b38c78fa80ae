"""What all clients share: the pace of their work, and sending a request."""

import asyncio
import contextlib
import time

from ..account import CAUSE, Request
from ..gateways import TOKEN
from ..marks import marks_in
from ..pipe import Pipe
from . import threads

_PAUSES = [0.1, 1, 5, 5, 30, 30, 100, 200, 400]  # in seconds
_PATIENCE = [None] * 8 + [0.5, 1.3]  # the seconds after which the user presses Escape
_LONGEST_REQUEST_SECONDS = 600


class Client:
    """A program and its user. A subclass has `take_turn`, and may do more in a `step`."""

    def __init__(self, world, number):
        self.name = f"{type(self).__name__}{number}"
        self.world = world
        self.account = world.account
        self.dice = world.dice_for(self.name)
        self.runner = self.dice.choice(world.runners)
        self.folder = self.runner.folder
        self.arguments = None  # its command line, if the gateway can read that
        self.placements = []  # where its user has put the work

    @property
    def menu(self):
        """The models that its gateway lists. The service lists the user's own in any folder."""
        return self.runner.folder.menu or self.world.laptop.menu

    async def work(self):
        """Works while the faults come and go."""
        for _ in range(self.dice.randint(4, 12)):
            await asyncio.sleep(self.dice.choice(_PAUSES))
            await self.step()

    async def step(self):
        await self.take_turn(self.dice.choice(_PATIENCE))

    async def work_in_peace(self):
        """Where reasons are hidden, it takes some requests to narrow a search down."""
        turns_left = 2
        has_met_hidden_reasons = False
        while turns_left:
            await asyncio.sleep(20)
            request = await self.take_turn()
            if not has_met_hidden_reasons and any(x.site.hides_reasons for x in request.arrivals):
                has_met_hidden_reasons = True
                turns_left = 14
            request.must_be_whole = turns_left <= 2
            turns_left -= 1

    def draw_system_prompt(self):
        return "Work on this code. " * self.dice.choice([20, 20, 600])

    def question(self):
        return self.account.new_mark("question")

    def request_in(self, thread, kind, model, headers, **more):
        """Returns the request for a thread's next reply."""
        body = thread.body(model)
        history = marks_in(thread.items)
        return Request(kind, thread, body, headers, history, self.placements, self.folder, **more)

    async def send(self, request, patience=None):
        """Sends a request, notes what came of it, and adds any reply to its thread."""
        await self.runner.is_up.wait()
        request.number = self.account.new_number()
        request.process = self.runner.process
        request.began_at = time.monotonic()
        self.account.requests.append(request)
        CAUSE.set(request)
        pipe = Pipe(self.runner.port, self.arguments)
        headers = request.headers | {"authorization": f"Bearer {TOKEN}"}
        pipe.post(request.thread.path, headers, request.body)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(pipe.closed.wait(), patience or _LONGEST_REQUEST_SECONDS)
        assert pipe.is_closing() or patience, f"request {request.number} never ends"
        pipe.close()

        request.output_at = pipe.output_at
        request.ended_at = time.monotonic()
        if response := pipe.response():
            request.status = response[0]
            request.reply, request.error = threads.read_response(request.thread, *response)
        else:
            is_stopped = request.process.stopped_at <= request.ended_at
            assert patience or is_stopped, f"request {request.number} was cut off"
        if request.reply:
            request.thread.add_reply(request.reply, self.account.new_mark)
        return request
