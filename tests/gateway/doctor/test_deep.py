"""`doctor --deep` asks Claude each open question, and the simulator answers it both ways."""

import pytest
from deep_doctor import ALL_BETAS, DeepDoctor, refuse_when
from desk import messages, request, unexplained
from foundry import Call, Text, Turn, replies
from foundry.claude_rules import VERDICTS_BETA, claude_error
from foundry.server import front_door
from simulation import clock

from afclaude_gateway.doctor import claude_facts
from afclaude_gateway.recovery.capabilities import CapabilityCache
from afclaude_gateway.state.job import ResponseSink
from afclaude_translation.errors import GatewayError

LIMITS = {"x-ratelimit-limit-tokens": "80000", "x-ratelimit-remaining-tokens": "79000"}
THROTTLED = front_door(429, "RateLimitReached", "Rate limit exceeded.")
EU = {"Sku": "DataZoneStandard", "Region": "swedencentral", "Model": "claude-sonnet-5-6"}


@pytest.fixture
def doctor(tmp_path, monkeypatch):
    monkeypatch.setenv("AFClaude__Home", str(tmp_path))
    return lambda *arguments, **switches: DeepDoctor(tmp_path, *arguments, **switches)


def stored(doctor):
    """Returns what another gateway would know of the first deployment."""

    async def read():
        return CapabilityCache(doctor.home).get(doctor.settings.targets[0].key)

    return clock.run(read())  # since facts expire


def refused_betas(doctor):
    lessons = stored(doctor).adjustments.get("messages", [])
    return {each.subject for each in lessons if each.action == "beta"}


def is_refresh(seen):
    return seen.body.get("stream") is False


@pytest.mark.parametrize(
    "subject, switches, settings, words",
    [
        ("refresh", {}, {}, "config set KeepCache claude"),
        ("refresh", {}, {"KeepCache": "claude"}, "zero reads the cache, so KeepCache works"),
        ("refresh", {"zero_output": "refused"}, {}, "a refresh of one token reads the cache"),
        ("refresh", {"zero_output": "writes"}, {}, "does not read the cache"),
        ("betas", ALL_BETAS, {}, "takes all 13 flags"),
        ("betas", {}, {}, f"{VERDICTS_BETA}, afk-mode"),
        ("betas", {}, {"AnthropicBeta": "passthrough"}, "Requests with one of those fail"),
        ("betas", {}, {"AnthropicBeta": "strip"}, "Not asked"),
        ("verdicts", {"gives_verdicts": True}, {}, "you need no judge"),
        ("verdicts", ALL_BETAS | {"gives_verdicts": True}, {}, "you need no judge"),
        ("verdicts", {"gives_verdicts": True}, {"AnthropicBody": "strict"}, "Not asked"),
        ("verdicts", ALL_BETAS, {}, "config set Roles.Judge"),
        ("verdicts", {}, {}, "config set Roles.Judge"),
        ("verdicts", {}, {"Roles": {"Judge": "main"}}, "your judge gives them"),
        ("count_tokens", {}, {}, "It counts tokens"),
        ("count_tokens", {"counts_tokens": False}, {}, "does not count"),
        ("threads", {"threads": {}}, {}, "It keeps threads"),
        ("threads", ALL_BETAS, {}, "keeps no threads"),
        ("threads", {}, {}, "keeps no threads"),
        ("rate limits", {"reply_headers": LIMITS}, {}, "remaining-tokens. afclaude reads your"),
        ("rate limits", {"reply_headers": {"x-ratelimit-limit-tokens": "-1"}}, {}, "from a 429"),
        ("rate limits", {}, {}, "no rate-limit headers. afclaude learns"),
        ("rate limits", {}, {"TokensPerMinute": 900_000}, "goes by your TokensPerMinute"),
    ],
)
def test_each_finding_says_what_it_means(doctor, subject, switches, settings, words):
    result = doctor(settings, **switches).run()[f"{subject} on amber"]
    assert result.ok and words in result.detail


def test_only_claude_is_asked(doctor):
    results = doctor({"Models": {"main": "cedar", "vectors": "grove"}}).run()
    assert list(results)[2:] == ["tools on cedar", "image on cedar", "reasoning on cedar"]


@pytest.mark.parametrize("is_shared, words", [(True, "It shares"), (False, "does not share")])
def test_balanced_deployments_share_a_cache_or_not(doctor, is_shared, words):
    pair = doctor({"Routing": "balanced", "Models": {"main": ["amber", "twin"]}})
    if is_shared:
        pair.foundry.deployments["twin"].cache = pair.foundry.deployments["amber"].cache
    for _ in range(2):  # what the first run cached must not mislead the second
        results = pair.run()
        assert words in results["shared cache on twin"].detail
        assert "zero reads the cache" in results["refresh on twin"].detail
    assert "shared cache on amber" not in results


def test_a_mere_fallback_is_not_asked_about_a_shared_cache(doctor):
    assert "shared cache on twin" not in doctor({"Models": {"main": ["amber", "twin"]}}).run()


def test_refreshes_stop_where_they_do_not_work_and_return_once_they_do(doctor):
    writing = doctor(zero_output="writes")
    writing.run()
    assert stored(writing).refresh_fault == "writes"

    refusing = doctor()
    refuse_when(refusing.foundry, is_refresh, unexplained())
    assert "refuses a refresh" in refusing.run()["refresh on amber"].detail
    assert stored(refusing).refresh_fault == "refused"

    working = doctor()
    working.run()
    assert stored(working).refresh_fault == ""


def test_one_eviction_stops_no_refreshes(doctor):
    evicting = doctor()
    cache = evicting.foundry.deployments["amber"].cache

    def evict_once(seen):
        if is_refresh(seen) and sum(map(is_refresh, evicting.foundry.seen)) == 1:
            cache.clear()

    refuse_when(evicting.foundry, evict_once, unexplained())
    assert "zero reads the cache" in evicting.run()["refresh on amber"].detail


def test_a_deployment_that_caches_nothing_teaches_nothing(doctor):
    plain = doctor()
    plain.foundry.scripts["test of the cache"] = [Turn(Text("OK"))]
    assert "cached nothing" in plain.run()["refresh on amber"].detail
    assert stored(plain).refresh_fault == ""


@pytest.mark.parametrize(
    "subject, condition",
    [
        ("refresh", is_refresh),
        ("betas", lambda seen: seen.headers.get("anthropic-beta") == VERDICTS_BETA),
        ("verdicts", lambda seen: "safeguards" in seen.body),
        ("count_tokens", lambda seen: seen.route == "count_tokens"),
        ("threads", lambda seen: "thread" in seen.body),
    ],
)
def test_a_429_is_no_finding(doctor, subject, condition):
    busy = doctor()
    refuse_when(busy.foundry, condition, THROTTLED)
    assert not busy.run()[f"{subject} on amber"].ok
    assert stored(busy).refresh_fault == ""
    assert bool(refused_betas(busy)) == (subject != "betas")


@pytest.mark.parametrize(
    "refusal",
    [unexplained(), claude_error("Use one of claude-code-20250219, effort-2025-11-24.")],
    ids=["no reason", "misleading"],
)
def test_refused_betas_are_found_in_any_wording(doctor, refusal):
    picky = doctor(**ALL_BETAS)
    refuse_when(
        picky.foundry, lambda seen: "afk" in seen.headers.get("anthropic-beta", ""), refusal
    )
    picky.run()
    assert refused_betas(picky) == {"afk-mode-2026-01-31"}


def test_a_refused_beta_costs_no_turn_an_attempt_and_returns_once_it_is_taken(doctor):
    picky = doctor()
    picky.run()
    picky.foundry.seen.clear()
    turn = request("messages", messages("hi"), {"anthropic-beta": ",".join(claude_facts.BETAS)})
    picky.call(lambda dispatcher: dispatcher.serve(turn, ResponseSink()))
    assert [seen.status for seen in picky.foundry.seen] == [200]

    doctor(**ALL_BETAS).run()
    assert refused_betas(picky) == set()


def test_a_deployment_that_comes_to_refuse_everything_teaches_no_beta(doctor):
    broken = doctor()
    refuse_when(broken.foundry, lambda seen: "anthropic-beta" in seen.headers, unexplained())
    refuse_when(broken.foundry, lambda seen: len(broken.foundry.seen) > 10, unexplained())
    assert not broken.run()["betas on amber"].ok
    assert refused_betas(broken) == set()


def test_a_verdict_that_is_unavailable_does_not_dismiss_the_judge(doctor, monkeypatch):
    status = {"type": "available", "tool_uses": {"toolu_1": {"type": "unavailable"}}}
    results = {"safeguard_results": [{"type": "dangerous_tool_use", "status": status}]}
    monkeypatch.setattr(replies, "_verdicts_on", lambda content: results)
    assert "gave none this time" in doctor(gives_verdicts=True).run()["verdicts on amber"].detail


def test_a_thread_that_is_taken_and_forgotten_is_told(doctor):
    forgetful = doctor(threads={})
    forgetful.foundry.scripts["Say OK."] = [Turn(Text("OK"))]
    assert "seems to forget" in forgetful.run()["threads on amber"].detail


def test_expected_refusals_do_not_crowd_out_the_users_own(doctor):
    picky = doctor({"Api": "anthropic"})
    picky.run()
    assert 400 in [seen.status for seen in picky.foundry.seen]
    assert not (picky.home / "refusals.jsonl").exists()


def test_the_cost_is_stated_first_and_is_recorded(doctor, capsys):
    asked = doctor({"Api": "anthropic"})
    told = []
    refuse_when(asked.foundry, lambda seen: told.append(capsys.readouterr().err), unexplained())
    asked.run()
    assert told[0] == "" and "About $0.0" in " ".join(told[1].split())
    assert asked.totals.written > 4096 and asked.totals.cached == asked.totals.written


def test_the_checks_end_once_the_budget_is_spent(doctor):
    poor = doctor({"AFClaude": {"Budget": {"DailyUsd": 0.01}}})
    *passed, last = poor.run().values()
    assert all(result.ok for result in passed) and "budget of $0.01 is spent" in last.detail
    assert "test of the cache" in poor.foundry.seen[-1].flat


def test_nothing_is_asked_outside_the_boundary(doctor):
    chain = [{"Deployment": "amber", **EU}, {"Deployment": "twin", **EU, "Sku": "GlobalStandard"}]
    bounded = doctor({"Boundary": "eu", "Routing": "balanced", "Models": {"main": chain}})
    assert "refresh on amber" in bounded.run()
    (outside,) = bounded.settings.outside["main"]
    with pytest.raises(GatewayError, match="outside the Boundary"):
        bounded.call(lambda dispatcher: claude_facts.check_refresh(dispatcher, outside))
    assert {seen.deployment for seen in bounded.foundry.seen} == {"amber"}


def test_a_call_is_needed_for_a_verdict(doctor):
    silent = doctor(gives_verdicts=True)
    silent.foundry.scripts["Bash tool"] = [Turn(Text("No.")), Turn(Call("Bash", {}))]
    assert "gave none this time" in silent.run()["verdicts on amber"].detail
    assert "need no judge" in silent.run()["verdicts on amber"].detail
