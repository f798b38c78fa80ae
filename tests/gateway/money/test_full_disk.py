"""While the disk is full no money is lost, and the user is told."""

import asyncio
import contextlib
import errno
import json
import sys
import time
from unittest import mock

import pytest
from foundry import Text, Turn
from lab import PYTHON, said, wait_for
from paused_work import claude_code_headers, live, turn_body

from afclaude_gateway.money import usage_rows
from afclaude_gateway.money.usage_log import UsageLog
from afclaude_gateway.money.usage_rows import Record
from afclaude_gateway.sessions import session_files
from afclaude_gateway.system import files
from afclaude_gateway.system.local_time import local_day
from afclaude_translation import limits
from afclaude_translation.errors import GatewayError
from afclaude_translation.usage import Usage

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="it limits another process's files")

FILLS_THE_DISK_AND_ASKS = """
import json, os, resource, sys, urllib.request
resource.prlimit(os.getppid(), resource.RLIMIT_FSIZE, (0, 0))
body = {"model": "flint", "messages": [{"role": "user", "content": sys.argv[1]}]}
key = os.environ["OPENAI_API_KEY"]
headers = {"authorization": f"Bearer {key}", "content-type": "application/json"}
url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers)).read()
"""


@contextlib.contextmanager
def full_disk(room=0):
    """Each write fails after `room` bytes."""

    @contextlib.contextmanager
    def open_full(*arguments, **options):
        def write(data):
            file.write(data[:room])
            if data:
                raise OSError(errno.ENOSPC, "No space left on device")

        with open(*arguments, **options) as file:
            yield mock.Mock(write=write, tell=file.tell)

    with mock.patch.object(files, "open", open_full, create=True):
        yield


def record(age=0, **fields):
    moment = int(time.time()) - age * 86400
    return Record(moment, "resource", "cedar", 200, 9, Usage(200_000), **fields)


@pytest.mark.parametrize("room", [0, 40, 1000], ids=["nothing", "half a line", "a whole line"])
def test_a_write_that_breaks_off_is_made_good_exactly_once(tmp_path, room):
    log, other = UsageLog(tmp_path), UsageLog(tmp_path)
    today = local_day(time.time())
    log.add(record())
    with full_disk(room):
        log.add(record())
        log.add(record())
    assert "No space left" in log.failure
    assert len(log.read_again(today)) == 3
    seen = list(other.read_others(today))
    log.add(record())
    log.add(record())
    assert len(log.read_again(today)) == len([*seen, *other.read_others(today)]) == 5
    assert not list(log.read_others(today))
    assert (len(other.read().rows), other.read().warnings, log.failure) == (5, [], "")


def test_a_record_is_not_lost_if_its_day_was_added_up_meanwhile(tmp_path):
    log = UsageLog(tmp_path)
    log.add(record(age=3))
    with full_disk():
        log.add(record(age=3))
    log.compact()
    log.flush()
    assert usage_rows.add_up(log.read().rows).requests == 2


def test_the_backlog_is_bounded_and_keeps_every_cost(tmp_path, monkeypatch, pricing):
    def cost_of(rows):
        return sum(pricing.budget_cost(row).usd for row in rows)

    monkeypatch.setattr(limits, "UNWRITTEN_RECORDS", 40)
    log = UsageLog(tmp_path)
    records = [
        record(n % 3, session=f"s{n}", project=f"p{n}", model="gpt-5.6-sol", typed_cost=n % 2)
        for n in range(200)
    ]
    with full_disk():
        for each in records:
            log.add(each)
            assert len(log.unwritten()) <= 40
    expected = pytest.approx(cost_of(map(usage_rows.row_of, records)))
    assert cost_of(log.unwritten()) == expected
    log.flush()
    assert cost_of(log.read().rows) == expected
    assert usage_rows.add_up(log.read().rows).requests == 200


def test_the_budget_counts_it_and_the_books_catch_up_with_no_further_request(tmp_path):
    async def story(work):
        with full_disk():
            await work.send(turn_body(["task:95000"]))
            await asyncio.sleep(10)
            work.dispatcher.replace_settings(work.settings(Foundry__KeepCache="false"))
            with pytest.raises(GatewayError, match="is spent"):
                await work.send(turn_body(["task:95000"]), claude_code_headers("two"))
            await asyncio.sleep(10)
            assert "No space left" in work.dispatcher.notices.warnings[0]
            assert session_files.is_out_of_date(tmp_path, "one")
        await asyncio.sleep(10)
        assert not work.dispatcher.notices.warnings
        assert len(UsageLog(tmp_path).read().rows) == 1
        session = session_files.read(tmp_path, "one")
        assert (session["usd"], session["warning"]) == (pytest.approx(0.504), "")
        assert not session_files.is_out_of_date(tmp_path, "one")

    live(story, tmp_path, AFClaude__Budget__DailyUsd="0.5")


def test_the_status_line_warns_if_only_the_log_cannot_be_written(tmp_path, caplog):
    async def story(work):
        for _ in range(2):
            await work.send(turn_body(["task:95000"]))
            await asyncio.sleep(10)

    (tmp_path / "usage").write_text("a file where the folder should be")
    live(story, tmp_path)
    assert "usage cannot be written" in session_files.read(tmp_path, "one")["warning"]
    assert caplog.text.count("Usage cannot be written in") == 1
    assert "will lack 2 requests. About $0.53." in caplog.text


@linux_only
def test_status_usage_and_the_line_say_so_though_nothing_can_be_written(lab):
    import resource

    def line():
        given = json.dumps({"session_id": "one", "model": {"id": "flint"}})
        return said(lab.run_any([*lab.command, "status", "--line"], lab.env(), given))

    gateway = lab.serve("flint", Foundry__Api="chat")
    wait_for(lambda: "Serving" in lab.log)  # its stderr is a file too
    usual = resource.prlimit(gateway.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(gateway.process.pid, resource.RLIMIT_FSIZE, (0, usual[1]))
    gateway.ask("hi", headers={"x-claude-code-session-id": "one"})
    wait_for(lambda: "cannot write its files" in line())
    wait_for(lambda: "cannot write its files" in said(lab.run("status")))
    assert "cannot write its files" in said(lab.run("usage"))

    resource.prlimit(gateway.process.pid, resource.RLIMIT_FSIZE, usual)
    wait_for(lambda: not list(lab.data.glob("*/*.unwritten")))
    assert json.loads(lab.run("usage", "--json").stdout)[0]["requests"] == 1


@linux_only
def test_exec_ends_by_saying_what_is_lost(lab, foundry):
    prompt = foundry.script(Turn(Text("OK"), usage=(2_000_000, 0, 0)))
    done = lab.run("exec", PYTHON, "-c", FILLS_THE_DISK_AND_ASKS, prompt, deployment="flint")
    assert said(done).endswith("will lack 1 request. About $1.00.")
    assert said(done).count("will lack") == 1
