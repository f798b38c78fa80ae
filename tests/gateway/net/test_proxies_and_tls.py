"""Proxies, private authorities and API Management."""

import datetime
import os
import ssl
import sys
import urllib.request

import pytest
import trustme
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from foundry.az import claims_of
from lab import PYTHON, free_port, program, serving
from wire import text_of

from afclaude_gateway.net import tls
from afclaude_gateway.net.http_proxy import proxy_for
from afclaude_gateway.net.origin import Origin


def test_a_real_proxy_with_a_password(lab):
    port = free_port()
    config = lab.folder / "tinyproxy.conf"
    config.write_text(
        f"Port {port}\nListen 127.0.0.1\nBasicAuth anna right-password\nLogLevel Connect\n"
    )
    with (lab.folder / "proxy.log").open("wb") as log:
        lab.listen([program("tinyproxy"), "-d", "-c", config], lab.env(), port, stdout=log)
    gateway = lab.serve("cedar", HTTPS_PROXY=f"http://anna:right%2Dpassword@127.0.0.1:{port}")
    assert text_of(gateway.ask("hi")) == "OK"

    wrong = {"https_proxy": f"anna:wrong-password@127.0.0.1:{port}"}
    error_message = lab.serve("cedar", **wrong).post("hi").error_message
    assert "refused the user name and password" in error_message
    assert "wrong-password" not in error_message
    assert "wrong-password" not in lab.log
    assert "wrong-password" not in (lab.data / "afclaude.log").read_text()

    direct = lab.serve("cedar", NO_PROXY="corp.example, localhost", **wrong)
    assert text_of(direct.ask("hi")) == "OK"


@pytest.mark.parametrize(
    "listed", ["*.azure.com", "localhost;.azure.com", "localhost azure.com", "localhost,*"]
)
def test_no_proxy_as_people_write_it(monkeypatch, listed):
    monkeypatch.setattr(os, "environ", {"HTTPS_PROXY": "proxy:8080", "NO_PROXY": listed})
    assert proxy_for(Origin("one.services.ai.azure.com", 443)) is None
    proxy_for_others = proxy_for(Origin("other.example", 443))
    if listed.endswith("*"):
        assert proxy_for_others is None
    else:
        assert proxy_for_others is not None


@pytest.mark.parametrize("scheme", ["NTLM", "Negotiate"])
def test_a_proxy_that_wants_windows_sign_in(lab, scheme):
    proxy = lab.tunnel("never", scheme)
    answer = lab.serve("cedar", HTTPS_PROXY=f"http://127.0.0.1:{proxy.port}").post("hi")
    assert "NTLM or Kerberos" in answer.error_message
    assert "Px" in answer.error_message
    assert answer.headers["x-should-retry"] == "false"


@pytest.mark.parametrize("name", ["REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"])
def test_the_authority_that_az_or_claude_code_already_trusts(lab, name):
    env = {"SSL_CERT_FILE": None, name: str(lab.authority)}
    assert text_of(lab.serve("cedar", **env).ask("hi")) == "OK"


@pytest.mark.skipif(sys.platform == "darwin", reason="its bundle is always loaded")
def test_naming_an_authority_keeps_the_systems_own(tmp_path, monkeypatch):
    system_authority = trustme.CA()
    bundle = str(tmp_path / "bundle.pem")
    system_authority.cert_pem.write_to_path(bundle)
    trustme.CA().cert_pem.write_to_path(str(tmp_path / "company.pem"))
    paths = ssl.get_default_verify_paths()._replace(
        openssl_cafile=bundle, capath=str(tmp_path), openssl_capath=str(tmp_path)
    )
    monkeypatch.setattr(ssl, "get_default_verify_paths", lambda: paths)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "company.pem"))
    loaded = tls.create_context(strict=True).get_ca_certs(binary_form=True)
    certificate = ssl.PEM_cert_to_DER_cert(system_authority.cert_pem.bytes().decode())
    assert certificate in loaded


def test_verification_stays_on_when_the_strict_check_is_relaxed(lab, foundry):
    untrusting = lab.serve("cedar", SSL_CERT_FILE=None, AFClaude__Tls__Strict="false")
    assert "SSL_CERT_FILE" in untrusting.post("hi").error_message
    by_address = foundry.url.replace("localhost", "127.0.0.1")
    misnamed = lab.serve("cedar", Foundry__Endpoint=by_address, AFClaude__Tls__Strict="false")
    assert "another name" in misnamed.post("hi").error_message
    assert foundry.seen == []


def old_company_authority():
    """Returns an authority whose basic constraints are not marked critical."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string("CN=Inspection")
    now = datetime.datetime.now(datetime.timezone.utc)
    day = datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    builder = builder.add_extension(x509.BasicConstraints(True, 5), critical=False)
    key_id = x509.SubjectKeyIdentifier.from_public_key(key.public_key())
    builder = builder.add_extension(key_id, critical=False)
    certificate = builder.sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    private = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return trustme.CA.from_pem(certificate.public_bytes(pem), private)


def test_the_strict_check_of_newer_pythons_is_recognised(lab):
    print_flags = "import ssl; print(int(ssl.create_default_context().verify_flags))"
    flags = lab.run_any([PYTHON, "-c", print_flags], lab.env()).stdout
    if not int(flags) & ssl.VERIFY_X509_STRICT:
        pytest.skip("the product runs on a Python before 3.13")
    authority = old_company_authority()
    authority.cert_pem.write_to_path(str(lab.folder / "old.pem"))
    inspected = lab.another_foundry(serving(authority, "localhost"))
    env = {"Foundry__Endpoint": inspected.url, "SSL_CERT_FILE": str(lab.folder / "old.pem")}
    assert "AFClaude__Tls__Strict=false" in lab.serve("cedar", **env).post("hi").error_message
    assert text_of(lab.serve("cedar", AFClaude__Tls__Strict="false", **env).ask("hi")) == "OK"


def test_api_management_in_front_of_foundry(lab, foundry):
    foundry.prefix = "/team/ai"
    foundry.audiences = ("api://gate",)
    config = {
        "Endpoint": foundry.url + "team/ai",
        "Scope": "api://gate",
        "Headers": {"Ocp-Apim-Subscription-Key": "key"},
        "Models": {"amber": "amber", "cedar": "cedar"},
    }
    gateway = lab.serve(config=config)
    assert text_of(gateway.ask("hi", model="amber")) == "OK"
    assert text_of(gateway.ask("hi", model="cedar")) == "OK"
    keys = {seen.headers["ocp-apim-subscription-key"] for seen in foundry.seen}
    assert keys == {"key"}
    audiences = {claims_of(seen.headers["authorization"])["aud"] for seen in foundry.seen}
    assert audiences == {"api://gate"}


@pytest.mark.parametrize("given", ["https://gate:8080", "http://gate:8080"])
def test_the_systems_proxy_is_plain_however_python_labels_it(monkeypatch, given):
    monkeypatch.setattr(os, "environ", {"NO_PROXY": "other.test"})
    registry = {"getproxies_registry": lambda: {"https": given}}
    registry["proxy_bypass_registry"] = lambda host: False
    for name, function in registry.items():
        monkeypatch.setattr(urllib.request, name, function, raising=False)
    assert proxy_for(Origin("foundry.test", 443)).origin == Origin("gate", 8080, tls=False)
