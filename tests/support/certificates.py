"""Certificate authorities for tests."""

import subprocess
from pathlib import Path


class Authority:
    def __init__(self, directory: Path, name: str = "ca") -> None:
        self.directory = directory
        self.certificate, self.key = self._make(name, f"/CN={name}")

    def issue(self, name: str, subject: str) -> tuple[Path, Path]:
        """A certificate and its key, for a client or for a server on loopback, which a proxy may call muster.test."""
        uses = ["basicConstraints=critical,CA:FALSE", "subjectAltName=IP:127.0.0.1,DNS:localhost,DNS:muster.test"]
        extensions = [word for use in uses for word in ["-addext", use]]
        return self._make(name, subject, "-CA", self.certificate, "-CAkey", self.key, *extensions)

    def _make(self, name: str, subject: str, *more: str | Path) -> tuple[Path, Path]:
        certificate = self.directory / f"{name}.crt"
        key = self.directory / f"{name}.key"
        words = "openssl req -x509 -nodes -days 2 -newkey ec -pkeyopt ec_paramgen_curve:P-256".split()
        files: list[str | Path] = ["-out", certificate, "-keyout", key]
        subprocess.run([*words, "-subj", subject, *files, *more], check=True, capture_output=True)
        return certificate, key
