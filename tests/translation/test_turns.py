"""The store of histories: what it shares, and what goes first."""

import random

import pytest

from afclaude_translation import limits
from afclaude_translation.turns import Turn, TurnStore

LARGE = b"x" * 10_000


@pytest.fixture
def store(monkeypatch):
    monkeypatch.setattr(limits, "CONVERSATION_BYTES", 50_000)
    monkeypatch.setattr(limits, "ALL_CONVERSATIONS_BYTES", 200_000)
    return TurnStore()


def start(store, name, *items, conversation=""):
    store.keep(name, Turn(conversation or name, "model", is_held=False), items)


def follow(store, parent, name, *items):
    store.keep(name, store.find(parent), items)


@pytest.mark.parametrize("is_sent_in_full", [False, True])
def test_each_item_is_stored_once(store, is_sent_in_full):
    history = [LARGE]
    start(store, "0", LARGE)
    for number in range(1, 20):
        history.append(b"%d" % number)
        if is_sent_in_full:
            start(store, str(number), *history, conversation="0")
        else:
            follow(store, str(number - 1), str(number), history[-1])
    assert store.find("19").items == history
    assert store.find("0").items == [LARGE]
    assert store.size < 25_000


def test_a_conversation_with_many_branches_pushes_out_only_its_own(store):
    start(store, "waiting", b"door")
    start(store, "busy", b"plan")
    for number in range(100):
        follow(store, "busy", str(number), LARGE + b"%d" % number)
    assert store.find("waiting").items == [b"door"]
    assert store.find("99").items == [b"plan", LARGE + b"99"]
    assert store.find("0") is None


def test_a_history_past_the_limit_is_not_kept_and_costs_nothing(store):
    start(store, "first", b"a")
    follow(store, "first", "second", LARGE * 6)
    assert store.find("second") is None
    assert store.find("first").items == [b"a"]


def test_the_conversation_that_goes_is_the_longest_unused(store):
    start(store, "in use", b"a")
    start(store, "idle", b"b")
    for number in range(30):
        start(store, str(number), LARGE)
        assert store.find("in use")
    assert store.find("idle") is None


def test_an_id_that_comes_again_leads_to_nobodys_history(store):
    for owner in ("one", "two", "three"):
        start(store, "same", owner.encode(), conversation=owner)
        assert (store.find("same") is None) == (owner != "one")


def test_what_is_found_is_whole_and_the_store_stays_bounded(store):
    chance = random.Random(1)
    histories = {}
    for number in range(2000):
        items = [bytes([chance.randrange(3)]) * chance.choice([1, 5000]) for _ in range(2)]
        parent = str(number - chance.randrange(1, 20))
        if chance.random() < 0.8 and store.find(parent):
            assert store.find(parent).items == histories[parent]
            follow(store, parent, str(number), *items)
            items = histories[parent] + items
        else:
            start(store, str(number), *items, conversation=f"c{chance.randrange(9)}")
        histories[str(number)] = items
        assert 0 < store.size <= limits.ALL_CONVERSATIONS_BYTES
