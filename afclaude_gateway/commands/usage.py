"""`afclaude usage`: what was used, and what it cost."""

from __future__ import annotations

import argparse
import json
import sys

from afclaude_translation.errors import GatewayError

from ..config import loader
from ..config.settings import Settings
from ..proxy.deployments import Deployments
from ..proxy.pricing import Pricing
from ..reports import page, summaries, tables
from ..storage.usage_log import UsageLog
from ..system import files, terminal


async def run(options: argparse.Namespace) -> int:
    """Prints or writes the report."""
    since = options.since or "0000"
    until = options.until or "9999"
    if since > until:
        raise GatewayError("--since is later than --until.")
    settings = loader.load(options.config)
    pricing = Pricing(Deployments(settings))
    history = UsageLog(settings.app.home).read()
    rows = summaries.price((row for row in history.rows if since <= row.day <= until), pricing)

    if options.html:
        _write_page(options.html, page.render(rows, pricing, _quotas(settings), history.warnings))
    elif options.json:
        listed = [
            tables.to_json(each, options.by) for each in summaries.summarize_by(rows, options.by)
        ]
        print(json.dumps(listed, indent=2))
    elif options.csv:
        sys.stdout.buffer.write(tables.to_csv(summaries.summarize_by(rows, options.by), options.by))
    else:
        print(
            tables.to_text(rows, options.by)
            if rows
            else "No request has been recorded in this period."
        )
    sys.stdout.flush()
    for warning in history.warnings:
        terminal.say(warning)
    return 0


def _quotas(settings: Settings) -> dict[str, int]:
    return {each.key: each.tokens_per_minute for each in settings.targets if each.tokens_per_minute}


def _write_page(name: str, markup: str) -> None:
    path = files.parse_path(name)
    try:
        files.replace(path, markup.encode())
    except OSError as error:
        raise GatewayError(
            f"Cannot write {path}: {error.strerror}.", "Name another file."
        ) from None
    terminal.say(f"Wrote {path}.")
