"""A small OpenID Connect provider."""

import base64
import hashlib
import json
import threading
import time
import uuid
from typing import Any, Self

import flask
import jwt
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from werkzeug.serving import make_server

AUDIENCE = "muster"


class Provider:
    def __init__(self) -> None:
        self.keys: dict[str, Any] = {}
        self.fetches = 0
        self.is_opaque = False
        self.is_down = False
        # What it tells a browser in place of a code, if anything.
        self.refusal = ""
        self._codes: dict[str, Any] = {}
        self.rotate()
        app = flask.Flask(__name__)
        app.before_request(lambda: ("down", 503) if self.is_down else None)
        app.get("/.well-known/openid-configuration")(self._discovery)
        app.get("/keys")(self._keys)
        app.get("/authorize")(self._authorize)
        app.post("/device")(self._device)
        app.post("/token")(self._token)
        self._server = make_server("127.0.0.1", 0, app, threaded=True)
        self.url = f"http://127.0.0.1:{self._server.port}"
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()

    def rotate(self, elliptic: bool = False) -> None:
        """Replaces the signing key."""
        key = ec.generate_private_key(ec.SECP256R1()) if elliptic else rsa.generate_private_key(65537, 2048)
        self.keys = {uuid.uuid4().hex: key}

    def claims(self, **changes: Any) -> dict[str, Any]:
        claims = {"iss": self.url, "sub": "ada", "aud": AUDIENCE, "exp": int(time.time()) + 600, **changes}
        return {name: value for name, value in claims.items() if value is not None}

    def token(self, **changes: Any) -> str:
        ((name, key),) = self.keys.items()
        algorithm = "RS256" if isinstance(key, rsa.RSAPrivateKey) else "ES256"
        return jwt.encode(self.claims(**changes), key, algorithm, {"kid": name})

    def _discovery(self) -> Any:
        paths = {"jwks_uri": "keys", "token_endpoint": "token", "authorization_endpoint": "authorize"}
        paths["device_authorization_endpoint"] = "device"
        return {"issuer": self.url, **{name: f"{self.url}/{path}" for name, path in paths.items()}}

    def _keys(self) -> Any:
        self.fetches += 1
        keys = [{"kty": "of-the-future"}]
        for name, key in self.keys.items():
            kind: Any = (
                jwt.algorithms.RSAAlgorithm if isinstance(key, rsa.RSAPrivateKey) else jwt.algorithms.ECAlgorithm
            )
            keys.append({**json.loads(kind.to_jwk(key.public_key())), "kid": name})
        return {"keys": keys}

    def _authorize(self) -> Any:
        asked = flask.request.args
        if self.refusal:
            return flask.redirect(f"{asked['redirect_uri']}?{self.refusal}&state={asked['state']}")
        self._codes["browser"] = asked["code_challenge"]
        return flask.redirect(f"{asked['redirect_uri']}?code=browser&state={asked['state']}")

    def _device(self) -> Any:
        self._codes["device"] = iter([False, True])
        return {
            "device_code": "device",
            "user_code": "ABCD",
            "verification_uri": self.url,
            "interval": 1,
            "expires_in": 60,
        }

    def _token(self) -> Any:
        """The subject is the name of the grant."""
        form = flask.request.form
        grant = form["grant_type"].split(":")[-1]
        if grant == "device_code" and not next(self._codes[form["device_code"]]):
            return {"error": "authorization_pending"}, 400
        challenge = base64.urlsafe_b64encode(hashlib.sha256(form.get("code_verifier", "").encode()).digest())
        is_right = {
            "password": (form.get("username"), form.get("password")) == ("ada", "1234"),
            "client_credentials": form.get("client_secret") == "secret",
            "kubernetes": form.get("client_assertion") == "the-pods-token",
            "authorization_code": challenge.decode().rstrip("=") == self._codes.get(form.get("code", "")),
            "device_code": True,
        }[grant]
        if not is_right or form["client_id"] != AUDIENCE:
            return {"error": "invalid_grant", "error_description": "those are not the credentials"}, 400
        token = self.token(sub=grant, scope=form.get("scope"))
        tokens = {"access_token": "opaque", "id_token": token} if self.is_opaque else {"access_token": token}
        return {**tokens, "token_type": "Bearer", "expires_in": 600}
