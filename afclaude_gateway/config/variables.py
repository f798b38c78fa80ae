"""The variables that afclaude needs where it is started without the user's shell."""

from __future__ import annotations

import os
from pathlib import Path

from ..azure import az
from ..net import tls
from ..system import files, processes
from . import tree
from .settings import Settings

_PATH_VARIABLES = ("azure_config_dir", "ssl_cert_dir", *map(str.lower, tls.CA_VARIABLES))
_NETWORK_VARIABLES = ("https_proxy", "all_proxy", "no_proxy", "azure_client_id", *_PATH_VARIABLES)
_PATH_SETTINGS = ("__home", "__root", "__tracedir", "__azpath")
_FOR_OTHER_COMMANDS = ("afclaude__mode", "afclaude__http__token", "afclaude__launch__port")


def is_relevant(name: str) -> bool:
    """Returns whether a variable is a setting, or affects the network or the sign-in."""
    return name.lower() in _NETWORK_VARIABLES or tree.path_of(name) is not None


def in_force(settings: Settings) -> dict[str, str]:
    """Returns the relevant variables with their paths made absolute, and where az is."""
    variables = {}
    for name, value in os.environ.items():
        if value.strip() and is_relevant(name) and name.lower() not in _FOR_OTHER_COMMANDS:
            is_path = name.lower() in _PATH_VARIABLES or name.lower().endswith(_PATH_SETTINGS)
            variables[name] = str(files.parse_path(value)) if is_path else value
    az_path = processes.find_program("az")
    if az_path and not settings.sign_in.az_path:
        usual_folders = [Path(folder) for folder in az.usual_folders()]
        if Path(az_path).parent not in usual_folders:
            variables["AFClaude__AzPath"] = az_path
    return variables


def has_proxy_password(name: str, value: str) -> bool:
    """Returns whether a variable is a proxy's address with a password in it."""
    return name.lower().endswith("_proxy") and "@" in value
