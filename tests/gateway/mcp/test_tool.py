"""ask_foundry through the official SDK's client, with the same cases on both transports."""

import asyncio
import base64
import threading

import pytest
from foundry import Refusal, Text, Turn
from lab import EVERY_MODEL, WINDOWS, free_port, wait_for
from mcp import Client, StdioServerParameters
from wire import PNG


def settings_of(lab, wait):
    config = {
        "Endpoint": lab.foundry.url,
        **EVERY_MODEL,
        "AFClaude": {"Mcp": {"WaitSeconds": wait}},
    }
    return lab.configured(config)


class Server:
    """afclaude's MCP server on one transport, and conversations with it."""

    def __init__(self, lab, transport, wait):
        self.lab = lab
        self.foundry = lab.foundry
        arguments = settings_of(lab, wait)
        if transport == "stdio":
            self.address = StdioServerParameters(
                command=lab.command[0],
                args=lab.command[1:] + arguments,
                env=lab.env(),
                cwd=lab.work,
            )
        else:
            port = free_port()
            lab.listen([*lab.with_extras, *arguments, "mcp", "--port", str(port)], lab.env(), port)
            self.address = f"http://127.0.0.1:{port}/mcp"

    def talk(self, scenario, **options):
        async def main():
            async with Client(self.address, **options) as client:
                return await scenario(client)

        return asyncio.run(main())

    def ask(self, *calls):
        async def scenario(client):
            return [await ask(client, **arguments) for arguments in calls]

        return self.talk(scenario)


async def ask(client, progress=None, **arguments):
    """Returns the tool's answer, after "ERROR " if it is marked as an error."""
    outcome = await client.call_tool("ask_foundry", arguments, progress_callback=progress)
    text = outcome.content[0].text
    return f"ERROR {text}" if outcome.is_error else text


@pytest.fixture(scope="module", params=["stdio", "http"])
def server(request, new_lab):
    lab = new_lab()
    yield Server(lab, request.param, 60)
    lab.close()


@pytest.mark.parametrize("mode", ["legacy", "auto"])
def test_one_tool_in_both_eras(server, mode):
    prompt = server.foundry.script(Turn(Text("Đé漢\u2028")))

    async def scenario(client):
        listed = await client.list_tools()
        answer = await ask(client, prompt=prompt)
        return listed.tools, answer

    tools, answer = server.talk(scenario, mode=mode)
    assert answer == "Đé漢\u2028"
    (tool,) = tools
    assert tool.name == "ask_foundry"
    assert tool.input_schema["required"] == ["prompt"]
    assert "flint" in tool.description
    assert tool.annotations.read_only_hint


def test_models_answer_side_by_side_and_one_failure_loses_nothing(server):
    together = threading.Barrier(3, timeout=60)

    def model(seen):
        together.wait()
        if seen.deployment == "ember":
            return Refusal(500, {"error": {"message": "No."}})
        return Turn(Text(seen.model))

    prompt = server.foundry.script(model)
    (answer,) = server.ask({"prompt": prompt, "models": ["amber", "ember", "delta"]})
    sections = [
        "## amber\n\nclaude-sonnet-5-6",
        "## ember failed\n\nNo.",
        "## delta\n\ngpt-5.3-codex",
    ]
    assert answer == "\n\n".join(sections)


def test_files_effort_and_system_reach_the_model(server):
    files = {
        "a.txt": "quince é".encode("utf-16"),
        "b.png": base64.b64decode(PNG),
        "c.pdf": b"%PDF-1.4",
    }
    for name, data in files.items():
        (server.lab.work / name).write_bytes(data)
    prompt = server.foundry.script(Turn(Text("seen")))
    server.ask(
        {
            "prompt": prompt,
            "files": list(files),
            "models": ["cedar"],
            "effort": "high",
            "system": "Be brief.",
        }
    )
    (seen,) = server.foundry.accepted(prompt)
    assert "quince é" in seen.flat
    assert len(seen.images) == 1
    assert len(seen.files) == 1
    assert seen.body["reasoning"]["effort"] == "high"
    assert seen.body["instructions"] == "Be brief."


def test_a_refused_file_is_named(server):
    secret = server.lab.home / "secret.txt"
    work = server.lab.work
    secret.write_text("private")
    (work / "huge.txt").write_bytes(b"a" * (2**24 + 1))
    (work / "program").write_bytes(b"\x7fELF\0\0\xff")
    if not WINDOWS:
        (work / "link.txt").symlink_to(secret)
    names = [str(secret), "../home/secret.txt", "link.txt", "huge.txt", "program", "absent.txt"]
    calls = [{"prompt": "read", "files": [name]} for name in names]
    openings = [answer.partition(" was not read")[0] for answer in server.ask(*calls)]
    assert openings == [f"ERROR '{name}'" for name in names]


def test_a_thread_remembers_and_a_plain_question_does_not(server):
    def count_messages(seen):
        return Turn(Text(str(len(seen.history))))

    prompt = server.foundry.script(count_messages)
    calls = [{"prompt": prompt, "thread": name} for name in ("a", "a", "b", "", "a")]
    assert server.ask(*calls) == ["1", "3", "1", "1", "5"]


def test_cut_off_answers_and_bad_arguments_say_so(server):
    cut = server.foundry.script(Turn(Text("half"), stop="length"))
    filtered = server.foundry.script(Turn(Text("half"), stop="filter"))
    calls = [{"prompt": cut}, {"prompt": filtered}, {}, {"prompt": "a", "models": ["absent"]}]
    answers = server.ask(*calls)
    assert "cut off by the output limit" in answers[0]
    assert "cut off by a content filter" in answers[1]
    assert "ERROR Bad arguments" in answers[2]
    assert "ERROR There is no model" in answers[3]


def test_a_long_call_reports_progress_blocks_nothing_and_can_be_cancelled(server):
    prompt = server.foundry.script(Turn(Text("a" * 99), gate=threading.Event()))

    async def scenario(client):
        reported = asyncio.Event()

        async def progress(*_):
            reported.set()

        slow = asyncio.ensure_future(ask(client, progress, prompt=prompt))
        await asyncio.wait_for(reported.wait(), 60)
        assert await ask(client, prompt="quick") == "OK"
        slow.cancel()
        return await asyncio.to_thread(server.foundry.accepted(prompt)[0].abandoned.wait, 30)

    assert server.talk(scenario)


@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_a_slow_answer_is_collected_by_asking_again_and_billed_once(lab, foundry, transport):
    gate = threading.Event()
    prompt = foundry.script(Turn(Text("at last"), gate=gate))

    async def scenario(client):
        answer = await ask(client, prompt=prompt)
        assert "Still working" in answer
        wait_for(lambda: foundry.accepted(prompt))
        gate.set()
        while "Still working" in answer:
            answer = await ask(client, prompt=prompt)
        return answer

    assert Server(lab, transport, 0.2).talk(scenario) == "at last"
    assert len(foundry.accepted(prompt)) == 1


def test_the_result_says_that_letters_were_unreadable(server):
    (server.lab.work / "orders.csv").write_bytes("Zürich;12".encode("cp1252"))
    (answer,) = server.ask({"prompt": "read", "files": ["orders.csv"]})
    assert answer.startswith("OK\n\n[Some letters in 'orders.csv' were unreadable")
