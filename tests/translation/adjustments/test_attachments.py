"""Earlier attachments that a deployment refuses in unknown words, or under another status."""

import itertools
import re

import pytest
from desk import DIALECTS, Desk, unexplained
from foundry.rules import claude_error
from misbehaving import CLAUDE_CODE
from wire import IMAGE, PDF, assistant, user

from afclaude_translation import limits
from afclaude_translation.errors import GatewayError

each_status = pytest.mark.parametrize("status", [400, 415, 500])


def showing(count, first="Look."):
    """Returns a history with one numbered image in each turn, and a last turn with none."""
    history = []
    for number in range(count):
        image = {"type": "image", "source": IMAGE["source"] | {"data": f"IMG{number:05}"}}
        history += [user(first, image), assistant("Seen.")]
    return [*history, "Go on."]


def numbers_in(seen):
    return [int(number) for number in re.findall(r"IMG(\d{5})", seen.flat)]


def ask_once_more(desk, history):
    """Returns the images of a request that must not be refused again."""
    refusals = desk.refusals
    seen = desk.ask(*history)
    assert desk.refusals == refusals
    return numbers_in(seen)


@pytest.mark.parametrize("status", [415, 500])
@pytest.mark.parametrize("attachment", [IMAGE, PDF], ids=["image", "document"])
@pytest.mark.parametrize("route", DIALECTS)
def test_a_kind_that_is_refused_under_another_status_gives_way(route, attachment, status):
    desk = Desk(route)
    desk.refuse_when(lambda seen: seen.images or seen.files, unexplained(status))
    history = [user("Look.", attachment), assistant("Seen."), "Go on."]
    assert "left out here" in desk.ask(*history).flat
    ask_once_more(desk, history)
    with pytest.raises(GatewayError) as raised:
        desk.ask(user("And this?", attachment))
    assert raised.value.status == status


@each_status
@pytest.mark.parametrize(("count", "limit"), [(2, 1), (9, 4), (21, 20), (30, 3)])
def test_of_too_many_images_only_the_oldest_give_way(count, limit, status):
    desk = Desk("chat")
    desk.refuse_when(lambda seen: len(seen.images) > limit, unexplained(status))
    assert numbers_in(desk.ask(*showing(count))) == list(range(count - limit, count))
    assert ask_once_more(desk, showing(count + 1)) == list(range(count + 1 - limit, count + 1))
    desk.rules.clear()
    assert len(desk.ask(*showing(count, "Another conversation.")).images) == count


@each_status
@pytest.mark.parametrize("limit", [1, 50, 150])
def test_no_number_of_images_uses_up_the_attempts(limit, status):
    desk = Desk("responses", Foundry__Api="auto")
    desk.refuse_when(lambda seen: len(seen.images) > limit, unexplained(status))
    assert max(limit // 2, 1) <= len(desk.ask(*showing(200)).images) <= limit
    assert len(desk.history) <= limits.ATTEMPTS


@each_status
@pytest.mark.parametrize("damaged", [{0}, {7}, {15}, {3, 11}], ids=str)
def test_damaged_images_are_found_among_many(damaged, status):
    desk = Desk("responses")
    desk.refuse_when(lambda seen: damaged.intersection(numbers_in(seen)), unexplained(status))
    for _ in damaged:
        desk.ask(*showing(16))
    assert set(ask_once_more(desk, showing(16))) == set(range(16)) - damaged


@pytest.mark.parametrize("failures", ["all", "x", "x-x", "x-xx", "x-xx--x"])
def test_an_outage_costs_no_image(failures):
    """Each x is a request that fails."""
    desk = Desk("responses")
    pattern = itertools.repeat("x") if failures == "all" else iter(failures)
    desk.refuse_when(lambda seen: next(pattern, "") == "x", unexplained(500))
    with pytest.raises(GatewayError) as raised:
        desk.ask(*showing(4))
    assert raised.value.transient
    assert failures != "all" or len(desk.history) == 2
    desk.rules.clear()
    assert len(desk.ask(*showing(4)).images) == 4


def test_a_500_with_no_earlier_attachment_is_sent_once():
    desk = Desk("chat")
    desk.refuse_when(lambda seen: True, unexplained(500))
    with pytest.raises(GatewayError):
        desk.ask(user("Look.", IMAGE))
    assert len(desk.history) == 1


@pytest.mark.parametrize(
    ("words", "kept"),
    [("image dimensions exceed max allowed size for many-image requests", 20), ("bad", 14)],
)
def test_images_that_claude_refuses_one_after_another_give_way_together(words, kept):
    def rule(seen):
        if len(seen.images) <= 20:
            return None
        at = next(at for at, message in enumerate(seen.history) if "IMG" in str(message))
        return claude_error(f"messages.{at}.content.1.image: image exceeds a limit: {words}")

    desk = Desk("messages")
    desk.rules.append(rule)
    assert numbers_in(desk.ask(*showing(60))) == list(range(60 - kept, 60))


def test_only_claude_code_is_left_to_compact_a_request_that_is_too_large():
    desk = Desk("messages")
    desk.refuse_when(lambda seen: len(seen.images) > 2, unexplained(413))
    assert numbers_in(desk.ask(*showing(4))) == [2, 3]
    with pytest.raises(GatewayError):
        desk.ask(*showing(4), headers=CLAUDE_CODE)
