"""Editing a client's file, and undoing that."""

import json
import stat

import pytest
from lab import posix_only

from afclaude_gateway.clients import claude_code, connections
from afclaude_gateway.system import files
from afclaude_translation.errors import GatewayError

CLIENTS = {".json": "claude-code", ".toml": "codex"}
VALUES = {
    ".json": {("apiKeyHelper",): '"ours"', ("env", "URL"): '"ours"', ("env", "MODEL"): '"main"'},
    ".toml": {("model",): "'main'", ("providers", "ours"): "[providers.ours]\nname = 'x'"},
}


@pytest.fixture(autouse=True)
def _in_a_new_home(tmp_path, monkeypatch):
    """The records of connections are kept there."""
    monkeypatch.setattr(files, "home_folder", lambda: tmp_path / "home")


def connect(path):
    client = CLIENTS[path.suffix]
    original = connections.users_text(client, path)
    planned = connections.Connection(path, original, "", [], ["afclaude"], 1, ["main", "other"])
    connections.connect(client, planned, VALUES[path.suffix])


def disconnect(path):
    connections.disconnect(CLIENTS[path.suffix])


@pytest.mark.parametrize(
    "name, content",
    [
        ("settings.json", b'\xef\xbb\xbf{\r\n  // mine\r\n  "apiKeyHelper": "mine",\r\n}'),
        ("settings.json", b""),
        ("settings.json", '{"env": {"TEAM": "Qualité"}}'.encode("utf-16")),
        ("settings.json", '{"env": {"TEAM": "Qualité"}}'.encode("cp1252")),
        ("config.toml", b'# mine\r\nmodel = "mine"\r\n[tools]\r\nx = 1'),
    ],
)
def test_connecting_twice_is_like_once_and_is_undone_byte_for_byte(tmp_path, name, content):
    path = tmp_path / name
    path.write_bytes(content)
    connect(path)
    connected = path.read_bytes()
    assert b"ours" in connected.replace(b"\0", b"")
    connect(path)
    assert path.read_bytes() == connected
    disconnect(path)
    assert path.read_bytes() == content
    assert connections.connected_clients() == []


def test_a_file_that_was_not_there_is_removed_again(tmp_path):
    path = tmp_path / "new" / "settings.json"
    connect(path)
    assert json.loads(path.read_text())["env"] == {"URL": "ours", "MODEL": "main"}
    disconnect(path)
    assert not path.exists()


@pytest.mark.parametrize("connects_again", [False, True])
def test_later_edits_of_json_are_kept(tmp_path, connects_again):
    path = tmp_path / "settings.json"
    path.write_text('{"apiKeyHelper": "mine", "model": "opus"}')
    connect(path)
    edited = json.loads(path.read_text()) | {"theme": "dark", "model": "other"}
    edited["env"] |= {"MINE": "1", "MODEL": "changed"}
    path.write_text(json.dumps(edited, indent=4))
    if connects_again:
        connect(path)
    disconnect(path)
    assert json.loads(path.read_text()) == {
        "apiKeyHelper": "mine",
        "model": "opus",  # `other` is a name that only afclaude knows
        "theme": "dark",
        "env": {"MINE": "1", "MODEL": "changed"},
    }


def test_later_edits_of_toml_are_kept(tmp_path):
    path = tmp_path / "config.toml"
    path.write_text('model = "mine"  # note\n')
    connect(path)
    later = "\n[projects.'/a']\ntrust_level = 'trusted'\n"
    path.write_text(path.read_text().replace("'main'", '"other"') + later)
    disconnect(path)
    assert path.read_text() == f'model = "mine"  # note\n{later}'


@pytest.mark.parametrize(
    "name, content",
    [
        ("settings.json", b'{"env": {'),
        ("settings.json", b'{"env": []}'),
        ("config.toml", b"# Qualit\xe9"),
        ("config.toml", b"model = "),
        ("config.toml", b"providers = {}"),
    ],
)
def test_a_file_that_cannot_be_read_is_left_alone(tmp_path, name, content):
    path = tmp_path / name
    path.write_bytes(content)
    with pytest.raises(GatewayError, match="left as it is"):
        connect(path)
    assert path.read_bytes() == content
    assert connections.connected_clients() == []


@posix_only
def test_a_link_stays_a_link_and_its_file_keeps_its_mode(tmp_path):
    dotfile = tmp_path / "dotfile"
    dotfile.write_text("{}")
    dotfile.chmod(0o644)
    path = tmp_path / "settings.json"
    path.symlink_to(dotfile)
    connect(path)
    assert "ours" in dotfile.read_text()
    disconnect(path)
    assert path.is_symlink()
    assert stat.S_IMODE(dotfile.stat().st_mode) == 0o644


def test_a_second_file_is_not_connected_before_the_first_is_put_back(tmp_path):
    connect(tmp_path / "one.toml")
    with pytest.raises(GatewayError, match="afclaude disconnect codex"):
        connect(tmp_path / "two.toml")


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_the_users_letters_keep_their_bytes_through_a_later_edit(tmp_path, encoding):
    path = tmp_path / "settings.json"
    path.write_text('{"team": "Qualité"}', encoding)
    connect(path)
    path.write_text(path.read_text(encoding).replace("team", "group"), encoding)
    assert claude_code.read_settings(path)["apiKeyHelper"] == "ours"
    disconnect(path)
    assert json.loads(path.read_text(encoding)) == {"group": "Qualité"}


@pytest.mark.parametrize("is_edited", [False, True])
def test_a_move_changes_only_afclaudes_addresses_and_can_be_undone(tmp_path, is_edited):
    path = tmp_path / "settings.json"
    original = '{"mine":"http://127.0.0.1:5278"}'
    path.write_text(original)
    planned = connections.Connection(path, original, "", [], [], 5278, [])
    connections.connect("claude-code", planned, {("ours",): '"http://127.0.0.1:5278/v1"'})
    later = "\n" if is_edited else ""
    path.write_bytes(path.read_bytes() + later.encode())
    connections.move("claude-code", connections.find("claude-code"), 20001)
    moved = json.loads(path.read_text())
    assert moved == {"mine": "http://127.0.0.1:5278", "ours": "http://127.0.0.1:20001/v1"}
    disconnect(path)
    assert path.read_text() == original + later
