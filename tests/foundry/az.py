"""A stand-in for the Azure CLI. FakeAz installs this file as `az`; run as a script, it answers."""

import base64
import json
import sys
import time
import uuid
from pathlib import Path


def claims_of(token: str) -> dict:
    try:
        return json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))
    except (IndexError, ValueError):
        return {}


def make_token(audience: str, tenant: str, lifetime: float) -> str:
    claims = {
        "aud": audience,
        "tid": tenant,
        "exp": int(time.time() + lifetime),
        "jti": uuid.uuid4().hex,
    }
    claims |= {"oid": "44444444-4444-4444-8444-444444444444", "upn": "user@example.test"}
    return (
        "eyJhbGciOiJub25lIn0."
        + base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip("=")
        + ".simulated"
    )


def subscription(identifier: str, tenant: str) -> dict:
    return {
        "id": identifier,
        "name": f"Team {identifier[-2:]}",
        "tenantId": tenant,
        "cloudName": "AzureCloud",
    }


class FakeAz:
    def __init__(self, folder: Path, **state: object):
        self.folder, self.state = (
            folder,
            {"lifetime": 3600, "delay": 0, "error": None, "expired": []},
        )
        folder.mkdir(parents=True, exist_ok=True)
        command = f'"{sys._base_executable}" -IS "{__file__}" "{folder}"'
        (folder / "az.cmd").write_text(f"@{command} %*\n")
        (folder / "az").write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        (folder / "az").chmod(0o755)
        (folder / "az.calls").touch()
        self.set(**state)

    def set(self, **state: object) -> None:
        self.state |= state
        (self.folder / "az.new").write_text(json.dumps(self.state))
        (self.folder / "az.new").replace(self.folder / "az.json")  # an az may be starting just now

    @property
    def token_calls(self) -> list[list[str]]:
        calls = map(json.loads, (self.folder / "az.calls").read_text().splitlines())
        return [call for call in calls if "get-access-token" in call]


def answer(state: dict, args: list[str]) -> object:
    args = [
        piece for arg in args for piece in (arg.split("=", 1) if arg.startswith("--") else [arg])
    ]

    def option(*names: str) -> str:
        return next((args[at + 1] for at, arg in enumerate(args) if arg in names), "")

    def asked(words: str) -> bool:
        return args[: len(words.split())] == words.split()

    subscriptions = state["subscriptions"]
    wanted = option("--subscription", "-s")
    if state["error"] and asked("account list"):
        print('WARNING: Please run "az login" to access your accounts.', file=sys.stderr)
        return []
    if state["error"]:
        sys.exit(state["error"])
    if asked("account list"):
        return subscriptions
    if not asked("account get-access-token"):
        sys.exit(f"ERROR: '{' '.join(args[:2])}' is misspelled or not recognized by the system.")
    chosen = next(
        (found for found in subscriptions if wanted in ("", found["id"], found["name"])), None
    )
    if chosen is None:
        sys.exit(
            f"ERROR: Subscription '{wanted}' not found. Check the spelling and casing and try again."
        )
    if option("--tenant", "-t") and wanted:
        sys.exit("ERROR: Please specify only one of subscription and tenant, not both")
    tenant = option("--tenant", "-t") or chosen["tenantId"]
    if tenant in state["expired"]:
        sys.exit(
            f'ERROR: AADSTS70043: The refresh token has expired.\nRun:\naz logout\naz login --tenant "{tenant}"'
        )
    token = make_token(option("--resource"), tenant, state["lifetime"])
    return {
        "accessToken": token,
        "expires_on": claims_of(token)["exp"],
        "tenant": tenant,
        "tokenType": "Bearer",
    }


if __name__ == "__main__":
    home, arguments = Path(sys.argv[1]), sys.argv[2:]
    with (home / "az.calls").open("a") as log:
        print(json.dumps(arguments), file=log)
    current = json.loads((home / "az.json").read_text())
    sys.stdin.read()  # the real one can stop at a prompt, and would eat a parent's protocol stream
    time.sleep(current["delay"])
    print(json.dumps(answer(current, arguments)))
