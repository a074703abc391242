"""Makes calls to the REST API, and repeats them while the server is away.

Every call of this package is harmless to repeat. Submissions are, because each has a client id.
"""

import ipaddress
import json
import re
import ssl
import time
import urllib.request
import warnings
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote, urlencode

import urllib3
from urllib3.exceptions import HTTPError, LocationParseError

from ._errors import (
    ApiError,
    ConfigurationError,
    MusterError,
    MusterWarning,
    Unauthenticated,
    Unavailable,
    Unimplemented,
    Unreachable,
    api_error,
)
from ._sign_in import ConnectionSettings

Json = dict[str, Any]

# A server that was paused or cut off closes no connection, so no call waits for longer than this without a word.
READ_SECONDS = 40
CONNECT_SECONDS = 5
IDLE_CONNECTIONS = 16


class Backoff:
    """The failures in a row of one call or one stream."""

    def __init__(self, patience: float) -> None:
        self._patience = patience
        self._failing_since: float | None = None

    def pause_after(self, error: MusterError) -> None:
        """Pauses if another try is worth it, and otherwise raises the error."""
        now = time.monotonic()
        if self._failing_since is None:
            self._failing_since = now
        failing_for = now - self._failing_since
        if not isinstance(error, Unreachable | Unavailable) or failing_for >= self._patience:
            raise error
        time.sleep(min(1.0, 0.02 + failing_for / 4))


class Connection:
    """The replicas of one cell. Calls go to one until it fails, and then to the next. Threads may share this."""

    def __init__(self, settings: ConnectionSettings, patience: float) -> None:
        self.patience = patience
        self._credentials = settings.credentials
        addresses = re.findall(r"[^, ]+", settings.addresses) or [settings.addresses]
        self._servers = [_Server(address, settings) for address in addresses]
        self._current = 0
        self._has_answered = False

    def get(self, path: str, query: Mapping[str, Any] | None = None, *, patience: float | None = None) -> Json:
        return self._send("GET", f"{path}?{urlencode(query or {})}", None, patience, is_stream=False).json()

    def post(self, path: str, body: Json, *, patience: float | None = None) -> Json:
        return self._send("POST", path, body, patience, is_stream=False).json()

    def open_stream(self, path: str, body: Json) -> urllib3.BaseHTTPResponse:
        return self._send("POST", path, body, None, is_stream=True)

    def _send(
        self, verb: str, target: str, body: Json | None, patience: float | None, *, is_stream: bool
    ) -> urllib3.BaseHTTPResponse:
        encoded = None if body is None else json.dumps(body, separators=(",", ":")).encode()
        backoff = Backoff(self.patience if patience is None else patience)
        untried_servers = len(self._servers)
        has_signed_in_again = False
        while True:
            index = self._current
            try:
                response = self._servers[index].send(verb, target, encoded, self._credentials.header(), is_stream)
                self._has_answered = True
                return response
            except Unauthenticated:
                if has_signed_in_again:
                    raise
                has_signed_in_again = True
                self._credentials.expire()
            except (Unreachable, Unavailable, Unimplemented) as error:
                self._current = (index + 1) % len(self._servers)
                untried_servers -= 1
                if untried_servers > 0:
                    continue
                # An address that has never answered is more likely wrong than away.
                if isinstance(error, Unreachable) and not self._has_answered:
                    raise
                backoff.pause_after(error)
                untried_servers = len(self._servers)


class _Server:
    def __init__(self, address: str, settings: ConnectionSettings) -> None:
        self._address = address
        url = _parse_address(address, settings.tls)
        self._url = f"{url.scheme}://{url.netloc}"
        options: dict[str, Any] = {
            "maxsize": IDLE_CONNECTIONS,
            # This also turns off redirects, which could take the credentials to another host.
            "retries": False,
            "timeout": urllib3.Timeout(connect=CONNECT_SECONDS, read=READ_SECONDS),
        }
        if url.scheme == "https":
            options["ssl_context"] = _tls_context(settings)
        self._pool = urllib3.PoolManager(**options)
        if proxy := _proxy_for(url):
            headers = urllib3.make_headers(proxy_basic_auth=proxy.auth and unquote(proxy.auth))
            self._pool = urllib3.ProxyManager(f"{proxy.scheme}://{proxy.netloc}", proxy_headers=headers, **options)

    def send(
        self, verb: str, target: str, body: bytes | None, authorization: str | None, is_stream: bool
    ) -> urllib3.BaseHTTPResponse:
        headers = {"Content-Type": "application/json"}
        if authorization:
            headers["Authorization"] = authorization
        try:
            response = self._pool.urlopen(
                verb, self._url + target, body=body, headers=headers, redirect=False, preload_content=not is_stream
            )
            if response.status != 200:
                raise self._refusal(response)
        except HTTPError as error:
            raise Unreachable(f"cannot reach a server at {self._address}: {self._explain(error)}") from None
        for warning in response.headers.getlist("Warning"):
            warnings.warn(f"{self._address}: {warning.removeprefix('299 - ')}", MusterWarning, stacklevel=1)
        return response

    def _refusal(self, response: urllib3.BaseHTTPResponse) -> ApiError:
        try:
            return error_in(response.json())
        except (ValueError, LookupError, TypeError):
            # The answer is a proxy's, or that of a server without this route.
            text = f"{self._address} answered {response.status} {response.reason}"
            if response.status in (404, 405):
                return Unimplemented(f"{text}; it may be an older release of Muster, or a replica without the API")
            return Unavailable(text) if response.status in (502, 503, 504) else ApiError(text)

    def _explain(self, error: BaseException) -> str:
        while inner := error.__cause__ or next((each for each in error.args if isinstance(each, Exception)), None):
            error = inner
        if isinstance(error, ssl.SSLCertVerificationError | ConnectionRefusedError | TimeoutError):
            return str(error)
        remedy = "a client certificate" if self._url.startswith("https") else "TLS, as with https://"
        return f"{error!r}; it may need {remedy}"


def error_in(answer: Json) -> ApiError:
    """Reads the body of a call that failed, or the last line of a stream that did."""
    if isinstance(answer["error"], dict):
        return api_error(answer["error"]["grpc_code"], answer["error"]["message"])
    return api_error(answer["code"], answer["message"])


def _parse_address(address: str, tls: bool) -> urllib3.util.Url:
    try:
        url = urllib3.util.parse_url(address if "://" in address else f"{'https' if tls else 'http'}://{address}")
        if url.host and (url.scheme == "https" or (url.scheme == "http" and url.port)):
            return url
    except LocationParseError:
        pass
    raise ConfigurationError(f"{address!r} is not a server address, which looks like 127.0.0.1:50051")


def _tls_context(settings: ConnectionSettings) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    file = settings.ca_cert
    try:
        if file:
            context.load_verify_locations(file)
        else:
            context.load_default_certs()
        if file := settings.client_cert:
            context.load_cert_chain(file, settings.client_key)
    except OSError as error:
        raise ConfigurationError(f"cannot set up TLS with {file}: {error}") from None
    return context


def _proxy_for(url: urllib3.util.Url) -> urllib3.util.Url | None:
    """A connection that has no TLS, or stays on this machine, never takes a proxy."""
    host = (url.host or "").strip("[]")
    try:
        is_loopback = ipaddress.ip_address(host).is_loopback
    except ValueError:
        is_loopback = host == "localhost"
    proxy = urllib.request.getproxies().get("https")
    if not proxy or is_loopback or url.scheme != "https" or urllib.request.proxy_bypass(host):
        return None
    return urllib3.util.parse_url(proxy if "://" in proxy else f"http://{proxy}")
