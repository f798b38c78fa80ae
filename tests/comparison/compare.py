"""The comparison itself. It takes a minute, so pytest runs it only when this file is named."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor

import pytest
from lab import posix_only

from . import differences, facts
from .clients import ClaudeCode, Codex
from .intended import TABLE
from .machine import ALONE, CONNECTED, LAUNCHED, Machine
from .sessions import sessions_of

CLIENTS = (ClaudeCode(), Codex())
# Without these, two runs that both went wrong would agree.
NEEDED_ALONE = {"work": facts.FINISHES, "filling": facts.COMPACTS}
MOST_SHOWN = 60


def observe(machine: Machine) -> dict[str, facts.Facts]:
    """Runs every session on a machine, and returns the facts of each."""
    sessions = sessions_of(machine.client)
    machine.set_up(sessions)
    observed = {}
    for session in sessions:
        run = machine.run(session)
        observed[session.name] = facts.of_run(machine.client, session, run)
        if machine.way == ALONE and session.kind in NEEDED_ALONE:
            assert observed[session.name][facts.OUTCOME] == NEEDED_ALONE[session.kind], run.output
    # A client contacts some hosts in the background, which one short session may not get to.
    observed["any session"] = facts.of_hosts(machine.sessions_by_host)
    return observed


@pytest.fixture
def machines(new_lab):
    """A machine for each client and way."""
    labs = {(client, way): new_lab() for client in CLIENTS for way in (ALONE, LAUNCHED, CONNECTED)}
    try:
        yield {key: Machine(lab, *key) for key, lab in labs.items()}
    finally:
        for lab in labs.values():
            lab.close()


@posix_only
@pytest.mark.timeout(900)
def test_only_the_intended_differences_remain(machines):
    with ThreadPoolExecutor(len(machines)) as pool:
        observed = dict(zip(machines, pool.map(observe, machines.values())))

    found = []
    for (client, way), sessions in observed.items():
        for name, ours in sessions.items():
            alone = observed[client, ALONE][name]
            found += differences.between(f"{client.name}, {way}, {name}", alone, ours)

    if problems := differences.problems(found, TABLE):
        heading = f"{len(problems)} to fix, or to explain in tests/comparison/intended.py:"
        pytest.fail("\n".join([heading, *problems[:MOST_SHOWN]]), pytrace=False)
