"""What goes wrong, and what the user edits, while the clients work."""

import asyncio
import time

from foundry.server import front_door

from . import disk
from .cloud import MUTE
from .sites import FEATURES

_SECONDS = 900  # within which each fault begins, and for which one can last
_OUTAGE = front_door(503, "ServiceUnavailable", "The service is down.")
_DENIALS = [
    front_door(429, "RateLimitReached", "Retry after 5 seconds.", {"Retry-After": "5"}),
    front_door(429, "RateLimitReached", "Retry after 40 seconds.", {"Retry-After": "40"}),
    front_door(404, "DeploymentNotFound", "The API deployment does not exist."),
    _OUTAGE,
    MUTE,
]


async def cause_faults(world):
    """Draws some faults, and returns when all are over."""
    dice = world.dice_for("faults")
    kinds = [_denial, _denial, _outage, _outage, _refusals, _cuts, _cuts, _lack]
    kinds += [_restart, _restart, _restart, _new_budget, _new_boundary, _new_keep_cache]
    faults = dice.choices(kinds, k=dice.randint(0, 8))
    if dice.random() < 0.25:
        faults.append(_full_disk)

    async def begin(fault):
        await asyncio.sleep(dice.uniform(0, _SECONDS) * dice.random())
        await fault(world, dice)

    await asyncio.gather(*map(begin, faults))


async def _spell(world, site, name, value, seconds):
    """Sets a site's attribute for a while."""
    world.account.note(f"{site} has {name} {getattr(value, 'status', value)} for {seconds} s")
    setattr(site, name, value)
    await asyncio.sleep(seconds)
    setattr(site, name, getattr(type(site), name))  # the default


def _some_site(world, dice):
    return dice.choice(world.laptop.own_sites)


def _some_seconds(dice):
    return dice.choice([3, 60, _SECONDS])


async def _denial(world, dice):
    site = _some_site(world, dice)
    await _spell(world, site, "denial", dice.choice(_DENIALS), _some_seconds(dice))


async def _outage(world, dice):
    """A model's first deployment is down for long, so that its fallbacks get the work."""
    menu = world.laptop.menu
    await _spell(world, menu.head(dice.choice(menu.chat_models)), "denial", _OUTAGE, _SECONDS)


async def brief_outage(world, site):
    """A deployment is down for a moment, which a client has chosen to be a bad one."""
    await _spell(world, site, "denial", _OUTAGE, 5)


async def _refusals(world, dice):
    site = _some_site(world, dice)
    await _spell(world, site, "chance_of_refusal", dice.choice([0.3, 0.6]), _some_seconds(dice))


async def _cuts(world, dice):
    await _spell(world, _some_site(world, dice), "chance_of_cut", 0.5, _SECONDS)


async def _lack(world, dice):
    site, feature, seconds = _some_site(world, dice), dice.choice(FEATURES), _some_seconds(dice)
    world.account.note(f"{site} lacks {feature} for {seconds} s")
    site.lacks.add(feature)
    await asyncio.sleep(seconds)
    site.lacks.discard(feature)


async def _restart(world, dice):
    await dice.choice([world.service, *world.runners]).restart(world.account)


async def _full_disk(world, dice):
    account = world.account
    seconds = dice.choice([60, 300, _SECONDS])
    account.note(f"the disk is full for {seconds} s")
    account.disk_full_from = time.monotonic()
    with disk.full():
        await asyncio.sleep(seconds)
    account.disk_full_until = time.monotonic()


async def _new_budget(world, dice):
    choices = world.laptop.choices
    budget = (choices.budget or 0.2) * dice.choice([0.5, 2, 4])
    world.laptop.save(choices._replace(budget=budget))


async def _new_boundary(world, dice):
    choices = world.laptop.choices
    if not choices.boundary:
        world.laptop.save(choices._replace(boundary=world.laptop.draw_boundary()))


async def _new_keep_cache(world, dice):
    choices = world.laptop.choices
    world.laptop.save(choices._replace(keeps_caches=not choices.keeps_caches))
