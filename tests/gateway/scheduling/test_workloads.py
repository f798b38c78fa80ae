"""Whole workloads against simulated quotas."""

import random
from collections import Counter

import pytest
from quota_simulation import Bucket, Region, Simulation

from afclaude_gateway.scheduling.targets import Candidate
from afclaude_translation import limits

each_vendor = pytest.mark.parametrize("is_claude", [True, False], ids=["Claude", "GPT"])
GROWING = [12_000 + 6000 * turn for turn in range(1, 11)]


def regions(quotas, is_claude, told=None, is_balanced=True):
    """Returns regions with these quotas. `told` are the quotas in the gateway's settings."""
    made = []
    for number, (quota, setting) in enumerate(zip(quotas, told or quotas)):
        candidate = Candidate(f"region {number}", setting, is_claude, is_balanced)
        made.append(Region(candidate, Bucket(quota)))
    return made


@each_vendor
def test_six_agents_keep_their_caches_and_use_all_three_quotas(is_claude):
    quota = 80_000 if is_claude else 1_000_000
    world = Simulation(regions([quota] * 3, is_claude))
    world.run([world.agent(name, GROWING, output_limit=32_000) for name in range(6)])

    homes = set(world.served)
    assert len(world.served) == 60
    assert sorted(Counter(region for _, region in homes).values()) == [2, 2, 2]
    assert world.refused == 0
    assert world.turned_away <= 3
    charged = 2 * (GROWING[-1] if is_claude else sum(GROWING) + 10 * 32_000)
    least_seconds = (charged - quota) * 60 / quota
    assert world.now < 1.2 * least_seconds


def random_world(seed):
    """Returns a simulation that has run, and how many turns its agents wanted."""
    dice = random.Random(seed)
    is_claude = dice.random() < 0.5
    quotas = [dice.choice([100_000, 200_000, 500_000]) for _ in range(dice.randint(1, 4))]
    told = [dice.choice([None, quota, quota // 3, quota * 3]) for quota in quotas]
    made = regions(quotas, is_claude, told, is_balanced=dice.random() < 0.7)
    if dice.random() < 0.3:  # one quota for all, and the gateway is not told so
        for region in made:
            region.bucket = made[0].bucket
    world = Simulation(made, seed)
    agents = []
    wanted = Counter()
    for name in range(dice.randint(1, 8)):
        size = dice.choice([500, 5000, 40_000])
        growth = dice.choice([100, 3000])
        wanted[name] = dice.randint(1, 15)
        sizes = [size + growth * turn for turn in range(wanted[name])]
        agents.append(world.agent(name, sizes, pause=dice.choice([0, 0.5, 20])))
    world.run(agents)
    return world, wanted


@pytest.mark.parametrize("first_seed", range(0, 300, 100))
def test_in_random_workloads_each_turn_is_served_once_and_none_starves(first_seed):
    for seed in range(first_seed, first_seed + 100):
        world, wanted = random_world(seed)
        assert world.failed == [], seed
        assert Counter(name for name, _ in world.served) == wanted, seed
        assert world.longest_hold <= limits.QUEUE_SECONDS, seed


@each_vendor
def test_a_large_prompt_gets_through_a_stream_of_small_ones(is_claude):
    world = Simulation(regions([60_000], is_claude))
    small = [small_talk(world, name) for name in range(4)]
    world.run([*small, world.agent("large", [50_000], pause=90)])
    assert world.failed == []
    assert world.served.index(("large", "region 0")) < len(world.served) / 2


def small_talk(world, name):
    """Short conversations that together want far more than the quota."""
    for number in range(150):
        yield from world.agent((name, number), [1500], output_limit=100)


@each_vendor
def test_a_quota_that_was_raised_since_the_settings_were_written_is_noticed(is_claude):
    world = Simulation(regions([2_000_000], is_claude, told=[20_000]))
    world.run([world.agent(name, [10_000], pause=3 * name) for name in range(100)])
    assert world.failed == []
    assert world.now < 600  # at the stated quota it would take 3,000 seconds
