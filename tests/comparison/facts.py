"""Reduces a run to named facts, which are the same whenever the run is repeated.

A name starts with its subject: hosts, instructions, tools, history, fields, headers, compaction or
outcome. Ids, times and folders are masked, so that only real differences remain.
"""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Iterator

from foundry import Seen

from .clients import RESOURCE, Client
from .machine import Run
from .sessions import ANSWER, CAUSE, Session, reported_tokens

Facts = dict[str, str]
OUTCOME = "outcome"
FINISHES, COMPACTS = "finishes", "compacts"
_RESOURCE_HOST = re.compile(
    rf"^{RESOURCE}\.(services\.ai|cognitiveservices|openai)\.azure\.com:443$"
)
# In Foundry mode, alone too, Claude Code connects there in about one session in a thousand.
# Outside that mode it does so in every session.
_RARE_HOST = "api.anthropic.com:443"
_RARE_SESSIONS = 2
_MASKS = {
    r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|\b[0-9a-f]{64}\b": "ID",
    r"\b(call|toolu|rs|fc|msg)_\d+\b": "ID",
    r"sealed\w{8}\S+==": "SEAL",
    r"Bearer \S+": "TOKEN",
    r"\blab\d+\b": "LAB",
    r"\b1\d{12}\b": "TIME",
    r"(Chunk ID|Wall time): .*": "TIME",
}
_FIELDS_WITH_JSON = ("user_id", "x-codex-turn-metadata")
_TRANSPORT_HEADERS = ("accept-encoding", "connection", "content-length", "host")


def of_hosts(sessions_by_host: Counter[str]) -> Facts:
    """Returns the hosts as facts. The resource has several names, which count as one."""
    hosts = set(sessions_by_host)
    if sessions_by_host[_RARE_HOST] <= _RARE_SESSIONS:
        hosts.discard(_RARE_HOST)
    return {f"hosts: {_RESOURCE_HOST.sub('the resource', host)}": "contacted" for host in hosts}


def of_run(client: Client, session: Session, run: Run) -> Facts:
    """Returns the facts of one session."""
    if session.kind == "filling":
        return _of_compaction(client, run)
    billed = [seen for seen in run.requests if seen.status == 200]
    refused = [seen for seen in run.requests if seen.status != 200]
    # The simulator refuses some betas. A client finds that out at each start, and afclaude once.
    refused = [seen for seen in refused if "anthropic-beta" not in str(seen.refusal)]
    facts = {
        OUTCOME: _outcome(client, run),
        "outcome: billed requests": str(len(billed)),
        "outcome: refused requests": str(len(refused)),
    }
    if run.exit_code:
        facts["outcome: client retries"] = "yes" if client.has_retried(run.output) else "no"
    # The last request holds the whole conversation, and shows what an error has cost for good.
    if billed:
        facts |= of_request(billed[-1])
    return facts


def _outcome(client: Client, run: Run) -> str:
    shown = client.shown(run.output)
    if run.exit_code == 0:
        return FINISHES if ANSWER in shown else "ends early"
    return "fails in Azure's words" if CAUSE in shown else "fails in other words"


def _of_compaction(client: Client, run: Run) -> Facts:
    turns = 0
    for seen in run.requests:
        if client.asks_for_summary(seen):
            return {
                OUTCOME: COMPACTS,
                "compaction: begins at": str(reported_tokens(turns)),
                "compaction: done by": "server" if seen.parts("compaction_trigger") else "client",
            }
        if seen.status == 200:
            turns = len(seen.results) + 1
    return {OUTCOME: "never compacts"}


def of_request(seen: Seen) -> Facts:
    """Returns every value in a request, and every line of its longer texts."""
    fields = dict(seen.body)
    parts = {
        "instructions: system": fields.pop("system", []),
        "tools: list": fields.pop("tools", []),
    }
    for at, item in enumerate(fields.pop("messages", None) or fields.pop("input")):
        if item.get("type") == "additional_tools":
            parts[f"tools: {at}"] = item
        elif item.get("role") in ("system", "developer"):
            parts[f"instructions: {at}"] = item
        else:
            parts[f"history: {at}"] = item
    for name, value in fields.items():
        parts[f"fields: {name}"] = value
    for name, value in seen.headers.items():
        if name == "anthropic-beta":
            parts |= {f"fields: beta {beta.strip()}": "sent" for beta in value.split(",")}
        elif name not in _TRANSPORT_HEADERS:
            parts[f"headers: {name}"] = value

    facts = {"fields: route": seen.route}
    for name, value in parts.items():
        facts.update(_flatten(name, value))
    return facts


def _flatten(path: str, value: object) -> Iterator[tuple[str, str]]:
    if path.startswith("fields") and path.endswith(_FIELDS_WITH_JSON):
        value = json.loads(value)
    if isinstance(value, dict) and value:
        for key, inner in value.items():
            yield from _flatten(f"{path}.{key}", inner)
    elif isinstance(value, list) and value:
        for at, inner in enumerate(value):
            # A tool goes by its name, so that a missing one does not make all later ones differ.
            is_tool = path.startswith("tools") and isinstance(inner, dict)
            label = inner.get("name", at) if is_tool else at
            yield from _flatten(f"{path}[{label}]", inner)
    elif isinstance(value, str) and "\n" in value:
        for line in _masked(value).splitlines():
            yield f"{path} | {line}", "present"
    else:
        yield path, _masked(json.dumps(value, ensure_ascii=False))


def _masked(text: str) -> str:
    for pattern, mask in _MASKS.items():
        text = re.sub(pattern, mask, text)
    return text
