"""A certificate authority for one test."""

from pathlib import Path

from lab import system

NAME = "inference.example"


def _make(stem: Path, *options: object) -> Path:
    key = ("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", stem.with_suffix(".key"))
    system.run("openssl", "req", "-x509", *key, "-subj", f"/CN={stem.name}", "-out", stem.with_suffix(".pem"), *options)
    return stem.with_suffix(".pem")


def authority(folder: Path, name: str = "authority") -> Path:
    return _make(folder / name)


def server_flags(ca: Path) -> list[str]:
    """vLLM's flags for a new certificate from that authority, which is valid for NAME."""
    extensions = ("-addext", f"subjectAltName=DNS:{NAME}", "-addext", "basicConstraints=CA:FALSE")
    made = _make(ca.with_name(f"signed-by-{ca.stem}"), "-CA", ca, "-CAkey", ca.with_suffix(".key"), *extensions)
    return ["--ssl-certfile", str(made), "--ssl-keyfile", str(made.with_suffix(".key"))]
