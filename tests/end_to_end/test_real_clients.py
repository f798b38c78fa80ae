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
    lab.real_client("claude")
    (lab.work / "note.txt").write_text("the word is quince")
    read = Turn(Thought("hmm"), Call("Read", {"file_path": str(lab.work / "note.txt")}))
    prompt = foundry.script(
        lambda seen: Turn(Text(seen.results[-1], phase="final_answer")) if seen.results else read
    )
    assert "the word is quince" in said(lab.run("launch", "-p", prompt, deployment=deployment))


def test_a_claude_deployment_of_any_name_gets_its_models_request_shape(lab, foundry):
    lab.real_client("claude")
    azure = lab.azure()
    said(lab.run("setup", "--yes", **azure))
    prompt = foundry.script(Turn(Text("done")))
    done = lab.run("launch", "--model", "basalt", "-p", prompt, "--output-format", "json", **azure)
    first = next(seen for seen in foundry.seen if prompt in seen.flat)
    assert (first.deployment, first.body["thinking"]["type"]) == ("basalt", "enabled")
    assert json.loads(done.stdout)["modelUsage"]["basalt"]["contextWindow"] == 200_000


def test_reasoning_survives_a_restart_and_a_change_of_model(lab, foundry):
    lab.real_client("claude")
    prompt = foundry.script(Turn(Thought("hmm"), Text("done", phase="final_answer")))
    said(lab.run("launch", "-p", prompt, deployment="cedar"))
    said(lab.run("launch", "--continue", "-p", "again", deployment="cedar"))
    assert (
        foundry.seal("cedar") in foundry.seen[-1].flat and "final_answer" in foundry.seen[-1].flat
    )
    assert "done" in said(lab.run("launch", "--continue", "-p", "again", deployment="amber"))


def test_claude_code_completes_a_task_of_fifty_turns_on_responses(lab, foundry):
    lab.real_client("claude")
    counter, picture, steps = lab.work / "count.txt", lab.work / "dot.png", itertools.count(1)
    counter.write_text("count 0.")
    picture.write_bytes(base64.b64decode(PNG))
    errand = foundry.script(Turn(Text("the errand found a quince")))
    edits, overflowed = itertools.count(), []

    def model(seen):
        if overflowed == [True]:
            overflowed.append("summed up")
            return Turn(Text(f"<summary>{task} is half done.</summary>"))
        step = next(steps)
        if step == 20:
            foundry.revoked.add(seen.headers["authorization"].removeprefix("Bearer "))
        if step == 30:
            overflowed.append(True)
            return Turn(fails=OVERFLOW)
        if step > 51:
            return Turn(Thought("enough"), Text("all done", phase="final_answer"))
        if step in (1, 5, 31):
            call = Call("Read", {"file_path": str(picture if step == 5 else counter)})
        elif step == 10:
            call = Call(
                "Agent",
                {
                    "description": "errand",
                    "prompt": errand,
                    "subagent_type": "general-purpose",
                    "run_in_background": False,
                },
            )
        else:
            done = next(edits)
            call = Call(
                "Edit",
                {
                    "file_path": str(counter),
                    "old_string": f"count {done}.",
                    "new_string": f"count {done + 1}.",
                },
            )
        return Turn(Thought(f"step {step}"), Text("Working.", phase="commentary"), call, piece=40)

    task = foundry.script(model)
    foundry.scripts = dict(
        reversed(foundry.scripts.items())
    )  # a request with both prompts belongs to the task
    assert "all done" in said(
        lab.run("launch", "-p", task, "--permission-mode", "acceptEdits", deployment="cedar")
    )
    requests = foundry.accepted(task)
    assert counter.read_text() == "count 46." and {seen.route for seen in requests} == {"responses"}
    assert (
        len(requests[28].parts("reasoning")) == 28
        and requests[28].images
        and "found a quince" in requests[28].flat
    )
    assert "is half done" in requests[-1].flat and 'step 3"' not in requests[-1].flat
    assert len(lab.az.token_calls) == 2
    for before, after in itertools.pairwise(requests[:29]):
        assert after.history[: len(before.history)] == before.history


PATCH = "*** Begin Patch\n*** Update File: note.txt\n@@\n-apple\n+quince\n*** End Patch\n"


@pytest.mark.parametrize(
    "deployment, known_as, call",
    [
        ("amber", "amber", Call("exec_command", {"cmd": f"apply_patch <<'END'\n{PATCH}END"})),
        ("amber", "gpt-5.5", Call("apply_patch", {"input": PATCH})),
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
    """Codex chooses its tools by the model's name."""
    lab.real_client("codex")
    (lab.work / "note.txt").write_text("apple\n")
    prompt = foundry.script(
        lambda seen: Turn(Text("edited")) if seen.results else Turn(Thought("hmm"), call)
    )
    options = [
        "--skip-git-repo-check",
        "-s",
        "danger-full-access",
        "-m",
        known_as,
        "-c",
        "model_reasoning_effort=high",
    ]
    assert "edited" in said(
        lab.run("exec", "codex", "exec", *options, prompt, deployment=deployment)
    )
    assert (lab.work / "note.txt").read_text() == "quince\n", (
        foundry.seen[-1].results,
        list(foundry.seen[-1].tools),
    )
