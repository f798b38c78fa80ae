"""`afclaude usage`: what was used, and what it cost."""

from __future__ import annotations

import argparse
import getpass
import json
import sys
import time

from afclaude_translation.errors import GatewayError

from ..config import loader
from ..config.settings import Settings
from ..money import page, summaries, tables
from ..money.pricing import Pricing
from ..money.usage_log import UsageLog
from ..state.deployments import Deployments
from ..status import registry
from ..system import files, saving, terminal
from ..system.local_time import local_day


async def run(options: argparse.Namespace) -> int:
    """Prints or writes the report."""
    since = options.since or "0000"
    until = options.until or "9999"
    if since > until:
        raise GatewayError("--since is later than --until.", "Swap the two dates.")
    settings = loader.load(options.config)
    pricing = Pricing(Deployments(settings))
    history = UsageLog(settings.app.home).read(since, until)
    history.warnings.extend(registry.failures_to_write(files.home_folder()))
    rows = summaries.price(history.rows, pricing)
    key = options.by

    if options.html is not None:
        markup = page.render(rows, pricing, _quotas(settings), history.warnings)
        path = saving.save(options.html, markup.encode())
        terminal.say(f"Wrote {path}.")
    elif options.json:
        listed = [tables.to_json(summary, key) for summary in summaries.summarize_by(rows, key)]
        print(json.dumps(listed, indent=2))
    elif options.csv:
        table = tables.to_csv(summaries.summarize_by(rows, key), key, _user_name())
        sys.stdout.buffer.write(table)
    elif rows:
        print(tables.to_text(rows, key))
        notes = [
            summaries.budget_note(rows, pricing, local_day(time.time())),
            summaries.judge_note(rows),
            summaries.pauses_note(rows, pricing),
        ]
        for note in filter(None, notes):
            print(f"\n{terminal.wrap(note)}")
    else:
        print("No request has been recorded in this period.")
    sys.stdout.flush()
    for warning in history.warnings:
        terminal.say(warning)
    return 0


def _user_name() -> str:
    try:
        return getpass.getuser()
    except (OSError, KeyError, ImportError):  # which of them depends on the version and the system
        return ""


def _quotas(settings: Settings) -> dict[str, int]:
    return {each.key: each.tokens_per_minute for each in settings.targets if each.tokens_per_minute}
