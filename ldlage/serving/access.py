"""Who may ask: with a key, every path but /healthz needs it."""

import base64
import hashlib
import hmac
import ipaddress
import os
from contextlib import suppress

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from ldlage.errors import UserError

KEY_VARIABLE = "LDLAGE_API_KEY"
MIN_KEY = 16  # characters


def key_digest() -> str | None:
    """Hashes the key in the environment. Only this goes to a cluster, whose dashboard shows what it is given."""
    if not (key := os.environ.get(KEY_VARIABLE, "").strip()):
        return None
    if len(key) < MIN_KEY:
        raise UserError(f"{KEY_VARIABLE} needs {MIN_KEY} characters or more. `openssl rand -hex 24` makes a good one.")
    return _digest(key.encode())


def require_key_on(host: str, digest: str | None) -> None:
    with suppress(ValueError):
        if host == "localhost" or ipaddress.ip_address(host).is_loopback:
            return
    if digest is None:
        raise UserError(f"Others can reach {host}, so callers need a key. Put one in {KEY_VARIABLE}.")


class RequireKey:
    """Middleware that takes the key as a bearer token, in X-API-Key, or as the password that a browser asks for."""

    def __init__(self, app: ASGIApp, digest: str) -> None:
        self._app, self._digest = app, digest

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["type"] == "http" and scope["path"] != "/healthz" and not self._allows(Headers(scope=scope)):
            detail = {"detail": "Send the API key, as `Authorization: Bearer KEY`."}
            app = JSONResponse(detail, 401, {"WWW-Authenticate": 'Basic realm="ldlage: the password is the API key"'})
        await app(scope, receive, send)

    def _allows(self, headers: Headers) -> bool:
        scheme, _, given = headers.get("authorization", "").partition(" ")
        key = headers.get("x-api-key", given).strip().encode("latin-1")
        if scheme.lower() == "basic" and "x-api-key" not in headers:
            with suppress(ValueError):
                key = base64.b64decode(key).partition(b":")[2]
        return hmac.compare_digest(_digest(key), self._digest)


def _digest(key: bytes) -> str:
    return hashlib.sha256(key).hexdigest()
