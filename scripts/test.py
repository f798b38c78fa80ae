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
    if code := subprocess.run([str(word) for word in command], cwd=ROOT, check=False).returncode:
        sys.exit(code)


def main() -> None:
    if sys.version_info < (3, 11):
        sys.exit(
            "The tests need Python 3.11 or later. AFCLAUDE_PYTHON names an older one for the product to run on."
        )
    python = ROOT / ".venv" / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    if not python.exists():
        venv.create(ROOT / ".venv", with_pip=True, symlinks=os.name != "nt")
    run(
        python,
        "-m",
        "pip",
        "install",
        "--quiet",
        "--disable-pip-version-check",
        "-r",
        "tests/requirements.txt",
    )
    if "--clients" in sys.argv:
        npm = shutil.which("npm") or sys.exit("--clients needs npm, which comes with Node.js.")
        run(
            npm,
            "install",
            "--silent",
            "--no-audit",
            "--no-fund",
            "--prefix",
            ".tools/clients",
            *CLIENTS,
        )
    arguments = [word for word in sys.argv[1:] if word != "--clients"]
    # Where the system allows it, the tests get a network of their own, so that no real client can call home.
    isolate = ["unshare", "--net", "--map-root-user", python, "scripts/loopback.py"]
    possible = (
        shutil.which("unshare")
        and not subprocess.run([*isolate, "-V"], cwd=ROOT, capture_output=True).returncode
    )
    run(
        *(isolate if possible else [python]),
        "-m",
        "pytest",
        "--numprocesses=3",
        "--dist=loadgroup",
        *arguments,
    )


if __name__ == "__main__":
    main()
