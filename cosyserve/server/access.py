"""Who may ask: decided from the headers alone, before any of the body is read."""

import hashlib
import hmac
import ipaddress
import socket
from collections.abc import Sequence
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.routing import BaseRoute, Match
from starlette.types import ASGIApp, Receive, Scope, Send

from cosyserve.server.errors import Refusal, error_response
from cosyserve.server.settings import ServerSettings

# What GET may fetch with no key. Everything else needs one, so a new route is closed until it is named here.
OPEN_PATHS = ("/", "/health", "/docs", "/openapi.json")
OPEN_FOLDER = "/static/"
LISTINGS = ("/v1/audio/voices", "/v1/audio/models")  # Open WebUI sends no key to these


class KeyCheck:
    def __init__(self, app: ASGIApp, settings: ServerSettings, admin_routes: Sequence[BaseRoute]) -> None:
        self._app, self._settings, self._admin_routes = app, settings, admin_routes
        self._open = OPEN_PATHS if settings.private_listings else OPEN_PATHS + LISTINGS

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["type"] != "lifespan" and (keys := self._keys_for(scope)):
            given = _digest(_given_key(scope))
            if not sum(hmac.compare_digest(given, _digest(key)) for key in keys):
                message = "The key is missing or wrong. Send it as 'Authorization: Bearer KEY'."
                app = error_response(Refusal(401, message, "invalid_api_key", {"www-authenticate": "Bearer"}))
        await app(scope, receive, send)

    def _keys_for(self, scope: Scope) -> list[str]:
        """Any one of them opens the route; with none, it is open."""
        api, admin, path = self._settings.api_key, self._settings.admin_key, scope["path"]
        if admin and any(route.matches(scope)[0] != Match.NONE for route in self._admin_routes):
            return [admin]
        if not api or (scope.get("method") in ("GET", "HEAD") and (path in self._open or path.startswith(OPEN_FOLDER))):
            return []
        return [api, admin] if admin else [api]


def _digest(key: str) -> bytes:
    return hashlib.sha256(key.encode()).digest()  # of equal length, so that the comparison doesn't tell the key's


def _given_key(scope: Scope) -> str:
    """OpenAI's way, Deepgram's, or that of Deepgram's clients in a browser, which can't set a WebSocket's headers."""
    scheme, _, key = Headers(scope=scope).get("authorization", "").partition(" ")
    if scheme.lower() in ("bearer", "token"):
        return key.strip()
    match scope.get("subprotocols"):
        case ["token", str(key)]:
            return key
    return ""


class OriginCheck:
    """Refuses pages of other origins. CORS would only hide the answer: a form or a WebSocket would still act."""

    def __init__(self, app: ASGIApp, settings: ServerSettings) -> None:
        self._app, self._settings = app, settings
        name = socket.gethostname().lower()
        self._own_names = ("localhost", name, f"{name}.local")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        origin = None if scope["type"] == "lifespan" else Headers(scope=scope).get("origin")
        if origin is not None and not self._allowed(origin, scope):
            message = f"Pages from {origin!r:.100} may not use this server. Its operator can add --allow-origin."
            app = error_response(Refusal(403, message, "origin_not_allowed"))
        await app(scope, receive, send)

    def _allowed(self, origin: str, scope: Scope) -> bool:
        if {"*", origin} & set(self._settings.allow_origins):
            return True
        try:
            url = urlsplit(origin)
        except ValueError:
            return False
        headers = Headers(scope=scope)
        # The browser's own word serves behind a proxy that rewrites Host.
        same = url.netloc.lower() == headers.get("host", "").lower() or headers.get("sec-fetch-site") == "same-origin"
        if not (same and url.hostname):
            return False
        # DNS rebinding gives a stranger's page this server's origin. That takes a name that the stranger controls,
        # and yields neither a certificate nor the key. Some WebSocket libraries send an Origin, but no User-Agent.
        no_browser = scope["type"] == "websocket" and "user-agent" not in headers
        return self._is_fixed(url.hostname) or url.scheme == "https" or bool(self._settings.api_key) or no_browser

    def _is_fixed(self, host: str) -> bool:
        try:
            ipaddress.ip_address(host)
        except ValueError:
            return host in self._own_names or host.endswith(".localhost")
        return True
