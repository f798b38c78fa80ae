"""Sets up .venv and runs the tests: python scripts/test.py [--clients] [pytest's arguments]

--clients first installs the real Claude Code and Codex into .tools, with npm.
--claude-code VERSION and --codex VERSION install others than the pinned ones, such as `latest`.
--compare runs the comparison of the clients alone and through afclaude, instead of the tests.
"""

import argparse
import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PINNED_CLAUDE_CODE = "2.1.358"
PINNED_CODEX = "0.177.3"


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


def install_clients(folder: Path, claude_code: str, codex: str) -> None:
    """Installs these versions of the real Claude Code and Codex, and prints what they are."""
    npm = shutil.which("npm")
    if npm is None:
        sys.exit("Installing the clients needs npm, which comes with Node.js.")
    quiet = ["--loglevel=error", "--no-audit", "--no-fund"]
    packages = [f"@anthropic-ai/claude-code@{claude_code}", f"@openai/codex@{codex}"]
    run(npm, "install", *quiet, "--prefix", folder, *packages)
    run(npm, "list", "--prefix", folder)


def isolate_if_possible(python: Path) -> list:
    """Returns a command that runs Python, in a network of its own where the system allows it.

    There, no real client can call home.
    """
    if not shutil.which("unshare"):
        return [python]
    isolated = ["unshare", "--net", "--map-root-user", python, "scripts/loopback.py"]
    trial = subprocess.run([*isolated, "-V"], cwd=ROOT, capture_output=True)
    return isolated if trial.returncode == 0 else [python]


def parse_options() -> tuple:
    """Returns this script's options, and the arguments that are left for pytest."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--clients", action="store_true")
    parser.add_argument("--claude-code", metavar="VERSION")
    parser.add_argument("--codex", metavar="VERSION")
    parser.add_argument("--compare", action="store_true")
    return parser.parse_known_args()


def main() -> None:
    """Installs what the tests need, and runs them."""
    if sys.version_info < (3, 11):
        sys.exit(
            "The tests need Python 3.11 or later. "
            "AFCLAUDE_PYTHON names an older one for the product to run on."
        )
    options, arguments = parse_options()
    python = set_up_venv()
    if options.claude_code or options.codex:
        folder = ROOT / ".tools" / "other-clients"  # the pinned ones stay as they are
        claude_code = options.claude_code or PINNED_CLAUDE_CODE
        install_clients(folder, claude_code, options.codex or PINNED_CODEX)
        os.environ["AFCLAUDE_CLIENTS"] = str(folder)
    elif options.clients:
        install_clients(ROOT / ".tools" / "clients", PINNED_CLAUDE_CODE, PINNED_CODEX)

    selection = ["--numprocesses=3", "--dist=loadgroup"]
    if options.compare:
        selection = ["tests/comparison/compare.py"]
        os.environ["AFCLAUDE_REQUIRE_TOOLS"] = "1"  # or without the clients it would pass
    run(*isolate_if_possible(python), "-m", "pytest", *selection, *arguments)


if __name__ == "__main__":
    main()
