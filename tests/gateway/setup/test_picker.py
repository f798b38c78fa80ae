"""Answers to the picker's question."""

import pytest

from afclaude_gateway.setup import picker


@pytest.mark.parametrize(
    "line, numbers",
    [
        ("1 4-6", [1, 4, 5, 6]),
        ("6,1;1.", [1, 6]),
        ("ALL -2-5", [1, 6]),
        ("-2", [1, 3]),
        ("+5-6 -1", [2, 3, 5, 6]),
        ("0", []),
    ],
)
def test_numbers_ranges_and_exceptions(line, numbers):
    assert picker.parse_numbers(line, [1, 2, 3], 6) == numbers


@pytest.mark.parametrize("line", ["7", "0 1", "5-2", "two", "1-", "-1-3", "9" * 5000])
def test_an_answer_that_chooses_nothing_known_is_refused(line):
    with pytest.raises(ValueError, match="must"):
        picker.parse_numbers(line, [1, 2, 3], 6)
