"""What a user waits for before any model is asked, in ms (medians of 9)."""

import json
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import trustme
from conftest import HOSTS
from foundry import Deployment
from lab import PYTHON, ROOT, Lab, said, serving

AZ_SECONDS = 1  # about what the real one takes for a cached token


def median_of(work) -> float:
    def once() -> float:
        started = time.perf_counter()
        return ((work() or time.perf_counter()) - started) * 1000

    return statistics.median(once() for _ in range(9))


def first_line(lab: Lab, command: list, feed: bytes = b"") -> float:
    with lab.start(
        command, lab.env("amber"), stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as process:
        process.stdin.write(feed)
        process.stdin.flush()
        assert process.stdout.readline(), lab.log
        arrived = time.perf_counter()
        process.stdin.close()
        process.wait()
    return arrived


def measure(lab: Lab) -> None:
    (lab.bin / "claude").write_text("#!/bin/sh\necho started\n")
    (lab.bin / "claude").chmod(0o755)
    lab.az.set(delay=AZ_SECONDS)
    said(lab.run("launch", deployment="amber"))
    az = median_of(
        lambda: (
            said(lab.run_any([lab.bin / "az", "account", "get-access-token"], lab.env())) and None
        )
    )
    hello = (
        json.dumps({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {}}).encode()
        + b"\n"
    )
    rows = {
        "Python and `import asyncio` alone": median_of(
            lambda: first_line(lab, [PYTHON, "-Sc", "import asyncio; print()"])
        ),
        "launch, beyond az's own time": median_of(lambda: first_line(lab, [*lab.command, "launch"]))
        - az,
        "the MCP server's first answer": median_of(lambda: first_line(lab, lab.command, hello)),
    }
    lab.az.set(delay=0)
    lab.foundry.inventory.delay = 0.2
    for number in range(29):
        lab.foundry.inventory.add(
            f"r{number}", {f"d{number}": Deployment("gpt-4o", "OpenAI", ())}, f"sub-{number:02}"
        )
    azure = lab.azure()
    rows["setup: 30 subscriptions, 200 ms replies"] = median_of(
        lambda: said(lab.run("setup", "--yes", **azure)) and None
    )
    for name, value in rows.items():
        print(f"{name:42}{value:7.0f}")


with tempfile.TemporaryDirectory() as name:
    folder, authority = Path(name), trustme.CA()
    authority.cert_pem.write_to_path(f"{name}/authority.pem")
    subprocess.run(
        [PYTHON, ROOT / "zipapp/build.py", folder / "afclaude.pyz"],
        check=True,
        stdout=subprocess.DEVNULL,
    )
    measure(
        Lab(folder, folder / "afclaude.pyz", serving(authority, *HOSTS), folder / "authority.pem")
    )
