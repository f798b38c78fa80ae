"""The attempt loop, through the running gateway."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from foundry import Refusal, Text, Turn
from foundry.server import front_door
from wire import text_of

NO_ROLE = front_door(401, "PermissionDenied", "Principal does not have access to API/Operation.")


def throttled(seconds):
    return front_door(429, "RateLimitReached", "Slow down.", {"Retry-After": str(seconds)})


def test_many_first_requests_share_one_az_call_and_one_probe(lab, foundry):
    gateway = lab.serve("amber")
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(gateway.ask, ["hi"] * 8))
    assert {text_of(answer) for answer in answers} == {"OK"}
    assert len(lab.az.token_calls) == 1
    assert [seen.route for seen in foundry.seen] == ["chat"] + ["messages"] * 9


def test_a_refusal_is_repaired_even_if_another_request_learned_its_adjustment_meanwhile(
    lab, foundry
):
    gateway = lab.serve("ember")
    is_overtaken = False

    def model(seen):
        nonlocal is_overtaken
        if "temperature" not in seen.body:
            return Turn(Text("OK"))
        if not is_overtaken:
            is_overtaken = True
            gateway.ask(prompt, temperature=0.5)
        return Refusal(400, {"error": {"message": "Unsupported parameter: 'temperature'."}})

    prompt = foundry.script(model)
    assert text_of(gateway.ask(prompt, temperature=0.5)) == "OK"


@pytest.mark.parametrize("denial", [NO_ROLE, throttled(1)])
def test_a_refused_probe_is_not_taken_for_an_answer(lab, foundry, denial):
    gateway = lab.serve("amber")
    foundry.denial = denial
    assert gateway.post("hi").status in (403, 429)
    foundry.denial = None
    foundry.seen.clear()
    gateway.ask("hi")
    assert [seen.route for seen in foundry.seen] == ["chat", "messages", "messages"]


def test_connections_are_reused_and_stale_ones_replaced(lab, foundry):
    gateway = lab.serve("cedar")
    for _ in range(3):
        gateway.ask("hi")
    assert foundry.connections == 1
    foundry.drop_idle = True
    assert [text_of(gateway.ask("hi")) for _ in range(3)] == ["OK"] * 3
