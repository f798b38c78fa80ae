"""Stalls, early refusals, full pipes and scarce resources, through the running gateway."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from foundry import Refusal, Text, Turn
from foundry.server import Handler, front_door
from lab import PYTHON, ROOT, free_port, posix_only, wait_for
from wire import Gateway, text_of, user

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="sets another process's limits")


def shorten_limits(lab, **values):
    """Makes the lab run afclaude from its source, with these values in `limits`."""
    program = (
        f"import sys; sys.path.insert(0, {str(ROOT)!r}); "
        f"from afclaude_translation import limits; vars(limits).update({values!r}); "
        "import afclaude; sys.exit(afclaude.main())"
    )
    lab.command = [PYTHON, "-SBc", program]


@pytest.fixture
def stall(monkeypatch):
    """A function after which a simulator takes its next requests and never answers them."""
    test_has_ended = threading.Event()

    def install(foundry, count):
        answer = foundry.answer
        stalled = []

        def answer_or_stall(seen):
            if len(stalled) >= count:
                return answer(seen)
            stalled.append(seen)
            test_has_ended.wait()
            raise ConnectionResetError

        monkeypatch.setattr(foundry, "answer", answer_or_stall)

    yield install
    test_has_ended.set()


def two_regions(lab):
    other = lab.another_foundry()
    chain = [{"Endpoint": host.url, "Api": "anthropic"} for host in (lab.foundry, other)]
    return lab.serve(config={"Models": {"amber": chain}}), other


def picture(size):
    source = {"type": "base64", "media_type": "image/png", "data": "A" * size}
    return {"type": "image", "source": source}


def test_a_region_that_never_answers_is_passed_over(lab, foundry, stall):
    shorten_limits(lab, FAILOVER_SECONDS=2)
    gateway, other = two_regions(lab)
    stall(foundry, 9)
    assert [text_of(gateway.ask("hi")) for _ in range(2)] == ["OK"] * 2
    assert len(foundry.seen) == 1
    assert len(other.seen) == 2


def test_long_silent_reasoning_is_allowed_to_finish(lab, foundry):
    shorten_limits(lab, FAILOVER_SECONDS=2)
    gateway, other = two_regions(lab)
    prompt = foundry.script(Turn(Text("worth the wait"), silence=3))
    assert text_of(gateway.ask(prompt)) == "worth the wait"
    assert other.seen == []


def test_a_lost_probe_holds_up_no_request(lab, foundry, stall):
    shorten_limits(lab, PROBE_SECONDS=1)
    stall(foundry, 1)
    assert text_of(lab.serve("cedar").ask("hi")) == "OK"


def test_one_dead_connection_empties_the_pool(lab, foundry, stall):
    shorten_limits(lab, SILENCE_SECONDS=3)
    gateway = lab.serve("amber", Foundry__Api="anthropic")
    gate = threading.Event()
    prompt = foundry.script(Turn(Text("OK"), gate=gate))
    with ThreadPoolExecutor(3) as pool:
        answers = [pool.submit(gateway.ask, prompt) for _ in range(3)]
        wait_for(lambda: len(foundry.accepted(prompt)) == 3)
        gate.set()
    assert [text_of(answer.result()) for answer in answers] == ["OK"] * 3
    stall(foundry, 1)
    assert gateway.post("hi").status == 504
    gateway.ask("hi")
    assert foundry.connections == 4


def test_a_refusal_that_comes_during_the_upload_reaches_the_client(lab, monkeypatch):
    def refuse_by_the_headers(handler):
        error = {"type": "request_too_large", "message": "The request is too large."}
        handler.send_json(413, {"error": error})
        handler.close_connection = True
        threading.Event().wait(0.5)  # reads nothing more, and then closes

    gateway = lab.serve("amber", Foundry__Api="anthropic")
    monkeypatch.setattr(Handler, "do_POST", refuse_by_the_headers)
    assert gateway.post(user(picture(20_000_000))).status == 413


def test_a_response_past_the_limit_is_named_and_not_retried(lab, foundry):
    shorten_limits(lab, RESPONSE_BYTES=2**20)
    gateway = lab.serve("grove")
    foundry.denial = Refusal(200, {"data": [0.5] * 2**20})
    answer = gateway.call("/v1/embeddings", {"model": "grove", "input": "hi"})
    assert "smaller batch" in answer.error_message
    assert answer.headers["x-should-retry"] == "false"


def test_a_stderr_that_nobody_reads_stops_nothing(lab, foundry):
    port = free_port()
    command = [*lab.command, "--http", "--port", str(port)]
    lab.listen(command, lab.env("amber"), port, stderr=subprocess.PIPE)
    gateway = Gateway(port, "amber")
    for number in range(100):  # the messages fill a pipe twice over
        refusal = front_door(500, "Down", f"{number} " + "word " * 400)
        assert gateway.post(foundry.script(refusal)).status >= 500
    assert text_of(gateway.ask("hi")) == "OK"


@posix_only
def test_a_sleep_while_az_runs_is_no_sign_in_failure(lab):
    lab.az.set(delay=1)
    gateway = lab.serve("amber", Foundry__CliTimeoutSeconds="4")
    wait_for(lambda: lab.az.token_calls)
    process = psutil.Process(gateway.process.pid)
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(gateway.post, "hi")
        process.suspend()
        threading.Event().wait(4.5)
        process.resume()
        assert answer.result().status == 200


@linux_only
def test_a_lack_of_descriptors_is_named(lab, foundry):
    gateway = lab.serve("amber", Foundry__Api="anthropic")
    foundry.drop_idle = True
    gateway.ask("hi")
    process = psutil.Process(gateway.process.pid)
    wait_for(lambda: len(process.net_connections()) == 1)
    one_more = process.num_fds() + 1  # for the client's connection
    process.rlimit(psutil.RLIMIT_NOFILE, (one_more, one_more))
    assert "ulimit -n" in gateway.post("hi").error_message


@linux_only
def test_a_lack_of_memory_is_named(lab):
    # glibc would otherwise fall back on the address space that it has reserved for other threads.
    gateway = lab.serve("cedar", MALLOC_ARENA_MAX="1")
    gateway.ask("hi")
    process = psutil.Process(gateway.process.pid)
    most = process.memory_info().vms + 25_000_000
    process.rlimit(psutil.RLIMIT_AS, (most, most))
    assert "too little memory" in gateway.post(user(picture(15_000_000))).error_message
    assert text_of(gateway.ask("hi")) == "OK"


@linux_only
def test_the_limit_on_descriptors_is_raised_for_a_childs_gateway(lab):
    lab.stand_in("child", "print(open(f'/proc/{os.getppid()}/limits').read())")
    shell = ["sh", "-c", 'ulimit -Sn 256; exec "$@"', "sh"]
    child = [PYTHON, str(lab.bin / "child.py")]
    done = lab.run_any([*shell, *lab.command, "exec", *child], lab.env("amber"))
    (line,) = [line for line in done.stdout.splitlines() if "open files" in line]
    assert int(line.split()[3]) > 1000
