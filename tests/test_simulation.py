"""Seeded runs of the whole gateway. AFCLAUDE_SEEDS=5000 runs more, and =17-17 only one."""

import os
import shutil

import pytest
from simulation.checks import CHECKS
from simulation.cloud import QUESTION
from simulation.scenario import World

FIRST, _, LAST = os.environ.get("AFCLAUDE_SEEDS", "200").rpartition("-")
SEEDS = range(int(FIRST or 1), int(LAST) + 1)
BATCH = 20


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
            about = QUESTION.search(str(error))
            history = world.history(about[0] if about else "")
            raise AssertionError(f"Seed {seed}: {error}\n{history}") from error
        shutil.rmtree(folder)
