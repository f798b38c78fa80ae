"""Which certificate authorities are trusted. Verification cannot be turned off."""

from __future__ import annotations

import functools
import logging
import os
import ssl
import sys
from concurrent.futures import Future, ThreadPoolExecutor

from afclaude_translation.errors import GatewayError

from .failures import unreachable_error

CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")
# OpenSSL's X509_V_ERR codes.
_STRICT_ONLY_CODES = range(78, 95)  # from the checks that VERIFY_X509_STRICT adds
_WRONG_NAME_CODES = (62, 64)


@functools.cache
def start_loading(strict: bool) -> Future[ssl.SSLContext]:
    """Makes this process's context in a thread. That takes up to 100 ms, which can pass unseen."""
    return ThreadPoolExecutor(1).submit(create_context, strict)


def create_context(strict: bool) -> ssl.SSLContext:
    """Returns a context that trusts the system's authorities and those that the variables name."""
    context = ssl.create_default_context()
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    if not strict:
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    for path, source in _extra_bundles().items():
        try:
            context.load_verify_locations(path)
        except OSError as error:
            message = "%s names %s, which is not a readable PEM file (%s)."
            logging.warning(message, source, path, error.strerror)
    return context


def _extra_bundles() -> dict[str, str]:
    """Returns the paths of files of authorities, each with what named it."""
    bundles = {}
    system_bundle = None
    if sys.platform == "darwin":  # python.org's build has no bundle of its own
        system_bundle = "/etc/ssl/cert.pem"
    elif os.environ.get("SSL_CERT_FILE"):  # it displaces the bundle
        system_bundle = ssl.get_default_verify_paths().openssl_cafile
    if system_bundle and os.path.exists(system_bundle):
        bundles[system_bundle] = "The system"
    for name in CA_VARIABLES:
        if os.environ.get(name):
            bundles[os.environ[name].strip('"')] = name
    return bundles


def untrusted_error(host: str, error: ssl.SSLCertVerificationError) -> GatewayError:
    """Returns the error for a certificate that failed verification."""
    if error.verify_code in _STRICT_ONLY_CODES:
        hint = (
            "Python 3.13 and later check certificates more strictly than older company "
            "authorities were made for. AFClaude__Tls__Strict=false relaxes that one check; "
            "the chain and the host name are still verified:\n"
            "  afclaude config set Tls.Strict false"
        )
    elif error.verify_code in _WRONG_NAME_CODES:
        hint = "Check Foundry__Endpoint: the certificate is for another name."
    else:
        hint = (
            "If your company inspects TLS, set SSL_CERT_FILE to a PEM file of its authority "
            "(REQUESTS_CA_BUNDLE serves az too)."
        )
    message = f"afclaude does not trust the certificate of {host}: {error.verify_message}."
    return unreachable_error(message, hint).without_retry()
