"""A request is freed when it ends. The collector seldom runs, so a cycle would keep many."""

import gc

import pytest
from desk import DIALECTS, Desk, messages, request

from afclaude_translation.model import ClientRequest


def requests_in_memory():
    return sum(type(each) is ClientRequest for each in gc.get_objects())


@pytest.mark.parametrize("route", DIALECTS)
def test_an_answered_request_leaves_no_cycle(route):
    desk = Desk(route)
    desk.ask("First.")
    gc.collect()
    gc.disable()
    try:
        before = requests_in_memory()
        desk.exchange(request("messages", messages("Second.", stream=True)))
        assert requests_in_memory() == before
    finally:
        gc.enable()
