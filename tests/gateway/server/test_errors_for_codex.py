"""Codex repeats a 429 only if that names a wait."""

from foundry import Refusal, Turn
from misbehaving import CODEX

PEAK_LOAD = {"type": "too_many_requests", "code": "no_capacity", "message": "High demand."}


def test_every_429_for_codex_names_a_wait(lab, foundry):
    gateway = lab.serve("cedar")

    def wait_after(step, headers=CODEX):
        body = {"input": foundry.script(step), "stream": True}
        answer = gateway.call("/v1/responses", body, headers)
        assert answer.status == 429
        return answer.headers["retry-after"]

    assert wait_after(Turn(fails=PEAK_LOAD)) == "2"
    assert wait_after(Refusal(429, b"Slow down.")) == "2"
    assert wait_after(Refusal(429, b"Slow down.", {"retry-after-ms": "0"})) == "2"
    assert wait_after(Turn(fails=PEAK_LOAD), headers={}) is None  # an SDK backs off by itself
    assert wait_after(Refusal(429, {"error": PEAK_LOAD}, {"retry-after": "40"})) == "40"
