"""Which certificates to trust: all that pip would."""

import os
import ssl
import sys
from collections.abc import Mapping
from contextlib import suppress
from urllib.parse import SplitResult

from rocmlock.errors import Error
from rocmlock.net.settings import NetworkSettings


def is_trusted_host(address: SplitResult, settings: NetworkSettings) -> bool:
    """Whether pip's `trusted-host` names this host, with its port or without any."""
    host = address.hostname or ""
    host = f"[{host}]" if ":" in host else host
    names = (host, f"{host}:{address.port or 443}")
    return any(trusted.lower() in names for trusted in settings.trusted_hosts)


def tls_context(
    environ: Mapping[str, str], settings: NetworkSettings, *, verify: bool
) -> ssl.SSLContext:
    """Return a context that presents pip's `client-cert`, and checks servers if `verify` is set."""
    if verify:
        context = _verifying_context(environ, settings)
    else:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if settings.client_cert:
        try:
            context.load_cert_chain(settings.client_cert)
        except OSError as failure:
            cause = f"cannot load the client certificate {settings.client_cert}: {failure}"
            hint = "point pip's `client-cert` at one PEM file with the key and the certificate"
            raise Error(cause, hint=hint) from None
    return context


def _verifying_context(environ: Mapping[str, str], settings: NetworkSettings) -> ssl.SSLContext:
    import certifi

    context = _system_context()
    context.load_verify_locations(certifi.where())
    bundles = (settings.cert, environ.get("REQUESTS_CA_BUNDLE"), environ.get("CURL_CA_BUNDLE"))
    named = list(dict.fromkeys(filter(None, bundles)))
    # pip reads only the first of these, so a fault in a later one is no reason to stop.
    for path in named[1:]:
        with suppress(Error):
            _trust(context, path)
    if named:
        _trust(context, named[0])
    return context


def _system_context() -> ssl.SSLContext:
    """Return a context with the system's CAs. OpenSSL reads SSL_CERT_FILE and SSL_CERT_DIR."""
    # truststore lets only one handshake run at a time, so it serves only where it finds more.
    if sys.platform == "linux" and ssl.get_default_verify_paths().cafile:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_default_certs()
        return context
    import truststore

    return truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def _trust(context: ssl.SSLContext, path: str) -> None:
    try:
        if os.path.isdir(path):
            context.load_verify_locations(capath=path)
        else:
            context.load_verify_locations(cafile=path)
    except OSError as failure:
        raise Error(
            f"cannot load TLS certificates from {path}: {failure}",
            hint="name a PEM file, or a folder that `openssl rehash` has prepared",
        ) from None
