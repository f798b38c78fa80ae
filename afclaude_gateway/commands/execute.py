"""`afclaude exec`: any program on a private gateway."""

from __future__ import annotations

import argparse
import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from afclaude_translation.errors import GatewayError

from ..clients import (
    chosen_model,
    claude_code,
    claude_setup,
    codex,
    codex_env,
    connections,
    dotenv,
    no_proxy,
    policies,
)
from ..config.settings import Settings
from ..net.server import listen
from ..server import codex_catalog
from ..server.gateway import Gateway
from ..sessions import session_files
from ..sessions.options import option_value
from ..status import registry
from ..system import files, processes, terminal
from . import child_gateway, launch

# Azure's SDKs and Copilot CLI would prefer these to the variables that are set below.
_CLEARED_VARIABLES = (
    "AZURE_OPENAI_AD_TOKEN",
    "AZURE_OPENAI_BASE_URL",
    "COPILOT_PROVIDER_BEARER_TOKEN",
    "COPILOT_PROVIDER_API_KEY_COMMAND",
)
_MODEL_VARIABLES = ("OPENAI_MODEL", "ANTHROPIC_MODEL", "COPILOT_MODEL")
_API_VERSION = "2025-04-01-preview"  # Azure's clients want one, and the gateway takes any


async def run(options: argparse.Namespace, settings: Settings) -> int:
    """Runs the program, and returns its exit code."""
    words = options.arguments[1:] if options.arguments[:1] == ["--"] else options.arguments
    if not words:
        raise GatewayError("`exec` needs a program to run.", "For example:\n  afclaude exec codex")
    name, *arguments = words
    program = _locate(name)
    kind = Path(name).stem.lower()
    if kind == "claude":
        return await launch.run_claude(program, arguments, options, settings)
    asked = option_value(arguments, "-m", "--model") if kind == "codex" else ""
    if kind == "codex":
        model = _model_for_codex(asked, arguments, settings)
        provider = codex.provider_for_exec(arguments)
        policies.check_codex(provider)
        if overrides := policies.codex_overrides():
            terminal.say(overrides)
    else:
        model = settings.resolve("")
    listener = listen("127.0.0.1", 0, "a free port")
    async with child_gateway.start(options, settings, model, listener, "exec") as gateway:
        own_options = []
        if kind == "codex":
            gateway.dispatcher.model_choice.users_word.child_arguments = arguments
            codex_catalog.use_program(program)
            window = None
            if asked not in ("", model):  # the catalogue may lack that name
                deployments = gateway.dispatcher.deployments
                window = deployments.compaction_point(model, settings.auto_compact_window)
            own_options = codex.exec_options(gateway.url, model, window, provider)
        command = processes.build_command(program, [*own_options, *arguments])
        copilot_model = option_value(arguments, "--model") if kind == "copilot" else ""
        variables = _build_variables(gateway, model, copilot_model)
        _leave_models_to_dotenv(variables, words, settings)
        environment = child_gateway.environment_with(variables)
        with _exempting_loopback(gateway.url) if kind == "codex" else contextlib.nullcontext():
            code = await child_gateway.run_child(command, environment, gateway)
    session = gateway.dispatcher.accounting.last_session
    if kind == "codex" and session_files.is_plain_id(session):
        model_option = ["-m", asked] if asked else []
        child_gateway.tell_how_to_resume(["exec", name, "resume", *model_option, session])
    elif kind == "codex" and code == 0 and arguments[:1] == ["resume"]:  # and nothing was asked
        child_gateway.tell_how_to_resume(["exec", *words])
    elif kind == "codex" and code and "resume" in arguments and not gateway.router.model_requests:
        terminal.say(codex.RESUME_HINT)
    return code


def _model_for_codex(asked: str, arguments: list[str], settings: Settings) -> str:
    if named := asked or child_gateway.stored_model(settings, codex.continued_chat(arguments)):
        return settings.resolve(named)
    return chosen_model.resolve(settings, chosen_model.name_for_codex(settings, arguments))


def _leave_models_to_dotenv(
    variables: dict[str, str], words: list[str], settings: Settings
) -> None:
    """Ours would hide the program's own choice, since a loader leaves a variable that is set."""
    paths = dotenv.files_for(words)
    if settings.has_several_places:  # then no guess may be made about where the program looks
        paths += dotenv.files_below(Path.cwd())
    for name, path in dotenv.names_in(paths, _MODEL_VARIABLES).items():
        variables[name] = os.environ.get(name, "")
        if not variables[name]:
            terminal.say(f"The variable {name} is left unset, since {path} has it.")


@contextlib.contextmanager
def _exempting_loopback(own_url: str) -> Iterator[None]:
    """A NO_PROXY in Codex's `.env` beats ours. Only then is the file edited, and for this run."""
    path = codex_env.file_beside(codex.settings_file())
    if codex_env.beats_the_environment(path):
        codex_env.exempt_loopback(path)
    try:
        yield
    finally:
        # Another `exec` may be about to start its Codex, so the last one puts the file back.
        gateways = registry.running_gateways(files.home_folder())
        urls = [each.get("url") for each in gateways if each.get("command") == "exec"]
        if set(urls) <= {own_url} and "codex" not in connections.connected_clients():
            codex_env.undo(path)


def _locate(name: str) -> str:
    program = processes.find_program(name)
    if program is None:
        raise GatewayError(
            f"The program '{name}' was not found on PATH, or is not executable.",
            f"Install it, or give its path, such as .{os.sep}{os.path.basename(name)}",
        )
    return program


def _build_variables(gateway: Gateway, model: str, copilot_model: str) -> dict[str, str]:
    # The program may start a Claude Code of its own, as the Agent SDK does.
    deployments = gateway.dispatcher.deployments
    users_settings = list(map(claude_code.read_settings, claude_code.user_files()))
    claudes_name = chosen_model.name_for_claude_code(deployments.settings, users_settings)
    chosen = deployments.settings.find_model(os.environ.get("ANTHROPIC_MODEL") or claudes_name)
    variables = claude_setup.gateway_variables(gateway.url, gateway.token)
    variables |= claude_setup.model_variables(deployments, chosen or model)
    if claudes_name and not chosen:  # the gateway refuses a wrong name, if it is ever asked for
        variables["ANTHROPIC_MODEL"] = claudes_name
    variables["CLAUDE_CODE_DISABLE_AGENT_VIEW"] = "1"  # its workers would outlive this gateway
    variables |= dict.fromkeys(_CLEARED_VARIABLES, "")
    variables |= {
        "OPENAI_BASE_URL": f"{gateway.url}/v1",
        "OPENAI_API_BASE": f"{gateway.url}/v1",
        "OPENAI_API_KEY": gateway.token,
        "ANTHROPIC_API_KEY": gateway.token,
        "AZURE_OPENAI_ENDPOINT": gateway.url,
        "AZURE_OPENAI_API_KEY": gateway.token,
        "ANTHROPIC_FOUNDRY_API_KEY": gateway.token,
        "COPILOT_PROVIDER_TYPE": "openai",
        "COPILOT_PROVIDER_BASE_URL": f"{gateway.url}/v1",
        "COPILOT_PROVIDER_API_KEY": gateway.token,
    }
    wanted_window = deployments.settings.auto_compact_window
    # What the user has chosen among these stands.
    azure_model = os.environ.get("AZURE_OPENAI_CHAT_MODEL") or os.environ.get("AZURE_OPENAI_MODEL")
    defaults = {
        "OPENAI_MODEL": azure_model or model,  # Agent Framework reads this one first
        "OPENAI_API_VERSION": _API_VERSION,
        "COPILOT_MODEL": model,
        # Once it has any key, OpenAI's Agents SDK uploads its traces to OpenAI.
        "OPENAI_AGENTS_TRACE_INCLUDE_SENSITIVE_DATA": "0",
    }
    # Such a Claude Code may get no settings, and then has one window for all models.
    if claude_setup.is_other_vendor(deployments, chosen or model) or wanted_window:
        window = deployments.compaction_point(chosen or model, wanted_window)
        defaults["CLAUDE_CODE_AUTO_COMPACT_WINDOW"] = str(window)
    defaults |= {name: os.environ[name] for name in defaults if os.environ.get(name)}
    copilot_model = deployments.settings.guess_model(copilot_model or defaults["COPILOT_MODEL"])
    window = deployments.window_of(copilot_model)
    name = "COPILOT_PROVIDER_MAX_PROMPT_TOKENS"
    defaults[name] = os.environ.get(name) or str(window)
    return defaults | variables | no_proxy.variables(os.environ)
