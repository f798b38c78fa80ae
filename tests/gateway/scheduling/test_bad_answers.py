"""Targets that answer at random, with outages and 429s that no quota explains."""

import random
from collections import Counter

from quota_simulation import outage, throttled

from afclaude_gateway.scheduling.demand import Demand
from afclaude_gateway.scheduling.outcome import Outcome
from afclaude_gateway.scheduling.scheduler import Action, Scheduler
from afclaude_gateway.scheduling.targets import Candidate
from afclaude_translation import limits
from afclaude_translation.errors import GatewayError
from afclaude_translation.usage import Report, Usage

MOST_SENDS = 5  # of one request to one target: four refusals, and one test of the quota


def random_429(dice):
    if dice.random() < 0.3:
        return GatewayError("No wait is named.", status=429)
    message = dice.choice(["The service is busy.", "Requests have exceeded token rate limit."])
    return throttled(dice.choice([0, 1, 5, 30, 86_400]), message)


def run_request(scheduler, ticket, dice, now):
    """Takes one request to its end, checks its bounds on the way, and returns the time."""
    sends = Counter()
    while True:
        decision = scheduler.decide(ticket, now)
        if decision.action is Action.WAIT:
            now += min(decision.seconds, 0.25)
            assert now - ticket.arrived_at <= limits.QUEUE_SECONDS
            continue
        if decision.action is not Action.SEND:
            return now
        sends[decision.key] += 1
        assert sends[decision.key] <= MOST_SENDS
        answer = dice.choices(["success", "outage", "429"], [1, 2, 12])[0]
        if answer == "success":
            scheduler.finish(
                ticket, Outcome(200, bill=Report(Usage(input=ticket.demand.prompt_tokens))), now
            )
            return now
        if answer == "outage":
            scheduler.finish(ticket, outage(dice.choice([None, 2, 100])), now)
        else:
            scheduler.finish(ticket, Outcome(429, random_429(dice)), now)


def test_whatever_targets_answer_a_request_is_sent_a_few_times_and_ends_soon():
    for seed in range(300):
        dice = random.Random(seed)
        is_claude = dice.random() < 0.5
        chain = []
        for number in range(dice.randint(1, 3)):
            quota = dice.choice([None, 20_000, 500_000])
            chain.append(Candidate(f"region {number}", quota, is_claude, dice.random() < 0.5))
        scheduler = Scheduler()
        now = 0
        for turn in range(30):
            name = dice.randrange(3)
            tokens = dice.choice([100, 5000, 50_000]) + turn  # so that none counts as a retry
            ticket = scheduler.open(chain, Demand(name, name, False, True, tokens, 1000), now)
            now = run_request(scheduler, ticket, dice, now) + dice.choice([0, 1, 15, 70])
            scheduler.close(ticket)
