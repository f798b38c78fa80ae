"""The promises of docs/security.md that no one feature's tests hold."""

import ast
import json
import re
import ssl
import zipfile

import pytest
from lab import PYTHON, ROOT, said

from afclaude_gateway.net import tls
from afclaude_gateway.system import secrets

GATEWAY = ROOT / "afclaude_gateway"
KEY = "a-made-up-subscription-key-0123456789"
AGENTS_TRACES = "OPENAI_AGENTS_TRACE_INCLUDE_SENSITIVE_DATA"

LIBRARIES_WITH_EFFECTS = """
    socket ssl subprocess ctypes tempfile shutil multiprocessing socketserver http ftplib smtplib
    webbrowser sqlite3 winreg azure uvicorn
""".split()
EFFECT = re.compile(
    r"urllib\.request.*"
    r"|os\.(open|replace|rename\w*|remove\w*|truncate|chmod|utime|link|symlink|mk\w+|makedirs"
    r"|system|popen|fork|exec\w+|spawn\w+|posix_spawn\w*|startfile|kill\w*)"
    r"|.*\.(write_text|write_bytes|unlink|rmdir|mkdir|touch|rename|chmod|symlink_to|FileHandler"
    r"|open_connection|create_connection|create_server|start_server|sock_connect"
    r"|(create_)?subprocess_(exec|shell))"
)


def calls_of(*names):
    """Yields the module and the node of each call of a function or method with such a name."""
    for path in sorted(GATEWAY.rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Call) and ast.unparse(node.func).rpartition(".")[2] in names:
                yield path.relative_to(GATEWAY).as_posix(), node


def test_the_archive_is_uncompressed_python_source(lab):
    with zipfile.ZipFile(lab.archive) as archive:
        kinds = {(each.filename[-3:], each.compress_type) for each in archive.infolist()}
    assert kinds == {(".py", zipfile.ZIP_STORED)}


def test_under_python_b_the_archive_keeps_no_bytecode(lab):
    said(lab.run_any([PYTHON, "-S", "-B", lab.archive, "--version"], lab.env()))
    assert not list(lab.home.rglob("bytecode"))
    said(lab.run("--version"))
    assert list(lab.home.rglob("bytecode/*"))


def test_it_only_posts_to_deployments_and_reads_from_resource_manager():
    sends = [
        (module, node.args[1].value)
        for module, node in calls_of("send")
        if ast.unparse(node.func).endswith("client.send")
    ]
    assert sends == [("azure/resource_manager.py", "GET"), ("sending/upstream.py", "POST")]


def test_programs_are_run_only_where_the_page_says():
    modules = {
        module for module, _ in calls_of("run_captured", "start_in_terminal", "start_detached")
    }
    assert modules == {
        "azure/az.py",
        "azure/token_providers.py",
        "clients/claude_sign_in.py",
        "commands/child_gateway.py",
        "doctor/client_checks.py",
        "doctor/confined_claude.py",
        "net/peer_lsof.py",
        "server/codex_catalog.py",
        "service/control.py",
    }


def reaches_outside(node):
    """Returns whether a node could open a connection, start a program or change a file."""
    if isinstance(node, ast.Import):
        names = [alias.name for alias in node.names]
        is_listed = any(name.partition(".")[0] in LIBRARIES_WITH_EFFECTS for name in names)
        return is_listed or any(EFFECT.fullmatch(name) for name in names)
    if isinstance(node, ast.ImportFrom) and not node.level:
        names = [f"{node.module}.{alias.name}" for alias in node.names]
        is_listed = node.module.partition(".")[0] in LIBRARIES_WITH_EFFECTS
        return is_listed or any(EFFECT.fullmatch(name) for name in names)
    if isinstance(node, ast.Call) and re.fullmatch(r"(.*\.)?open", ast.unparse(node.func)):
        given = [*node.args, *(each.value for each in node.keywords if each.arg == "mode")]
        modes = [each.value for each in given if isinstance(each, ast.Constant)]
        return any(re.fullmatch("[rbt]*[wax+][bt+]*", str(mode)) for mode in modes)
    return isinstance(node, ast.Attribute) and bool(EFFECT.fullmatch(ast.unparse(node)))


@pytest.mark.parametrize(
    "code",
    [
        "import socket",
        "from ctypes import CDLL",
        "import urllib.request",
        "from os import remove",
        "open(path, 'ab')",
        "path.open(mode='w')",
        "path.write_text('')",
        "path.unlink()",
        "os.replace(one, other)",
        "asyncio.open_connection(host, 443)",
        "loop.subprocess_exec(factory, 'az')",
    ],
)
def test_the_check_of_the_small_part_notices(code):
    assert any(map(reaches_outside, ast.walk(ast.parse(code))))


def test_only_net_and_system_open_connections_start_programs_or_change_files():
    found = set()
    for path in [*ROOT.glob("afclaude*.py"), *ROOT.glob("afclaude_*/**/*.py")]:
        is_in_small_part = path.parent in (GATEWAY / "net", GATEWAY / "system")
        nodes = ast.walk(ast.parse(path.read_bytes()))
        if not is_in_small_part and any(map(reaches_outside, nodes)):
            found.add(path.relative_to(ROOT).as_posix())
    assert found == {"afclaude_gateway/mcp/streamable.py"}


def test_the_page_gives_the_size_of_that_part_and_of_the_whole():
    def lines_in(*patterns):
        paths = [path for pattern in patterns for path in ROOT.glob(pattern)]
        return sum(len(path.read_bytes().splitlines()) for path in paths)

    page = (ROOT / "docs" / "security.md").read_text("utf-8")
    stated = [int(each.replace(",", "")) for each in re.findall(r"about\s([\d,]+)\slines", page)]
    small = lines_in("afclaude_gateway/net/*.py", "afclaude_gateway/system/*.py")
    whole = lines_in("afclaude*.py", "afclaude_*/**/*.py")
    assert stated == pytest.approx([small, whole], rel=0.1)


def test_tls_is_at_least_1_2(monkeypatch):
    lax = ssl.create_default_context()
    lax.minimum_version = ssl.TLSVersion.MINIMUM_SUPPORTED  # as it can be on Python 3.9
    monkeypatch.setattr(ssl, "create_default_context", lambda: lax)
    assert tls.create_context(strict=False).minimum_version == ssl.TLSVersion.TLSv1_2


def test_az_gets_no_variable_that_holds_a_secret(lab):
    written = lab.folder / "variables"
    lab.stand_in("az", f"open({str(written)!r}, 'w').write(str(dict(os.environ))); sys.exit(1)")
    lab.stand_in("program", "")
    secrets = {"Foundry__Headers": json.dumps({"x-key": KEY}), "AFClaude__Http__Token": KEY[::-1]}
    said(lab.run("exec", "program", deployment="cedar", **secrets), 1)
    assert "Foundry__Deployment" in written.read_text()
    assert KEY not in written.read_text()
    assert KEY[::-1] not in written.read_text()


def test_exec_names_the_host_and_the_file_and_keeps_content_out_of_openais_traces(lab):
    settings = {"Endpoint": "sim.services.ai.azure.com", "Deployment": "cedar"}
    (lab.work / "afclaude.config.json").write_text(json.dumps(settings))
    lab.stand_in("program", f"print(os.environ['{AGENTS_TRACES}'])")
    done = lab.run("exec", "program", **lab.azure())
    assert "sim.services.ai.azure.com" in said(done)
    assert "afclaude.config.json" in said(done)
    assert done.stdout.strip() == "0"


def test_a_short_key_is_masked_and_an_ordinary_word_is_not():
    masked = secrets.mask("k3y-short is not for production", "k3y-short", "production")
    assert masked == "[secret] is not for production"
