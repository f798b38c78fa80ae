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

from afclaude_gateway import __version__
from afclaude_gateway.config import keys
from afclaude_gateway.system import archive
from afclaude_translation import limits

# A module may import from its own package, and from the lines below its own.
LAYERS = [
    ["afclaude"],
    ["afclaude_gateway.commands"],
    ["afclaude_gateway.doctor"],
    [f"afclaude_gateway.{name}" for name in ("mcp", "service", "clients", "setup")],
    ["afclaude_gateway.server"],
    ["afclaude_gateway.proxy"],
    ["afclaude_gateway.judge", "afclaude_gateway.cache"],
    ["afclaude_gateway.sending"],
    ["afclaude_gateway.money"],
    ["afclaude_gateway.status"],
    ["afclaude_gateway.state"],
    ["afclaude_gateway.sessions", "afclaude_gateway.recovery", "afclaude_gateway.scheduling"],
    ["afclaude_gateway.config"],
    ["afclaude_gateway.azure"],
    ["afclaude_gateway.net"],
    ["afclaude_gateway.system"],
    ["afclaude_gateway"],
    ["afclaude_bridge"],
    ["afclaude_translation.planner"],
    ["afclaude_translation.apis", "afclaude_translation.adjustments"],
    [f"afclaude_translation.{dialect}" for dialect in ("messages", "chat", "responses")],
    ["afclaude_translation"],
]
LEVELS = {package: level for level, packages in enumerate(LAYERS) for package in packages}
PURE = set(
    "__future__ base64 collections contextlib enum functools hashlib json math re typing".split()
)
EXTRAS = {
    "afclaude_gateway.net.azure_identity": {"azure"},
    "afclaude_gateway.mcp.streamable": {"mcp", "uvicorn"},
}
SOURCES = [*ROOT.glob("afclaude*.py"), *ROOT.glob("afclaude_*/**/*.py")]


def imports_of(path):
    package = path.relative_to(ROOT).parts[:-1]
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = [
                *(package[: len(package) - node.level + 1] if node.level else ()),
                *filter(None, [node.module]),
            ]
            yield from (".".join([*base, alias.name]) for alias in node.names)


def package_of(name):
    """Returns the entry of LAYERS that holds a module, or None for another project's."""
    holders = [package for package in LEVELS if f"{name}.".startswith(f"{package}.")]
    return max(holders, key=len, default=None)


def may_import(module, imported):
    own = package_of(module)
    other = package_of(imported)
    if other is not None:
        return other == own or LEVELS[other] > LEVELS[own]
    library = imported.partition(".")[0]
    if LEVELS[own] >= LEVELS["afclaude_bridge"]:
        return library in PURE
    return library in sys.stdlib_module_names or library in EXTRAS.get(module, ())


def test_imports_run_one_way_and_the_core_needs_only_the_standard_library():
    wrong = []
    for path in SOURCES:
        module = ".".join(path.relative_to(ROOT).with_suffix("").parts)
        wrong += [(module, name) for name in imports_of(path) if not may_import(module, name)]
    assert SOURCES and wrong == []


def test_the_archive_is_the_same_from_any_python(lab):
    subprocess.run([sys.executable, ROOT / "zipapp/build.py", lab.folder / "again.pyz"], check=True)
    assert (lab.folder / "again.pyz").read_bytes() == lab.archive.read_bytes()
    assert said(lab.run("--version")) == f"afclaude {__version__}"


def test_kept_bytecode_is_used_only_for_its_own_source_and_undamaged(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    assert "first" in archive.load_code("m", b"a = 'first'", tmp_path).co_consts
    assert "other" in archive.load_code("m", b"a = 'other'", tmp_path).co_consts
    (kept,) = tmp_path.iterdir()
    kept.write_bytes(kept.read_bytes().replace(b"other", b"wrong"))
    assert "other" in archive.load_code("m", b"a = 'other'", tmp_path).co_consts
    monkeypatch.setattr(archive, "compile", None, raising=False)
    assert "other" in archive.load_code("m", b"a = 'other'", tmp_path).co_consts


def test_python_b_neither_reads_nor_writes_bytecode(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    archive.load_code("m", b"a = 'kept'", tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(archive, "compile", lambda *_, **__: "compiled afresh", raising=False)
    assert archive.load_code("m", b"a = 'kept'", tmp_path) == "compiled afresh"
    archive.load_code("other", b"a = 'new'", tmp_path)
    assert len(list(tmp_path.iterdir())) == 1


def test_an_old_python_gets_one_clear_line(lab):
    old = os.environ.get("AFCLAUDE_OLD_PYTHON") or missing("A Python older than 3.9")
    for entry in (lab.archive, ROOT / "afclaude.py"):
        assert re.fullmatch(
            r"afclaude needs Python 3\.9 or later, and this is [\d.]+",
            said(lab.run_any([old, entry], lab.env()), 1),
        )


@pytest.mark.parametrize("way", ["wheel", "clone"])
def test_launch_and_mcp_run_from(lab, way):
    source = lab.folder / "source"
    shutil.copytree(
        ROOT,
        source,
        ignore=shutil.ignore_patterns(".*", "tests", "dist", "build", "*.egg-info", "__pycache__"),
    )
    command, env = [PYTHON, "-S", "-m", "afclaude"], lab.env("cedar", PYTHONPATH=str(source))
    if way == "wheel":
        subprocess.run(
            [sys.executable, "-m", "build", "--no-isolation", source],
            check=True,
            capture_output=True,
        )
        (wheel,) = source.glob("dist/*.whl")
        install = [
            sys.executable,
            "-m",
            "pip",
            "install",
            "--no-index",
            "--target",
            lab.folder / "site",
            wheel,
        ]
        subprocess.run(install, check=True, capture_output=True)
        command, env = (
            [min(lab.folder.glob("site/bin/afclaude*"))],
            lab.env("cedar", PYTHONPATH=str(lab.folder / "site")),
        )
    lab.stand_in("claude", "print('started')")
    assert "started" in said(lab.run_any([*command, "launch"], env))
    listed = lab.run_any(command, env, '{"jsonrpc": "2.0", "id": 1, "method": "tools/list"}')
    assert json.loads(listed.stdout)["result"]["tools"][0]["name"] == "ask_foundry"


def test_python_m_runs_no_module_of_the_current_folder_unless_that_is_the_clone(lab):
    for name in ("queue", "json", "argparse", "afclaude_bridge"):
        (lab.work / f"{name}.py").write_text("raise SystemExit('a module of the project ran')")
    command = [PYTHON, "-S", "-B", "-m", "afclaude", "models"]
    assert "cedar" in said(lab.run_any(command, lab.env("cedar", PYTHONPATH=str(lab.archive))))
    lab.work = ROOT
    assert "cedar" in said(lab.run_any(command, lab.env("cedar")))


def test_the_docs_name_every_setting_and_limit():
    settings_page, security_page = (
        (ROOT / "docs" / name).read_text("utf-8") for name in ("settings.md", "security.md")
    )
    names = [f"Foundry__{name}" for name in keys.TARGET] + [
        f"AFClaude__{name}" for name in keys.AFCLAUDE
    ]
    assert [name for name in names if name not in settings_page] == []
    rows = re.findall(r"^\| `([A-Z_]+)` \| ([\d,]+) ?([KM]B)?", security_page, re.M)
    documented = {
        name: int(figure.replace(",", "")) * getattr(limits, unit, 1) for name, figure, unit in rows
    }
    assert documented == {
        name: value
        for name, value in vars(limits).items()
        if name.isupper() and name not in ("KB", "MB")
    }


def test_each_message_in_the_troubleshooting_page_is_one_that_afclaude_gives():
    page = (ROOT / "docs" / "troubleshooting.md").read_text("utf-8")
    quoted = set(re.findall(r"^\| (.+?) \|", page, re.M)) - {"The message says"}
    strings = []
    for path in SOURCES:
        nodes = ast.walk(ast.parse(path.read_bytes()))
        strings += [str(node.value) for node in nodes if isinstance(node, ast.Constant)]
    all_text = "\n".join(strings)
    assert quoted
    assert [message for message in quoted if message not in all_text] == []


def anchors_of(page):
    headings = re.findall(r"^#+ (.+)", page.read_text("utf-8"), re.M)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_links_between_the_pages_lead_somewhere():
    broken = []
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for link in re.findall(r"\]\((?!https:)(.+?)\)", page.read_text("utf-8")):
            name, _, anchor = link.partition("#")
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors_of(target)):
                broken.append((page.name, link))
    assert broken == []
