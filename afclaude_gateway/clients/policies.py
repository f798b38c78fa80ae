"""An organization's managed settings, which beat afclaude's. They are named, never worked around.

Each check raises GatewayError if the client would not start, or would not reach the gateway.
"""

from __future__ import annotations

import os
import re
from pathlib import Path

from afclaude_translation.errors import GatewayError
from afclaude_translation.jsonutil import JSON

from ..system import processes
from . import claude_code, client_files, codex, no_proxy
from .claude_code import as_object

NOT_CHECKED = "Managed settings in the Windows registry or a macOS plist were not checked."
ASK_THE_ADMINISTRATOR = "That stays in force. Ask your administrator to change it."

_ADDRESS = "ANTHROPIC_FOUNDRY_BASE_URL"
_OFF = ("", "0", "false")
_OTHER_WAYS = re.compile(
    r"CLAUDE_CODE_USE_(BEDROCK|VERTEX|MANTLE|ANTHROPIC_\w+|GATEWAY\w*)"
    r"|ANTHROPIC_(FOUNDRY_RESOURCE|FOUNDRY_AUTH_TOKEN|UNIX_SOCKET)"
)
_FORCED_SIGN_INS = ("forceLoginMethod", "forceLoginOrgUUID")
# These beat a connection's helper, but not the token that `launch` gives.
_KEY_VARIABLES = ("ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_FOUNDRY_API_KEY")
_FAMILIES = ("opus", "sonnet", "haiku", "fable")


def check_claude_code(url: str, model: str, roles: dict[str, str], is_connection: bool) -> None:
    """Checks that Claude Code may use a model on the gateway at an address."""
    address = f"{url}/anthropic"
    managed = {path: claude_code.read_settings(path) for path in claude_code.managed_files()}
    is_pinned = any(_variables_in(each).get(_ADDRESS) == address for each in managed.values())
    for path, settings in managed.items():
        if not allows_a_gateway(settings.get("allowedProviders"), is_pinned):
            raise GatewayError(
                f"Your organization's {path} sets allowedProviders, "
                "so Claude Code would refuse to start on afclaude.",
                'Your administrator can allow it: add "customEndpoint" to that list, '
                f"and set {_ADDRESS} to {address} in the same file's `env`.",
            )
        if names := _diverting_names(settings, address, is_connection):
            raise _diversion_error(path, names, "Claude Code")
        _check_exceptions(path, _variables_in(settings))
    _check_model(managed, model, roles)


def allows_a_gateway(allowed_providers: object, is_pinned: bool) -> bool:
    """A gateway must be listed, and its address must be pinned by the managed settings too."""
    if not isinstance(allowed_providers, list):
        return True
    return is_pinned and "customEndpoint" in allowed_providers


def _variables_in(settings: JSON) -> dict[str, str]:
    """Returns the variables that are set, and not switched off."""
    variables = {name: str(value) for name, value in as_object(settings.get("env")).items()}
    return {name: value for name, value in variables.items() if value.lower() not in _OFF}


def _diverting_names(settings: JSON, address: str, is_connection: bool) -> list[str]:
    variables = _variables_in(settings)
    names = [name for name in _FORCED_SIGN_INS if settings.get(name)]
    names += filter(_OTHER_WAYS.fullmatch, variables)
    if variables.get(_ADDRESS, address) != address:
        names.append(_ADDRESS)
    if is_connection:
        names += [name for name in _KEY_VARIABLES if name in variables]
        if settings.get("apiKeyHelper"):
            names.append("apiKeyHelper")
    return names


def _check_exceptions(path: Path, variables: dict[str, str]) -> None:
    """Claude Code prefers the name in small letters, and Windows has one variable for both."""
    proxies = {name: value for name, value in os.environ.items() if name.lower() != "no_proxy"}
    beats_ours = "no_proxy" in variables or (processes.WINDOWS and "NO_PROXY" in variables)
    if beats_ours and no_proxy.is_missing(proxies | variables):
        raise GatewayError(
            f"Your organization's {path} sets no_proxy, "
            "so Claude Code would send its requests for afclaude to the proxy, in clear.",
            "Your administrator can add 127.0.0.1 to that list.",
        )


def _check_model(managed: dict[Path, JSON], model: str, roles: dict[str, str]) -> None:
    """Claude Code would put the Sonnet role in the place of a model that is not listed."""
    names = [model.lower()]
    if model == roles.get("Sonnet", roles.get("Default")):
        names.append("sonnet")
    paths = []
    entries: list[str] = []
    for path, settings in managed.items():
        if isinstance(settings.get("availableModels"), list):
            paths.append(path)
            entries += map(str, settings["availableModels"])
    is_listed = any(_covers(entry.lower(), name) for entry in entries for name in names)
    if paths and not is_listed:
        raise GatewayError(
            f"Your organization's {paths[-1]} sets availableModels to "
            f"{', '.join(entries) or 'nothing'}, so Claude Code would not use {model}.",
            "Ask your administrator to add that name, or choose a model whose name is listed:\n"
            "  afclaude config set Roles.Default MODEL",
        )


def _covers(entry: str, model: str) -> bool:
    if entry in _FAMILIES:
        return entry in model
    if model in _FAMILIES:
        return model in entry
    return model == entry or model.startswith(f"{entry}-")


def check_codex(provider: str) -> None:
    """Checks that Codex may use afclaude under a provider's name."""
    requirements_path, managed_path = codex_files()
    allowed = _read_toml(requirements_path).get(("allowed_model_providers",))
    if allowed is not None and provider not in re.findall(r"""["']([^"'\n]*)["']""", allowed):
        raise GatewayError(
            f"Your organization's {requirements_path} sets allowed_model_providers, "
            "so Codex would refuse to start on afclaude.",
            f'Your administrator can allow it: add "{provider}" to that list.',
        )
    managed = _read_toml(managed_path)
    names = []
    if managed.get(("model_provider",)) and codex.provider_in(managed) not in codex.PROVIDERS:
        names.append("model_provider")
    if managed.get(("model_providers", provider)):
        names.append(f"model_providers.{provider}")
    if names:
        raise _diversion_error(managed_path, names, "Codex")


def codex_overrides() -> str:
    """Returns a sentence about managed settings that let Codex start but change it, or ""."""
    _, path = codex_files()
    managed = _read_toml(path)
    names = [name for name in ("model", "profile", "forced_login_method") if managed.get((name,))]
    if not names:
        return ""
    return f"Your organization's {path} sets {', '.join(names)}. That stays in force."


def codex_files() -> tuple[Path, Path]:
    """Returns the file of Codex's requirements, and that of its managed settings."""
    if processes.WINDOWS:
        requirements = Path(os.path.expandvars(r"%ProgramData%\OpenAI\Codex\requirements.toml"))
        return requirements, codex.settings_file().with_name("managed_config.toml")
    return Path("/etc/codex/requirements.toml"), Path("/etc/codex/managed_config.toml")


def _read_toml(path: Path) -> client_files.Document:
    try:
        return client_files.parse(path, client_files.read(path))
    except GatewayError as error:
        raise GatewayError(error.message, "It is your organization's. Tell its owner.") from None


def _diversion_error(path: Path, names: list[str], client: str) -> GatewayError:
    message = f"Your organization's {path} sets {', '.join(names)}, which keeps {client} from "
    return GatewayError(message + "afclaude.", ASK_THE_ADMINISTRATOR)
