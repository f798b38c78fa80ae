"""Mixed requests with resets, stalls, throttling, expiring tokens and clients that leave.

The suite runs a short one. AFCLAUDE_SOAK=20000 makes it the full soak.
"""

import os
import random
import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from desk import DIALECTS
from dialects import Round, Talk, heard, written
from foundry import Text, Turn
from foundry.server import front_door
from lab import EVERY_MODEL, posix_only, wait_for

from afclaude_translation import limits

REQUESTS = int(os.environ.get("AFCLAUDE_SOAK", 400))
CONVERSATIONS = 101  # few, so that the tables of recent ones fill early and cannot hide a leak
PATHS = {"messages": "/v1/messages", "chat": "/v1/chat/completions", "responses": "/v1/responses"}
FATES = ["plain"] * 15 + ["cut", "reset", "stall", "throttled", "leaves"]


def model(seen):
    mark, fate = re.search(r"soak (\d+) (\w+)", seen.flat).groups()
    if fate == "throttled":
        return front_door(429, "RateLimitReached", f"Slow down, {mark}.", {"Retry-After": "1"})
    if fate == "reset":
        raise ConnectionResetError
    silence = {"stall": 0.2, "leaves": 30}.get(fate, 0)
    return Turn(Text(f"<{mark}>" * 20), cut=fate == "cut", silence=silence)


def one_request(gateway, number):
    """Sends the request that the number decides, checks how it ends, and returns its fate."""
    dice = random.Random(number)
    fate = dice.choice(FATES)
    dialect = dice.choice(DIALECTS)
    stream = fate in ("cut", "leaves") or dice.random() < 0.5
    opening = f"Topic {number % CONVERSATIONS}."
    turn = Round("Go on.", [], [f"soak {number} {fate}"])
    body = written(Talk("Rules.", {}, [opening], [turn]), dialect, stream)
    body["model"] = dice.choice(["amber", "cedar", "flint"])
    with gateway.open(PATHS[dialect], body, timeout=120) as response:
        data = response.read(1) if fate == "leaves" else response.read()

    expected_status = {"throttled": 429, "reset": 502}.get(fate, 200)
    assert response.status == expected_status, data
    if fate in ("plain", "stall"):
        assert heard(data, dialect, stream).text == f"<{number}>" * 20
    elif fate == "cut":
        assert "ended before" in data.decode()
    elif fate == "reset":
        assert "closed the connection" in data.decode()
    elif fate == "throttled":
        assert f"Slow down, {number}." in data.decode()
    return fate


@posix_only
@pytest.mark.timeout(3600)
def test_each_request_ends_in_its_own_answer_or_a_clear_error_and_nothing_leaks(lab, foundry):
    foundry.scripts["soak "] = [model]
    lab.az.set(lifetime=20)
    gateway = lab.serve(config={"Endpoint": foundry.url, **EVERY_MODEL})
    process = psutil.Process(gateway.process.pid)
    fates = Counter()
    megabytes = []
    descriptors = []
    with ThreadPoolExecutor(16) as pool:
        for quarter in range(4):
            numbers = range(quarter, REQUESTS, 4)
            fates.update(pool.map(lambda number: one_request(gateway, number), numbers))
            foundry.seen.clear()
            wait_for(lambda: process.num_fds() <= limits.IDLE_SOCKETS_PER_HOST + 10)
            megabytes.append(round(process.memory_info().rss / 1e6, 1))
            descriptors.append(process.num_fds())
    tokens = len(lab.az.token_calls)
    print(f"{dict(fates)}, {tokens} tokens, MB {megabytes}, descriptors {descriptors}")
    assert fates.total() == REQUESTS
    assert megabytes[-1] < megabytes[0] + 8
    assert "Internal error" not in lab.log
