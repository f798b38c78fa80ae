"""The attempt loop: detection, lessons, sign-in and failover, through the running gateway."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from foundry import Refusal, Text, Turn
from foundry.az import subscription
from foundry.model import OTHER_TENANT, SUBSCRIPTION, TENANT
from foundry.server import front_door
from lab import free_port, posix_only, wait_for
from wire import THINK, text_of, tool

from afclaude_gateway.knowledge import Knowledge
from afclaude_gateway.ledger import Ledger

NO_ROLE = front_door(401, "PermissionDenied", "Principal does not have access to API/Operation.")


def throttled(seconds):
    return front_door(429, "RateLimitReached", "Slow down.", {"Retry-After": str(seconds)})


def two_regions(lab, first="cedar", second="amber", url=None):
    other = lab.another_foundry()
    chain = [{"Endpoint": url or lab.foundry.url, "Deployment": first}, {"Endpoint": other.url, "Deployment": second}]
    return lab.serve(config={"Models": {"main": chain}}), other


def test_many_first_requests_share_one_az_call_and_one_probe(lab, foundry):
    gateway = lab.serve("amber")
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(lambda _: text_of(gateway.ask("hi")), range(8))) == {"OK"}
    assert len(lab.az.token_calls) == 1 and [seen.route for seen in foundry.seen] == ["chat"] + ["messages"] * 9


def test_a_refusal_is_repaired_even_if_another_request_learned_its_lesson_meanwhile(lab, foundry):
    def model(seen):
        if "temperature" not in seen.body:
            return Turn(Text("OK"))
        if not overtaken:
            overtaken.append(True)
            gateway.ask(prompt, temperature=0.5)
        return Refusal(400, {"error": {"message": "Unsupported parameter: 'temperature'."}})

    gateway, prompt, overtaken = lab.serve("ember"), foundry.script(model), []
    assert text_of(gateway.ask(prompt, temperature=0.5)) == "OK"


@pytest.mark.parametrize("denial", [NO_ROLE, throttled(1)])
def test_a_refused_probe_is_not_taken_for_an_answer(lab, foundry, denial):
    gateway, foundry.denial = lab.serve("amber"), denial
    assert gateway.post("hi").status in (403, 429)
    foundry.denial = None
    foundry.seen.clear()
    gateway.ask("hi")
    assert [seen.route for seen in foundry.seen] == ["chat", "messages", "messages"]


def test_routes_and_lessons_outlive_the_process(lab, foundry):
    lab.serve("flint").ask("hi", **THINK)
    wait_for(lambda: any(b"reasoning_effort" in path.read_bytes() for path in lab.data.glob("learned/*.json")))
    foundry.seen.clear()
    lab.serve("flint").ask("hi", **THINK)
    assert [seen.status for seen in foundry.seen] == [200]
    assert "left out 'reasoning_effort'" in lab.log


def stored_lessons(folder, lesson, age=0):
    path = folder / "learned" / f"{Knowledge(folder, 'host d').issuer}.json"
    path.parent.mkdir()
    facts = {"v": 1, "deployment": "host d", "since": time.time() - age, "api": "openai", "model": "gpt-4o", "closed": []}
    path.write_text(json.dumps(facts | {"proven": True, "lessons": {"chat": [lesson]}}))
    known = Knowledge(folder, "host d")
    known.expire()
    return [str(each) for each in known.lessons.get("chat", [])]


def test_lessons_of_format_1_stay_readable(tmp_path):
    assert stored_lessons(tmp_path, {"action": "cap", "subject": "", "value": 16384}) == ["lowered the output limit to 16384"]


@pytest.mark.parametrize(
    "lesson, age",
    [
        ({"action": "cap", "value": 16384}, 8 * 86400),
        ({"action": "from_the_future"}, 0),
        ({"action": "cap", "value": "many"}, 0),
        ({"action": "efforts", "value": ["heroic"]}, 0),
        ({"action": "drop", "value": {}}, 0),
    ],
)
def test_old_or_damaged_lessons_are_forgotten(tmp_path, lesson, age):
    assert stored_lessons(tmp_path, lesson, age) == []


def test_usage_of_format_1_stays_readable_around_a_torn_line(tmp_path):
    line = '{"v":1,"time":1798000000,"resource":"r","deployment":"d","status":200,"milliseconds":9,'
    line += '"usage":{"input":100,"cached":60,"written":10,"output":7,"reasoning":0}}'
    (tmp_path / "usage").mkdir()
    (tmp_path / "usage" / "2026-12-25-1-1.jsonl").write_text(f"\n{line}\n{line[:50]}\n{line}")
    costs = [record.cost({"Input": 10, "Cached": 1, "Output": 100}) for record in Ledger(tmp_path).records()]
    assert costs == pytest.approx([0.00116] * 2)


def test_a_revoked_token_is_replaced_once(lab, foundry):
    gateway = lab.serve("cedar")
    gateway.ask("hi")
    foundry.revoked.add(foundry.seen[-1].headers["authorization"].removeprefix("Bearer "))
    assert text_of(gateway.ask("hi")) == "OK" and len(lab.az.token_calls) == 2
    foundry.audiences = ()
    assert "refused the token" in gateway.post("hi").complaint and len(lab.az.token_calls) == 3


def test_each_sign_in_fault_has_its_own_cure_and_needs_no_restart(lab, foundry):
    def complaint():
        answer = gateway.post("hi")
        assert answer.status in (403, 404)
        return answer.complaint

    lab.az.set(expired=[TENANT])
    gateway = lab.serve("cedar")
    assert f'az login --tenant "{TENANT}"' in complaint()
    lab.az.set(expired=[], lifetime=5, subscriptions=[subscription(SUBSCRIPTION, OTHER_TENANT)])
    assert "another tenant" in complaint()
    lab.az.set(lifetime=3600, subscriptions=[subscription(SUBSCRIPTION, TENANT)])
    foundry.denial = NO_ROLE
    assert '"Cognitive Services User"' in complaint()
    foundry.denial = front_door(403, "403", "Access denied due to Virtual Network/Firewall rules.")
    assert "VPN" in complaint()
    foundry.denial, cedar = None, foundry.deployments.pop("cedar")
    assert "no deployment 'cedar'" in complaint()
    foundry.deployments["cedar"] = cedar
    assert text_of(gateway.ask("hi")) == "OK"


@posix_only
def test_az_may_be_wrapped_and_have_a_relative_folder(lab):
    (lab.work / ".azure").mkdir()
    (lab.bin / "wrapped").write_text('#!/bin/sh\necho "[INFO] hello"\ntest -d "$AZURE_CONFIG_DIR" && az "$@"\necho done\n')
    (lab.bin / "wrapped").chmod(0o755)
    assert text_of(lab.serve("cedar", AFClaude__AzPath=str(lab.bin / "wrapped"), AZURE_CONFIG_DIR=".azure").ask("hi")) == "OK"


def test_a_slow_az_is_no_logout_and_a_missing_one_is_named(lab):
    lab.az.set(delay=60)
    assert "did not answer within 0.5 seconds" in lab.serve("cedar", Foundry__CliTimeoutSeconds="0.5").post("hi").complaint
    assert "was not found" in lab.serve("cedar", AFClaude__AzPath=str(lab.work / "az")).post("hi").complaint


@pytest.mark.parametrize(
    "failure",
    [throttled(60), Refusal(503, b"<h1>Down</h1>"), Turn(fails={"type": "server_error", "message": "Lost."})],
    ids=["429", "503", "inside a 200"],
)
def test_a_failing_target_is_skipped_and_left_to_rest(lab, foundry, failure):
    gateway, other = two_regions(lab)
    prompt = foundry.script(failure)
    assert [text_of(gateway.ask(prompt)) for _ in range(3)] == ["OK"] * 3
    assert sum(prompt in seen.flat for seen in foundry.seen) == 1 and len(other.accepted(prompt)) == 3
    assert "Failed over from cedar" in lab.log


def test_failover_past_a_dead_host(lab):
    assert text_of(two_regions(lab, url=f"https://localhost:{free_port()}")[0].ask("hi")) == "OK"


def test_a_fallback_that_shuts_the_user_out_blocks_no_other(lab, foundry):
    hosts = [foundry, lab.another_foundry(), lab.another_foundry()]
    gateway = lab.serve(config={"Models": {"cedar": [{"Endpoint": host.url} for host in hosts]}})
    hosts[0].denial = hosts[1].denial = NO_ROLE
    assert gateway.post("hi").status == 403
    hosts[0].denial = throttled(30)
    assert text_of(gateway.ask("hi")) == "OK"


def test_a_conversation_stays_where_its_cache_is_while_new_ones_go_back(lab, foundry):
    gateway, other = two_regions(lab)
    prompt = foundry.script(throttled(0), Turn(Text("back")))
    for conversation in ("one", "one", "two"):
        gateway.post(prompt, headers={"x-claude-code-session-id": conversation})
    assert (len(other.accepted(prompt)), len(foundry.accepted(prompt))) == (2, 1)


def test_no_failover_after_output_or_on_the_requests_own_fault(lab, foundry):
    gateway, other = two_regions(lab)
    assert gateway.post(foundry.script(Refusal(400, {"error": {"message": "No."}}))).complaint == "No."
    assert gateway.post(foundry.script(Turn(Text("a" * 200), cut=True)), stream=True).events[-1]["type"] == "error"
    assert other.seen == []


def test_when_all_are_throttled_the_shortest_wait_is_given(lab, foundry):
    gateway, other = two_regions(lab)
    foundry.denial, other.denial = throttled(9), throttled(40)
    assert gateway.post("hi").headers["retry-after"] == "9"


def test_connections_are_reused_and_stale_ones_replaced(lab, foundry):
    gateway = lab.serve("cedar")
    for _ in range(3):
        gateway.ask("hi")
    assert foundry.connections == 1
    foundry.drop_idle = True
    assert [text_of(gateway.ask("hi")) for _ in range(3)] == ["OK"] * 3


@posix_only
def test_traces_hold_four_legs_and_nothing_written_is_public_or_has_a_token(lab, foundry):
    lab.serve("cedar", Foundry__Api="responses", AFClaude__TraceDir=str(lab.data / "trace")).ask("quince", tools=[tool()])
    wait_for(lambda: len(list(lab.data.glob("trace/2*"))) == 4)
    token = foundry.seen[-1].headers["authorization"].split(".")[1].encode()
    assert [path.name.split("-")[5].split(".")[0] for path in sorted(lab.data.glob("trace/2*"))] == ["in", "up", "back", "out"]
    for path in (lab.data, *lab.data.rglob("[!.]*")):
        data = path.read_bytes() if path.is_file() else b""
        assert path.stat().st_mode & 0o077 == 0 and token not in data and (b"quince" not in data or "trace" in path.parts)


def test_a_home_that_cannot_be_written_stops_nothing(lab):
    lab.data.write_text("a file where the folder should be")
    assert text_of(lab.serve("flint").ask("hi")) == "OK"
