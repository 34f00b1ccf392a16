"""A certificate authority for one test."""

from pathlib import Path

from lab import system

NAME = "inference.example"


def _make(stem: Path, *options: object) -> Path:
    """Write a new key and certificate as `stem`.key and `stem`.pem, and return the certificate's path."""
    key = ("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", stem.with_suffix(".key"))
    system.run("openssl", "req", "-x509", *key, "-subj", f"/CN={stem.name}", "-out", stem.with_suffix(".pem"), *options)
    return stem.with_suffix(".pem")


def authority(folder: Path, name: str = "authority") -> Path:
    """Make a certificate authority in the folder, and return its certificate's path."""
    return _make(folder / name)


def server_flags(ca: Path) -> list[str]:
    """Have the authority sign a new certificate for NAME, and return vLLM's flags for serving with it."""
    extensions = ("-addext", f"subjectAltName=DNS:{NAME}", "-addext", "basicConstraints=CA:FALSE")
    certificate = _make(ca.with_name(f"signed-by-{ca.stem}"), "-CA", ca, "-CAkey", ca.with_suffix(".key"), *extensions)
    return ["--ssl-certfile", str(certificate), "--ssl-keyfile", str(certificate.with_suffix(".key"))]
