"""Which of afclaude's two names `exec` gives Codex for a stored chat."""

import json
import os

import pytest

from afclaude_gateway.clients import codex

OLD = "afclaude_service"


def id_of(number):
    return f"abcdef00-0000-7000-8000-{number:012}"


@pytest.mark.parametrize(
    "arguments, provider",
    [
        ([], "afclaude"),
        (["resume", id_of(0)], "afclaude"),
        (["exec", "resume", "-m", "x", id_of(1).upper()], OLD),
        (["resume", "first"], "afclaude"),
        (["resume", id_of(4)], "afclaude"),  # which Codex then refuses
        (["resume"], OLD),
        (["resume", "--last"], OLD),
        (["resume", "--last", "--include-non-interactive"], "afclaude"),
        (["exec", "resume", "--last", id_of(1)], "afclaude"),
        (["exec", "resume", "--last", "--all"], OLD),
        (["exec", "--cd=elsewhere", "resume", "--last"], OLD),
    ],
)
def test_a_chat_is_resumed_under_its_own_name(tmp_path, monkeypatch, arguments, provider):
    monkeypatch.setenv("CODEX_HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    day = tmp_path / "sessions" / "2026" / "01" / "02"
    day.mkdir(parents=True)
    oldest_first = [
        ("afclaude", "cli", ""),
        (OLD, "vscode", ""),
        ("afclaude", "exec", ""),
        (OLD, "cli", "elsewhere"),
        ("openai", "cli", ""),
    ]
    for number, (name, source, folder) in enumerate(oldest_first):
        facts = {"model_provider": name, "source": source, "cwd": str(tmp_path.resolve() / folder)}
        path = day / f"rollout-2026-01-02T00-00-00-{id_of(number)}.jsonl"
        path.write_text(json.dumps({"payload": facts}) + "\n")
        os.utime(path, (number, number))
    (day / "rollout-damaged.jsonl").write_bytes(b"[\xff")
    index = json.dumps({"id": id_of(0), "thread_name": "first"})
    (tmp_path / "session_index.jsonl").write_text(f"{{\n{index}\n")
    assert codex.provider_for_exec(arguments) == provider
