"""afclaude usage."""

import csv
import json
import os
import re
import shutil
import time

import pytest
from foundry import Text, Turn
from lab import ROOT, posix_only, said, wait_for

from afclaude_gateway.money.usage_log import UsageLog
from afclaude_gateway.money.usage_rows import Record
from afclaude_gateway.system.local_time import local_day
from afclaude_translation import prices
from afclaude_translation.usage import Usage


def record_at(lab, moment, output=1):
    usage = Usage(input=1000, output=output)
    UsageLog(lab.data).add(Record(moment, "resource", "cedar", 200, 9, usage, "gpt-4o", "billing"))


def rows_of(lab, *options, **env):
    done = lab.run("usage", "--json", *options, **env)
    said(done)
    return json.loads(done.stdout)


def test_usage_adds_up_across_processes(lab, foundry):
    def count_records():
        return sum(path.read_bytes().count(b"\n") for path in lab.data.glob("usage/*.jsonl"))

    env = {
        "Foundry__Api": "responses",
        "Foundry__Price": '{"Input": 2, "Cached": 0.2, "Output": 10}',
    }
    prompt = foundry.script(Turn(Text("a"), usage=(1_000_000, 500_000, 100_000)))
    for _ in range(2):
        lab.serve("cedar", **env).ask(prompt)
    wait_for(lambda: count_records() == 2)

    (row,) = json.loads(lab.run("usage", "--json", deployment="cedar", **env).stdout)
    assert row["requests"] == 2
    assert row["input_tokens"] == 2_000_000
    assert row["cached_tokens"] == 1_000_000
    assert row["cost"] == 4.2
    table = said(lab.run("usage", deployment="cedar", **env))
    assert re.search(r"cedar 2 0 2.0M 50% 200k .* 4.20 .* 2.2M #+", table)


def test_released_records_get_an_estimate_from_the_released_settings(lab):
    shutil.copytree(ROOT / "tests" / "released", lab.data)
    (path,) = (lab.data / "usage").iterdir()
    # They are moved to a recent day, so that they never expire, and are still added up.
    moment = int(time.time()) - 5 * 86400
    text = re.sub(r'"time":\d+', f'"time":{moment}', path.read_text())
    path.unlink()
    path.with_name(f"{local_day(moment)}-1-1.jsonl").write_text(text)

    rows = {row["model"]: row for row in rows_of(lab, "--by", "model")}
    expected = prices.list_price("gpt-4o").cost(Usage(input=100, cached=60, output=7))
    assert rows["gpt-4o"]["estimated_usd"] == pytest.approx(expected)
    assert rows["gpt-4o"]["cost"] is None
    (row,) = rows_of(lab, "--by", "project")
    assert (row["project"], row["requests"], row["cached_tokens"]) == ("(unknown)", 4, 240)


@posix_only
def test_a_period_is_of_local_days_with_both_ends_included(lab):
    midnight = (int(time.time()) // 86400 - 9) * 86400 - 13 * 3600  # 13 hours east of Greenwich
    for output, offset in ((1, -1), (10, 0), (100, 2 * 86400 - 1), (1000, 2 * 86400)):
        record_at(lab, midnight + offset, output)
    first = time.strftime("%Y-%m-%d", time.gmtime(midnight + 86400))
    last = time.strftime("%Y-%m-%d", time.gmtime(midnight + 2 * 86400))
    rows = rows_of(lab, "--by", "day", "--since", first, "--until", last, TZ="EAST-13")
    assert {row["day"]: row["output_tokens"] for row in rows} == {first: 10, last: 100}


def test_a_warning_stays_out_of_the_spreadsheet_and_goes_into_the_page(lab):
    record_at(lab, int(time.time()))
    (path,) = (lab.data / "usage").iterdir()
    path.write_bytes(path.read_bytes() + b"\n{torn")
    done = lab.run("usage", "--by", "project", "--csv")
    (row,) = csv.DictReader(done.stdout.removeprefix("\ufeff").splitlines())
    assert (row["project"], row["requests"]) == ("billing", "1")
    assert "could not be read" in done.stderr

    assert "Wrote" in said(lab.run("usage", "--html", "report.html"))
    page = (lab.work / "report.html").read_text("utf-8")
    assert "billing" in page
    assert "could not be read" in page


def test_the_table_is_followed_by_the_budget_and_the_judges_share(lab):
    now = int(time.time())
    for purpose, tokens in [("", 1_200_000), ("judge", 400_000)]:
        record = Record(now, "resource", "cedar", 200, 9, Usage(tokens), "gpt-4o", purpose=purpose)
        UsageLog(lab.data).add(record)
    text = said(lab.run("usage", "--by", "month", AFClaude__Budget__DailyUsd="25"))
    assert f"{local_day(now)[:7]} 2 0 1.6M" in text
    assert "budget is $25.00, reached on 0 of 1 day. Spent today: $4.00." in text
    assert "judge for auto mode took 1 request and $1.00: 25% of all." in text


def test_with_no_records_and_no_settings(lab):
    assert "No request has been recorded" in said(lab.run("usage"))
    assert rows_of(lab) == []


@pytest.mark.parametrize(
    "options, code, words",
    [
        (["--since", "2026-02-30"], 2, "YYYY-MM-DD"),
        (["--since", "2026-02-02", "--until", "2026-02-01"], 1, "--since is later"),
        (["--html", ""], 1, "Name another file"),
    ],
)
def test_a_wrong_option_is_explained(lab, options, code, words):
    assert words in said(lab.run("usage", *options), code)


@posix_only
def test_the_page_does_not_replace_a_pipe(lab):
    os.mkfifo(lab.work / "pipe")
    assert "not an ordinary file" in said(lab.run("usage", "--html", "pipe"), 1)
    assert (lab.work / "pipe").is_fifo()
