"""Single decisions of the scheduler, at stated times."""

import pickle

import pytest
from desk import messages, request
from quota_simulation import outage, throttled
from wire import assistant

from afclaude_gateway.scheduling.demand import Demand, measure
from afclaude_gateway.scheduling.outcome import Outcome
from afclaude_gateway.scheduling.scheduler import Action, Scheduler
from afclaude_gateway.scheduling.targets import Candidate
from afclaude_translation.errors import GatewayError
from afclaude_translation.usage import Report, Usage

EAST = Candidate("east")
WEST = Candidate("west")
BUSY = "The service is busy."


def demand(name="one", tokens=50_000, is_first_turn=False):
    return Demand(name, name, is_first_turn, True, tokens, 0)


def served_by(scheduler, candidates, wanted, now):
    """Lets a request succeed at once, and returns where it went."""
    ticket = scheduler.open(candidates, wanted, now)
    decision = scheduler.decide(ticket, now)
    assert decision.action is Action.SEND
    scheduler.finish(ticket, Outcome(200, bill=Report(Usage(input=wanted.prompt_tokens))), now)
    scheduler.close(ticket)
    return decision.key


def after_429(candidates, wanted, wait):
    """Returns the decision when a conversation's own target names a wait."""
    scheduler = Scheduler()
    served_by(scheduler, candidates, wanted, 0)
    ticket = scheduler.open(candidates, wanted, 1)
    scheduler.decide(ticket, 1)
    scheduler.finish(ticket, Outcome(429, throttled(wait, BUSY)), 1)
    return scheduler.decide(ticket, 1)


@pytest.mark.parametrize(
    ("tokens", "wait", "action", "key"),
    [
        (50_000, 2, Action.WAIT, "east"),
        (5_000, 30, Action.SEND, "west"),
        (150_000, 30, Action.TURN_AWAY, "east"),
        (150_000, 90, Action.SEND, "west"),
    ],
)
def test_it_waits_or_moves_whichever_costs_less(tokens, wait, action, key):
    decision = after_429([EAST, WEST], demand(tokens=tokens), wait)
    assert (decision.action, decision.key) == (action, key)
    assert decision.seconds == (0 if action is Action.SEND else wait)


def test_moving_within_one_shared_quota_is_not_worth_the_cache():
    pool = [each._replace(is_claude=True, pool="subscription") for each in (EAST, WEST)]
    assert after_429(pool, demand(tokens=5000), 30).action is Action.TURN_AWAY


def test_ordered_routing_starts_every_conversation_on_the_first_target():
    scheduler = Scheduler()
    places = {served_by(scheduler, [EAST, WEST], demand(name), 0) for name in range(5)}
    assert places == {"east"}


def test_balanced_routing_goes_by_quota_and_spares_the_fallback():
    large = Candidate("large", 3_000_000, is_balanced=True)
    small = Candidate("small", 1_000_000, is_balanced=True)
    scheduler = Scheduler()
    chain = [small, large, Candidate("another model", 9_000_000)]
    places = [served_by(scheduler, chain, demand(name, 100), 0) for name in range(40)]
    assert places.count("large") == 30
    assert places.count("small") == 10


def test_waiting_requests_go_in_order_and_one_that_leaves_frees_its_place():
    scheduler = Scheduler()
    only = [Candidate("only", 60_000)]
    served_by(scheduler, only, demand("all of it", 60_000), 0)
    tickets = [scheduler.open(only, demand(name, 3000), 0) for name in range(3)]
    assert [scheduler.decide(ticket, 0).seconds for ticket in tickets] == [3, 6, 9]
    scheduler.close(tickets[0])
    assert scheduler.decide(tickets[2], 3).action is Action.WAIT
    assert scheduler.decide(tickets[1], 3).action is Action.SEND


def test_a_wait_past_the_limit_goes_to_the_client_at_once_with_its_true_length():
    scheduler = Scheduler()
    only = [Candidate("only", 60_000)]
    served_by(scheduler, only, demand("all of it", 60_000), 0)
    decision = scheduler.decide(scheduler.open(only, demand(tokens=25_000), 0), 0)
    assert decision.action is Action.TURN_AWAY
    assert decision.seconds == 25


def test_a_prompt_goes_to_a_quota_that_it_fits_and_leaves_the_first_free():
    scheduler = Scheduler()
    chain = [Candidate("small", 10_000), Candidate("large", 500_000)]
    assert served_by(scheduler, chain, demand("long", 50_000), 0) == "large"
    assert served_by(scheduler, chain, demand("short", 9000), 0) == "small"


def test_a_failed_target_is_tried_again_after_its_cooldown():
    scheduler = Scheduler()
    ticket = scheduler.open([EAST, WEST], demand(), 0)
    scheduler.decide(ticket, 0)
    scheduler.finish(ticket, outage(None), 0)
    assert scheduler.decide(ticket, 0).key == "west"
    assert served_by(scheduler, [EAST, WEST], demand("two"), 19) == "west"
    assert served_by(scheduler, [EAST, WEST], demand("three"), 21) == "east"


def test_what_is_remembered_of_conversations_stops_growing():
    scheduler = Scheduler()
    sizes = []
    for first_name in (10_000, 20_000):
        for name in range(first_name, first_name + 5000):
            served_by(scheduler, [EAST], demand(name), 0)
        sizes.append(len(pickle.dumps([scheduler._homes, scheduler._targets])))
    assert sizes[1] < 1.05 * sizes[0]


def conversation_of(*turns, **headers):
    named = {f"x-claude-code-{name}-id": value for name, value in headers.items()}
    return measure(request("messages", messages(*turns), named), "model").conversation


def test_a_subagent_is_a_conversation_of_its_own():
    main = conversation_of("hi", session="s")
    assert conversation_of("compacted", session="s") == main
    assert conversation_of("hi", session="s", agent="a") != main


def test_a_client_that_names_no_session_is_known_by_the_start_of_its_history():
    first = conversation_of("hi")
    assert conversation_of("hi", assistant("Hello."), "more") == first
    assert conversation_of("another question") != first


def order_of_sending(arrivals):
    """Returns whose turn comes when, if each takes a tenth of a quota that is used up."""
    scheduler = Scheduler()
    limited = [Candidate("east", tokens_per_minute=100_000)]
    served_by(scheduler, limited, demand("all", 100_000), 0)
    due = dict(arrivals)
    order = []
    for now in range(3000):
        for name in [name for name in due if due[name] <= now]:
            is_main = name.startswith("main")
            wanted = demand(name, 10_000)._replace(is_main_thread=is_main, is_subagent=not is_main)
            ticket = scheduler.open(limited, wanted, now)
            ticket.deadline = now  # so each wait is the client's
            decision = scheduler.decide(ticket, now)
            scheduler.close(ticket)
            due[name] = now + min(decision.seconds, 60)
            if decision.action is Action.SEND:
                order.append(name)
                del due[name]
    return order


SUBAGENTS = {f"sub{number}": 0 for number in range(20)}


@pytest.mark.parametrize("typed_at", [1, 30, 70])
def test_a_main_thread_goes_before_the_subagents_that_wait(typed_at):
    served_before_it_came = typed_at // 6
    place = order_of_sending(SUBAGENTS | {"main": typed_at}).index("main")
    assert place <= served_before_it_came + 3  # one that is overdue still goes first


def test_main_threads_that_would_use_all_the_quota_do_not_starve_the_subagents():
    mains = {f"main{number}": 1 + 6 * number for number in range(200)}
    order = order_of_sending(SUBAGENTS | mains)
    assert max(map(order.index, SUBAGENTS)) < order.index("main199")


@pytest.mark.parametrize(
    "headers, kinds",
    [
        ({"x-claude-code-session-id": "s"}, (True, False)),
        ({"x-claude-code-session-id": "s", "x-claude-code-agent-id": "a"}, (False, True)),
        (
            {"session-id": "s", "x-codex-turn-metadata": '{"thread_source":"subagent"}'},
            (False, True),
        ),
        ({}, (False, False)),
    ],
)
def test_who_is_a_main_thread_and_who_a_subagent(headers, kinds):
    measured = measure(request("messages", messages("hi"), headers), "model")
    assert (measured.is_main_thread, measured.is_subagent) == kinds


def test_nothing_waits_for_a_429_that_named_no_wait():
    scheduler = Scheduler()
    ticket = scheduler.open([EAST], demand(), 0)
    scheduler.decide(ticket, 0)
    scheduler.finish(ticket, Outcome(429, GatewayError(BUSY, status=429)), 0)
    assert scheduler.decide(ticket, 0).action is Action.TURN_AWAY
    assert served_by(scheduler, [EAST, WEST], demand("two"), 12) == "west"
    assert served_by(scheduler, [EAST], demand(), 12) == "east"
    assert served_by(scheduler, [EAST, WEST], demand("three"), 13) == "east"
