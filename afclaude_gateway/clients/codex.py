"""What afclaude knows about Codex: where its settings are, and what they must say."""

from __future__ import annotations

import itertools
import json
import os
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from afclaude_translation.errors import GatewayError

from ..system.invocation import CHILD_VARIABLE
from . import client_files, codex_chats
from .client_files import Document

# A chat opens only where its provider is defined, and version 0.1 stored chats under two names.
PROVIDERS = ("afclaude", "afclaude_service")
OPENAI_PATH = "/began-with-openai"  # where the service stops the chats of that provider
RESUME_HINT = (
    "If Codex could not change the chat's provider, resume it by its id. If it began with another "
    "provider than afclaude, it cannot move, but a copy can continue on Foundry:\n"
    "  afclaude exec codex fork ID"
)
_PRINT_VARIABLE = "import os,sys;print(os.environ[sys.argv[1]])"


def settings_file() -> Path:
    """Returns the file that the command line, the editor extension and the app share."""
    return Path(os.environ.get("CODEX_HOME") or os.path.expanduser("~/.codex"), "config.toml")


def provider_in(document: Document) -> str:
    """Returns the provider that a settings file chooses."""
    return (document.get(("model_provider",)) or '"openai"')[1:-1]


def stored_providers() -> list[str]:
    """Returns the providers that have chats, with that of the newest chat first."""
    chats = codex_chats.newest_first(settings_file().parent)
    return list(dict.fromkeys(chat.provider for chat in chats))


def provider_to_connect(document: Document) -> str:
    """Returns afclaude's name in the file, or else that of its newest chat, which then goes on."""
    if provider_in(document) in PROVIDERS:
        return provider_in(document)
    return _first_own(stored_providers())


def _first_own(providers: Iterable[str]) -> str:
    return next((name for name in providers if name in PROVIDERS), PROVIDERS[0])


def continued_chat(arguments: Sequence[str]) -> str:
    """Returns the id of the chat that some arguments most likely resume or fork, or ""."""
    for command in ("resume", "fork"):
        for chat in codex_chats.resumed_by(settings_file().parent, arguments, command):
            return chat.id
    return ""


def provider_for_exec(arguments: Sequence[str]) -> str:
    """Returns afclaude's name in the chat that is resumed, or else in the settings file."""
    resumed = (chat.provider for chat in codex_chats.resumed_by(settings_file().parent, arguments))
    in_file = provider_in(read_leniently(settings_file()))
    return _first_own(itertools.chain(resumed, [in_file]))


def read_leniently(path: Path) -> Document:
    """Returns one of Codex's settings files, or an empty one. Codex reports a broken one itself."""
    try:
        return client_files.parse(path, client_files.read(path))
    except GatewayError:
        return client_files.parse(path, None)


def exec_options(url: str, model: str, window: int | None, provider: str) -> list[str]:
    """Returns what goes before the user's arguments. `window` is for a name not in the catalogue.

    The provider is always named, so that Codex refuses a chat that would not go to Foundry. The
    token is not taken from OPENAI_API_KEY, which Codex's own `.env` may replace.
    """
    document = read_leniently(settings_file())
    config = {"model_provider": provider, "model": toml_string(model)}
    for name in PROVIDERS:
        keys = _provider_keys(url)
        # These are laid over the file, and Codex refuses a variable beside a connection's command.
        if document.get(("model_providers", name, "auth")) is None:
            keys["env_key"] = toml_string(CHILD_VARIABLE)
        else:
            keys["auth.command"] = toml_string(sys.executable)
            keys["auth.args"] = _toml_list(["-I", "-c", _PRINT_VARIABLE, CHILD_VARIABLE])
        config |= {f"model_providers.{name}.{key}": value for key, value in keys.items()}
    if window and document.get(("model_context_window",)) is None:
        config["model_context_window"] = str(window)
    options = []
    for key, value in config.items():
        options += ["-c", f"{key}={value}"]
    return options


def connection_values(
    url: str, model: str, provider: str, own_command: list[str]
) -> dict[tuple[str, ...], str]:
    """Returns what `connect` sets in the settings file, as TOML."""
    program, *arguments = own_command
    # Codex keeps the address that it read at its start, so it gets no token once that is stale.
    arguments += ["token", "--for", url]
    values: dict[tuple[str, ...], str] = {
        ("model",): toml_string(model),
        ("model_provider",): toml_string(provider),
        ("openai_base_url",): toml_string(url + OPENAI_PATH),
    }
    for name in PROVIDERS:
        lines = [
            f"[model_providers.{name}]",
            *(f"{key} = {value}" for key, value in _provider_keys(url).items()),
            "",
            f"[model_providers.{name}.auth]",
            f"command = {toml_string(program)}",
            f"args = {_toml_list(arguments)}",
            "timeout_ms = 30000",  # the service may have to start
            "refresh_interval_ms = 300000",  # which also restarts one that has ended
        ]
        values["model_providers", name] = "\n".join(lines)
    return values


def leftover_keys(document: Document) -> list[tuple[str, ...]]:
    """Returns the keys that `connect` has set, as far as the file alone shows that."""
    keys: list[tuple[str, ...]] = []
    for name in PROVIDERS:
        if "token" in (document.get(("model_providers", name, "auth")) or ""):
            keys.append(("model_providers", name))
    if ("model_providers", provider_in(document)) in keys:
        keys += [("model_provider",), ("model",)]
    if OPENAI_PATH in (document.get(("openai_base_url",)) or ""):
        keys.append(("openai_base_url",))
    return keys


def _toml_list(words: list[str]) -> str:
    return f"[{', '.join(map(toml_string, words))}]"


def _provider_keys(url: str) -> dict[str, str]:
    return {
        "name": toml_string("afclaude"),
        "base_url": toml_string(f"{url}/v1"),
        "model_catalog_url": toml_string(f"{url}/v1/models"),
        "wire_api": toml_string("responses"),
        "stream_idle_timeout_ms": "1800000",  # long reasoning shows nothing
    }


def toml_string(text: str) -> str:
    """Uses single quotes where they will do, since double ones cannot pass through a batch file."""
    return json.dumps(text, ensure_ascii=False) if "'" in text else f"'{text}'"
