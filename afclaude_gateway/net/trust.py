"""Which certificate authorities are trusted. Verification cannot be turned off."""

from __future__ import annotations

import logging
import os
import ssl
import sys

from afclaude_dialects.errors import Fault

VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")
_STRICT_ONLY = range(78, 95)  # OpenSSL's X509_V_ERR codes for the checks that VERIFY_X509_STRICT adds
_WRONG_NAME = (62, 64)


def context(strict: bool) -> ssl.SSLContext:
    made = ssl.create_default_context()
    made.minimum_version = ssl.TLSVersion.TLSv1_2
    if not strict:
        made.verify_flags &= ~ssl.VERIFY_X509_STRICT
    # SSL_CERT_FILE displaces OpenSSL's own bundle, and python.org's build for macOS has none.
    system = (
        "/etc/ssl/cert.pem"
        if sys.platform == "darwin"
        else os.environ.get("SSL_CERT_FILE") and ssl.get_default_verify_paths().openssl_cafile
    )
    bundles = {system: "the system's bundle"} if system and os.path.exists(system) else {}
    bundles |= {os.environ[name].strip('"'): name for name in VARIABLES if os.environ.get(name)}
    for path, source in bundles.items():
        try:
            made.load_verify_locations(path)
        except OSError as error:
            logging.warning("%s names %s, which is no readable PEM file (%s).", source, path, error.strerror)
    return made


def refusal(host: str, error: ssl.SSLCertVerificationError) -> Fault:
    if error.verify_code in _STRICT_ONLY:
        cure = "Python 3.13 and later check certificates more strictly than older company authorities were made for. "
        cure += "Set AFClaude__Tls__Strict=false to relax that one check; the chain and the host name are still verified."
    elif error.verify_code in _WRONG_NAME:
        cure = "Check Foundry__Endpoint: the certificate is for another name."
    else:
        cure = (
            "If your company inspects TLS, set SSL_CERT_FILE to a PEM file of its authority (REQUESTS_CA_BUNDLE serves az too)."
        )
    fault = Fault(f"afclaude does not trust the certificate of {host}: {error.verify_message}.", cure, 502, code="unreachable")
    fault.headers["x-should-retry"] = "false"
    return fault
