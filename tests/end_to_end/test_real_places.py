"""The real Claude Code and Codex, with models in several places."""

import json

import pytest
from lab import posix_only, said

pytestmark = posix_only
MODELS = {
    "main": {"Deployment": "amber", "Sku": "GlobalStandard"},
    "eu": {"Deployment": "cedar", "Sku": "DataZoneStandard", "Region": "swedencentral"},
}
CODEX = ["codex", "exec", "--skip-git-repo-check"]


def reached(foundry, words):
    return {seen.deployment for seen in foundry.seen if words in seen.flat}


def test_connected_claude_code_goes_on_where_it_was_until_its_user_moves_it(lab, foundry):
    claude = lab.real_client("claude")
    lab.save_settings(Models=MODELS)
    said(lab.run("connect", "claude-code"))
    said(lab.run_any([claude, "--model", "eu", "-p", "the merger"], lab.env()))
    said(lab.run("service", "stop"))
    said(lab.run_any([claude, "-c", "--fork-session", "-p", "Go on."], lab.env()))
    assert reached(foundry, "the merger") == reached(foundry, "Go on.") == {"cedar"}
    said(lab.run_any([claude, "-c", "--model", "main", "-p", "Move."], lab.env()))
    assert reached(foundry, "Move.") == {"amber"}


def test_launch_and_exec_resume_on_the_conversations_own_model(lab, foundry):
    lab.real_client("claude")
    lab.real_client("codex")
    lab.save_settings(Models=MODELS)
    said(lab.run("launch", "--model", "eu", "-p", "the merger"))
    assert "Using cedar" in said(lab.run("launch", "-c", "-p", "Go on."))
    said(lab.run("exec", *CODEX, "-m", "eu", "the merger"))
    said(lab.run("exec", *CODEX, "resume", "--last", "Go on."))
    assert reached(foundry, "the merger") == {"cedar"}


@pytest.mark.parametrize("client, words", [("claude-code", ["claude", "-p"]), ("codex", CODEX)])
def test_a_connected_client_that_a_script_starts_uses_the_gateway_of_exec(
    lab, foundry, client, words
):
    lab.real_client(words[0])
    lab.save_settings("amber")
    said(lab.run("connect", client))
    lab.stand_in("script", "import subprocess; sys.exit(subprocess.call(sys.argv[1:]))")
    theirs = lab.configured({"Endpoint": foundry.url, "Deployment": "cedar"})
    said(lab.run(*theirs, "exec", "script", *words, "the merger"))
    assert reached(foundry, "the merger") == {"cedar"}


def test_the_token_of_a_gateway_that_has_ended_leads_nowhere(lab, foundry):
    lab.save_settings()
    said(lab.run("service", "start"))
    lab.stand_in("script", "print(json.dumps(os.environ['AFCLAUDE_CHILD_TOKEN']))")
    token = json.loads(lab.run("exec", "script").stdout)
    assert lab.ask_service("the merger", token).status == 400
    assert reached(foundry, "the merger") == set()
