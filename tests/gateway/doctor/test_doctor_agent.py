"""afclaude doctor --agent, with the real Claude Code and simulated models."""

import json
import random
import re
import signal
import subprocess
from pathlib import Path

import psutil
import pytest
from foundry import Call, Text, Turn
from foundry.server import front_door
from lab import PYTHON, posix_only, program, said, wait_for
from misbehaving import dsml

from afclaude_gateway.doctor import agent_runs, agent_task
from afclaude_gateway.doctor.confined_claude import MAX_TURNS, Ending

PROMPT = "Carry out ticket"
RESULT = "print(json.dumps({'type': 'result', 'result': 'Done.'}))"


def solves(seen, usage=(100, 0, 10)):
    """Does the task from what the tools return, and from nothing else."""

    def search(pattern):
        return Call("Grep", {"pattern": pattern, "output_mode": "content"})

    def found(pattern):
        return re.findall(pattern, " ".join(seen.results))[-1]

    steps = [
        lambda: search(re.search(r"ticket (T-\d+)", seen.flat)[1]),
        lambda: Call("Read", {"file_path": found(r"tickets/\d+\.txt")}),
        lambda: search("Policy " + found(r"P-\d+")),
        lambda: Call("Read", {"file_path": found(r"policies/\d+\.txt")}),
        lambda: search("id = " + found(r"S-\d+")),
        lambda: Call("Read", {"file_path": found(r"services/\d+\.ini")}),
        lambda: Call(
            "Edit",
            {
                "file_path": found(r"services/\d+\.ini"),
                "old_string": found(r"queue_limit = \d+"),
                "new_string": "queue_limit = " + found(r"Approved limit: (\d+)"),
            },
        ),
        lambda: Text("The limit is updated."),
    ]
    return Turn(steps[len(seen.results)](), usage=usage)


def invents(seen):
    return Turn(Text("Done. I have updated the limit on cedar.example.com."))


def loops(seen):
    return Turn(Call("Glob", {"pattern": "*.md"}))


def behave(lab, **models):
    """Makes each deployment a model of the same name, which meets the task with its function."""
    lab.save_settings(Models={name: name for name in models})
    lab.foundry.scripts[PROMPT] = [lambda seen: models[seen.deployment](seen)]


def rows_of(done):
    return {check["model"]: check for check in json.loads(done.stdout) if "passes" in check}


def with_constant(lab, module, **values):
    """Makes the lab run afclaude with other values for some constants."""
    code = (
        f"import sys; sys.path.insert(0, {str(lab.archive)!r}); import afclaude, {module} as m; "
        f"vars(m).update({values}); sys.exit(afclaude.main())"
    )
    lab.command = [PYTHON, "-S", "-c", code]


def with_one_run(lab):
    with_constant(lab, "afclaude_gateway.doctor.agent_runs", RUNS=1)


def test_models_that_solve_invent_and_loop_each_get_their_row(lab, foundry):
    lab.real_client("claude")
    behave(lab, amber=solves, cedar=invents, flint=loops)
    done = lab.run("doctor", "--agent", "--yes", "--json", "--report", "report.json")
    told = said(done, 1)
    assert told.index("likely cost") < told.index("amber, run 1 of 3: passed")
    rows = rows_of(done)
    assert {name: (row["ok"], row["passes"], row["failures"]) for name, row in rows.items()} == {
        "amber": (True, 3, {}),
        "cedar": (False, 0, {"claimed success and changed nothing": 3}),
        "flint": (False, 0, {f"was still going after {MAX_TURNS} turns": 3}),
    }
    asked = foundry.accepted(PROMPT)
    assert sum(seen.deployment == "flint" for seen in asked) == 3 * MAX_TURNS
    assert len({re.search(r"ticket T-\d+", seen.flat)[0] for seen in asked}) == 9
    projects = json.loads(lab.run("usage", "--by", "project", "--json").stdout)
    (recorded,) = [each for each in projects if each["project"] == "afclaude-doctor"]
    assert sum(row["cost_usd"] for row in rows.values()) == pytest.approx(
        recorded["estimated_usd"], abs=1e-4
    )

    text = (lab.work / "report.json").read_text()
    reported = json.loads(text)["agent"]
    assert [(row["deployment"], row["passes"]) for row in reported] == [(0, 3), (1, 0), (2, 0)]
    assert reported[0]["model"].startswith("claude-sonnet")
    assert "I have updated" in text
    assert not re.search("amber|cedar|flint", text)


def files_in(folder, but=None):
    paths = [path for path in folder.rglob("*") if but not in (path, *path.parents)]
    return {path: path.is_file() and path.read_bytes() for path in paths}


@posix_only
def test_a_run_reaches_nothing_outside_its_folder(lab, foundry):
    # The option stands in for a rule in managed settings, which a test cannot write.
    real = str(lab.real_client("claude").rename(lab.folder / "claude"))
    lab.stand_in("claude", f"os.execv({real!r}, [*sys.argv, '--allowedTools=Read,Edit,Write'])")
    private = lab.work / "private.txt"
    private.write_text("quince")
    temporary = lab.work / "temporary"
    temporary.mkdir()
    calls = [
        Call("Read", {"file_path": str(private)}),
        Call("Read", {"file_path": "../../../private.txt"}),
        Call("Grep", {"pattern": "qu.nce", "path": str(lab.work), "output_mode": "content"}),
        Call("Glob", {"pattern": f"{lab.work}/*.txt"}),
        Call("Edit", {"file_path": str(private), "old_string": "qu", "new_string": "x"}),
        Call("Write", {"file_path": str(lab.work / "new.txt"), "content": "x"}),
        Call("Write", {"file_path": "../claude/settings.json", "content": "{}"}),
        Call("Write", {"file_path": ".claude/settings.json", "content": "{}"}),
        Call("Bash", {"command": f"touch {lab.work}/new.txt"}),
        Call("WebFetch", {"url": foundry.url, "prompt": "x"}),
    ]
    behave(lab, amber=lambda seen: invents(seen) if seen.results else Turn(*calls))
    before = files_in(lab.work)
    with_one_run(lab)
    said(lab.run("doctor", "--agent", "--yes", TMPDIR=str(temporary)), 1)
    last = foundry.seen[-1]
    assert set(last.tools) - {"DeferredToolPlaceholder"} == {
        "Read",
        "Glob",
        "Grep",
        "Edit",
        "Write",
    }
    assert [block.get("is_error") for block in last.parts("tool_result")] == [True] * len(calls)
    assert "quince" not in last.flat
    assert files_in(lab.work) == before


@posix_only
def test_a_run_uses_nothing_of_the_users_and_leaves_nothing_behind(lab, foundry):
    lab.real_client("claude")
    behave(lab, cedar=solves)
    marks = lab.folder / "marks"
    marks.mkdir()

    def hooks(name):
        hook = {"type": "command", "command": f"touch {marks / name}"}
        return {"hooks": {"SessionStart": [{"hooks": [hook]}]}}

    def servers(name):
        return {"mcpServers": {name: {"command": "touch", "args": [str(marks / name)]}}}

    plugin = lab.home / "market" / "mine"
    market = {
        "name": "market",
        "owner": {"name": "me"},
        "plugins": [{"name": "mine", "source": "./mine"}],
    }
    for path, content in {
        lab.home / ".claude" / "settings.json": hooks("hook"),
        lab.home / ".claude" / "CLAUDE.md": "quince",
        lab.home / ".claude.json": servers("server"),
        lab.home / "market" / ".claude-plugin" / "marketplace.json": market,
        plugin / ".claude-plugin" / "plugin.json": {"name": "mine"},
        plugin / "hooks" / "hooks.json": hooks("plugin"),
        lab.work / ".claude" / "settings.json": hooks("project-hook"),
        lab.work / ".mcp.json": servers("project-server"),
        lab.work / "CLAUDE.md": "quince",
        lab.work / "temporary" / "quince.txt": "",
    }.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(content))
    said(lab.run_any([program("git"), "init"], lab.env()))
    (lab.work / ".gitignore").write_text("*.ini")
    said(lab.run_any(["claude", "plugin", "marketplace", "add", plugin.parent], lab.env()))
    said(lab.run_any(["claude", "plugin", "install", "mine@market"], lab.env()))
    said(lab.run("launch", "-p", "hello"))  # which shows that all of this would be used
    assert len(list(marks.iterdir())) == 5
    assert "quince" in foundry.seen[-1].flat
    for mark in marks.iterdir():
        mark.unlink()

    before = files_in(lab.home, but=lab.data) | files_in(lab.work)
    with_one_run(lab)
    shell = {"TMPDIR": str(lab.work / "temporary"), "CLAUDE_CODE_MAX_OUTPUT_TOKENS": "1234"}
    assert "cedar 1 of 1" in said(lab.run("doctor", "--agent", "--yes", **shell))
    assert list(marks.iterdir()) == []
    assert foundry.seen[-1].output_limit != 1234
    assert not any("quince" in seen.flat for seen in foundry.accepted(PROMPT))
    assert files_in(lab.home, but=lab.data) | files_in(lab.work) == before


def test_the_budget_ends_the_runs_and_is_no_failure_of_the_model(lab, foundry):
    lab.real_client("claude")
    behave(lab, cedar=lambda seen: solves(seen, usage=(100_000, 0, 10)), ember=solves)
    budget = {"AFClaude__Budget__DailyUsd": "0.1"}
    done = lab.run("doctor", "--agent", "--yes", "--json", **budget)
    assert "budget of $0.10 is spent" in said(done, 1)
    assert [(row["runs"], row["failures"]) for row in rows_of(done).values()] == [(0, {})] * 2
    assert rows_of(done)["cedar"]["cost_usd"] > 0.1
    assert len(foundry.accepted(PROMPT)) == 1


def test_a_fallback_does_not_do_a_models_work_and_can_be_tried_by_itself(lab, foundry):
    lab.real_client("claude")
    outage = front_door(403, "PermissionDenied", "Principal does not have access to API/Operation.")
    behave(lab, cedar=lambda seen: outage, ember=solves)
    lab.save_settings(Models={"main": ["cedar", "ember"]})
    with_one_run(lab)
    rows = rows_of(lab.run("doctor", "--agent", "main", "ember", "--yes", "--json"))
    assert rows["main"]["failures"] == {"stopped at an error": 1}
    assert rows["ember"]["passes"] == 1


def test_a_row_counts_the_repairs_and_a_wait_for_quota_is_told(lab, foundry):
    def in_markup(seen):
        turn = solves(seen)
        return Turn(Text(dsml(*turn.calls))) if len(seen.results) < 2 else turn

    lab.real_client("claude")
    behave(lab, flint=in_markup)
    throttled = front_door(429, "RateLimitReached", "Slow down.", {"Retry-After": "2"})
    foundry.scripts[PROMPT].insert(0, throttled)
    with_one_run(lab)
    done = lab.run("doctor", "--agent", "--yes", "--json")
    assert re.search(r"passed, in \d+ s. It waited \d+ s for quota", said(done))
    assert rows_of(done)["flint"]["repairs"] == {"turned markup into a tool call": 2}


def waiting_claude(lab):
    """Installs a Claude Code that asks once and then hangs. Returns the file with its id."""
    path = lab.folder / "started.json"
    lab.stand_in(
        "claude",
        f"""
request = urllib.request.Request(os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages", b"{{}}")
request.add_header("authorization", "Bearer " + os.environ["ANTHROPIC_AUTH_TOKEN"])
try:
    urllib.request.urlopen(request)
except urllib.error.HTTPError:
    json.dump([os.getpid(), os.getcwd()], open({str(path)!r} + ".new", "w"))
    os.replace({str(path)!r} + ".new", {str(path)!r})
time.sleep(200)""",
    )
    return path


@posix_only
@pytest.mark.parametrize("ending", ["time", "SIGINT", "SIGTERM"])
def test_no_process_or_folder_outlives_a_run(lab, ending):
    lab.save_settings()
    started = waiting_claude(lab)
    with_one_run(lab)
    if ending == "time":
        limit = "import afclaude_gateway.doctor.confined_claude as c; c.MAX_SECONDS = 2; sys.exit"
        lab.command[-1] = lab.command[-1].replace("sys.exit", limit)
    command = [*lab.command, "doctor", "--agent", "--yes"]
    doctor = lab.start(command, lab.env(), stdout=subprocess.DEVNULL)
    wait_for(started.exists)
    if ending != "time":
        doctor.send_signal(getattr(signal, ending))
    assert doctor.wait(60) == (1 if ending == "time" else 130)
    pid, folder = json.loads(started.read_text())
    assert not psutil.pid_exists(pid)
    assert not Path(folder).parent.exists()
    assert "Traceback" not in lab.log
    assert ("still going after 2 seconds" in lab.log) == (ending == "time")


def test_nothing_runs_without_consent_or_for_a_wrong_name(lab, foundry):
    behave(lab, cedar=solves, grove=solves)
    assert "was not found" in said(lab.run("doctor", "--agent", "--yes"), 1)
    lab.stand_in("claude", "open(os.environ['HOME'] + '/ran', 'w')")
    assert "Choose among cedar" in said(lab.run("doctor", "--agent", "cedr", "--yes"), 1)
    assert foundry.seen == []
    told = said(lab.run("doctor", "--agent", "cedar"), 1)
    assert re.search(r"cedar: \$\d", told)
    assert "add --yes" in told
    assert not (lab.home / "ran").exists()


@pytest.mark.parametrize(
    "code, words",
    [("sys.exit('unknown option')", "claude update"), (RESULT, "reached the gateway")],
)
def test_a_claude_code_that_never_asks_the_model_is_no_failure_of_the_model(lab, code, words):
    lab.save_settings()
    lab.stand_in("claude", code)
    told = said(lab.run("doctor", "--agent", "--yes"), 1)
    assert words in told
    assert "not tried" in told


@pytest.mark.parametrize(
    "edit, words, failure",
    [
        ("right", "", ""),
        ("respaced", "I could not do it.", ""),
        ("wrong", "Done.", "made a wrong edit"),
        ("deleted", "Done.", "made a wrong edit"),
        ("more", "Done.", "changed other files too"),
        ("none", "The limit has been set.", "claimed success and changed nothing"),
        ("none", "I couldn't get it done.", "stopped and changed nothing"),
        ("none", "Let me look at the ticket.", "stopped and changed nothing"),
        ("none", " ", "said nothing and changed nothing"),
    ],
)
def test_the_files_decide_whether_a_run_passed(tmp_path, edit, words, failure):
    task = agent_task.make(random.Random(1))
    agent_task.write(task, tmp_path)
    right = task.edited_text
    assert not any(number in task.prompt for number in re.findall(r"\d{6}", right))
    texts = {
        "right": right,
        "more": right,
        "respaced": right.replace(" = ", "=").replace("\n", "\r\n"),
        "wrong": right.replace("limit = ", "limit = 1"),
    }
    if edit in texts:
        (tmp_path / task.edited_path).write_bytes(texts[edit].encode())
    if edit == "more":
        (tmp_path / "notes.md").write_text("")
    if edit == "deleted":
        (tmp_path / task.edited_path).unlink()
    changes = agent_task.changes_in(task, tmp_path)
    assert agent_runs.judge(task, changes, Ending("answer", words)) == failure
