"""Claude Code gets a status with which it shows the reason, and its status line has the command."""

import json

import pytest
from foundry.server import front_door
from lab import wait_for

NO_ROLE = front_door(401, "PermissionDenied", "Principal does not have access to API/Operation.")
DELETED = front_door(404, "DeploymentNotFound", "The API deployment does not exist.")
LAUNCHED = {"user-agent": "claude-cli/2.1.358 (external, cli)", "x-claude-code-session-id": "one"}
CONNECTED = LAUNCHED | {"x-api-key": "from the helper"}
SDK = {"x-api-key": "any"}


@pytest.mark.parametrize(
    "denial, statuses", [(NO_ROLE, [412, 412, 403]), (DELETED, [412, 412, 404])]
)
def test_only_claude_code_gets_another_status(lab, foundry, denial, statuses):
    gateway = lab.serve("cedar")
    foundry.denial = denial
    answers = [gateway.post("hi", headers=headers) for headers in (CONNECTED, LAUNCHED, SDK)]
    assert [answer.status for answer in answers] == statuses
    assert len({answer.error_message for answer in answers}) == 1


def test_status_and_the_line_say_to_sign_in_until_that_is_done(lab):
    def shown():
        given = json.dumps({"session_id": "one", "model": {"id": "cedar"}})
        line = lab.run_any([*lab.command, "status", "--line"], lab.env(), given).stdout
        return ["az login" in text for text in (line, lab.run("status").stdout)]

    lab.az.set(error="ERROR: AADSTS70043: The refresh token has expired.")
    gateway = lab.serve("cedar")
    gateway.post("hi", headers=CONNECTED)
    wait_for(lambda: shown() == [True, True])
    lab.az.set(error=None)
    gateway.ask("hi", headers=CONNECTED)
    wait_for(lambda: shown() == [False, False])
