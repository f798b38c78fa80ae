"""Tables."""

import pytest

from afclaude_gateway.system import terminal

WORDS = "the EU data zone, until failover, also outside Azure"


@pytest.mark.parametrize("length", [20, 34, 64])
def test_a_table_wraps_at_spaces_and_never_within_a_name(monkeypatch, length):
    monkeypatch.setattr(terminal, "_table_width", lambda: 80)
    name = ("claude-sonnet-5-6-" * 4)[:length]
    text = terminal.table([["Model", "Underlying model", "Where", ""], [name, name, WORDS, ""]])
    assert text.split().count(name) == 2
    assert set(WORDS.split()) <= set(text.split())
    assert length > 20 or max(map(len, text.splitlines())) <= 80


def test_a_models_name_with_spaces_and_a_figure_with_its_unit_stay_whole(monkeypatch):
    monkeypatch.setattr(terminal, "_table_width", lambda: 20)
    rows = [["Model", "Where", "Median"], ["the one for my team", WORDS, "1234.5 s"]]
    first_line = terminal.table(rows, first_number_column=2).splitlines()[1]
    assert first_line.startswith("the one for my team") and first_line.endswith("1234.5 s")
