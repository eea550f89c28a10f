"""Who may ask: with a key, every path but /healthz needs it. Without one, no other site's page may."""

import base64
import hashlib
import hmac
import ipaddress
import os
from contextlib import suppress
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from ldlage.errors import UserError

KEY_VARIABLE = "LDLAGE_API_KEY"
MIN_KEY = 16  # characters
CLUSTER_NAMES = (".svc", ".cluster.local")  # like a name without a dot, no site can have one


def key_digest() -> str | None:
    """Hashes the key in the environment. Only this goes to a cluster, whose dashboard shows what it is given."""
    if not (key := os.environ.get(KEY_VARIABLE, "").strip()):
        return None
    if len(key) < MIN_KEY:
        raise UserError(f"{KEY_VARIABLE} needs {MIN_KEY} characters or more. `openssl rand -hex 24` makes a good one.")
    return _digest(key.encode())


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return f".{host}".endswith(".localhost") or ipaddress.ip_address(host).is_loopback
    return False


def require_key_on(host: str, digest: str | None) -> None:
    if digest is None and not is_loopback(host):
        raise UserError(f"Others can reach {host}, so callers need a key. Put one in {KEY_VARIABLE}.")


class ThisMachineOnly:
    """Middleware for a server without a key. A page of any site can make a browser call it, or give it a name."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["type"] == "http" and not self._allows(Headers(scope=scope)):
            detail = f"Without a key, only this machine's own pages and names are answered. Set {KEY_VARIABLE}."
            app = JSONResponse({"detail": detail}, 403)
        await app(scope, receive, send)

    def _allows(self, headers: Headers) -> bool:
        try:
            host, origin = urlsplit("//" + headers.get("host", "")), urlsplit(headers.get("origin", ""))
        except ValueError:
            return False
        name = (host.hostname or "").removesuffix(".")
        is_ours = is_loopback(name) or name.endswith(CLUSTER_NAMES) or not {".", ":"} & {*name}
        from_us = "origin" not in headers or origin.netloc == host.netloc or is_loopback(origin.hostname or "")
        return is_ours and from_us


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
