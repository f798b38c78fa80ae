"""The checks of `doctor --deep` and its report, before the simulator, in this process."""

from __future__ import annotations

import base64
import dataclasses
import json
import re
import zlib

from desk import CannedResponse
from foundry import Call, Text, Thought, Turn
from foundry.in_process import InProcessFoundry
from foundry.server import ROUTES
from simulation import clock

from afclaude_gateway.config import loader
from afclaude_gateway.doctor import checks, claude_facts, deep_run
from afclaude_gateway.doctor.bug_report import BugReport
from afclaude_gateway.doctor.report import Report, Result
from afclaude_gateway.proxy.dispatcher import Dispatcher

ALL_BETAS = {"more_betas": claude_facts.BETAS}


def colour_of(image: dict) -> str:
    """Names the colour of the first pixel in doctor's PNG, in any dialect."""
    png = base64.b64decode(re.search(r"iVBOR[^\"]+", json.dumps(image))[0])
    pixel = zlib.decompress(png[41:-16])[1:4]
    red, green, _ = pixel
    if red and green:
        return "yellow"
    strongest = pixel.index(max(pixel))
    return ["red", "green", "blue"][strongest]


def able_model(seen) -> Turn:
    """Does what doctor's checks of tools and images ask."""
    if seen.images:
        return Turn(Text(colour_of(seen.images[0])))
    key = re.search(r"key (k\w+)", seen.flat)[1]
    if seen.results:
        return Turn(Text(seen.results[0]))
    return Turn(Thought("hmm"), Call("lookup", {"key": key}))


def teach(foundry) -> None:
    """Makes a simulator's models do what each fixed prompt asks."""
    foundry.scripts |= {"lookup tool": [able_model], "Which colour": [able_model]}
    foundry.scripts["Bash tool"] = [Turn(Call("Bash", {"command": "make test"}))]


def refuse_when(foundry, condition, refusal) -> None:
    """Refuses each request for which `condition(seen)` is true, ahead of the simulator's rules."""
    answer = foundry.answer

    def answer_or_refuse(seen):
        if condition(seen):
            raise refusal
        return answer(seen)

    foundry.answer = answer_or_refuse


class DeepDoctor:
    """It takes the place of the HTTP client. `switches` are set on `amber`, which `twin` equals."""

    def __init__(self, home, settings: dict | None = None, **switches: object):
        self.home = home
        self.foundry = InProcessFoundry()
        teach(self.foundry)
        amber = dataclasses.replace(self.foundry.deployments["amber"], **switches)
        self.foundry.deployments |= {
            "amber": amber,
            "twin": dataclasses.replace(amber, cache=set()),
        }
        usual = {"Endpoint": "https://desk.test", "Auth": "none", "Models": {"main": "amber"}}
        (home / "config.json").write_text(json.dumps(usual | (settings or {})))
        self.settings = loader.load(None, {"AFClaude__Home": str(home)})
        self.report = {}
        self.totals = None

    def call(self, work, on_attempt=None) -> None:
        """Awaits `work(dispatcher)` on a new gateway."""

        async def main():
            with Dispatcher(self.settings, client=self, on_attempt=on_attempt) as dispatcher:
                await work(dispatcher)
                self.totals = dispatcher.accounting.totals

        clock.run(main())

    def run(self) -> dict[str, Result]:
        """Runs the checks, keeps the file's content in `report`, and returns the results."""
        report = Report(as_json=True)
        bug_report = BugReport(self.settings, keeps_replies=True)

        async def check(dispatcher):
            targets = self.settings.targets
            answering = [
                each for each in targets if await checks.check_target(report, dispatcher, each)
            ]
            await deep_run.run(report, bug_report, dispatcher, answering)
            self.report = json.loads(bug_report.render(dispatcher.deployments))

        self.call(check, bug_report.note_attempt)
        return {result.check: result for result in report.results}

    async def send(self, origin, method, path, headers, data, **options) -> CannedResponse:
        """Answers a request of the attempt loop."""
        response = self.foundry.respond(ROUTES[path], headers, json.loads(data))
        return CannedResponse(response.status, [response.body], response.headers)

    def close(self) -> None:
        """Does nothing, since there is no connection."""
