"""Draws a laptop, clients and faults from a seed, and runs the real gateways among them."""

from __future__ import annotations

import argparse
import asyncio
import contextlib
import io
import itertools
import json
import os
import random
from unittest import mock

from foundry import replies

from afclaude_gateway.commands import usage
from afclaude_gateway.system import tasks

from . import clock, disk, faults, gateways, places, sites
from .account import Account
from .clients.claude_code import ClaudeCode
from .clients.codex import Codex
from .clients.scripts import ChainingScript, Indexer, Script
from .cloud import Cloud
from .laptop import Laptop

_CLIENTS = [ClaudeCode] * 5 + [Codex] * 2 + [Script] * 2 + [ChainingScript] * 2 + [Indexer]
_HOUR = 3600


class World:
    """One run. Afterwards it has the `account`, and the `usage_report` of the product."""

    def __init__(self, seed, root):
        self.seed = seed
        self.account = Account()
        self.laptop = None
        self._root = root

    def dice_for(self, name):
        """Each actor has dice of its own, so that a change to one leaves the others alone."""
        return random.Random(f"{self.seed} {name}")

    def run(self):
        """Runs the gateways, the clients and the faults to their end."""
        with (
            mock.patch.dict(os.environ, {"AFClaude__Home": str(self._root / "home")}, clear=True),
            mock.patch.object(replies, "SERIAL", itertools.count(1)),
            contextlib.chdir(self._root),
            gateways.surroundings(),
            disk.dating_files(),
        ):
            dice = self.dice_for("world")
            clock.run(self._live(dice), hour=dice.choice([9, 9, 23.9]))  # some go past midnight

    def history(self, number):
        """Returns the settings, and what led up to the end of a request or of the run."""
        settings = self.laptop.describe() if self.laptop else ""
        return f"{settings}\n{self.account.history(number)}"

    async def _live(self, dice):
        crashes = []
        asyncio.get_running_loop().set_exception_handler(lambda _, about: crashes.append(about))
        self._build(dice)
        kinds = dice.choices(_CLIENTS, k=dice.randint(2, 5))
        if places.risky_moves(self.laptop.menu):  # few settings have one, so it is always tried
            kinds.append(ChainingScript)
        clients = [kind(self, number) for number, kind in enumerate(kinds)]
        for runner in self.runners:
            await runner.start()

        await asyncio.gather(faults.cause_faults(self), *(each.work() for each in clients))
        await asyncio.sleep(2 * _HOUR)
        await asyncio.gather(*(each.work_in_peace() for each in clients))

        for runner in self.runners:
            await runner.stop()
        await tasks.cancel_all()
        assert not crashes, crashes
        self.usage_report = await _run_usage()

    def _build(self, dice):
        author = dice.choice(["user", "user", "user", "setup", "setup", "old setup"])
        self.sites = sites.draw_sites(dice, may_have_keys=author == "user")
        stranger = sites.strangers_site()
        cloud = Cloud([*self.sites, stranger], self.account, self.dice_for("cloud"))
        self.laptop = Laptop(self._root, author, self.sites, stranger, self.account, dice)
        self.service = gateways.Runner("service", self.laptop.plain_folder, cloud)
        self.runners = [self.service]
        folder = dice.choice(self.laptop.folders)
        if folder.is_trusted and dice.random() < 0.6:
            self.runners.append(gateways.Runner("--http", folder, cloud))


async def _run_usage():
    """Returns the rows of `afclaude usage --json`."""
    options = argparse.Namespace(
        config=None, since=None, until=None, by="deployment", html=None, json=True
    )
    with contextlib.redirect_stdout(io.StringIO()) as output:
        await usage.run(options)
    return json.loads(output.getvalue())
