"""The files that ask_foundry never sends. Pure.

A host's own rules against reading them do not cover this tool, which reads files by itself.
"""

from __future__ import annotations

import re
from pathlib import PurePath

# Each is matched against the end of a path, in lower case.
_PATTERNS = """
    .env .env[._~-]* *.env .envrc .flaskenv .dev.vars local.settings.json
    .netrc _netrc .npmrc .pypirc .git-credentials .pgpass .my.cnf .htpasswd .vault-token
    .yarnrc.yml credentials client_secret*.json .secrets .secrets/* *.publishsettings
    *.tfvars *.tfvars.json *.tfstate *.tfstate.backup .kube/config .docker/config.json .dockercfg
    msal_token_cache.* accesstokens.json service_principal_entries.* .codex/auth.json
    id_rsa id_dsa id_ecdsa id_ed25519 *.key *.der *.p12 *.pfx *.jks *.keystore *.kdbx
    afclaude/config.json* afclaude/service/token afclaude/service/*.json
""".split()
_SETTINGS_WITH_SECRETS = re.compile(
    r"(.*[._-])?(secrets?|credentials)(\..+)?\.(json|ya?ml|toml|ini)|kubeconfig(\.ya?ml)?"
)
_EXAMPLE = re.compile(r"(^|[._-])(example|sample|template|dist)(\.|$)")
_KEY_HEADING = r"---- ?BEGIN [A-Z0-9 ]{0,30}PRIVATE KEY(?: BLOCK)? ?----+"
# A program that only names the heading holds no key.
_PRIVATE_KEY = re.compile(
    rf"{_KEY_HEADING}(?:[ \t]|\\+r|\r)*(?:\n|\\+n)\s*[A-Za-z0-9]"  # as a file, or in a string
    rf"|{_KEY_HEADING}(?s:.{{0,200}}?)[A-Za-z0-9+/]{{48}}"  # on one line, or in pieces
    r"|PuTTY-User-Key-File-\d: \w"
    r"|AGE-SECRET-KEY-1[A-Z0-9]{50}"
)


def has_secret_name(path: PurePath) -> bool:
    """Returns whether a file is named like one that usually holds passwords or keys."""
    lower = PurePath(str(path).lower())
    if _EXAMPLE.search(lower.name):
        return False
    if _SETTINGS_WITH_SECRETS.fullmatch(lower.name):
        return True
    return any(lower.match(pattern) for pattern in _PATTERNS)


def holds_private_key(text: str) -> bool:
    """Returns whether there is a private key anywhere in a text."""
    return _PRIVATE_KEY.search(text) is not None
