"""The files behind the status line."""

import asyncio
import json
import os

import pytest

from afclaude_gateway.sessions import session_files
from afclaude_gateway.sessions.session import Sessions


def store(home, session_id, **fields):
    session_files.write(home, session_id, session_files.read(home, session_id) | fields)


def test_sessions_are_kept_apart(tmp_path):
    store(tmp_path, "one", usd=1.5)
    assert session_files.read(tmp_path, "one")["usd"] == 1.5
    assert session_files.read(tmp_path, "two")["usd"] == 0


@pytest.mark.parametrize("session_id", ["", "/../../config", "a\\b", "a\n", "a b", "a" * 65])
def test_an_id_that_is_not_plain_names_no_file(tmp_path, session_id):
    store(tmp_path, session_id, usd=1.5)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "damage",
    [
        {"v": 3},
        {"placed": {"model": 1}},
        {"usd": "1"},
        {"answers": []},
        {"answers": {"gpt": {"model": 1}}},
    ],
    ids=str,
)
def test_a_file_of_another_form_counts_as_none(tmp_path, damage):
    store(tmp_path, "one", input=5)
    (path,) = (tmp_path / "sessions").iterdir()
    path.write_text(json.dumps(json.loads(path.read_text()) | damage))
    assert session_files.read(tmp_path, "one") == session_files.read(tmp_path, "new")


def test_old_and_surplus_files_are_deleted(tmp_path, monkeypatch):
    folder = tmp_path / "sessions"
    for age in (1, 2, 31):
        store(tmp_path, f"age{age}")
        path = folder / f"session-age{age}.json"
        changed_at = path.stat().st_mtime - age * 86400
        os.utime(path, (changed_at, changed_at))
    session_files.delete_old(tmp_path, 30)
    assert len(os.listdir(folder)) == 2
    monkeypatch.setattr(session_files, "_MAX_FILES", 1)
    session_files.delete_old(tmp_path, 30)
    assert os.listdir(folder) == ["session-age1.json"]


def edit_and_save(table, **fields):
    async def edit():
        table.find("one").edit().update(fields)
        table.save()

    asyncio.run(edit())


def test_a_gateway_takes_up_what_another_has_stored_about_a_session(tmp_path, monkeypatch):
    monkeypatch.setenv("AFClaude__Home", str(tmp_path))
    service, launch = Sessions(), Sessions()
    edit_and_save(service, usd=1.0)
    edit_and_save(launch, input=7)
    edit_and_save(service, cached=3)
    stored = Sessions().find("one").stored
    assert (stored["usd"], stored["input"], stored["cached"]) == (1.0, 7, 3)


def test_without_a_home_the_record_lasts_as_long_as_the_gateway(monkeypatch):
    monkeypatch.setenv("AFClaude__Home", os.path.join(os.devnull, "home"))
    table = Sessions()
    edit_and_save(table, usd=1.0)
    assert table.find("one").stored["usd"] == 1.0
