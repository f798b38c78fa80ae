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
    return lab.configured(
        {"Endpoint": lab.foundry.url, **EVERY_MODEL, "AFClaude": {"Mcp": {"WaitSeconds": wait}}}
    )


class Server:
    def __init__(self, lab, transport, wait):
        self.lab, self.foundry, arguments = lab, lab.foundry, settings_of(lab, wait)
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
    outcome = await client.call_tool("ask_foundry", arguments, progress_callback=progress)
    return "ERROR " * outcome.is_error + outcome.content[0].text


@pytest.fixture(scope="module", params=["stdio", "http"])
def server(request, new_lab):
    lab = new_lab()
    yield Server(lab, request.param, 60)
    lab.close()


@pytest.mark.parametrize("mode", ["legacy", "auto"])
def test_one_tool_in_both_eras(server, mode):
    prompt = server.foundry.script(Turn(Text("Đé漢\u2028")))

    async def scenario(client):
        return (await client.list_tools()).tools, await ask(client, prompt=prompt)

    (tool,), answer = server.talk(scenario, mode=mode)
    assert (tool.name, tool.input_schema["required"], answer) == (
        "ask_foundry",
        ["prompt"],
        "Đé漢\u2028",
    )
    assert "flint" in tool.description and tool.annotations.read_only_hint


def test_models_answer_side_by_side_and_one_failure_loses_nothing(server):
    together = threading.Barrier(3, timeout=60)

    def model(seen):
        together.wait()
        return (
            Refusal(500, {"error": {"message": "No."}})
            if seen.deployment == "ember"
            else Turn(Text(seen.model))
        )

    (answer,) = server.ask(
        {"prompt": server.foundry.script(model), "models": ["amber", "ember", "delta"]}
    )
    assert (
        answer
        == "## amber\n\nclaude-sonnet-5-6\n\n## ember failed\n\nNo.\n\n## delta\n\ngpt-5.3-codex"
    )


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
    assert "quince é" in seen.flat and (len(seen.images), len(seen.files)) == (1, 1)
    assert (seen.body["reasoning"]["effort"], seen.body["instructions"]) == ("high", "Be brief.")


def test_a_refused_file_is_named(server):
    secret, work = server.lab.home / "secret.txt", server.lab.work
    secret.write_text("private")
    (work / "huge.txt").write_bytes(b"a" * (2**24 + 1))
    (work / "program").write_bytes(b"\x7fELF\0\0\xff")
    if not WINDOWS:
        (work / "link.txt").symlink_to(secret)
    names = [str(secret), "../home/secret.txt", "link.txt", "huge.txt", "program", "absent.txt"]
    answers = server.ask(*({"prompt": "read", "files": [name]} for name in names))
    assert [answer.partition(" was not read")[0] for answer in answers] == [
        f"ERROR '{name}'" for name in names
    ]


def test_a_thread_remembers_and_a_plain_question_does_not(server):
    prompt = server.foundry.script(lambda seen: Turn(Text(str(len(seen.history)))))
    assert server.ask(
        *({"prompt": prompt, "thread": name} for name in ("a", "a", "b", "", "a"))
    ) == ["1", "3", "1", "1", "5"]


def test_cut_off_answers_and_bad_arguments_say_so(server):
    cut, filtered = (
        server.foundry.script(Turn(Text("half"), stop=stop)) for stop in ("length", "filter")
    )
    answers = server.ask(
        {"prompt": cut}, {"prompt": filtered}, {}, {"prompt": "a", "models": ["absent"]}
    )
    expected = [
        "cut off by the output limit",
        "cut off by a content filter",
        "ERROR Bad arguments",
        "ERROR There is no model",
    ]
    assert [words in answer for words, answer in zip(expected, answers)] == [True] * 4, answers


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
        assert "Still working" in await ask(client, prompt=prompt)
        wait_for(lambda: foundry.accepted(prompt))
        gate.set()
        while "Still working" in (answer := await ask(client, prompt=prompt)):
            pass
        return answer

    assert (
        Server(lab, transport, 0.2).talk(scenario) == "at last"
        and len(foundry.accepted(prompt)) == 1
    )
