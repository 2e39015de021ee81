"""TLS contexts from the config's `tls` sections."""

import ssl

from models.config.base import Tls
from models.faults import UserError


def tls_context(tls: Tls, *, server: bool = False) -> ssl.SSLContext:
    """A server that is given a `ca` asks each client for a certificate signed by it."""
    purpose = ssl.Purpose.CLIENT_AUTH if server else ssl.Purpose.SERVER_AUTH
    try:
        context = ssl.create_default_context(purpose, cafile=tls.ca)
        if tls.cert:
            context.load_cert_chain(tls.cert, tls.key)
    except OSError as error:
        files = ", ".join(str(file) for file in (tls.ca, tls.cert, tls.key) if file)
        raise UserError(f"cannot load {files}: {error.strerror}; `tls` needs PEM files") from None
    if tls.ca:  # From Python 3.13, this would refuse the CA that `openssl req -x509` makes.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if server and tls.ca:
        context.verify_mode = ssl.CERT_REQUIRED
    return context
