"""TLS to a server, verified against the site's own authority."""

from __future__ import annotations

import contextlib
import functools
import ssl

from .._base import tcp
from .._base.errors import Refusal
from .settings import Trust

NEEDS_CA = "Set bi100_tls_ca to the authority that signed its certificate."
# The error reasons that OpenSSL's releases give when a server answers in plain text.
_PLAIN = ("WRONG_VERSION_NUMBER", "UNKNOWN_PROTOCOL", "RECORD_LAYER_FAILURE", "PACKET_LENGTH_TOO_LONG")
# Lets the site name an intermediate authority. This is ssl.VERIFY_X509_PARTIAL_CHAIN, which Python has from 3.10.
_PARTIAL_CHAIN = 0x80000


@functools.lru_cache(None)
def _context(trust: Trust) -> ssl.SSLContext:
    """Return a client's TLS context that trusts only the given certificates, and checks a name only if one is set."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = bool(trust.tls_name)
    context.verify_flags |= _PARTIAL_CHAIN
    if trust.tls_pem:
        context.load_verify_locations(cadata=trust.tls_pem)
    return context


def connect(address: str, port: int, trust: Trust, timeout: float) -> ssl.SSLSocket | None:
    """Return a verified connection, or None for a server that answers in plain text."""
    with tcp.connect(address, port, timeout) as connection:
        try:
            return _context(trust).wrap_socket(connection, server_hostname=trust.tls_name or None)
        except ssl.SSLCertVerificationError as error:
            names = "bi100_tls_ca and bi100_tls_name" if trust.tls_name else "bi100_tls_ca"
            raise Refusal(
                f"The certificate of the server on port {port} doesn't verify: {error.verify_message.rstrip('.')}. "
                f"Check it against {names}."
            ) from None
        except ssl.SSLError as error:
            if error.reason in _PLAIN:
                return None
            raise
        except ValueError as error:
            raise Refusal(f"bi100_tls_name is neither a host's name nor an address: {error}.") from None


def spoken(address: str, port: int) -> bool:
    """Return whether the server speaks TLS.

    This connects without trusting any authority, so a server with TLS shows itself by failing verification.
    """
    try:
        with contextlib.suppress(OSError):
            connect(address, port, Trust(), 5)
    except Refusal:
        return True
    return False
