"""The bill with KeepCache over the bill without it, for unattended loops and for recorded sessions.

They go through the real dispatcher on a virtual clock, to a simulated Claude whose cache expires.
None says that it has ended. A loop has a prompt of 100,000 tokens, and wakes twelve times.
The file of sessions is CSV, plain or .xz, with one row for each request:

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

from paused_work import claude_code_headers, live, loop_bill, turn_body  # noqa: E402

MODELS = ["claude-sonnet-5-5", "claude-opus-5-5", "claude-fable-5-1"]
SYSTEM_TOKENS = 5000  # as `turn_body` has it
SECONDS_AFTER_A_SESSION = 12 * 3600
LOOP_MINUTES = [10, 30, 60, 180]
MOST_FOR_A_LOOP = 1.07
# Assumptions about a compaction. What the model forgets, and so does again, cannot be replayed.
COMPACTION_MARGIN_TOKENS = 33_000  # how far below its window Claude Code compacts
SUMMARY_TOKENS = 5000
RESTORED_TOKENS = 10_000  # of files that are read again after it
MOST_OPENING_TOKENS = 25_000  # of instructions and tools, which it keeps


def read_sessions(path: Path) -> dict[str, list[dict]]:
    """Returns the rows of each session."""
    with (lzma.open if path.suffix == ".xz" else open)(path, "rt") as file:
        groups = itertools.groupby(csv.DictReader(file), lambda row: row["session"])
        return {name: list(rows) for name, rows in groups}


def compacted(rows: list[dict], window: int) -> list[dict]:
    """Returns a session as if it had been compacted whenever it grew too large for a window."""
    opening = min(int(rows[0]["prompt_tokens"]), MOST_OPENING_TOKENS)
    after_summary = opening + SUMMARY_TOKENS + RESTORED_TOKENS
    requests = []
    removed = 0
    for row in rows:
        prompt = int(row["prompt_tokens"])
        shared = int(row["shared_tokens"])
        # Less is removed where the recorded session was itself compacted or rewound.
        removed = min(removed, max(prompt - after_summary, 0))
        shared = max(shared - removed, min(shared, opening))
        prompt -= removed
        if prompt > max(window - COMPACTION_MARGIN_TOKENS, after_summary + RESTORED_TOKENS):
            summary = {"prompt_tokens": prompt, "output_tokens": SUMMARY_TOKENS}
            requests.append(row | summary | {"shared_tokens": shared})
            removed += prompt - after_summary
            prompt = after_summary
            shared = min(shared, opening)
        requests.append(row | {"prompt_tokens": prompt, "shared_tokens": shared})
    return requests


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


def bill(
    sessions: dict[str, list[dict]], model: str, setting: str, ttl: str | None = None
) -> float:
    """Returns what the deployment charged, in US dollars."""

    async def story(work):
        for name, rows in sessions.items():
            await replay(work, name, rows, ttl)

    with tempfile.TemporaryDirectory() as home:
        work = live(story, Path(home), model, Foundry__KeepCache=setting)
    return sum(charge.usd for charge in work.claude.charges)


def print_loops(models: list[str]) -> bool:
    """Prints what KeepCache does to each loop's bill, and returns whether none is too dear."""
    print(f"{'Minutes between wakes':22}" + "".join(f"{each:8}" for each in LOOP_MINUTES))
    highest = 0.0
    for model in models:
        ratios = []
        for minutes in LOOP_MINUTES:
            with tempfile.TemporaryDirectory() as home:
                usual = loop_bill(Path(home), minutes, model=model, Foundry__KeepCache="false")
                ratios.append(loop_bill(Path(home), minutes, model=model) / usual)
        print(f"{model:22}" + "".join(f"{ratio:8.3f}" for ratio in ratios))
        highest = max(highest, *ratios)
    return highest <= MOST_FOR_A_LOOP


def print_sessions(sessions: dict[str, list[dict]], models: list[str]) -> None:
    """Prints the bills with KeepCache, and with Claude Code's own cache of an hour."""
    print(f"{'':20}{'without, $':>12}{'KeepCache':>12}{'one hour':>12}")
    for model in models:
        usual = bill(sessions, model, "false")
        kept = bill(sessions, model, "claude")
        for_an_hour = bill(sessions, model, "false", ttl="1h")
        print(f"{model:20}{usual:12.0f}{kept / usual:12.3f}{for_an_hour / usual:12.3f}", flush=True)


def print_windows(sessions: dict[str, list[dict]], models: list[str], windows: list[int]) -> None:
    """Prints the bills with KeepCache and an earlier compaction, over that with KeepCache alone."""
    print(f"{'':20}{'window':>12}{'compactions':>12}{'sessions':>12}{'bill':>12}")
    for model in models:
        usual = bill(sessions, model, "claude")
        for window in windows:
            shorter = {name: compacted(rows, window) for name, rows in sessions.items()}
            added = [len(shorter[name]) - len(sessions[name]) for name in sessions]
            ratio = bill(shorter, model, "claude") / usual
            affected = len(added) - added.count(0)
            print(f"{model:20}{window:12}{sum(added):12}{affected:12}{ratio:12.3f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("sessions", type=Path, nargs="?", help="without it, only the loops run")
    parser.add_argument("--models", nargs="+", default=MODELS)
    windows_help = "measure these values of AutoCompactWindow instead"
    parser.add_argument("--windows", nargs="+", type=int, metavar="TOKENS", help=windows_help)
    options = parser.parse_args()
    if not print_loops(options.models):
        sys.exit(f"A loop costs more than {MOST_FOR_A_LOOP} times as much as without KeepCache.")
    if options.sessions is None:
        return
    sessions = read_sessions(options.sessions)
    print(f"\n{len(sessions)} sessions, {sum(map(len, sessions.values()))} requests")
    if options.windows:
        print_windows(sessions, options.models, options.windows)
    else:
        print_sessions(sessions, options.models)


if __name__ == "__main__":
    main()
