"""AFClaude__Budget__DailyUsd."""

import asyncio
import json
import time

import pytest
from desk import Desk, messages, request
from foundry import Text, Turn

from afclaude_gateway.money import budget
from afclaude_translation.errors import GatewayError

CENT_FOR_A_TOKEN = '{"Input": 10000, "Output": 0}'


@pytest.fixture
def gateway_with(tmp_path, monkeypatch):
    """A function that makes one more of a user's gateways, with a budget in dollars."""
    monkeypatch.setattr(budget, "_REFRESH_SECONDS", 0)

    def make(dollars, price=CENT_FOR_A_TOKEN):
        variables = {"AFClaude__Home": str(tmp_path)}
        if dollars is not None:
            variables["AFClaude__Budget__DailyUsd"] = str(dollars)
        if price:
            variables["Foundry__Price"] = price
        return Desk("messages", **variables)

    return make


def spend(desk, cents):
    desk.exchange(request("messages", messages("hi")), Turn(Text("OK"), usage=(cents, 0, 1)))


def test_the_request_that_crosses_the_limit_finishes_and_the_next_is_not_sent(gateway_with):
    desk = gateway_with(1)
    spend(desk, 99)
    spend(desk, 51)
    with pytest.raises(GatewayError, match=r"\$1.50 .* AFClaude__Budget__DailyUsd") as refused:
        spend(desk, 1)
    assert refused.value.status == 403
    assert refused.value.headers["x-should-retry"] == "false"
    assert len(desk.history) == 2


def test_codex_gets_the_one_status_that_it_does_not_retry(gateway_with):
    asked = request("responses", {"input": "hi"}, {"originator": "codex-tui"})
    with pytest.raises(GatewayError, match="is spent") as refused:
        gateway_with(0).exchange(asked)
    assert refused.value.status == 400


def test_every_gateway_counts_once_even_one_with_no_budget(gateway_with):
    limited = gateway_with(1, price="")
    unlimited = gateway_with(None)
    spend(unlimited, 60)
    spend(limited, 1)
    spend(limited, 1)
    spend(unlimited, 60)
    with pytest.raises(GatewayError, match=r"\$1.20"):
        spend(limited, 1)


def test_a_restart_forgets_nothing_and_a_higher_budget_goes_on(gateway_with):
    spend(gateway_with(1), 100)
    with pytest.raises(GatewayError, match="is spent"):
        spend(gateway_with(1), 1)
    assert gateway_with(5).ask("hi").status == 200


def test_the_next_day_starts_afresh(gateway_with, monkeypatch):
    desk = gateway_with(1)
    spend(desk, 100)
    tomorrow = time.time() + 26 * 3600
    monkeypatch.setattr(time, "time", lambda: tomorrow)
    assert desk.ask("hi").status == 200


def test_it_warns_once_at_80_percent(gateway_with, caplog):
    desk = gateway_with(1)
    spend(desk, 79)
    assert "80%" not in caplog.text
    spend(desk, 2)
    spend(desk, 2)
    assert caplog.text.count("80% of the budget of $1.00") == 1


def test_it_says_when_a_model_cannot_be_counted(gateway_with, caplog):
    desk = gateway_with(1, price="")
    desk.deployment.model = "house-model"
    spend(desk, 10**6)
    spend(desk, 10**6)
    assert caplog.text.count("The budget cannot count amber") == 1


def test_a_budget_of_zero_allows_only_the_counting_of_tokens():
    desk = Desk("chat", AFClaude__Budget__DailyUsd="0")
    with pytest.raises(GatewayError, match="is spent"):
        spend(desk, 1)
    assert b"input_tokens" in desk.exchange(request("count_tokens", messages("hi")))


def test_a_clock_that_was_once_ahead_does_not_stop_the_daily_reset(gateway_with, monkeypatch):
    desk = gateway_with(1)
    today = time.time()
    for days, cents in [(300, 1), (0, 100), (2, 1)]:
        monkeypatch.setattr(time, "time", lambda days=days: today + days * 86400)
        spend(desk, cents)
    assert len(desk.history) == 3


def test_a_model_that_the_table_lacks_counts_at_a_relatives_price(gateway_with):
    desk = gateway_with(1, price="")
    desk.deployment.model = "claude-sonnet-9"
    spend(desk, 10**6)
    assert "counts it at that of claude-sonnet-5-6" in desk.dispatcher.notices.warnings[0]
    with pytest.raises(GatewayError, match="is spent"):
        spend(desk, 1)


def test_a_price_that_is_edited_under_a_running_gateway_takes_effect(gateway_with):
    desk = gateway_with(1, price='{"Input": 1}')
    spend(desk, 1)
    desk.dispatcher.replace_settings(gateway_with(1).dispatcher.settings)
    spend(desk, 100)
    with pytest.raises(GatewayError, match="is spent"):
        spend(desk, 1)


def test_a_new_price_also_counts_for_what_had_none(gateway_with):
    desk = gateway_with(1, price="")
    desk.deployment.model = "house-model"
    spend(desk, 100)
    desk.dispatcher.replace_settings(gateway_with(1).dispatcher.settings)
    with pytest.raises(GatewayError, match="is spent"):
        spend(desk, 1)


def test_no_probe_is_sent_once_the_budget_is_spent():
    desk = Desk("chat", AFClaude__Budget__DailyUsd="0", Foundry__Api="auto")

    async def probe():
        await asyncio.gather(*desk.dispatcher.identify_models(desk.dispatcher.settings.targets))

    with pytest.raises(GatewayError, match="is spent"):
        asyncio.run(probe())
    assert desk.history == []


def test_the_budget_holds_after_the_clock_is_put_back(gateway_with, monkeypatch):
    desk = gateway_with(1)
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda now=time.time: now() + 300 * 86400)
        spend(desk, 1)
    spend(desk, 100)
    with pytest.raises(GatewayError, match="is spent"):
        spend(desk, 1)


def write_a_lot(desk):
    desk.exchange(request("messages", messages("hi")), Turn(Text("OK"), usage=(1, 0, 150_000)))


def test_a_price_for_input_alone_follows_the_model_that_answers(gateway_with):
    desk = gateway_with(1, price='{"Input": 1.6}')
    write_a_lot(desk)
    assert not desk.dispatcher.notices.warnings
    with pytest.raises(GatewayError, match=r"\$1.20"):
        spend(desk, 1)


def test_with_no_list_price_it_asks_for_the_missing_rate_and_guesses_until_then(gateway_with):
    desk = gateway_with(1, price='{"Input": 1.6}')
    desk.deployment.model = "house-model"
    write_a_lot(desk)
    assert "Price.Output AMOUNT" in desk.dispatcher.notices.warnings[0]
    with pytest.raises(GatewayError, match=r"\$1.20"):
        spend(desk, 1)
    answered = gateway_with(1, price='{"Input": 1.6, "Output": 2}')
    desk.dispatcher.replace_settings(answered.dispatcher.settings)
    assert desk.ask("hi").status == 200


def test_a_price_counts_though_its_deployment_is_listed_again_without_one(tmp_path):
    models = {"main": {"Deployment": "amber", "Price": {"Input": 1.6}}, "spare": "amber"}
    (tmp_path / "config.json").write_text(json.dumps({"Models": models}))
    desk = Desk("messages", AFClaude__Home=str(tmp_path), Foundry__Deployment="")
    desk.deployment.model = "house-model"
    write_a_lot(desk)
    assert desk.dispatcher.accounting.cost.usd == pytest.approx(1.2, abs=0.01)
