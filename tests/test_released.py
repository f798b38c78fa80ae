"""What the released versions stored.

The files in `released` were written by commit e7de97f, and those in each folder with a commit's
name by that commit, against the simulator. There, `home` is afclaude's folder, `clients` has each
client's file before and after `connect`, and `printed` is what that commit made of the folder.
"""

import json
import shutil
import time

import pytest
from desk import messages, request
from lab import PYTHON, ROOT, said
from wire import THINK, assistant, result, tool, user

from afclaude_gateway.config import loader
from afclaude_gateway.recovery import retry_policy
from afclaude_gateway.recovery.capabilities import CapabilityCache
from afclaude_gateway.service import control
from afclaude_gateway.sessions import session_files
from afclaude_gateway.state.refusals import RefusalLog
from afclaude_translation import planner
from afclaude_translation.signatures import read_reminder

RELEASED = ROOT / "tests" / "released"
TRANSCRIPT = json.loads((RELEASED / "transcript.json").read_bytes())
# When each commit wrote its folder, and the session and the model of its status line.
COMMITS = {
    "947aa70": (1798601930, "7d3e9a10-later", "cedar"),
    "bb8153e": (1798704534, "8f2a6d05-eu", "cedar@eu"),
}
CLIENT_FILES = {"claude-code": ".claude/settings.json", "codex": ".codex/config.toml"}


def stored(path):
    return json.loads(path.read_bytes())


@pytest.fixture(params=COMMITS)
def release(request):
    """The folder of one commit."""
    return RELEASED / request.param


def released_target(name):
    return loader.load(str(RELEASED / "config.json"), {}).models[name][0]


def test_a_settings_file_gives_the_same_models(lab):
    listed = lab.run("--config", str(RELEASED / "config.json"), "models", "--json")
    before = json.loads((RELEASED / "models.json").read_bytes())
    now = json.loads(listed.stdout)
    assert len(now) == len(before)
    for old, new in zip(before, now):
        for target in new["deployments"]:
            for key in set(target) - set(old["deployments"][0]):
                del target[key]
        del old["window"], old["route"]  # they follow the model table and the learned facts
        assert old == {key: new[key] for key in old}


def test_learned_facts_open(monkeypatch):
    monkeypatch.setattr(time, "time", lambda: 1798279000)
    known = CapabilityCache(RELEASED).get(released_target("flint").key)
    assert known.unsupported_routes == ["responses"]
    assert [each.action for each in known.adjustments["chat"]] == ["rename", "drop", "drop"]


def test_usage_records_count(lab):
    shutil.copytree(RELEASED / "usage", lab.data / "usage")
    (written,) = (RELEASED / "usage").iterdir()
    rows = json.loads(lab.run("usage", "--json").stdout)
    assert sum(row["requests"] for row in rows) == len(written.read_text().split())


@pytest.mark.parametrize(
    ("name", "route", "returned"),
    [("cedar", "responses", TRANSCRIPT["seal"]), ("flint", "chat", '"reasoning_content":"plan"')],
)
def test_reasoning_in_a_messages_transcript_returns_to_its_issuer(name, route, returned):
    content = TRANSCRIPT["replies"][name]
    history = ["go", assistant(*content), user(result(content[-1]["id"]))]
    asked = request("messages", messages(*history, tools=[tool()], **THINK))
    plan = planner.make_plan(asked, retry_policy.destination_of(released_target(name), route))
    assert returned in plan.data.decode()


def test_reasoning_in_a_chat_transcript_returns_to_claude():
    message = TRANSCRIPT["replies"]["amber"]
    answer = {"role": "tool", "tool_call_id": message["tool_calls"][0]["id"], "content": "found"}
    asked = request("chat", {"messages": [user("go"), message, answer]})
    plan = planner.make_plan(
        asked, retry_policy.destination_of(released_target("amber"), "messages")
    )
    assert TRANSCRIPT["seal"] in plan.data.decode()


def cut_to(old, new):
    """Returns a JSON value without the keys that an older one lacks."""
    if isinstance(old, dict):
        return {key: cut_to(old[key], new[key]) for key in old}
    if isinstance(old, list) and len(old) == len(new):
        return list(map(cut_to, old, new))
    return new


def by_name(rows, key):
    return {(row[key], row.get("resource")): row for row in rows}


def run_on_that_day(lab, release, *arguments, feed=""):
    """Runs afclaude on a commit's folder, at a time when nothing in it has expired."""
    if not lab.data.exists():
        # Without its connections, for which the status line would start the service.
        shutil.copytree(release / "home", lab.data, ignore=shutil.ignore_patterns("service"))
    start = (
        f"import runpy, sys, time; time.time = lambda: {COMMITS[release.name][0]}.0; "
        "del sys.argv[0]; runpy.run_path(sys.argv[0], run_name='__main__')"
    )
    done = lab.run_any([PYTHON, "-S", "-c", start, lab.archive, *arguments], lab.env(), feed)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_the_settings_of_a_release_give_the_same_models(lab, release):
    before = stored(release / "printed/models.json")
    for model in before:
        del model["window"]  # it follows the model table
    assert cut_to(before, json.loads(run_on_that_day(lab, release, "models", "--json"))) == before


@pytest.mark.parametrize("key", ["deployment", "project", "session"])
def test_the_records_and_daily_totals_of_a_release_give_the_same_counts(lab, release, key):
    before = by_name(stored(release / f"printed/usage-by-{key}.json"), key)
    for row in before.values():
        del row["estimated_usd"], row["unpriced_tokens"]  # they follow the model table
    rows = json.loads(run_on_that_day(lab, release, "usage", "--by", key, "--json"))
    assert len(rows) == len(before)
    for name, row in by_name(rows, key).items():  # a refused probe is no longer a failure
        assert row["failures"] <= before[name].pop("failures")
    assert cut_to(before, by_name(rows, key)) == before


@pytest.mark.parametrize(
    "path", sorted(RELEASED.glob("*/home/learned/*")), ids=lambda path: path.stem
)
def test_every_fact_that_a_release_learned_is_saved_again(path, tmp_path, monkeypatch):
    written_at = COMMITS[path.parents[2].name][0]
    monkeypatch.setattr(time, "time", lambda: written_at)
    shutil.copytree(path.parent, tmp_path / "learned")
    before = stored(path)
    cache = CapabilityCache(tmp_path)
    known = cache.get(before["deployment"])
    for lessons in known.lessons.values() if before["v"] < 3 else []:  # which lack evidence
        assert all(evidence.is_due(written_at + 120) for evidence in lessons.values())

    known.model = "another"  # or there would be nothing to save
    cache.save(before["deployment"])
    after = stored(tmp_path / "learned" / path.name)
    assert before["v"] <= after["v"]
    assert cut_to(before, after) == before | {"v": after["v"], "model": "another"}


def test_the_sessions_of_a_release_give_the_same_status_line(lab, release):
    paths = sorted(release.glob("home/sessions/session-*"))
    assert len(paths) == 2
    for path in paths:
        session = session_files.read(release / "home", path.stem.removeprefix("session-"))
        assert cut_to(stored(path), session) == stored(path) | {"v": session["v"]}

    _, session_id, model = COMMITS[release.name]
    asked = json.dumps({"session_id": session_id, "model": {"id": model}})
    line = run_on_that_day(lab, release, "status", "--line", feed=asked)
    assert line == (release / "printed/status-line.txt").read_text()


def test_the_variables_that_a_release_recorded_for_the_service_open(release, monkeypatch):
    monkeypatch.setenv("AFClaude__Home", str(release / "home"))
    before = stored(release / "home/service/startup.json")
    assert control.read_startup() == (before["config"], before["variables"])


def connect_as_it_did(lab, release, client):
    """Returns the client's file, and its bytes before. Only the record's path is made the lab's."""
    path = lab.home / CLIENT_FILES[client]
    path.parent.mkdir()
    shutil.copy(release / f"clients/{client}.connected{path.suffix}", path)
    record = stored(release / f"home/service/{client}.json") | {"path": str(path)}
    (lab.data / "service").mkdir(parents=True)
    (lab.data / f"service/{client}.json").write_text(json.dumps(record))
    return path, (release / f"clients/{client}.before{path.suffix}").read_bytes()


@pytest.mark.parametrize("client", CLIENT_FILES)
@pytest.mark.parametrize("since", ["untouched", "edited", "connected again"])
def test_a_connection_of_a_release_is_undone_byte_for_byte(lab, release, client, since):
    path, original = connect_as_it_did(lab, release, client)
    if since == "edited":
        edit = (b"false", b"true") if client == "codex" else (b"dark", b"light")
        path.write_bytes(path.read_bytes().replace(*edit))
        original = original.replace(*edit)
    if since == "connected again":
        lab.save_settings()
        said(lab.run("connect", client))
    assert path.read_bytes() != original
    assert "Undid" in said(lab.run("disconnect", client))
    assert path.read_bytes() == original


def test_the_refusals_of_bb8153e_open():
    lines = RefusalLog(RELEASED / "bb8153e/home").read()
    assert "BadText" in [line["code"] for line in lines]


def test_a_reminder_in_a_transcript_of_codex_is_still_read():
    (item,) = stored(RELEASED / "bb8153e/codex-reminder.json")
    assert read_reminder(item["encrypted_content"]).startswith("Your last reply was empty.")


@pytest.mark.parametrize("is_led_elsewhere", [False, True])
def test_the_service_brings_a_connection_of_a_release_up_to_date(lab, release, is_led_elsewhere):
    path, original = connect_as_it_did(lab, release, "claude-code")
    record_path = lab.data / "service/claude-code.json"
    if is_led_elsewhere:
        path.write_text(path.read_text("utf-8").replace("127.0.0.1:5278", "other.test"), "utf-8")
    before = path.read_bytes()
    lab.save_settings()
    assert len(said(lab.run("token")).split()) == 1
    if is_led_elsewhere:
        assert path.read_bytes() == before
        return
    variables = stored(path)["env"]
    assert variables["CLAUDE_CODE_USE_FOUNDRY"] == "1"
    assert variables["ANTHROPIC_DEFAULT_FABLE_MODEL"] == ""
    assert stored(path)["apiKeyHelper"] == json.loads(before)["apiKeyHelper"]
    assert stored(record_path)["revision"] == 1
    said(lab.run("disconnect", "claude-code"))
    assert path.read_bytes() == original


def test_the_service_keeps_a_codex_of_a_release_from_the_proxy_and_from_openai(lab, release):
    path, original = connect_as_it_did(lab, release, "codex")
    lab.save_settings()
    said(lab.run("token"))
    assert f"127.0.0.1:{lab.service_port}/began-with-openai" in path.read_text("utf-8")
    assert "127.0.0.1" in path.with_name(".env").read_text()
    said(lab.run("disconnect", "codex"))
    assert path.read_bytes() == original
    assert not path.with_name(".env").exists()
