"""The user's files: their own settings, and the repositories in which they work."""

from __future__ import annotations

import itertools
import json
import time
from pathlib import Path
from typing import NamedTuple

from . import disk, places, settings_files
from .account import Choices
from .places import Menu, Placement
from .sites import ZONES

_BUDGETS = [None, None, None, 0.05, 0.15, 0.4]  # in dollars. A run costs about half of one


class Folder(NamedTuple):
    """A folder in which a client runs, and what its repository's file says."""

    name: str
    path: Path
    boundary: str | None = None
    menu: Menu | None = None
    is_trusted: bool = True  # its file names none but the user's own resources


class Laptop:
    """Draws the files, and knows what they mean."""

    def __init__(self, root, author, sites, stranger, account, dice):
        self.home = root / "home"
        self.home.mkdir()
        self._root = root
        self._account = account
        self._dice = dice
        self._settings, self.menu = settings_files.own_settings(author, sites, dice)
        self.own_sites = list(dict.fromkeys(itertools.chain(*self.menu.chains.values())))
        self.plain_folder = self._make_folder("plain")
        self.folders = [self.plain_folder] * 3 + self._draw_repositories(stranger)
        boundary = self.draw_boundary() if dice.random() < 0.2 else None
        self.save(Choices(dice.choice(_BUDGETS), boundary, dice.random() < 0.7))

    @property
    def choices(self):
        return self._account.choices[-1][1]

    def save(self, choices):
        """Writes the user's own settings."""
        self._account.choices.append((time.monotonic(), choices))
        self._account.note(f"the user saves {choices}")
        settings = self._settings | {"KeepCache": choices.keeps_caches}
        settings["AFClaude"] = {"Budget": {"DailyUsd": choices.budget}}
        if choices.boundary:
            settings["Boundary"] = choices.boundary
        path = self.home / "config.json"
        path.write_text(json.dumps(settings))
        disk.date(path)

    def draw_boundary(self):
        """Returns a value for `Boundary`, mostly one within which something lies."""
        areas = [area for site in self.own_sites for area in places.areas_of(site)[:-1]]
        return self._dice.choice(areas or [*ZONES.values()])

    def placements_of(self, model, folder):
        """Returns where a user puts a conversation by taking a model in a folder."""
        if not folder.is_trusted:
            return []
        if folder.menu is None:
            return [Placement(self.menu, model)]
        if model in (self.menu.roles["Default"], folder.menu.roles["Default"]):
            menus = [folder.menu]
            if places.has_roles_within(self.menu, folder.menu):  # so the file need change nothing
                menus.append(self.menu)
            return [Placement(menu, menu.roles["Default"]) for menu in menus]
        picked = tuple(self.menu.chains[model])
        return [Placement(folder.menu, name, picked=picked) for name in folder.menu.chains]

    def _draw_repositories(self, stranger):
        dice = self._dice
        boundary = self.draw_boundary()
        folders = [self._make_folder("bounded", {"Boundary": boundary})._replace(boundary=boundary)]
        # A project's file may hold no secret.
        usable = [each for each in self.own_sites if not each.embeds and not each.resource.key]
        if usable:
            settings, menu = settings_files.project_settings(usable, dice)
            folders += [self._make_folder("team", settings)._replace(menu=menu)] * 2
        if dice.random() < 0.2:
            settings, _ = settings_files.project_settings([stranger], dice)
            folders.append(self._make_folder("cloned", settings)._replace(is_trusted=False))
        return folders

    def _make_folder(self, name, settings=None):
        """The client runs at the top of the repository, below that, or in a submodule."""
        top = self._root / name
        (top / ".git").mkdir(parents=True)
        if settings:
            (top / "afclaude.config.json").write_text(json.dumps(settings))
        path = top / self._dice.choice(["", "source", "submodule"])
        path.mkdir(exist_ok=True)
        if path.name == "submodule":
            (path / ".git").write_text("gitdir: ../.git/modules/submodule")
        return Folder(name, path)

    def describe(self):
        """Returns the deployments and the models, for the history of a failure."""
        lines = [site.describe() for site in self.own_sites]
        for menu in filter(None, [self.menu, self.folders[-2].menu]):
            chains = {name: list(map(str, chain)) for name, chain in menu.chains.items()}
            lines.append(f"By {menu.author}: {chains}, {menu.roles}")
        lines += [f"In {each.name}: {each.boundary}" for each in self.folders if each.boundary]
        return "\n".join(lines)
