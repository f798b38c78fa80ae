"""afclaude exec."""

import json
import os
import subprocess
import sys

from lab import posix_only, said

AZURE_PROGRAM = """
import anthropic, openai
question = [{"role": "user", "content": "hi"}]
azure = openai.AzureOpenAI()
print(azure.chat.completions.create(model="amber", messages=question).choices[0].message.content)
foundry = anthropic.AnthropicFoundry()
print(foundry.messages.create(model="amber", max_tokens=99, messages=question).content[0].text)
"""
SHOW_ALL = "print(json.dumps({'arguments': sys.argv[1:], 'env': dict(os.environ)}))"
ASK_IN_A_SESSION = """
headers = {"content-type": "application/json", "session-id": os.environ["SESSION"]}
headers["authorization"] = "Bearer " + os.environ["OPENAI_API_KEY"]
url = os.environ["OPENAI_BASE_URL"] + "/responses"
urllib.request.urlopen(urllib.request.Request(url, b'{"input": "hi"}', headers)).read()
"""


def given_to(lab, name, *arguments, deployment="ember", **env):
    """Returns the arguments and the variables that a program of this name gets."""
    lab.stand_in(name, SHOW_ALL)
    done = lab.run("exec", name, *arguments, deployment=deployment, **env)
    said(done)
    return json.loads(done.stdout)


def test_a_program_written_for_azure_runs_unchanged(lab):
    earlier = {
        "AZURE_OPENAI_ENDPOINT": "https://localhost:1",
        "AZURE_OPENAI_AD_TOKEN": "expired",
        "ANTHROPIC_FOUNDRY_RESOURCE": "contoso",
    }
    done = lab.run("exec", sys.executable, "-c", AZURE_PROGRAM, deployment="amber", **earlier)
    assert done.stdout.split() == ["OK", "OK"], done.stderr


def test_any_program_gets_the_variables_for_a_claude_code_of_its_own(lab):
    env = given_to(lab, "editor", CLAUDE_CODE_USE_BEDROCK="1")["env"]
    assert env["ANTHROPIC_MODEL"] == env["ANTHROPIC_DEFAULT_OPUS_MODEL"] == "ember"
    assert env["CLAUDE_CODE_MAX_CONTEXT_TOKENS"] == "128000"
    assert env["CLAUDE_CODE_DISABLE_AGENT_VIEW"] == "1"
    assert env["CLAUDE_CODE_USE_FOUNDRY"] == "1"
    assert "CLAUDE_CODE_USE_BEDROCK" not in env
    assert "127.0.0.1" in env["NO_PROXY"]


def test_copilot_and_the_frameworks_get_the_default_model(lab):
    env = given_to(lab, "copilot", COPILOT_PROVIDER_BEARER_TOKEN="for-another-host")["env"]
    assert env["COPILOT_MODEL"] == env["OPENAI_MODEL"] == "ember"
    assert env["COPILOT_PROVIDER_BASE_URL"] == env["OPENAI_BASE_URL"]
    assert env["COPILOT_PROVIDER_API_KEY"] == env["OPENAI_API_KEY"]
    assert env["OPENAI_AGENTS_TRACE_INCLUDE_SENSITIVE_DATA"] == "0"
    assert "COPILOT_PROVIDER_BEARER_TOKEN" not in env


def test_the_users_own_choice_of_a_model_stands(lab, foundry):
    models = {"usual": "ember", "small": {"Deployment": "flint", "ContextWindow": 9000}}
    config = {"Endpoint": foundry.url, "Models": models, "Roles": {"Default": "usual"}}
    path = lab.folder / "two.json"
    path.write_text(json.dumps(config))
    lab.stand_in("copilot", SHOW_ALL)

    def variables(*arguments, **chosen):
        done = lab.run("--config", str(path), "exec", "copilot", *arguments, **chosen)
        said(done)
        return json.loads(done.stdout)["env"]

    chosen = dict.fromkeys(["OPENAI_MODEL", "COPILOT_MODEL", "ANTHROPIC_MODEL"], "small")
    env = variables(**chosen)
    assert chosen.items() <= env.items()
    assert env["COPILOT_PROVIDER_MAX_PROMPT_TOKENS"] == "9000"
    env = variables("--model", "small", AZURE_OPENAI_MODEL="small", ANTHROPIC_MODEL="elsewhere")
    assert env["COPILOT_PROVIDER_MAX_PROMPT_TOKENS"] == "9000"
    assert (env["OPENAI_MODEL"], env["ANTHROPIC_MODEL"]) == ("small", "usual")


def test_claude_itself_is_started_as_launch_would(lab):
    given = given_to(lab, "claude", "-p", "hi")
    assert given["arguments"][0] == "--settings"
    assert given["arguments"][2:] == ["-p", "hi"]
    assert "ANTHROPIC_API_KEY" not in given["env"]


def test_codex_gets_the_catalogue_and_no_token_in_its_arguments(lab):
    given = given_to(lab, "codex", "resume")
    arguments = " ".join(given["arguments"])
    assert f"model_catalog_url='{given['env']['OPENAI_BASE_URL']}/models'" in arguments
    assert "model_context_window" not in arguments  # it would outlast a change of model
    assert given["env"]["OPENAI_API_KEY"] not in arguments
    assert arguments.endswith(" resume")


def shown_after_codex(lab, *arguments, session=""):
    """Runs a Codex whose output goes to a terminal, and returns afclaude's messages."""
    lab.stand_in("codex", ASK_IN_A_SESSION if session else "")
    controller, terminal = os.openpty()
    command = [*lab.command, "exec", "codex", *arguments]
    env = lab.env("ember", SESSION=session)
    process = lab.start(command, env, stdout=terminal, stderr=subprocess.PIPE)
    _, messages = process.communicate(timeout=120)
    os.close(controller)
    os.close(terminal)
    assert process.returncode == 0, messages
    return messages.decode().strip()


@posix_only
def test_after_codex_the_last_line_says_how_to_resume(lab):
    shown = shown_after_codex(lab, "-m", "ember", session="0199-abc")
    assert shown.endswith(" exec codex resume -m ember 0199-abc")
    assert shown_after_codex(lab, "resume", "0199-abc").endswith(" exec codex resume 0199-abc")


@posix_only
def test_a_session_id_that_is_not_plain_gets_into_no_command(lab):
    assert "resume" not in shown_after_codex(lab, session="--yolo")


def test_a_missing_program_is_explained(lab):
    assert "needs a program" in said(lab.run("exec", deployment="ember"), 1)
    assert "'absent' was not found" in said(lab.run("exec", "absent", deployment="ember"), 1)
