"""What a user waits for before any model is asked, in ms (medians of 9)."""

import json
import statistics
import subprocess
import time

import gateways
import trustme
from conftest import HOSTS
from foundry import Deployment
from lab import PYTHON, Lab, free_port, said, serving

AZ_SECONDS = 1  # about what the real one takes for a cached token
MCP_HELLO = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {}}) + "\n"
STATUS_INPUT = json.dumps({"session_id": "one", "model": {"id": "amber"}})


def time_to_first_line(lab: Lab, command: list, env: dict, feed: str = "") -> float:
    """Returns the median of the milliseconds until a command prints its first line."""
    times = []
    for _ in range(9):
        started_at = time.perf_counter()
        with lab.start(command, env, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
            process.stdin.write(feed.encode())
            process.stdin.close()
            assert process.stdout.readline(), lab.log
            times.append((time.perf_counter() - started_at) * 1000)
            process.stdout.read()
    return statistics.median(times)


def time_of_setup(lab: Lab) -> float:
    """Returns the median of the milliseconds for 30 subscriptions that answer in 200 ms."""
    lab.az.set(delay=0)
    lab.foundry.inventory.delay = 0.2
    for number in range(29):
        deployments = {f"d{number}": Deployment("gpt-4o", "OpenAI", ())}
        lab.foundry.inventory.add(f"r{number}", deployments, f"sub-{number:02}")
    azure = lab.azure()
    times = []
    for _ in range(9):
        started_at = time.perf_counter()
        said(lab.run("setup", "--yes", **azure))
        times.append((time.perf_counter() - started_at) * 1000)
    return statistics.median(times)


def measure(lab: Lab) -> dict[str, float]:
    """Returns each wait."""
    env = lab.env("amber")

    def time_of(*arguments: str, feed: str = "") -> float:
        return time_to_first_line(lab, [*lab.command, *arguments], env, feed)

    (lab.bin / "claude").write_text("#!/bin/sh\necho started\n")
    (lab.bin / "claude").chmod(0o755)
    lab.az.set(delay=AZ_SECONDS)
    az = time_to_first_line(lab, [lab.bin / "az", "account", "get-access-token"], env)
    waits = {
        "Python alone": time_to_first_line(lab, [PYTHON, "-Sc", "print()"], env),
        "Python with json and pathlib": time_to_first_line(
            lab, [PYTHON, "-Sc", "import json, pathlib, runpy; print()"], env
        ),
        "launch, beyond az's own time": time_of("launch") - az,
        "the MCP server's first answer": time_of(feed=MCP_HELLO),
        "status --line": time_of("status", "--line", feed=STATUS_INPUT),
    }
    settings = {"Endpoint": lab.foundry.url, "Models": {"amber": "amber"}}
    settings["AFClaude"] = {"Service": {"Port": free_port()}}
    (lab.data / "config.json").write_text(json.dumps(settings))
    try:
        waits["token, with the service running"] = time_of("token")
    finally:
        said(lab.run("service", "stop"))
    (lab.data / "config.json").unlink()
    waits["setup: 30 subscriptions, 200 ms replies"] = time_of_setup(lab)
    return waits


def main() -> None:
    with gateways.temporary_home() as folder:
        authority = trustme.CA()
        authority_file = folder / "authority.pem"
        authority.cert_pem.write_to_path(str(authority_file))
        lab = Lab(folder, folder / "afclaude.pyz", serving(authority, *HOSTS), authority_file)
        for name, milliseconds in measure(lab).items():
            print(f"{name:42}{milliseconds:7.0f}")


if __name__ == "__main__":
    main()
