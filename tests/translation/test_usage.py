"""Token counts, however a deployment reports them."""

import pytest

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
