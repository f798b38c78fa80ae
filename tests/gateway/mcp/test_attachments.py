"""Which files ask_foundry reads, and how."""

import json

import pytest
from lab import posix_only

from afclaude_gateway.mcp.attachments import read_files
from afclaude_translation.errors import GatewayError

BODY = "bWFkZS11cA" * 7


def pem(kind, body=BODY):
    return f"-----BEGIN {kind}-----\n{body}\n-----END {kind}-----\n"


@pytest.fixture
def read(tmp_path):
    def write_and_read(name, data=b"a=1"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        return read_files([name], tmp_path)

    return write_and_read


@pytest.mark.parametrize(
    "name",
    """
    .env .ENV api/.env.local .env.production .env-old prod.env .envrc .npmrc .netrc .pypirc
    .git-credentials .aws/credentials .kube/config local.settings.json secrets.yaml id_ed25519
    config/master.key site.pfx terraform.tfstate
    """.split(),
)
def test_the_usual_files_of_secrets_are_refused(read, name):
    with pytest.raises(GatewayError, match="usually holds secrets"):
        read(name)


@pytest.mark.parametrize(
    "name",
    """
    .env.example .env.sample .env.local.template example.env .gitignore .github/ci.yml .eslintrc
    .environment .env/pyvenv.cfg env.py secrets.py id_rsa.pub config keys.json
    """.split(),
)
def test_other_names_are_read(read, name):
    assert "a=1" in read(name).content[0]["text"]


@posix_only
@pytest.mark.parametrize(("link", "target"), [(".env.example", ".env"), (".env", "values.txt")])
def test_a_link_hides_no_file_of_secrets(tmp_path, link, target):
    (tmp_path / target).write_text("a=1")
    (tmp_path / link).symlink_to(target)
    with pytest.raises(GatewayError, match="usually holds secrets"):
        read_files([link], tmp_path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        pem("PRIVATE KEY"),
        pem("OPENSSH PRIVATE KEY", "short").replace("\n", "\r\n"),
        pem("RSA PRIVATE KEY", f"Proc-Type: 4,ENCRYPTED\n\n{BODY}"),
        pem("PGP PRIVATE KEY BLOCK", f"\n{BODY}"),
        pem("CERTIFICATE") + pem("EC PRIVATE KEY"),
        json.dumps({"private_key": pem("PRIVATE KEY", "short")}),
        "key: |\n  " + pem("PRIVATE KEY").replace("\n", "\n  "),
        '"' + pem("PRIVATE KEY").replace("\n", '" +\n "'),
        "PuTTY-User-Key-File-3: ssh-ed25519\n",
    ],
    ids=range(9),
)
def test_a_private_key_is_refused_under_any_name(read, text, encoding):
    with pytest.raises(GatewayError, match="holds a private key"):
        read(".env.example", text.encode(encoding))


@pytest.mark.parametrize(
    "text",
    [pem("CERTIFICATE"), pem("PUBLIC KEY"), 'if line == "-----BEGIN PRIVATE KEY-----":\n    pass'],
    ids=range(3),
)
def test_a_certificate_or_a_mention_of_a_key_is_read(read, text):
    assert text in read("site.pem", text.encode()).content[0]["text"]


@pytest.mark.parametrize(
    ("data", "text", "is_whole"),
    [
        ("Zürich;12".encode("cp1252"), "Z\ufffdrich;12", False),
        ("é log é".encode()[1:-1], "\ufffd log \ufffd", False),
        ("log é".encode("utf-16")[:-1], "log \ufffd", False),
        ("Zürich;12".encode("utf-8-sig"), "Zürich;12", True),
        ("a real \ufffd".encode(), "a real \ufffd", True),
    ],
)
def test_text_is_read_though_letters_are_not(read, data, text, is_whole):
    files = read("a.csv", data)
    assert f"\n{text}\n" in files.content[0]["text"]
    assert files.partly_unreadable == ([] if is_whole else ["a.csv"])


def test_a_workbook_is_not_text(read):
    with pytest.raises(GatewayError, match="it is not text"):
        read("a.xlsx", b"PK\x03\x04\x14\x00\x06\x00\xff")


@pytest.mark.parametrize(
    "name",
    """
    prod.auto.tfvars.json secret.yaml secrets.prod.yaml app-secrets.yml credentials.yml .dockercfg
    kubeconfig.yaml .secrets/db.txt .yarnrc.yml app.PublishSettings sample-app.env
    """.split(),
)
def test_variants_of_the_usual_names_are_refused(read, name):
    with pytest.raises(GatewayError, match="usually holds secrets"):
        read(name)
