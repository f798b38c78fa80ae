"""Usage for a terminal, for a program and for a spreadsheet."""

import csv
import io

import pytest

from afclaude_gateway.money import summaries, tables
from afclaude_gateway.state.cost import Cost
from afclaude_translation import prices
from afclaude_translation.usage import Usage


def as_json(rows, key):
    return [tables.to_json(summary, key) for summary in summaries.summarize_by(rows, key)]


def cells_of(rows, key, delimiter=","):
    text = tables.to_csv(summaries.summarize_by(rows, key), key, "ada").decode("utf-8-sig")
    return list(csv.reader(io.StringIO(text), delimiter=delimiter))


@pytest.mark.parametrize("key", ["deployment", "project", "session"])
def test_rows_are_added_up_by_a_key_with_the_costliest_first(priced, key):
    rows = [priced(**{key: name}) for name in ("a", "b", "b")]
    found = [(row[key], row["requests"], row["estimated_usd"]) for row in as_json(rows, key)]
    assert found == [("b", 2, 2), ("a", 1, 1)]


def test_days_come_in_order(priced):
    days = as_json([priced(day=1), priced(day=1), priced(day=0)], "day")
    assert [day["requests"] for day in days] == [1, 2]


def test_months_come_in_order_and_each_row_says_whose_days_it_holds(priced):
    rows = [priced(day=15), priced(day=16, purpose="judge"), priced(usage=Usage(1))]
    heading, *lines = cells_of(rows, "month")
    wanted = ["month", "estimated_usd", "judge_usd", "first_day", "last_day", "user"]
    first, last, earliest = (each.row.day for each in rows)
    assert [[line[heading.index(name)] for name in wanted] for line in lines] == [
        ["2026-12", "0.000010", "0", earliest, earliest, "ada"],
        ["2027-01", "2.000000", "1.000000", first, last, "ada"],
    ]


@pytest.mark.parametrize("purpose, failed", [("", 1), ("judge", 1), ("probe", 0), ("refresh", 0)])
def test_afclaudes_own_upkeep_never_fails(priced, purpose, failed):
    rows = [priced(), priced(status=400, purpose=purpose)]
    assert as_json(rows, "deployment")[0]["failures"] == failed
    assert f"main 2 {failed} " in " ".join(tables.to_text(rows, "deployment").split())


def test_short_prompts_do_not_add_up_to_the_price_of_a_long_one(priced):
    one = priced(model="gpt-5.6-sol", usage=Usage(200_000))
    (total,) = as_json([one, one], "model")
    assert total["estimated_usd"] == pytest.approx(2 * one.estimate)
    assert priced(model="gpt-5.6-sol", usage=Usage(400_000)).estimate > total["estimated_usd"]


def test_an_unknown_price_is_never_shown_as_zero(priced):
    rows = [priced(), priced(model="house-model")]
    unknown = as_json(rows, "model")[1]
    assert (unknown["estimated_usd"], unknown["unpriced_tokens"]) == (None, 100_000)
    heading, _, cells = cells_of(rows, "model")
    assert cells[heading.index("estimated_usd")] == ""

    text = " ".join(tables.to_text(rows, "model").split())
    assert "unknown Total" in text
    assert "$1.00+" in text
    assert "No list price is known for house-model" in text
    assert f"list prices of {prices.DATE}" in text


@pytest.mark.parametrize(
    "amount, text",
    [(0, "$0.00"), (0.001, "<$0.01"), (1234.5, "$1,234.50"), (-2, "-$2.00"), (-0.001, "$0.00")],
)
def test_amounts(amount, text):
    assert str(Cost(amount)) == text


def test_sessions_of_one_minute_are_told_apart_and_each_fits_on_a_line(priced):
    rows = [
        priced(session="01a2b3e5-23c1-7892-bcc5-d7459993ab36", project="data-pipeline"),
        priced(session="01a2b3e5-3065-73f3-a731-75b77f9d929d", project="data-pipeline"),
    ]
    text = tables.to_text(rows, "session")
    assert "01a2b3e5-23c1 data-pipeline" in text
    assert "01a2b3e5-3065 data-pipeline" in text


def test_deployments_of_one_name_are_told_apart(priced):
    text = tables.to_text([priced(), priced(resource="east.services.ai.azure.com")], "deployment")
    assert "main on sweden" in text
    assert "main on east" in text


@pytest.mark.parametrize("name", ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "\t=1", "a;=1", "a\n=1"])
@pytest.mark.parametrize("key", ["deployment", "model", "project", "session"])
def test_a_name_is_no_formula_in_a_spreadsheet(priced, key, name):
    for delimiter in ",;":
        _, cells = cells_of([priced(**{key: name})], key, delimiter)
        assert not any(cell.strip().startswith(("=", "+", "-", "@")) for cell in cells)


@pytest.mark.parametrize("key", ["deployment", "model", "project", "session"])
def test_a_name_cannot_control_a_terminal(priced, key):
    rows = [priced(**{key: "é\x1b[2J\r\x9b\u202e\ud800"})]
    text = tables.to_text(rows, key)
    assert "é?[2J" in text
    assert text.replace("\n", "").isprintable()
    assert cells_of(rows, key)[1][0] == "é?[2J????"  # --csv prints to a terminal too
