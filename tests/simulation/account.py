"""What happened in a run, as the user, the clients and the deployments know it."""

from __future__ import annotations

import contextvars
import itertools
import math
import time
from dataclasses import dataclass, field
from typing import NamedTuple

from foundry import Seen

from .billing import Bill
from .marks import marks_in
from .sites import Site

# The client's request that has led to the running code. A task inherits it from its starter.
CAUSE = contextvars.ContextVar("cause")


class Choices(NamedTuple):
    """The settings that the user edits during a run."""

    budget: float | None
    boundary: str | None
    keeps_caches: bool


@dataclass(eq=False)
class Process:
    """One life of a gateway."""

    name: str
    stopped_at: float = math.inf


@dataclass(eq=False)
class Request:
    """One request of a client, and what came of it."""

    kind: str  # "turn", "title", "subagent", "search", "check", "compaction" or "embedding"
    thread: object  # the history that it belongs to
    body: dict
    headers: dict
    history: list[str]  # the marks of all that the model should read, also if only named by an id
    placements: list  # where its user put the work. Any of them will do
    folder: object
    session: str = ""
    limits: dict = field(default_factory=dict)  # all typed, each with the summaries since
    may_be_stopped: bool = False  # the gateway cannot be sure of its place, or lacks its history
    must_be_whole: bool = False  # the faults have been over for two hours

    number: int = 0
    process: Process | None = None
    began_at: float = 0
    output_at: float = math.inf
    ended_at: float = math.inf
    status: int = 0
    reply: object = None
    error: str = ""  # with neither this nor a reply, the connection ended early
    arrivals: list[Arrival] = field(default_factory=list)

    @property
    def answering(self):
        """The arrival whose answer the client got."""
        return [each for each in self.arrivals if each.is_work and each.is_accepted][-1]

    @property
    def is_over_budget(self):
        return "Today's budget" in self.error

    def __str__(self):
        where = f"{self.process.name} in {self.folder.name}"
        asked = f"{self.kind} of {self.session or 'a script'} for {self.body['model']} at {where}"
        return f"request {self.number}, {asked}: {self.status} {self.error}"


@dataclass(eq=False)
class Arrival:
    """One request, as its deployment saw it."""

    site: Site
    seen: Seen
    cause: Request
    arrived_at: float
    marks: list[str]  # in the bytes that came
    ended_at: float = math.inf
    held: list = field(default_factory=list)  # the earlier items that it named by an id
    bill: Bill = field(default_factory=Bill)
    has_told_usage: bool = False  # all of it, in bytes that the gateway has read
    is_read_whole: bool = False
    is_refresh: bool = False
    thought: str = ""  # the mark of its answer's reasoning
    allows: bool | None = None  # the judge's verdict, if it gave one

    @property
    def is_accepted(self):
        return self.seen.status == 200

    @property
    def is_for_judge(self):
        return "verdict" in self.seen.tools

    @property
    def is_work(self):
        """Whether it asks for the answer to its client's request."""
        return bool(self.marks) and not self.is_refresh and not self.is_for_judge

    @property
    def history(self):
        """The marks of all that the model reads."""
        return marks_in([self.held, self.seen.history])

    def __str__(self):
        seen = self.seen
        fields = " ".join(sorted(set(seen.body) - {"model", "messages", "input", "stream"}))
        purposes = {"work": self.is_work, "refresh": self.is_refresh, "judge": self.is_for_judge}
        purpose = next((name for name, holds in purposes.items() if holds), "probe")
        asked = f"{purpose} for request {self.cause.number} to {self.site} on {seen.route}"
        return f"{asked}: {seen.status} {seen.refusal or tuple(self.bill)} ({fields})"


class Account:
    """The record of a run."""

    def __init__(self):
        self.requests: list[Request] = []
        self.arrivals: list[Arrival] = []
        self.events: list[tuple[float, str]] = []  # faults and users' actions, for the history
        self.choices: list[tuple[float, Choices]] = []  # each with the time from which it holds
        self.disk_full_from = math.inf
        self.disk_full_until = math.inf
        self._numbers = itertools.count(1)

    def new_number(self):
        return next(self._numbers)

    def new_mark(self, kind):
        return f"#{kind}-{self.new_number()}"

    def note(self, event):
        self.events.append((time.monotonic(), event))

    def choices_during(self, start, end):
        """Returns the user's choices that were in force at some time between two moments."""
        before = [choices for since, choices in self.choices if since <= start]
        return before[-1:] + [choices for since, choices in self.choices if start < since <= end]

    def choices_at(self, moment):
        return self.choices_during(moment, moment)[0]

    def history(self, number=None):
        """Returns what led up to the end of a request, or of the run."""
        requests = self.requests
        end = math.inf
        if about := next((each for each in requests if each.number == number), None):
            end = max([about.ended_at, *(each.arrived_at for each in about.arrivals)])
            requests = [each for each in requests if each.thread.owner is about.thread.owner]
        lines = list(self.events)
        for request in requests:
            lines.append((request.began_at, str(request)))
            lines += [(each.arrived_at, f"  {each}") for each in request.arrivals]
        lines.sort(key=lambda line: line[0])
        return "\n".join([f"{at:9.1f} {text[:240]}" for at, text in lines if at <= end][-40:])
