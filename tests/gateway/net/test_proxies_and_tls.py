"""Proxies, private authorities and API Management."""

import datetime
import os
import ssl

import pytest
import trustme
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from foundry.az import claims_of
from lab import PYTHON, free_port, program, serving
from wire import text_of

from afclaude_gateway.net.http_proxy import proxy_for
from afclaude_gateway.net.origin import Origin


def test_a_real_proxy_with_a_password(lab):
    port, config = free_port(), lab.folder / "tinyproxy.conf"
    config.write_text(
        f"Port {port}\nListen 127.0.0.1\nBasicAuth anna right-password\nLogLevel Connect\n"
    )
    with (lab.folder / "proxy.log").open("wb") as log:
        lab.listen([program("tinyproxy"), "-d", "-c", config], lab.env(), port, stdout=log)
    assert (
        text_of(
            lab.serve("cedar", HTTPS_PROXY=f"http://anna:right%2Dpassword@127.0.0.1:{port}").ask(
                "hi"
            )
        )
        == "OK"
    )
    wrong = {"https_proxy": f"anna:wrong-password@127.0.0.1:{port}"}
    error_message = lab.serve("cedar", **wrong).post("hi").error_message
    assert "refused the user name and password" in error_message
    assert "wrong-password" not in error_message + lab.log + (lab.data / "afclaude.log").read_text()
    assert (
        text_of(lab.serve("cedar", NO_PROXY="corp.example, localhost", **wrong).ask("hi")) == "OK"
    )


@pytest.mark.parametrize(
    "listed", ["*.azure.com", "localhost;.azure.com", "localhost azure.com", "localhost,*"]
)
def test_no_proxy_as_people_write_it(monkeypatch, listed):
    monkeypatch.setattr(os, "environ", {"HTTPS_PROXY": "proxy:8080", "NO_PROXY": listed})
    assert proxy_for(Origin("one.services.ai.azure.com", 443)) is None
    assert (proxy_for(Origin("other.example", 443)) is None) == listed.endswith("*")


@pytest.mark.parametrize("scheme", ["NTLM", "Negotiate"])
def test_a_proxy_that_wants_windows_sign_in(lab, scheme):
    answer = lab.serve(
        "cedar", HTTPS_PROXY=f"http://127.0.0.1:{lab.tunnel('never', scheme).port}"
    ).post("hi")
    assert (
        "NTLM or Kerberos" in answer.error_message
        and "Px" in answer.error_message
        and answer.headers["x-should-retry"] == "false"
    )


@pytest.mark.parametrize("name", ["REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"])
def test_the_authority_that_az_or_claude_code_already_trusts(lab, name):
    assert (
        text_of(lab.serve("cedar", SSL_CERT_FILE=None, **{name: str(lab.authority)}).ask("hi"))
        == "OK"
    )


def test_verification_stays_on_when_the_strict_check_is_relaxed(lab, foundry):
    assert (
        "SSL_CERT_FILE"
        in lab.serve("cedar", SSL_CERT_FILE=None, AFClaude__Tls__Strict="false")
        .post("hi")
        .error_message
    )
    by_address = foundry.url.replace("localhost", "127.0.0.1")
    assert (
        "another name"
        in lab.serve("cedar", Foundry__Endpoint=by_address, AFClaude__Tls__Strict="false")
        .post("hi")
        .error_message
    )
    assert foundry.seen == []


def old_company_authority():
    """Its basic constraints are not marked critical."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.timezone.utc)
    name, day = x509.Name.from_rfc4514_string("CN=Inspection"), datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    for extension in (
        x509.BasicConstraints(True, 5),
        x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
    ):
        builder = builder.add_extension(extension, critical=False)
    pem = serialization.Encoding.PEM
    private = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return trustme.CA.from_pem(builder.sign(key, hashes.SHA256()).public_bytes(pem), private)


def test_the_strict_check_of_newer_pythons_is_recognised(lab):
    flags = lab.run_any(
        [PYTHON, "-c", "import ssl; print(int(ssl.create_default_context().verify_flags))"],
        lab.env(),
    ).stdout
    if not int(flags) & ssl.VERIFY_X509_STRICT:
        pytest.skip("the product runs on a Python before 3.13")
    authority = old_company_authority()
    authority.cert_pem.write_to_path(str(lab.folder / "old.pem"))
    env = {
        "Foundry__Endpoint": lab.another_foundry(serving(authority, "localhost")).url,
        "SSL_CERT_FILE": str(lab.folder / "old.pem"),
    }
    assert "AFClaude__Tls__Strict=false" in lab.serve("cedar", **env).post("hi").error_message
    assert text_of(lab.serve("cedar", AFClaude__Tls__Strict="false", **env).ask("hi")) == "OK"


def test_api_management_in_front_of_foundry(lab, foundry):
    foundry.prefix, foundry.audiences = "/team/ai", ("api://gate",)
    config = {
        "Endpoint": foundry.url + "team/ai",
        "Scope": "api://gate",
        "Headers": {"Ocp-Apim-Subscription-Key": "key"},
    }
    gateway = lab.serve(config=config | {"Models": {"amber": "amber", "cedar": "cedar"}})
    assert [text_of(gateway.ask("hi", model=name)) for name in ("amber", "cedar")] == ["OK", "OK"]
    sent = {
        (seen.headers["ocp-apim-subscription-key"], claims_of(seen.headers["authorization"])["aud"])
        for seen in foundry.seen
    }
    assert sent == {("key", "api://gate")}
