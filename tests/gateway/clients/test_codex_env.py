"""The lines in Codex's `.env` that keep the gateway's requests from a proxy."""

import pytest
from foundry import Call, Text, Turn
from lab import posix_only, said

from afclaude_gateway.clients import codex_env


@pytest.mark.parametrize(
    "content",
    [
        *(None, b"", b"A=1", b"A=1\n", b"A=1\r\nNO_PROXY=mine\r\n", b"A=Qualit\xe9\r\nB=2"),
        *(b"A=it's", b'A=1\nB="C:\\tools\\"\nC=3\n', b"# it's\nA='1\n2' # it's\n"),
    ],
)
def test_they_are_added_once_and_taken_out_byte_for_byte(tmp_path, content):
    path = tmp_path / ".env"
    if content is not None:
        path.write_bytes(content)
    assert not codex_env.exempts_loopback(path)
    codex_env.exempt_loopback(path)
    codex_env.exempt_loopback(path)
    assert codex_env.exempts_loopback(path)
    assert path.read_bytes().count(b"127.0.0.1") == 1
    codex_env.undo(path)
    assert (path.read_bytes() if path.exists() else None) == content


def test_a_list_behind_an_open_quote_counts_for_nothing(tmp_path):
    path = tmp_path / ".env"
    path.write_text("A=it's\nNO_PROXY=127.0.0.1\n")
    assert not codex_env.exempts_loopback(path)


def test_they_move_behind_a_later_list_of_the_users(tmp_path):
    path = tmp_path / ".env"
    codex_env.exempt_loopback(path)
    path.write_bytes(path.read_bytes() + b"export NO_PROXY=mine\n")
    assert codex_env.beats_the_environment(path)
    codex_env.exempt_loopback(path)
    assert not codex_env.beats_the_environment(path)
    codex_env.undo(path)
    assert path.read_bytes() == b"export NO_PROXY=mine\n"


@posix_only
@pytest.mark.parametrize("is_connected", [False, True])
def test_codex_goes_past_the_proxy_in_its_file_and_keeps_its_exceptions(
    lab, foundry, stranger, is_connected
):
    lab.save_settings()
    lab.real_client("codex")
    path = lab.home / ".codex" / ".env"
    path.parent.mkdir()
    proxy = stranger()
    original = f"HTTP_PROXY={proxy.url}\nNO_PROXY=git.example.test\nOPENAI_API_KEY=made-up\n"
    original += "PASSWORD=it's never closed\n"
    path.write_text(original)
    echo = Call("exec_command", {"cmd": "echo $NO_PROXY"})
    prompt = foundry.script(lambda seen: Turn(Text(seen.results[-1]) if seen.results else echo))
    command = ["codex", "exec", "--skip-git-repo-check", "-s", "danger-full-access", prompt]
    if is_connected:
        said(lab.run("connect", "codex"))
        done = lab.run_any(command, lab.env())
        said(lab.run("disconnect", "codex"))
    else:
        done = lab.run("exec", *command)
    assert "git.example.test" in done.stdout, done.stderr
    assert proxy.heard == ""
    assert path.read_text() == original
