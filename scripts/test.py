"""Sets up .venv and runs the tests: python scripts/test.py [--clients] [pytest's arguments]

--clients first installs the real Claude Code and Codex into .tools, with npm.
"""

import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CLIENTS = ["@anthropic-ai/claude-code@2.1.358", "@openai/codex@0.177.3"]


def run(*command: object) -> None:
    """Runs a command in the project's folder, and exits with its code if it fails."""
    done = subprocess.run([str(word) for word in command], cwd=ROOT, check=False)
    if done.returncode != 0:
        sys.exit(done.returncode)


def set_up_venv() -> Path:
    """Makes .venv if it is missing, installs the tests' requirements, and returns its Python."""
    is_windows = os.name == "nt"
    python = ROOT / ".venv" / ("Scripts/python.exe" if is_windows else "bin/python")
    if not python.exists():
        venv.create(ROOT / ".venv", with_pip=True, symlinks=not is_windows)
    quiet = ["--quiet", "--disable-pip-version-check"]
    run(python, "-m", "pip", "install", *quiet, "-r", "tests/requirements.txt")
    return python


def install_clients() -> None:
    """Installs the real Claude Code and Codex into .tools."""
    npm = shutil.which("npm")
    if npm is None:
        sys.exit("--clients needs npm, which comes with Node.js.")
    quiet = ["--silent", "--no-audit", "--no-fund"]
    run(npm, "install", *quiet, "--prefix", ".tools/clients", *CLIENTS)


def isolate_if_possible(python: Path) -> list:
    """Returns a command that runs Python, in a network of its own where the system allows it.

    There, no real client can call home.
    """
    if not shutil.which("unshare"):
        return [python]
    isolated = ["unshare", "--net", "--map-root-user", python, "scripts/loopback.py"]
    trial = subprocess.run([*isolated, "-V"], cwd=ROOT, capture_output=True)
    return isolated if trial.returncode == 0 else [python]


def main() -> None:
    """Installs what the tests need, and runs them."""
    if sys.version_info < (3, 11):
        sys.exit(
            "The tests need Python 3.11 or later. "
            "AFCLAUDE_PYTHON names an older one for the product to run on."
        )
    python = set_up_venv()
    if "--clients" in sys.argv:
        install_clients()
    arguments = [word for word in sys.argv[1:] if word != "--clients"]
    command = isolate_if_possible(python)
    run(*command, "-m", "pytest", "--numprocesses=3", "--dist=loadgroup", *arguments)


if __name__ == "__main__":
    main()
