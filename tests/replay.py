"""Replays the file of `afclaude doctor --deep --report`, with no network:

    .venv/bin/python tests/replay.py REPORT.json

Each reply is played through the gateway to a client of each dialect, and its request is put to the
simulator. It lists where the gateway fails or the dialects disagree, and where the simulator's
answer has another status, error, header, event or field. It exits with 1 if it lists anything.

To make a test of a report, save it in tests/reports. It then fails until the list is empty.
"""

from __future__ import annotations

import dataclasses
import json
import logging
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

import desk
from dialects import Heard, Talk, heard, written
from foundry import Call, Deployment, Text, Thought, Turn
from foundry.in_process import InProcessFoundry, Response
from foundry.model import standard_deployments
from simulation import clock
from wire import events_in, tool

from afclaude_gateway.doctor import raw_replies
from afclaude_gateway.doctor.scrubbing import Scrubber
from afclaude_gateway.state.job import ResponseSink
from afclaude_gateway.system import terminal
from afclaude_translation.errors import GatewayError, parse_error_response, render_error

VERSION = 2
_TALK = Talk("Be brief.", {"lookup": tool()["input_schema"]}, ["Say OK."], [])
_NAMES_OF_KINDS = ("type", "object", "code", "error_code", "stop_reason", "finish_reason")
_CACHE_COUNTS = ("cache_read_input_tokens", "cache_creation_input_tokens")


def replay(report: dict, **switches: object) -> list[str]:
    """Returns the differences. `switches` are set on each simulated `Deployment`."""
    simulator = _Simulator()
    for position in range(len(report["deployments"])):
        usual = _nearest_deployment(report, position)
        simulator.deployments[str(position)] = dataclasses.replace(usual, **switches)

    numbers_by_difference: dict[str, list[str]] = {}
    for number, reply in enumerate(report["replies"]):
        response = Response(reply["status"], reply["headers"], reply["body"].encode())
        said, problems = _play(reply["request"], response)
        simulated = simulator.answer_to(reply, said)
        model = report["deployments"][reply["deployment"]]["model"]
        where = f"deployment {reply['deployment']} ({model}) on {reply['request']['route']}"
        for difference in problems + _compare(response, simulated):
            numbers_by_difference.setdefault(f"{where}: {difference}", []).append(str(number))
    return [
        f"{difference} [replies {', '.join(numbers)}]"
        for difference, numbers in numbers_by_difference.items()
    ]


# The gateway.


class _Player(desk.Desk):
    """A gateway whose deployment gives one response to everything."""

    def __init__(self, route: str, response: Response):
        super().__init__(route)
        self._response = response

    async def send(self, *_, **__) -> desk.CannedResponse:
        status, headers, body = self._response
        return desk.CannedResponse(status, [body], headers)

    async def serve(self, dialect: str, stream: bool) -> bytes | int:
        """Returns what a client gets, or the status of its error."""
        sink = ResponseSink()
        request = desk.request(dialect, written(_TALK, dialect, stream))
        try:
            last_bytes = await self.dispatcher.serve(request, sink)
        except GatewayError as error:
            if self._response.status == 200:
                raise
            json.dumps(render_error(error, dialect))
            return error.status
        return b"".join([*sink.pieces, last_bytes])


def _play(request: dict, response: Response) -> tuple[Heard | None, list[str]]:
    """Returns what the model said, if anything, and what went wrong on the way to the clients."""
    route = request["route"]
    if route not in desk.DIALECTS:  # counts and embeddings are never translated
        return None, []
    stream = bool(request["body"].get("stream"))
    results: dict[str, Heard | int] = {}
    problems = []
    for dialect in desk.DIALECTS:
        try:
            output = clock.run(_Player(route, response).serve(dialect, stream))
        except Exception as error:
            problems.append(f"the gateway fails a {dialect} client: {error!r:.300}")
            continue
        try:
            results[dialect] = output if isinstance(output, int) else heard(output, dialect, stream)
        except Exception as error:
            if dialect != route:  # what is relayed is Azure's own, and real clients are less strict
                problems.append(f"a {dialect} client cannot read it: {error!r:.300}")
    essences = {dialect: _essence_of(result) for dialect, result in results.items()}
    if len(set(essences.values())) > 1:
        problems.append(f"the dialects disagree: {essences}")
    return next((each for each in results.values() if isinstance(each, Heard)), None), problems


def _essence_of(result: Heard | int) -> str:
    if isinstance(result, int):
        return f"status {result}"
    return repr((result.text.strip(), result.calls, result.stop))


# The simulator.


class _Simulator(InProcessFoundry):
    """It takes a report's stand-ins for its own signatures and ids."""

    def seal(self, deployment: str) -> str:
        return "hidden"

    def answer_to(self, reply: dict, said: Heard | None) -> Response:
        """Returns the answer to a reply's request, as a report would have it."""
        request = reply["request"]
        body = request["body"] | {"model": str(reply["deployment"])}
        if isinstance(body.get("system"), list):  # a stand-in is too short to be cached
            body["system"] = [_lengthened(block, body) for block in body["system"]]
        # It is no model, so it is told what to say. A plain answer needs no script.
        self.scripts = {}
        if said and (said.calls or said.thought):
            self.scripts[""] = [_turn_of(said)]
        headers = {"anthropic-version": "2023-06-01", "anthropic-beta": ",".join(request["betas"])}
        response = self.respond(request["route"], headers, body)

        threads = self.deployments[body["model"]].threads
        if threads and "thread" in body and reply["status"] == response.status == 200:
            threads[json.loads(reply["body"])["id"]] = threads[json.loads(response.body)["id"]]
        kept = raw_replies.describe_reply(*response, Scrubber(set()))
        return Response(kept["status"], kept["headers"], kept["body"].encode())


def _nearest_deployment(report: dict, position: int) -> Deployment:
    """Returns the standard deployment of the same model, or else one with the same routes."""
    described = report["deployments"][position]
    usual = standard_deployments()
    for deployment in usual.values():
        if deployment.model.lower() == described["model"]:
            return deployment
    replies = [reply for reply in report["replies"] if reply["deployment"] == position]
    served = {reply["request"]["route"] for reply in replies if reply["status"] == 200}
    for name in ("amber", "flint", "delta", "grove"):
        if served - {"count_tokens"} == set(usual[name].routes):
            return usual[name]
    return usual["cedar"]


def _lengthened(block: dict, body: dict) -> dict:
    if "tools" in body:  # the judge's prompt, which is short
        return block
    return block | {"text": block["text"] * 2500}


def _turn_of(said: Heard) -> Turn:
    parts = []
    if said.thought:
        parts.append(Thought(said.thought))
    if said.text:
        parts.append(Text(said.text))
    return Turn(*parts, *(Call(name, arguments) for name, arguments in said.calls))


def _compare(real: Response, simulated: Response) -> list[str]:
    differences = []
    if _in_short(real) != _in_short(simulated):
        differences.append(
            f"Azure gave {_in_short(real)}, and the simulator {_in_short(simulated)}"
        )
    if real.status != simulated.status:  # then everything else differs too
        return differences
    real_shape = _shape_of(real)
    simulated_shape = _shape_of(simulated)
    if only_real := _outermost(real_shape - simulated_shape):
        differences.append(f"only Azure has {only_real}")
    if only_simulated := _outermost(simulated_shape - real_shape):
        differences.append(f"only the simulator has {only_simulated}")
    return differences


def _in_short(response: Response) -> str:
    if response.status == 200:
        return "200"
    return f"{response.status} {parse_error_response(response.status, response.body).message!r}"


def _shape_of(response: Response) -> set[str]:
    """Returns the names of a response's headers, and the paths of its fields."""
    shape = {f"the header {name}" for name in response.headers}
    try:
        if "event-stream" in response.headers.get("content-type", ""):
            for event in events_in(response.body.splitlines()):
                _add_paths(event, str(event.get("type", "chunk")), shape)
        else:
            _add_paths(json.loads(response.body), "body", shape)
    except (ValueError, AttributeError):
        shape.add("something that is not JSON")
    return shape


def _add_paths(node: object, path: str, shape: set[str]) -> None:
    field = path.rpartition(".")[2]
    if field in _NAMES_OF_KINDS and isinstance(node, str):
        shape.add(f"{path}={node}")
    elif field in _CACHE_COUNTS and node:
        shape.add(f"{path}>0")
    shape.add(path)
    if isinstance(node, list):
        for item in node:
            _add_paths(item, path, shape)
    elif isinstance(node, dict) and field != "input":  # which is the model's
        for name, value in node.items():
            _add_paths(value, f"{path}.{'ID' if name.startswith('hidden_') else name}", shape)


def _outermost(paths: set[str]) -> str:
    """Leaves out the fields of a field that is named itself."""
    return ", ".join(sorted(path for path in paths if path.rpartition(".")[0] not in paths))


def main(arguments: list[str]) -> int:
    """Prints the differences of the report that is named, and returns the exit code."""
    if len(arguments) != 1:
        print(__doc__)
        return 2
    try:
        report = json.loads(Path(arguments[0]).read_bytes())
        if report["v"] != VERSION or not report["replies"]:
            raise ValueError("it has no replies, or another format")
        differences = replay(report)
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        problem = terminal.printable(f"{arguments[0]} cannot be replayed: {error!r}")
        print(f"{problem}\nAsk for: afclaude doctor --deep --report FILE", file=sys.stderr)
        return 2
    for difference in differences:
        print(terminal.printable(difference))  # a stranger wrote the file
    print(f"Replies played: {len(report['replies'])}. Differences: {len(differences)}.")
    return 1 if differences else 0


if __name__ == "__main__":
    logging.disable()  # the gateway would tell of each refusal
    sys.exit(main(sys.argv[1:]))
