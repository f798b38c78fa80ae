"""Draws settings, clients and faults from a seed, and runs the real gateway among them."""

from __future__ import annotations

import asyncio
import contextlib
import json
import os
import random
import time
from dataclasses import dataclass, field
from unittest import mock

from foundry.model import standard_deployments
from foundry.server import front_door

from afclaude_gateway.azure import tokens
from afclaude_gateway.azure.token_providers import Token
from afclaude_gateway.config import loader
from afclaude_gateway.proxy.dispatcher import Dispatcher
from afclaude_gateway.setup.section import key_of
from afclaude_gateway.state.job import ResponseSink
from afclaude_gateway.system import tasks
from afclaude_translation.errors import GatewayError

from . import clock, settings_files
from .clients import Conversation
from .cloud import MUTE, Cloud, Resource, Site

TENANTS = ["11111111-1111-4111-8111-111111111111", "22222222-2222-4222-8222-222222222222"]
FAULTS_END = 1800  # seconds after the start
KINDS = ["amber", "basalt", "cedar", "delta", "ember", "flint"]
FEATURES = ["temperature", "prompt_cache_key", "metadata", "cache_control"]
DENIALS = [
    front_door(429, "RateLimitReached", "Retry after 5 seconds.", {"Retry-After": "5"}),
    front_door(429, "RateLimitReached", "Retry after 40 seconds.", {"Retry-After": "40"}),
    front_door(503, "ServiceUnavailable", "The service is down."),
    front_door(404, "DeploymentNotFound", "The API deployment does not exist."),
    MUTE,
]


@dataclass
class Turn:
    """One request of a client, and what came of it."""

    conversation: Conversation
    question: str
    began_at: float
    output_at: float | None = None
    answer: bytes | None = None
    error: GatewayError | None = None
    has_left: bool = False
    must_be_whole: bool = False  # the faults have been over for two hours


class Sink(ResponseSink):
    """Notes when the client saw its first output, as the HTTP server's sink would send it."""

    def __init__(self, turn, is_streamed):
        super().__init__()
        self._turn = turn
        self._is_streamed = is_streamed

    def write(self, data):
        self.pieces.append(data)
        if self._is_streamed and not self.has_output:
            self.has_output = True
            self._turn.output_at = time.monotonic()
        return False


class Az:
    """Gives tokens that name their tenant."""

    def __init__(self, sign_in):
        self._tenant = sign_in.tenant

    async def fetch(self, scope):
        return Token(f"token-for-{self._tenant}", time.time() + 3600)


@dataclass
class World:
    """One run."""

    seed: int
    folder: object
    turns: list = field(default_factory=list)
    events: list = field(default_factory=list)  # faults, restarts and edits, for the history

    def __post_init__(self):
        self.dice = random.Random(self.seed)
        self.home = self.folder / "home"
        self.work = self.folder / "work"
        self.home.mkdir()
        self.work.mkdir()
        self.author = self.dice.choice(["user", "user", "setup", "old setup"])
        self.sites = self._draw_sites()
        self.cloud = Cloud(self.sites, self.dice)
        self.chains = settings_files.draw_chains(self.sites, self.dice)
        self.budget = self.dice.choice([None, None, None, 0.05, 0.3])
        self.budgets = [(0, self.budget)]  # each with the time from which it holds
        self.keeps_caches = self.dice.random() < 0.6
        self.judge = self.dice.choice([None, *self.sites, *self.sites])
        self._running = set()

    def _draw_sites(self):
        dice = self.dice
        kinds = dice.sample(KINDS, dice.randint(1, 3))
        sites = []
        for number in range(dice.randint(1, 3)):
            region = dice.choice(["swedencentral", "eastus2"])
            resource = Resource(f"resource{number}", dice.choice(TENANTS), region)
            if dice.random() < 0.25 and self.author == "user":
                resource.key = f"the-key-of-{resource.label}"
            if dice.random() < 0.25:
                resource.header = f"the-header-of-{resource.label}"
            for name in kinds:
                sku = dice.choice(["GlobalStandard", "DataZoneStandard"])
                site = Site(resource, name, standard_deployments()[name], sku)
                site.version = dice.choice("122")
                site.tier = dice.choice(["default", "default", "priority"])
                names_its_model = site.kind.routes != ("responses",)
                site.is_described = dice.random() < 0.5 or not names_its_model
                site.hides_reasons = dice.random() < 0.3
                site.reports_usage = dice.random() < 0.85
                site.lacks = set(dice.sample(FEATURES, dice.choice([0, 0, 1, 2])))
                sites.append(site)
        return sites

    def _write_settings(self):
        if self.author == "setup":
            settings = settings_files.by_setup(self.sites)
            self.chains = {
                name: [self.cloud.sites[key_of(target)] for target in targets]
                for name, targets in settings["Models"].items()
            }
        elif self.author == "old setup":
            settings = settings_files.by_old_setup(self.chains, self.dice)
        else:
            settings = settings_files.by_hand(self.chains, self.dice)
        settings["KeepCache"] = self.keeps_caches
        judges = [name for name, chain in self.chains.items() if self.judge in chain]
        if judges:
            settings.setdefault("Roles", {})["Judge"] = judges[0]
        settings["AFClaude"] = {"Budget": {"DailyUsd": self.budget}}
        (self.home / "config.json").write_text(json.dumps(settings))

    def run(self):
        """Runs the gateway, the clients and the faults to their end."""
        self._write_settings()
        project = settings_files.of_project(self.chains, self.dice)
        if project and self.author == "user" and self.dice.random() < 0.5:
            (self.work / "afclaude.config.json").write_text(json.dumps(project))
        tokens.credential_for.cache_clear()
        tokens._token_cache.cache_clear()
        with (
            mock.patch.dict(os.environ, {"AFClaude__Home": str(self.home)}, clear=True),
            mock.patch.dict(tokens._PROVIDERS, az=Az),
            contextlib.chdir(self.work),
        ):
            clock.run(self._live())

    async def _live(self):
        self._start_gateway()
        conversations = []
        for number in range(self.dice.randint(2, 5)):
            conversations.append(Conversation(number, self.dice.choice([*self.chains]), self.dice))
        faults = [self._fault() for _ in range(self.dice.randint(0, 6))]
        await asyncio.gather(*faults, *map(self._talk, conversations))
        await asyncio.sleep(2 * 3600)
        await asyncio.gather(*map(self._talk_in_peace, conversations))
        await self._stop_gateway()

    def _start_gateway(self):
        self.dispatcher = Dispatcher(loader.load(None), self.cloud)

    async def _stop_gateway(self):
        for task in self._running:
            task.cancel()
        with self.dispatcher:
            await tasks.cancel_all()
        await asyncio.sleep(0.001)

    async def _talk(self, conversation):
        for _ in range(self.dice.randint(3, 12)):
            await asyncio.sleep(self.dice.choice([0, 1, 5, 30, 200, 400]))
            await self._take_turn(conversation, self.dice.choice([None] * 6 + [0.5, 1.3]))
        if conversation.dialect == "messages":
            await self._take_turn(conversation.for_search())

    async def _talk_in_peace(self, conversation):
        """Where reasons are hidden, it takes some requests to narrow a search down."""
        hides_reasons = any(site.hides_reasons for site in self.chains[conversation.model])
        for turns_left in reversed(range(14 if hides_reasons else 2)):
            await asyncio.sleep(20)
            turn = await self._take_turn(conversation)
            turn.must_be_whole = turns_left < 2

    async def _take_turn(self, conversation, patience=None):
        question, body = conversation.next_request()
        turn = Turn(conversation, question, time.monotonic())
        self.turns.append(turn)
        request = self.dispatcher.new_request(conversation.dialect, body, b"", conversation.headers)
        sink = Sink(turn, request.stream)
        task = asyncio.ensure_future(self.dispatcher.serve(request, sink))
        self._running.add(task)
        await asyncio.wait([task], timeout=patience or 600)
        assert task.done() or patience, f"{question} never ends"
        task.cancel()
        await asyncio.wait([task])
        self._running.discard(task)
        if task.cancelled():
            turn.has_left = True
        elif isinstance(task.exception(), GatewayError):
            turn.error = task.exception()
        else:
            turn.answer = b"".join([*sink.pieces, task.result()])
        return turn

    async def _fault(self):
        dice = self.dice
        start = dice.uniform(0, FAULTS_END / 2)
        await asyncio.sleep(start)
        site = dice.choice(self.sites)
        kind = dice.choice(["denial"] * 3 + ["refusals", "cuts", "lack", "restart", "edit"])
        self.events.append((time.monotonic(), f"{kind} at {site.key}"))
        if kind == "restart":
            await self._stop_gateway()
            self._start_gateway()
        elif kind == "edit":
            self.budget = self.budget and self.budget * 2
            self.budgets.append((time.monotonic(), self.budget))
            self._write_settings()
            self.dispatcher.replace_settings(loader.load(None))
        else:
            await self._spell(site, kind, dice.choice([3, 60, FAULTS_END / 2]))

    async def _spell(self, site, kind, seconds):
        feature = self.dice.choice(FEATURES)
        if kind == "denial":
            site.denial = self.dice.choice(DENIALS)
        elif kind == "refusals":
            site.chance_of_refusal = self.dice.choice([0.3, 0.6])
        elif kind == "cuts":
            site.chance_of_cut = 0.5
        else:
            site.lacks.add(feature)
        await asyncio.sleep(seconds)
        site.denial = None
        site.chance_of_refusal = site.chance_of_cut = 0
        site.lacks.discard(feature)
        self.events.append((time.monotonic(), f"end of {kind} at {site.key}"))

    def history(self, about=""):
        """Returns the last things that happened, up to the last request that holds some words."""
        arrivals = self.cloud.arrivals
        named = [each.arrived_at for each in arrivals if about and about in str(each)]
        end = named[-1] if named else float("inf")
        lines = [(at, f"{at:9.1f} {text}") for at, text in self.events]
        lines += [(each.arrived_at, str(each)[:260]) for each in arrivals]
        lines.sort(key=lambda line: line[0])
        return "\n".join([text for at, text in lines if at <= end][-25:])
