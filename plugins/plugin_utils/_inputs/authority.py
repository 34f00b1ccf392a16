"""Read the certificates of bi100_tls_ca on the controller, so that they can be sent to the nodes as text."""

from __future__ import annotations

import re
import ssl
from pathlib import Path

from ...module_utils._base.errors import Refusal

MAX_BYTES = 1 << 20
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[A-Za-z0-9+/=\s]*-----END CERTIFICATE-----")


def certificates(path: str | None) -> str:
    """Return the certificates in a PEM file, and nothing else: a private key beside them stays on the controller."""
    if not path:
        return ""
    try:
        with Path(path).open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise Refusal(f"bi100_tls_ca can't be read on the controller: {error}.") from None
    if len(data) > MAX_BYTES:
        raise Refusal(f"bi100_tls_ca: {path} is larger than {MAX_BYTES >> 20} MiB.")
    text = b"\n".join(_CERTIFICATE.findall(data)).decode()
    if not text:
        raise Refusal(
            f"bi100_tls_ca: {path} has no `BEGIN CERTIFICATE` block. It must be PEM, in ASCII or UTF-8: "
            "`openssl x509 -inform der` converts a binary certificate."
        )
    try:
        ssl.create_default_context(cadata=text)
    except ssl.SSLError as error:
        raise Refusal(f"bi100_tls_ca: {path} has a damaged certificate: {error}.") from None
    return text
