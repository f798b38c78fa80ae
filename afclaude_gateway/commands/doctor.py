"""`afclaude doctor`: runs the checks in order, and prints or writes what they found."""

from __future__ import annotations

import argparse
import json

from afclaude_translation.jsonutil import Output

from ..clients import connections
from ..doctor import agent_rows, checks, client_checks, deep_run, judge_check
from ..doctor.agent_checks import SMOKE_TEST, AgentChecks, as_check, has_passed
from ..doctor.bug_report import BugReport
from ..doctor.report import Report
from ..proxy.dispatcher import Dispatcher
from ..system import saving, terminal
from ..system.log import start_logging


async def run(options: argparse.Namespace) -> int:
    """Runs every check. Returns 1 if one failed."""
    report = Report(options.json)
    settings = await checks.check_settings(report, options.config)
    start_logging(settings.app.home, echo=False)
    agent_checks = None
    if options.agent is not None and settings.models:  # a mistyped name is told before any check
        agent_checks = AgentChecks(settings, options.agent)
    checks.check_home_folder(report, settings.app.home)
    checks.check_authority_files(report)
    bug_report = BugReport(settings, keeps_replies=options.deep)
    with Dispatcher(settings, on_attempt=bug_report.note_attempt) as dispatcher:
        checked_before = len(report.results)
        targets = await checks.reachable_targets(report, dispatcher)
        for result in report.results[checked_before:]:
            if not result.ok:
                bug_report.note_failure(result.check, result.detail)
        answering = []
        for target in targets:
            answers = await checks.check_target(report, dispatcher, target)
            bug_report.note_checks(target, {"answer": answers})
            if answers:
                answering.append(target)
        if options.deep:
            await deep_run.run(report, bug_report, dispatcher, answering)
        judge_check.check_verdicts(report, settings, dispatcher.sessions.home)
        await checks.check_places(report, dispatcher)
    await report.run("claude", client_checks.find_claude())
    await report.run("Claude Code's settings", client_checks.check_claude_settings(settings))
    await report.run("Codex's settings", client_checks.check_codex_settings())
    for client in connections.connected_clients():
        await report.run(f"connection of {client}", client_checks.check_connection(client))
    rows = []
    if agent_checks:
        rows = await agent_checks.run(report, dispatcher, answering, is_agreed=options.yes)
    if options.json:
        results = [result._asdict() for result in report.results]
        print(json.dumps([*results, *map(as_check, rows)], indent=2))
    elif rows:
        print(f"\n{agent_rows.table(rows)}\n\n{SMOKE_TEST}", flush=True)
    if options.report is not None:
        deployments = dispatcher.deployments
        more: Output = {"clients": await client_checks.find_versions()}
        if rows:
            more["agent"] = [bug_report.describe_agent_row(row, deployments) for row in rows]
        path = saving.save(options.report, bug_report.render(deployments, more))
        terminal.say(
            f"Wrote {path}. The names that afclaude knows are removed. Azure's messages may hold "
            "others, so read it before you send it."
        )
    is_well = report.finish(failed_agents=sum(not has_passed(row) for row in rows))
    return 0 if is_well else 1
