"""Chooses the server and the credentials, by the same rules as the command line.

Variables, tokens and passwords are read here. A context of armadactl can sign in through a browser, a device code, a
cluster or a program, so contexts are left to the command line, which `ContextHelper` runs.
"""

import base64
import json
import os
import shutil
import subprocess
import threading
import time
import weakref
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from ._errors import ConfigurationError, Unauthenticated

DEFAULT_ADDRESS = "127.0.0.1:50051"
TOKEN_FILE_SECONDS = 60

StrPath = str | os.PathLike[str]


class Credentials(Protocol):
    def header(self) -> str | None:
        """Returns the `Authorization` header for the next call."""

    def expire(self) -> None:
        """Makes the next call sign in again, because the server has refused the header."""


class FixedHeader:
    def __init__(self, header: str | None) -> None:
        self._header = header

    def header(self) -> str | None:
        return self._header

    def expire(self) -> None:
        pass


class TokenFile:
    """A file that is read again each minute, so that its token can be rotated."""

    def __init__(self, path: StrPath) -> None:
        self._path = Path(path).absolute()
        self._header = ""
        self.expire()

    def header(self) -> str:
        if time.monotonic() >= self._read_again_at:
            try:
                self._header = _bearer(self._path.read_text(encoding="utf-8"))
            except (OSError, UnicodeError) as error:
                raise ConfigurationError(f"cannot read the token in {self._path}: {error}") from None
            self._read_again_at: float = time.monotonic() + TOKEN_FILE_SECONDS
        return self._header

    def expire(self) -> None:
        self._read_again_at = float("-inf")


class ContextHelper:
    """Runs `muster auth credentials`, which prints the server and a current header each second.

    The process stays, because it holds the refresh token that spares the user another visit to the browser.
    """

    def __init__(self, flags: list[str], overrides: Credentials | None) -> None:
        program = shutil.which("muster")
        if program is None:
            raise ConfigurationError(
                "armadactl's configuration is read by the command `muster`, which is not on the PATH; "
                "install it, or name a server that the configuration does not have"
            )
        self._words = [program, *flags, "auth", "credentials"]
        if overrides:
            self._words.append("--no-sign-in")
        self._lock = threading.Lock()
        self.latest: dict[str, Any] = {}
        self._start()

    def header(self) -> str | None:
        with self._lock:
            if not self._stop.alive or self._process.poll() is not None:
                self._stop()
                self._start()
            return self.latest["authorization"]

    def expire(self) -> None:
        self._stop()

    def _start(self) -> None:
        # Standard error stays the user's, since it has the link or the code to sign in with.
        self._process = subprocess.Popen(self._words, stdout=subprocess.PIPE)
        self._stop = weakref.finalize(self, _end, self._process)
        lines = self._process.stdout
        assert lines
        first = json.loads(lines.readline() or "{}")
        if "server" not in first:
            self._stop()
            lines.close()
            if "signInError" in first:
                raise Unauthenticated(first["signInError"])
            raise ConfigurationError(first.get("error", "`muster auth credentials` failed"))
        # The thread gets the dictionary and not `self`, so that dropping the client ends the process.
        self.latest = first

        def follow() -> None:
            with lines:
                for line in lines:
                    first.update(json.loads(line))

        threading.Thread(target=follow, name="muster-sign-in", daemon=True).start()


def _end(process: subprocess.Popen[bytes]) -> None:
    process.terminate()
    process.wait()


@dataclass(frozen=True)
class ConnectionSettings:
    addresses: str
    # Whether an address without a scheme uses TLS.
    tls: bool
    ca_cert: str | None
    client_cert: str | None
    client_key: str | None
    credentials: Credentials


def resolve(
    *,
    server: str | None,
    context: str | None,
    armadactl_config: StrPath | None,
    token: str | None,
    token_file: StrPath | None,
    user: str | None,
    password: str | None,
    ca_cert: StrPath | None,
    client_cert: StrPath | None,
    client_key: StrPath | None,
) -> ConnectionSettings:
    """Arguments come first, then variables, and then armadactl's context."""
    server = _setting(server, "MUSTER_SERVER")
    context = _setting(context, "MUSTER_CONTEXT")
    config = _setting(armadactl_config, "MUSTER_ARMADACTL_CONFIG")
    authorities = _setting(ca_cert, "MUSTER_CA_CERT")
    certificate = _setting(client_cert, "MUSTER_CLIENT_CERT")
    key = _setting(client_key, "MUSTER_CLIENT_KEY")
    if bool(certificate) != bool(key):
        raise ConfigurationError("a client certificate and its key must be given together")
    tls = bool(authorities or certificate)

    credentials = _credentials(token_file, token, user, _setting(password, "MUSTER_PASSWORD")) or _credentials(
        *(os.environ.get(f"MUSTER_{name}") for name in ["TOKEN_FILE", "TOKEN", "USER", "PASSWORD"])
    )
    if context or _may_have_context(config, server):
        named = {"server": server, "context": context, "armadactl-config": config}
        helper = ContextHelper([f"--{flag}={value}" for flag, value in named.items() if value], credentials)
        server = helper.latest["server"]
        tls = tls or helper.latest["tls"]
        credentials = credentials or helper
    return ConnectionSettings(
        server or DEFAULT_ADDRESS, tls, authorities, certificate, key, credentials or FixedHeader(None)
    )


def _setting(argument: StrPath | None, variable: str) -> str | None:
    return os.fspath(argument) if argument else os.environ.get(variable) or None


def _credentials(
    token_file: StrPath | None, token: str | None, user: str | None, password: str | None
) -> Credentials | None:
    if token_file:
        return TokenFile(token_file)
    if token:
        return FixedHeader(_bearer(token))
    if not user:
        return None
    if not password:
        raise ConfigurationError("a user needs a password, as in MUSTER_PASSWORD")
    return FixedHeader("Basic " + base64.b64encode(f"{user}:{password}".encode()).decode())


def _bearer(token: str) -> str:
    token = token.removeprefix("\ufeff").strip()
    # The HTTP library would refuse it too, with an error that quotes it.
    if not (token.isascii() and token.isprintable()):
        raise ConfigurationError("the token is not one line of text")
    return f"Bearer {token}"


def _may_have_context(config: str | None, server: str | None) -> bool:
    """A context that nobody named counts only for its own server, so other servers need no command line."""
    path = Path(config or os.path.expanduser("~/.armadactl.yaml"))
    if not server:
        return bool(config) or path.exists()
    try:
        # Without its zero bytes, an address in UTF-16 reads as one in ASCII.
        text = path.read_bytes().replace(b"\0", b"")
    except OSError:
        return False
    # That is the server of a context that names none.
    return server == "localhost:50051" or server.encode() in text
