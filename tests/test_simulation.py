"""Seeded runs of whole gateways. AFCLAUDE_SEEDS=5000 runs more, and =17-17 only one."""

import os
import re
import shutil

import pytest
from simulation.checks import CHECKS
from simulation.scenario import World

FIRST, _, LAST = os.environ.get("AFCLAUDE_SEEDS", "60").rpartition("-")
SEEDS = range(int(FIRST or 1), int(LAST) + 1)
BATCH = 12


@pytest.mark.parametrize("start", SEEDS[::BATCH])
def test_the_promises_hold(start, tmp_path):
    for seed in range(start, min(start + BATCH, SEEDS.stop)):
        folder = tmp_path / str(seed)
        folder.mkdir()
        world = World(seed, folder)
        try:
            world.run()
            for check in CHECKS:
                check(world)
        except Exception as error:
            about = re.search(r"request (\d+)", str(error))
            history = world.history(int(about[1]) if about else None)
            raise AssertionError(f"Seed {seed}: {error}\n{history}") from error
        shutil.rmtree(folder)
