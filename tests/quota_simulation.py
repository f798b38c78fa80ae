"""Agents, deployments and the scheduler on a simulated clock."""

from __future__ import annotations

import heapq
import itertools
import math
import random
from dataclasses import dataclass, field

from afclaude_gateway.scheduling.demand import Demand
from afclaude_gateway.scheduling.outcome import Outcome
from afclaude_gateway.scheduling.scheduler import Action, Scheduler
from afclaude_gateway.scheduling.targets import Candidate
from afclaude_translation.errors import GatewayError
from afclaude_translation.usage import Report, Usage

REPLY_SECONDS = 1
POLL_SECONDS = 0.25
CLIENT_TRIES = 11  # as Claude Code


def throttled(wait, message="Requests have exceeded token rate limit."):
    """Returns a 429 that names a wait."""
    error = GatewayError(message, status=429)
    error.take_headers({"retry-after": str(wait)})
    return error


def outage(wait):
    """Returns the outcome of a 503, which may name a wait."""
    error = GatewayError("The service is down.", status=503)
    error.take_headers({"retry-after": str(wait)} if wait else {})
    return Outcome(503, error, has_headers=True)


class Bucket:
    """A quota as the deployment counts it."""

    def __init__(self, limit):
        self.limit = limit
        self.left = limit
        self.filled_at = 0

    def take(self, tokens, now):
        """Takes the tokens and returns 0, or returns the seconds until they are free."""
        self.left = min(self.limit, self.left + (now - self.filled_at) * self.limit / 60)
        self.filled_at = now
        if tokens > self.left:
            return math.ceil((tokens - self.left) * 60 / self.limit)
        self.left -= tokens
        return 0


@dataclass
class Region:
    """A deployment with a quota and a prompt cache."""

    candidate: Candidate
    bucket: Bucket
    cached: dict = field(default_factory=dict)  # tokens, by conversation

    def answer(self, demand, now):
        """Returns the response's headers, and its usage or its 429."""
        cached = self.cached.get(demand.conversation, 0)
        limit = self.bucket.limit
        if self.candidate.is_claude:
            wait = self.bucket.take(demand.prompt_tokens - cached, now)
            headers = {}
            message = f"Rate limit of {limit} per 60s exceeded for UncachedInputTokens."
            refusal = throttled(wait, message)
        else:
            wait = self.bucket.take(demand.prompt_tokens + demand.output_limit, now)
            headers = {
                "x-ratelimit-limit-tokens": str(limit),
                "x-ratelimit-remaining-tokens": str(int(self.bucket.left)),
            }
            refusal = throttled(wait)
        if wait:
            return headers, refusal
        self.cached[demand.conversation] = demand.prompt_tokens
        return headers, Usage(input=demand.prompt_tokens, cached=cached)


class Simulation:
    """Runs agents to their end. Each is a generator that yields the seconds it sleeps."""

    def __init__(self, regions, seed=0):
        self.scheduler = Scheduler()
        self.regions = {region.candidate.key: region for region in regions}
        self.random = random.Random(seed)
        self.now = 0
        self.refused = 0
        self.turned_away = 0
        self.failed = []
        self.served = []  # the conversation and the region of each accepted request
        self.longest_hold = 0  # seconds that one request waited inside the gateway

    def run(self, agents):
        """Runs until every agent has ended."""
        order = itertools.count()
        events = [(0, next(order), agent) for agent in agents]
        while events:
            self.now, _, agent = heapq.heappop(events)
            seconds = next(agent, None)
            if seconds is not None:
                heapq.heappush(events, (self.now + seconds, next(order), agent))

    def agent(self, name, sizes, output_limit=4000, pause=0):
        """A conversation that sends prompts of these sizes, one after another."""
        for turn, size in enumerate(sizes):
            yield pause
            demand = Demand(name, name, turn == 0, True, size, output_limit)
            is_answered = yield from self._ask_until_answered(demand)
            if not is_answered:
                self.failed.append(name)
                return

    def _ask_until_answered(self, demand):
        for _ in range(CLIENT_TRIES):
            wait = yield from self._request(demand)
            if wait is None:
                return True
            self.turned_away += 1
            yield min(math.ceil(wait), 60) * self.random.uniform(1, 1.25)
        return False

    def _request(self, demand):
        """Does what the dispatcher does. Returns None, or the wait that a 429 names."""
        scheduler = self.scheduler
        candidates = [region.candidate for region in self.regions.values()]
        ticket = scheduler.open(candidates, demand, self.now)
        held = 0
        while True:
            decision = scheduler.decide(ticket, self.now)
            if decision.action is Action.WAIT:
                seconds = min(decision.seconds, POLL_SECONDS)
                held += seconds
                self.longest_hold = max(self.longest_hold, held)
                yield seconds
            elif decision.action is not Action.SEND:
                scheduler.close(ticket)
                return decision.seconds
            elif (yield from self._send(ticket, decision.key)):
                scheduler.close(ticket)
                return None

    def _send(self, ticket, key):
        headers, outcome = self.regions[key].answer(ticket.demand, self.now)
        is_accepted = isinstance(outcome, Usage)
        yield REPLY_SECONDS if is_accepted else 0.05
        self.scheduler.note_headers(ticket, headers, self.now)
        if is_accepted:
            self.served.append((ticket.demand.conversation, key))
            self.scheduler.finish(ticket, Outcome(200, bill=Report(outcome)), self.now)
        else:
            self.refused += 1
            self.scheduler.finish(ticket, Outcome(429, outcome), self.now)
        return is_accepted
