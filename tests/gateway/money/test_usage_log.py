"""The usage log loses nothing unannounced, and stays small."""

import json
import time
from pathlib import Path

import pytest

from afclaude_gateway.money import usage_rows
from afclaude_gateway.money.usage_log import UsageLog
from afclaude_gateway.money.usage_rows import OTHERS, Record
from afclaude_gateway.system.local_time import local_day
from afclaude_translation import limits
from afclaude_translation.usage import Usage


def record(age=0, **fields):
    """Returns a request of some days ago."""
    moment = int(time.time()) - age * 86400
    usual = Record(moment, "resource", "cedar", 200, 9, Usage(100, 60, 10, 7))
    return usual._replace(**fields)


def day(age):
    return local_day(record(age).time)


def write(home, *records):
    """Records requests as one process would, and returns its log."""
    log = UsageLog(home)
    for each in records:
        log.add(each)
    return log


def totals_in(home):
    return usage_rows.add_up(UsageLog(home).read().rows)


def stored_files(home):
    return sorted((home / "usage").glob("2*"))


def test_5000_short_runs_lose_nothing_and_end_in_one_small_file(tmp_path):
    for run in range(5000):
        write(tmp_path, record(age=3, session=f"session-{run}", project=f"project-{run % 7}"))
    for _ in range(2):
        totals = totals_in(tmp_path)
        assert (totals.requests, totals.input, totals.output) == (5000, 500_000, 35_000)
    (path,) = stored_files(tmp_path)
    assert path.stat().st_size < 50_000
    projects = {row.project for row in UsageLog(tmp_path).read().rows}
    assert projects == {f"project-{number}" for number in range(7)}


def test_daily_totals_keep_every_sum_and_the_price_class(tmp_path):
    records = [
        record(age=5, written_for_an_hour=4, typed_cost=0.5, milliseconds=10),
        record(age=5, milliseconds=70),
        record(age=5, milliseconds=90),
        record(age=5, milliseconds=20),
        record(age=5, status=429, usage=Usage(), waited_ms=1500),
        record(age=5, status=usage_rows.WAIT_ONLY, usage=Usage(), waited_ms=500),
        record(age=5, status=usage_rows.CLIENT_LEFT),
        record(age=5, usage=Usage(input=900_000)),
    ]
    typed, untyped, long = write(tmp_path, *records).read().rows
    short = usage_rows.add_up([typed, untyped])
    assert (short.requests, short.successes, short.failures, short.throttled) == (6, 4, 1, 1)
    assert short.usage == Usage(500, 300, 50, 35)
    assert (short.waited_ms, short.written_for_an_hour, short.typed_cost) == (2000, 4, 0.5)
    assert untyped.median_ms == 70
    assert long.prompt_class > short.prompt_class


def test_today_and_yesterday_stay_as_lines(tmp_path):
    write(tmp_path, record(age=0), record(age=1), record(age=3)).compact()
    assert [path.suffix for path in stored_files(tmp_path)] == [".json", ".jsonl", ".jsonl"]


def test_the_smallest_lose_their_names_first():
    records = [record(session=f"s{n}", project=f"p{n}", usage=Usage(n)) for n in range(1, 101)]
    rows = usage_rows.reduce_to([usage_rows.row_of(each) for each in records], 20)
    assert len(rows) <= 20
    assert sum(row.input for row in rows) == 5050
    assert (rows[0].session, rows[-1].session, rows[-1].project) == ("s100", OTHERS, OTHERS)


def test_files_that_could_not_be_deleted_do_not_count_twice(tmp_path, monkeypatch):
    def refuse(path, missing_ok=False):
        raise PermissionError

    write(tmp_path, record(age=3), record(age=3))
    with monkeypatch.context() as patch:
        patch.setattr(Path, "unlink", refuse)
        assert totals_in(tmp_path).requests == 2
    assert len(stored_files(tmp_path)) == 2
    write(tmp_path, record(age=3))
    assert totals_in(tmp_path).requests == 3
    assert len(stored_files(tmp_path)) == 1


def test_expired_days_are_deleted_and_announced_where_they_matter(tmp_path):
    expired = limits.USAGE_DAYS + 2
    log = write(tmp_path, record(age=expired), record(age=366))
    history = log.read()
    assert [row.day for row in history.rows] == [day(366)]
    assert f"until {day(expired)} have been deleted" in history.warnings[0]
    assert len(stored_files(tmp_path)) == 1
    assert log.read(since=day(366)).warnings == []


def test_both_ends_of_a_period_are_included(tmp_path):
    log = write(tmp_path, *(record(age) for age in range(12)))
    rows = log.read(day(7), day(5)).rows
    assert [row.day for row in rows] == [day(7), day(6), day(5)]


@pytest.mark.parametrize(
    "right, wrong",
    [
        (b"}}", b""),
        (b'"v":1', b'"v":3'),
        (b'"input":100', b'"input":"100"'),
        (b'"input":100', b'"input":-1'),
        (b'"input":100', b'"input":1' + b"0" * 400),
        (b'"status"', b'"typed_cost":NaN,"status"'),
        (b'"time":', b'"time":999'),
        (b'"cedar"', b"\xff"),
    ],
    ids=["torn", "newer", "text", "negative", "huge", "NaN", "far future", "not UTF-8"],
)
@pytest.mark.parametrize("age", [0, 3], ids=["lines", "totals"])
def test_a_damaged_line_spoils_only_itself_and_is_announced(tmp_path, right, wrong, age):
    log = write(tmp_path, record(age))
    (path,) = stored_files(tmp_path)
    line = path.read_bytes()
    path.write_bytes(line + line.replace(right, wrong) + line)
    assert totals_in(tmp_path).requests == 2
    assert log.read().warnings == ["The totals lack 1 record that could not be read."]


def test_a_key_from_a_later_version_is_ignored():
    fields = json.loads(usage_rows.encode_line(record()))
    line = json.dumps({**fields, "team": "red"}).encode()
    assert usage_rows.parse_line(line) == usage_rows.row_of(record())


def test_damaged_totals_are_announced_and_left_as_they_are(tmp_path):
    log = write(tmp_path, record(age=3), record(age=4))
    log.compact()
    damaged = stored_files(tmp_path)[0]
    damaged.write_text('{"v": 1, "rows": [[1]]}')
    log.add(record(age=4))
    history = log.read()
    assert [row.day for row in history.rows] == [day(3)]
    assert damaged.name in history.warnings[0]
    assert str(tmp_path) not in history.warnings[0]
    assert len(stored_files(tmp_path)) == 3


def test_other_files_in_the_folder_are_left_alone(tmp_path):
    log = write(tmp_path, record())
    for name in ("2020-01-01.xlsx", "2020-13-45-1-1.jsonl"):
        (tmp_path / "usage" / name).write_text("mine")
    assert log.read().warnings == []
    assert len(stored_files(tmp_path)) == 3


def test_another_process_is_followed_and_half_a_line_waits(tmp_path):
    write(tmp_path, record())
    (others_file,) = stored_files(tmp_path)
    line = others_file.read_bytes()
    log = write(tmp_path, record(deployment="own"))
    assert [row.deployment for row in log.read_others(day(0))] == ["cedar"]
    others_file.write_bytes(line + line[:40])
    assert list(log.read_others(day(0))) == []
    others_file.write_bytes(line + line)
    assert len(list(log.read_others(day(0)))) == 1
