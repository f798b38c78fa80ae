"""The real Claude Code and Codex, on scripted models."""

import base64
import itertools
import json

import pytest
from foundry import Call, Text, Thought, Turn
from foundry.server import OVERFLOW
from lab import posix_only, said
from wire import PNG

pytestmark = posix_only


@pytest.mark.parametrize("deployment", ["amber", "basalt", "cedar", "flint"])
def test_claude_code_reads_a_file(lab, foundry, deployment):
    def model(seen):
        if seen.results:
            return Turn(Text(seen.results[-1], phase="final_answer"))
        return Turn(Thought("hmm"), Call("Read", {"file_path": str(lab.work / "note.txt")}))

    lab.real_client("claude")
    (lab.work / "note.txt").write_text("the word is quince")
    prompt = foundry.script(model)
    assert "the word is quince" in said(lab.run("launch", "-p", prompt, deployment=deployment))


def test_a_claude_deployment_of_any_name_gets_its_models_request_shape(lab, foundry):
    lab.real_client("claude")
    azure = lab.azure()
    said(lab.run("setup", "--yes", **azure))
    prompt = foundry.script(Turn(Text("done")))
    done = lab.run("launch", "--model", "basalt", "-p", prompt, "--output-format", "json", **azure)
    first = next(seen for seen in foundry.seen if prompt in seen.flat)
    assert first.deployment == "basalt"
    assert first.body["thinking"]["type"] == "enabled"
    assert json.loads(done.stdout)["modelUsage"]["basalt"]["contextWindow"] == 200_000


def test_reasoning_survives_a_restart_and_a_change_of_model(lab, foundry):
    lab.real_client("claude")
    prompt = foundry.script(Turn(Thought("hmm"), Text("done", phase="final_answer")))
    said(lab.run("launch", "-p", prompt, deployment="cedar"))
    said(lab.run("launch", "--continue", "-p", "again", deployment="cedar"))
    assert foundry.seal("cedar") in foundry.seen[-1].flat
    assert "final_answer" in foundry.seen[-1].flat
    assert "done" in said(lab.run("launch", "--continue", "-p", "again", deployment="amber"))


def test_claude_code_completes_a_task_of_fifty_turns_on_responses(lab, foundry):
    lab.real_client("claude")
    counter = lab.work / "count.txt"
    counter.write_text("count 0.")
    picture = lab.work / "dot.png"
    picture.write_bytes(base64.b64decode(PNG))
    errand = foundry.script(Turn(Text("the errand found a quince")))
    steps = itertools.count(1)
    edits = itertools.count()
    is_summary_due = False

    def call_for(step):
        if step in (1, 31):
            return Call("Read", {"file_path": str(counter)})
        if step == 5:
            return Call("Read", {"file_path": str(picture)})
        if step == 10:
            agent = {
                "description": "errand",
                "prompt": errand,
                "subagent_type": "general-purpose",
                "run_in_background": False,
            }
            return Call("Agent", agent)
        count = next(edits)
        edit = {
            "file_path": str(counter),
            "old_string": f"count {count}.",
            "new_string": f"count {count + 1}.",
        }
        return Call("Edit", edit)

    def model(seen):
        nonlocal is_summary_due
        if is_summary_due:
            is_summary_due = False
            return Turn(Text(f"<summary>{task} is half done.</summary>"))
        step = next(steps)
        if step == 20:
            foundry.revoked.add(seen.headers["authorization"].removeprefix("Bearer "))
        if step == 30:
            is_summary_due = True
            return Turn(fails=OVERFLOW)
        if step > 51:
            return Turn(Thought("enough"), Text("all done", phase="final_answer"))
        remark = Text("Working.", phase="commentary")
        return Turn(Thought(f"step {step}"), remark, call_for(step), piece=40)

    task = foundry.script(model)
    # The first script that matches wins, and a request with both prompts belongs to the task.
    foundry.scripts = dict(reversed(foundry.scripts.items()))
    done = lab.run("launch", "-p", task, "--permission-mode", "acceptEdits", deployment="cedar")
    assert "all done" in said(done)
    assert counter.read_text() == "count 46."

    requests = foundry.accepted(task)
    assert {seen.route for seen in requests} == {"responses"}
    before_overflow = requests[28]
    assert len(before_overflow.parts("reasoning")) == 28
    assert before_overflow.images
    assert "found a quince" in before_overflow.flat
    assert "is half done" in requests[-1].flat
    assert 'step 3"' not in requests[-1].flat
    assert len(lab.az.token_calls) == 2
    for before, after in itertools.pairwise(requests[:29]):
        assert after.history[: len(before.history)] == before.history


PATCH = "*** Begin Patch\n*** Update File: note.txt\n@@\n-apple\n+quince\n*** End Patch\n"


@pytest.mark.parametrize(
    "deployment, known_as, call",
    [
        ("amber", "amber", Call("exec_command", {"cmd": f"apply_patch <<'END'\n{PATCH}END"})),
        ("amber", "amber", Call("apply_patch", {"input": PATCH})),
        ("flint", "gpt-5.5", Call("apply_patch", {"input": PATCH})),
        (
            "amber",
            "gpt-6.3-astra",
            Call("functions__exec", {"input": f"await tools.apply_patch({json.dumps(PATCH)})"}),
        ),
    ],
    ids=["shell", "free-form", "free-form on chat", "namespaced"],
)
def test_codex_edits_a_file_with_no_configuration(lab, foundry, deployment, known_as, call):
    """Codex chooses its tools by the model's entry in the catalogue."""

    def model(seen):
        if seen.results:
            return Turn(Text("edited"))
        return Turn(Thought("hmm"), call)

    lab.real_client("codex")
    note = lab.work / "note.txt"
    note.write_text("apple\n")
    prompt = foundry.script(model)
    options = ["--skip-git-repo-check", "-s", "danger-full-access"]
    options += ["-m", known_as, "-c", "model_reasoning_effort=high"]
    done = lab.run("exec", "codex", "exec", *options, prompt, deployment=deployment)
    assert "edited" in said(done)
    assert "metadata" not in done.stderr  # the warning for a model that it does not know
    last = foundry.seen[-1]
    assert note.read_text() == "quince\n", (last.results, list(last.tools))
