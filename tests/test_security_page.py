"""The promises of docs/security.md that no one feature's tests hold."""

import ast
import json
import ssl
import zipfile

from lab import PYTHON, ROOT, said

from afclaude_gateway.net import tls
from afclaude_gateway.system import secrets

GATEWAY = ROOT / "afclaude_gateway"
KEY = "a-made-up-subscription-key-0123456789"
AGENTS_TRACES = "OPENAI_AGENTS_TRACE_INCLUDE_SENSITIVE_DATA"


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
    names = (
        "Popen",
        "subprocess_exec",
        "create_subprocess_exec",
        "run_captured",
        "start_in_terminal",
    )
    modules = {module for module, _ in calls_of(*names)}
    assert "azure/az.py" in modules
    assert modules <= {
        "azure/az.py",
        "azure/token_providers.py",
        "doctor/confined_claude.py",
        "commands/child_gateway.py",
        "doctor/client_checks.py",
        "server/codex_catalog.py",
        "service/control.py",
        "system/processes.py",
    }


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
