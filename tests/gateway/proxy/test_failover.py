"""A model with several targets."""

import pytest
from foundry import Refusal, Text, Turn
from foundry.server import front_door
from lab import free_port
from wire import text_of

NO_ROLE = front_door(401, "PermissionDenied", "Principal does not have access to API/Operation.")
DELETED = front_door(404, "DeploymentNotFound", "The API deployment does not exist.")


def throttled(seconds):
    return front_door(429, "RateLimitReached", "Slow down.", {"Retry-After": str(seconds)})


def two_regions(lab, first="cedar", second="amber", url=None):
    """Returns a gateway whose model has two targets, and the simulator of the second."""
    other = lab.another_foundry()
    chain = [
        {"Endpoint": url or lab.foundry.url, "Deployment": first},
        {"Endpoint": other.url, "Deployment": second},
    ]
    gateway = lab.serve(config={"Models": {"main": chain}})
    return gateway, other


@pytest.mark.parametrize(
    "failure",
    [
        throttled(60),
        Refusal(503, b"<h1>Down</h1>"),
        Turn(fails={"type": "server_error", "message": "Lost."}),
    ],
    ids=["429", "503", "inside a 200"],
)
def test_a_failing_target_is_skipped_during_its_cooldown(lab, foundry, failure):
    gateway, other = two_regions(lab)
    prompt = foundry.script(failure)
    assert [text_of(gateway.ask(prompt)) for _ in range(3)] == ["OK"] * 3
    assert sum(prompt in seen.flat for seen in foundry.seen) == 1
    assert len(other.accepted(prompt)) == 3
    assert "Failed over from cedar" in lab.log


def test_failover_past_a_dead_host(lab):
    gateway, _ = two_regions(lab, url=f"https://localhost:{free_port()}")
    assert text_of(gateway.ask("hi")) == "OK"


@pytest.mark.parametrize("denial", [NO_ROLE, DELETED])
def test_a_forbidden_or_deleted_target_is_passed_over_and_told_of_once(lab, foundry, denial):
    gateway, _ = two_regions(lab)
    foundry.denial = denial
    assert [text_of(gateway.ask("hi")) for _ in range(3)] == ["OK"] * 3
    assert lab.log.count("is passed over") == 1


def test_when_every_target_denies_access_the_client_is_told(lab, foundry):
    gateway, other = two_regions(lab)
    foundry.denial = NO_ROLE
    other.denial = NO_ROLE
    assert gateway.post("hi").status == 403


def test_a_conversation_stays_where_its_cache_is_while_new_ones_go_back(lab, foundry):
    gateway, other = two_regions(lab)
    prompt = foundry.script(throttled(0), Turn(Text("back")))
    for conversation in ("one", "one", "two"):
        gateway.post(prompt, headers={"x-claude-code-session-id": conversation})
    assert len(other.accepted(prompt)) == 2
    assert len(foundry.accepted(prompt)) == 1


def test_no_failover_after_output_or_on_the_requests_own_mistake(lab, foundry):
    gateway, other = two_regions(lab)
    mistaken = foundry.script(Refusal(400, {"error": {"message": "No."}}))
    assert gateway.post(mistaken).error_message == "No."
    cut = foundry.script(Turn(Text("a" * 200), cut=True))
    assert gateway.post(cut, stream=True).events[-1]["type"] == "error"
    assert other.seen == []


def test_when_all_are_throttled_the_shortest_wait_is_given(lab, foundry):
    gateway, other = two_regions(lab)
    foundry.denial = throttled(19)
    other.denial = throttled(40)
    assert 12 < int(gateway.post("hi").headers["retry-after"]) <= 19


def test_a_429_that_follows_an_outage_goes_to_the_client_and_is_not_sent_again(lab, foundry):
    gateway = lab.serve("amber")
    gateway.ask("hi")
    foundry.denial = Refusal(503, b"<h1>Down</h1>")
    assert gateway.post("hi").status >= 500
    foundry.denial = throttled(30)
    foundry.seen.clear()
    answer = gateway.post("hi")
    assert (answer.status, answer.headers["retry-after"]) == (429, "30")
    assert len(foundry.seen) == 1


def test_a_short_wait_is_made_inside_the_gateway_and_keeps_the_cache(lab, foundry):
    gateway, other = two_regions(lab)
    prompt = foundry.script(Turn(Text("first")), throttled(1), Turn(Text("second")))
    headers = {"x-claude-code-session-id": "one"}
    gateway.ask(prompt, headers=headers)
    assert text_of(gateway.ask(prompt, headers=headers)) == "second"
    assert other.seen == []


def test_a_prompt_that_fits_no_quota_is_refused_for_good(lab, foundry):
    foundry.deployments["cedar"].tokens_per_minute = 5000
    answer = lab.serve("cedar").post("word " * 8000)
    assert answer.status == 400
    assert answer.headers["x-should-retry"] == "false"
    assert "5,000 tokens per minute" in answer.error_message


def test_balanced_routing_spreads_only_over_one_underlying_model(lab, foundry):
    chain = [{"Deployment": "cedar"}, {"Deployment": "ember"}, {"Deployment": "delta"}]
    for target, model in zip(chain, ["gpt-5", "gpt-4o", "gpt-5"]):
        target["Model"] = model
    config = {"Endpoint": foundry.url, "Routing": "balanced", "Models": {"main": chain}}
    gateway = lab.serve(config=config)
    for number in range(6):
        gateway.ask(f"conversation {number}")
    asked = {seen.deployment for seen in foundry.seen if "conversation" in seen.flat}
    assert asked == {"cedar", "delta"}
