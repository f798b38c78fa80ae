"""The usage log and traces on disk."""

import pytest
from lab import posix_only, wait_for
from wire import text_of, tool

from afclaude_gateway.config.settings import Price
from afclaude_gateway.storage.usage_log import UsageLog


def test_usage_of_format_1_stays_readable_around_a_torn_line(tmp_path):
    line = '{"v":1,"time":1798000000,"resource":"r","deployment":"d","status":200,"milliseconds":9,'
    line += '"usage":{"input":100,"cached":60,"written":10,"output":7,"reasoning":0}}'
    (tmp_path / "usage").mkdir()
    (tmp_path / "usage" / "2026-12-25-1-1.jsonl").write_text(f"\n{line}\n{line[:50]}\n{line}")
    costs = [record.cost(Price(10, 1, 10, 100)) for record in UsageLog(tmp_path).records()]
    assert costs == pytest.approx([0.00116] * 2)


@posix_only
def test_traces_hold_four_legs_and_nothing_written_is_public_or_has_a_token(lab, foundry):
    lab.serve("cedar", Foundry__Api="responses", AFClaude__TraceDir=str(lab.data / "trace")).ask(
        "quince", tools=[tool()]
    )
    wait_for(lambda: len(list(lab.data.glob("trace/2*"))) == 4)
    token = foundry.seen[-1].headers["authorization"].split(".")[1].encode()
    assert [
        path.name.split("-")[5].split(".")[0] for path in sorted(lab.data.glob("trace/2*"))
    ] == ["in", "up", "back", "out"]
    for path in (lab.data, *lab.data.rglob("[!.]*")):
        data = path.read_bytes() if path.is_file() else b""
        assert (
            path.stat().st_mode & 0o077 == 0
            and token not in data
            and (b"quince" not in data or "trace" in path.parts)
        )


def test_a_home_that_cannot_be_written_stops_nothing(lab):
    lab.data.write_text("a file where the folder should be")
    assert text_of(lab.serve("flint").ask("hi")) == "OK"
