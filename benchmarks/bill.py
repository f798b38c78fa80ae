"""The bill for recorded sessions with KeepCache, over the bill without it.

The sessions go through the real dispatcher on a virtual clock, to a simulated Claude whose cache
expires. None says that it has ended. The file is CSV, plain or .xz, with one row for each request:

session        its name
second         when the request began
prompt_tokens  the size of the prompt
shared_tokens  how much of its start equals the request before
output_tokens  the size of the answer
"""

from __future__ import annotations

import argparse
import asyncio
import csv
import itertools
import lzma
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path[:0] = [str(ROOT), str(ROOT / "tests")]

from paused_work import claude_code_headers, live, turn_body  # noqa: E402

MODELS = ["claude-sonnet-5-5", "claude-opus-5-5", "claude-fable-5-1"]
SYSTEM_TOKENS = 5000  # as `turn_body` has it
SECONDS_AFTER_A_SESSION = 12 * 3600


def read_sessions(path: Path) -> dict[str, list[dict]]:
    """Returns the rows of each session."""
    with (lzma.open if path.suffix == ".xz" else open)(path, "rt") as file:
        groups = itertools.groupby(csv.DictReader(file), lambda row: row["session"])
        return {name: list(rows) for name, rows in groups}


async def replay(work, name: str, rows: list[dict], ttl: str | None) -> None:
    """Sends one session's requests at their times."""
    began_at = time.monotonic()
    history = []
    total = SYSTEM_TOKENS
    for number, row in enumerate(rows):
        while history and total > int(row["shared_tokens"]):
            total -= int(history.pop().rpartition(":")[2])
        added = max(int(row["prompt_tokens"]) - total, 1)
        history.append(f"{name}-{number}:{added}")
        total += added
        await asyncio.sleep(began_at + float(row["second"]) - time.monotonic())
        body = turn_body(history, ttl)
        await work.send(body, claude_code_headers(name), int(row["output_tokens"]))
        work.claude.charges[-1].body = {}  # or all of them would stay in memory
    await asyncio.sleep(SECONDS_AFTER_A_SESSION)
    work.claude.entries.clear()


def bill(sessions: dict[str, list[dict]], model: str, keeps: bool, ttl: str | None = None) -> float:
    """Returns what the deployment charged, in US dollars."""

    async def story(work):
        for name, rows in sessions.items():
            await replay(work, name, rows, ttl)

    with tempfile.TemporaryDirectory() as home:
        work = live(story, Path(home), model, Foundry__KeepCache=str(keeps))
    return sum(charge.usd for charge in work.claude.charges)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("sessions", type=Path)
    parser.add_argument("--models", nargs="+", default=MODELS)
    options = parser.parse_args()
    sessions = read_sessions(options.sessions)
    print(f"{len(sessions)} sessions, {sum(map(len, sessions.values()))} requests")
    print(f"{'':20}{'without, $':>12}{'KeepCache':>12}{'one hour':>12}")
    for model in options.models:
        usual = bill(sessions, model, keeps=False)
        kept = bill(sessions, model, keeps=True)
        for_an_hour = bill(sessions, model, keeps=False, ttl="1h")
        print(f"{model:20}{usual:12.0f}{kept / usual:12.3f}{for_an_hour / usual:12.3f}", flush=True)


if __name__ == "__main__":
    main()
