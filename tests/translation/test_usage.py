"""Token counts, however a deployment reports them."""

import json

import pytest
from desk import frames, messages, planned, through

from afclaude_translation import usage


@pytest.mark.parametrize(
    ("completion", "cached", "expected"),
    [(10, 0, (100, 310)), (310, 0, (100, 310)), (310, 160, (260, 310))],
    ids=["reasoning apart", "reasoning included", "cache apart"],
)
def test_tokens_are_counted_once_however_they_are_reported(completion, cached, expected):
    reported = {
        "prompt_tokens": 100,
        "completion_tokens": completion,
        "total_tokens": 410,
        "completion_tokens_details": {"reasoning_tokens": 300},
        "prompt_tokens_details": {"cached_tokens": cached},
    }
    counted = usage.from_openai(reported)
    expected_input, expected_output = expected
    assert counted.input == expected_input
    assert counted.output == expected_output


def test_claudes_thinking_tokens_are_counted():
    reported = {"output_tokens": 50, "output_tokens_details": {"thinking_tokens": 30}}
    assert usage.from_messages(reported).reasoning == 30


COMPACTION = {
    "type": "compaction",
    "input_tokens": 1000,
    "cache_read_input_tokens": 170_000,
    "cache_creation_input_tokens": 9000,
    "cache_creation": {"ephemeral_1h_input_tokens": 4000},
    "output_tokens": 3000,
}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("answered", [20_000, 0], ids=["before an answer", "alone"])
def test_a_compaction_on_the_server_is_billed_beside_the_answer(stream, answered):
    counts = {"input_tokens": answered, "output_tokens": answered // 20}
    reported = counts | {"iterations": [COMPACTION, counts | {"type": "message"}]}
    plan = planned(messages("Go on.", stream=stream), "messages")
    if stream:
        start = {"type": "message_start", "message": {"usage": counts}}
        events = [start, {"type": "message_delta", "usage": reported}, {"type": "message_stop"}]
        through(plan, frames(events, "messages"))
    else:
        plan.pipeline.whole(json.dumps({"content": [], "usage": reported}).encode())
    bill = plan.pipeline.report
    assert bill.usage == usage.Usage(180_000 + answered, 170_000, 9000, 3000 + answered // 20)
    assert (bill.written_for_an_hour, bill.is_complete) == (4000, True)
