"""The layout's rules, the archive, and the ways to install."""

import ast
import json
import os
import re
import shutil
import subprocess
import sys

import pytest
from lab import PYTHON, ROOT, missing, said

from afclaude_dialects import limits
from afclaude_gateway import __version__, archive, config_keys

LAYERS = ["afclaude_dialects", "afclaude_bridge", "afclaude_gateway", "afclaude_gateway.commands", "afclaude"]
PURE = set("__future__ base64 collections enum functools hashlib json math re string typing".split())
EXTRAS = {"afclaude_gateway.azure.tokens": {"azure"}, "afclaude_gateway.mcp.streamable": {"mcp", "uvicorn"}}
SOURCES = [*ROOT.glob("afclaude*.py"), *ROOT.glob("afclaude_*/**/*.py")]


def imports_of(path):
    package = path.relative_to(ROOT).parts[:-1]
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = [*(package[: len(package) - node.level + 1] if node.level else ()), *filter(None, [node.module])]
            yield from (".".join([*base, alias.name]) for alias in node.names)


def layer_of(name):
    return max((at for at, layer in enumerate(LAYERS) if f"{name}.".startswith(f"{layer}.")), default=None)


def test_imports_run_one_way_and_the_core_needs_only_the_standard_library():
    wrong = []
    for path in SOURCES:
        name = ".".join(path.relative_to(ROOT).with_suffix("").parts)
        allowed = PURE if layer_of(name) <= 1 else sys.stdlib_module_names | EXTRAS.get(name, set())
        for imported in imports_of(path):
            if imported.partition(".")[0] not in allowed if layer_of(imported) is None else layer_of(imported) > layer_of(name):
                wrong.append((name, imported))
    assert SOURCES and wrong == []


def test_the_archive_is_the_same_from_any_python(lab):
    subprocess.run([sys.executable, ROOT / "zipapp/build.py", lab.folder / "again.pyz"], check=True)
    assert (lab.folder / "again.pyz").read_bytes() == lab.archive.read_bytes()
    assert said(lab.run("--version")) == f"afclaude {__version__}"


def test_kept_bytecode_is_used_only_for_its_own_source_and_undamaged(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    assert "first" in archive.code_of("m", b"a = 'first'", tmp_path).co_consts
    assert "other" in archive.code_of("m", b"a = 'other'", tmp_path).co_consts
    (kept,) = tmp_path.iterdir()
    kept.write_bytes(kept.read_bytes().replace(b"other", b"wrong"))
    assert "other" in archive.code_of("m", b"a = 'other'", tmp_path).co_consts
    monkeypatch.setattr(archive, "compile", None, raising=False)
    assert "other" in archive.code_of("m", b"a = 'other'", tmp_path).co_consts


def test_an_old_python_gets_one_clear_line(lab):
    old = os.environ.get("AFCLAUDE_OLD_PYTHON") or missing("A Python older than 3.9")
    for entry in (lab.archive, ROOT / "afclaude.py"):
        assert re.fullmatch(
            r"afclaude needs Python 3\.9 or later, and this is [\d.]+", said(lab.run_any([old, entry], lab.env()), 1)
        )


@pytest.mark.parametrize("way", ["wheel", "clone"])
def test_launch_and_mcp_run_from(lab, way):
    source = lab.folder / "source"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "tests", "dist", "build", "*.egg-info", "__pycache__"))
    command, env = [PYTHON, "-S", "-m", "afclaude"], lab.env("cedar", PYTHONPATH=str(source))
    if way == "wheel":
        subprocess.run([sys.executable, "-m", "build", "--no-isolation", source], check=True, capture_output=True)
        (wheel,) = source.glob("dist/*.whl")
        install = [sys.executable, "-m", "pip", "install", "--no-index", "--target", lab.folder / "site", wheel]
        subprocess.run(install, check=True, capture_output=True)
        command, env = [min(lab.folder.glob("site/bin/afclaude*"))], lab.env("cedar", PYTHONPATH=str(lab.folder / "site"))
    lab.stand_in("claude", "print('started')")
    assert "started" in said(lab.run_any([*command, "launch"], env))
    listed = lab.run_any(command, env, '{"jsonrpc": "2.0", "id": 1, "method": "tools/list"}')
    assert json.loads(listed.stdout)["result"]["tools"][0]["name"] == "ask_foundry"


def test_the_docs_name_every_setting_and_limit():
    settings_page, security_page = ((ROOT / "docs" / name).read_text("utf-8") for name in ("settings.md", "security.md"))
    names = [f"Foundry__{name}" for name in config_keys.TARGET] + [f"AFClaude__{name}" for name in config_keys.AFCLAUDE]
    assert [name for name in names if name not in settings_page] == []
    rows = re.findall(r"^\| `([A-Z_]+)` \| ([\d,]+) ?([KM]B)?", security_page, re.M)
    documented = {name: int(figure.replace(",", "")) * getattr(limits, unit, 1) for name, figure, unit in rows}
    assert documented == {name: value for name, value in vars(limits).items() if name.isupper() and name not in ("KB", "MB")}
