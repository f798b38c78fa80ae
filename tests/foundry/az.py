"""A stand-in for the Azure CLI. FakeAz installs this file as `az`; run as a script, it answers."""

import base64
import json
import sys
import time
import uuid
from pathlib import Path


def claims_of(token: str) -> dict:
    """Returns the claims in a token, or an empty dict if it is not a token."""
    try:
        payload = token.split(".")[1]
        return json.loads(base64.urlsafe_b64decode(payload + "=="))
    except (IndexError, ValueError):
        return {}


def make_token(audience: str, tenant: str, lifetime: float) -> str:
    """Returns a new, unsigned token that expires after `lifetime` seconds."""
    claims = {
        "aud": audience,
        "tid": tenant,
        "exp": int(time.time() + lifetime),
        "jti": uuid.uuid4().hex,
        "oid": "44444444-4444-4444-8444-444444444444",
        "upn": "user@example.test",
    }
    encoded = base64.urlsafe_b64encode(json.dumps(claims).encode())
    payload = encoded.decode().rstrip("=")
    return f"eyJhbGciOiJub25lIn0.{payload}.simulated"


def subscription(identifier: str, tenant: str) -> dict:
    """Returns one entry of `az account list`."""
    return {
        "id": identifier,
        "name": f"Team {identifier[-2:]}",
        "tenantId": tenant,
        "cloudName": "AzureCloud",
        "state": "Enabled",
    }


class FakeAz:
    """Installs the stand-in in a folder, and controls it through files there."""

    def __init__(self, folder: Path, **state: object):
        self.folder = folder
        self.state = {
            "lifetime": 3600,  # of each token, in seconds
            "delay": 0,  # seconds before each answer
            "error": None,  # a message with which az fails
            "expired": [],  # tenants whose sign-in has expired
        }
        folder.mkdir(parents=True, exist_ok=True)
        command = f'"{sys._base_executable}" -IS "{__file__}" "{folder}"'
        (folder / "az.cmd").write_text(f"@{command} %*\n")
        (folder / "az").write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        (folder / "az").chmod(0o755)
        (folder / "az.calls").touch()
        self.set(**state)

    def set(self, **state: object) -> None:
        """Changes how az behaves from its next run on."""
        self.state |= state
        (self.folder / "az.new").write_text(json.dumps(self.state))
        (self.folder / "az.new").replace(self.folder / "az.json")  # an az may be starting just now

    @property
    def token_calls(self) -> list[list[str]]:
        """The arguments of each run that asked for a token."""
        lines = (self.folder / "az.calls").read_text().splitlines()
        calls = [json.loads(line) for line in lines]
        return [call for call in calls if "get-access-token" in call]


def _split_options(args: list[str]) -> list[str]:
    """Turns each `--name=value` into two words."""
    words = []
    for arg in args:
        if arg.startswith("--"):
            words += arg.split("=", 1)
        else:
            words.append(arg)
    return words


def _option(words: list[str], *names: str) -> str:
    for at, word in enumerate(words):
        if word in names:
            return words[at + 1]
    return ""


def _find_subscription(subscriptions: list[dict], wanted: str) -> dict:
    for candidate in subscriptions:
        if wanted in ("", candidate["id"], candidate["name"]):
            return candidate
    sys.exit(
        f"ERROR: Subscription '{wanted}' not found. Check the spelling and casing and try again."
    )


def _get_access_token(state: dict, words: list[str]) -> dict:
    wanted_subscription = _option(words, "--subscription", "-s")
    wanted_tenant = _option(words, "--tenant", "-t")
    chosen = _find_subscription(state["subscriptions"], wanted_subscription)
    if wanted_tenant and wanted_subscription:
        sys.exit("ERROR: Please specify only one of subscription and tenant, not both")
    tenant = wanted_tenant or chosen["tenantId"]
    if tenant in state["expired"]:
        sys.exit(
            "ERROR: AADSTS70043: The refresh token has expired.\n"
            f'Run:\naz logout\naz login --tenant "{tenant}"'
        )
    token = make_token(_option(words, "--resource"), tenant, state["lifetime"])
    return {
        "accessToken": token,
        "expires_on": claims_of(token)["exp"],
        "tenant": tenant,
        "tokenType": "Bearer",
    }


def answer(state: dict, args: list[str]) -> object:
    """Returns what az prints as JSON for these arguments, or exits with az's error."""
    words = _split_options(args)
    command = " ".join(words[:2])
    if state["error"] and command == "account list":
        print('WARNING: Please run "az login" to access your accounts.', file=sys.stderr)
        return []
    if state["error"]:
        sys.exit(state["error"])
    if command == "account list":
        listed = state["subscriptions"]
        return [each for each in listed if each["state"] == "Enabled" or "--all" in words]
    if command == "account get-access-token":
        return _get_access_token(state, words)
    sys.exit(f"ERROR: '{command}' is misspelled or not recognized by the system.")


def _main() -> None:
    home = Path(sys.argv[1])
    arguments = sys.argv[2:]
    with (home / "az.calls").open("a") as log:
        print(json.dumps(arguments), file=log)
    state = json.loads((home / "az.json").read_text())
    sys.stdin.read()  # the real one can stop at a prompt, and would eat a parent's protocol stream
    time.sleep(state["delay"])
    print(json.dumps(answer(state, arguments)))


if __name__ == "__main__":
    _main()
