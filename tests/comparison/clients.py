"""How each real client is set up alone, started, and understood."""

from __future__ import annotations

import json
from pathlib import Path

from foundry import Call, Seen
from lab import PYTHON, Lab

RESOURCE = "sim"
SONNET, OPUS, HAIKU = "claude-sonnet-5-6", "claude-opus-5-6", "claude-haiku-4-5"
GPT, OLDER_GPT = "gpt-5.6-sol", "gpt-5.5"
_TOOL_SERVER = [PYTHON, "-IS", str(Path(__file__).with_name("tool_server.py"))]


def _events(output: str) -> list[dict]:
    return [json.loads(line) for line in output.splitlines() if line.startswith("{")]


class ClaudeCode:
    """Claude Code. Alone, it is in its own Foundry mode."""

    name = "claude-code"
    program = "claude"
    launcher = ("launch",)
    models = (SONNET, HAIKU)
    other_vendors_model = GPT

    def set_up_alone(self, lab: Lab, token: str) -> dict[str, str]:
        """Returns its variables. Without a token it would look for one, also on the network."""
        return {
            "CLAUDE_CODE_USE_FOUNDRY": "1",
            "ANTHROPIC_FOUNDRY_RESOURCE": RESOURCE,
            "ANTHROPIC_FOUNDRY_AUTH_TOKEN": token,
        }

    def arguments(self, model: str, prompt: str, is_alone: bool, has_mcp: bool) -> list[str]:
        """Returns the arguments for one task. The lab's variables keep it to one retry."""
        arguments = ["-p", prompt, "--model", model, "--output-format", "stream-json", "--verbose"]
        if has_mcp:
            server = {"command": _TOOL_SERVER[0], "args": _TOOL_SERVER[1:]}
            arguments += ["--mcp-config", json.dumps({"mcpServers": {"tracker": server}})]
        return arguments

    def shown(self, output: str) -> str:
        """Returns the answer or the error with which a task ended."""
        results = [event for event in _events(output) if event["type"] == "result"]
        return str(results[-1].get("result")) if results else ""

    def has_retried(self, output: str) -> bool:
        """Returns whether the client itself tried again."""
        return any(event.get("subtype") == "api_retry" for event in _events(output))

    def asks_for_summary(self, seen: Seen) -> bool:
        """Returns whether a request is a compaction."""
        return b"Respond with TEXT" in seen.raw

    def shell_call(self, command: str) -> Call:
        """Returns a call that runs a command."""
        return Call("Bash", {"command": command})

    def picture_call(self, name: str) -> Call:
        """Returns a call that shows a picture to the model."""
        return Call("Read", {"file_path": name})


class Codex:
    """Codex. Alone, it has a provider with the address of the resource."""

    name = "codex"
    program = "codex"
    launcher = ("exec", "codex")
    models = (GPT, OLDER_GPT)
    other_vendors_model = SONNET

    def set_up_alone(self, lab: Lab, token: str) -> dict[str, str]:
        """Writes its settings, and returns its variables."""
        lines = [
            'model_provider = "azure"',
            "[model_providers.azure]",
            'name = "Azure OpenAI"',
            f'base_url = "https://{RESOURCE}.openai.azure.com/openai/v1"',
            'env_key = "AZURE_OPENAI_API_KEY"',
            'wire_api = "responses"',
        ]
        (lab.home / ".codex").mkdir()
        (lab.home / ".codex" / "config.toml").write_text("\n".join(lines))
        return {"AZURE_OPENAI_API_KEY": token}

    def arguments(self, model: str, prompt: str, is_alone: bool, has_mcp: bool) -> list[str]:
        """Returns the arguments for one task, with one retry of each kind."""
        provider = "azure" if is_alone else "afclaude"
        settings = {
            f"model_providers.{provider}.request_max_retries": 1,
            f"model_providers.{provider}.stream_max_retries": 1,
        }
        if has_mcp:
            settings["mcp_servers.tracker.command"] = _TOOL_SERVER[0]
            settings["mcp_servers.tracker.args"] = _TOOL_SERVER[1:]
            settings["mcp_servers.tracker.required"] = True  # or the first turn may not wait for it
        arguments = []
        for key, value in settings.items():
            arguments += ["-c", f"{key}={json.dumps(value)}"]
        # Its sandbox does not start in every container.
        arguments += ["exec", "--json", "--skip-git-repo-check", "-s", "danger-full-access"]
        return [*arguments, "-m", model, prompt]

    def shown(self, output: str) -> str:
        """Returns the answer or the error with which a task ended."""
        for event in reversed(_events(output)):
            if event["type"] == "turn.failed":
                return event["error"]["message"]
            if event.get("item", {}).get("type") == "agent_message":
                return event["item"]["text"]
        return ""

    def has_retried(self, output: str) -> bool:
        """Returns whether the client itself tried again."""
        return "Reconnecting" in output

    def asks_for_summary(self, seen: Seen) -> bool:
        """Returns whether a request is a compaction."""
        metadata = seen.body.get("client_metadata", {}).get("x-codex-turn-metadata", "{}")
        return json.loads(metadata).get("request_kind") == "compaction"

    def shell_call(self, command: str) -> Call:
        """Returns a call that runs a command."""
        return Call("exec_command", {"cmd": command, "login": False})

    def picture_call(self, name: str) -> Call:
        """Returns a call that shows a picture to the model."""
        return Call("view_image", {"path": name})


Client = ClaudeCode | Codex
