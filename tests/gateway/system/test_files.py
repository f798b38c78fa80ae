"""What a gateway leaves on disk."""

from lab import posix_only, wait_for
from wire import text_of, tool


@posix_only
def test_traces_hold_four_legs_and_nothing_written_is_public_or_has_a_token(lab, foundry):
    trace = lab.data / "trace"
    gateway = lab.serve("cedar", Foundry__Api="responses", AFClaude__TraceDir=str(trace))
    gateway.ask("quince", tools=[tool()])
    wait_for(lambda: len(list(trace.glob("2*"))) == 4)
    endings = [path.name.split("-")[5] for path in sorted(trace.glob("2*"))]
    legs = [ending.split(".")[0] for ending in endings]
    assert legs == ["in", "up", "back", "out"]

    token = foundry.seen[-1].headers["authorization"].split(".")[1].encode()
    for path in (lab.data, *lab.data.rglob("[!.]*")):
        assert path.stat().st_mode & 0o077 == 0
        data = path.read_bytes() if path.is_file() else b""
        assert token not in data
        if "trace" not in path.parts:
            assert b"quince" not in data


def test_a_home_that_cannot_be_written_stops_nothing(lab):
    lab.data.write_text("a file where the folder should be")
    assert text_of(lab.serve("flint").ask("hi")) == "OK"
