"""Who may ask: keys, and the origins of web pages."""

import hashlib
import hmac
import ipaddress
import socket
from collections.abc import Mapping
from urllib.parse import urlsplit

from cosyserve.errors import CosyserveError
from cosyserve.server.settings import ServerSettings


class WrongKeyError(CosyserveError):
    """The key is missing or wrong."""


class ForeignOriginError(CosyserveError):
    """A page of another origin made the request."""


def check_key(settings: ServerSettings, given: str, admin: bool = False) -> None:
    """The admin key opens everything, and nothing else opens what is `admin`. With no API key, all the rest is open."""
    if settings.open_admin if admin else not settings.api_key:
        return
    keys = (settings.admin_key,) if admin else (settings.api_key, settings.admin_key)
    if not sum(hmac.compare_digest(_digest(given), _digest(key)) for key in keys if key):
        raise WrongKeyError("The key is missing or wrong. Send it as 'Authorization: Bearer KEY'.")


def _digest(key: str) -> bytes:
    """Of equal length, so that the comparison doesn't tell the key's."""
    return hashlib.sha256(key.encode(errors="surrogatepass")).digest()


def check_origin(settings: ServerSettings, headers: Mapping[str, str], websocket: bool) -> None:
    """Refuses pages of other origins. CORS would only hide the answer: a form or a WebSocket would still act."""
    origin = headers.get("origin")
    if origin is None or {"*", origin} & set(settings.allow_origins) or _is_own(origin, settings, headers, websocket):
        return
    raise ForeignOriginError(
        f"Pages from {origin!r:.100} may not use this server. Its operator can add --allow-origin."
    )


def _is_own(origin: str, settings: ServerSettings, headers: Mapping[str, str], websocket: bool) -> bool:
    try:
        url = urlsplit(origin)
    except ValueError:
        return False
    # The browser's own word serves behind a proxy that rewrites Host.
    same = url.netloc.lower() == headers.get("host", "").lower() or headers.get("sec-fetch-site") == "same-origin"
    if not (same and url.hostname):
        return False
    # DNS rebinding gives a stranger's page this server's origin. That takes a name that the stranger controls,
    # and yields neither a certificate nor the key. Some WebSocket libraries send an Origin, but no User-Agent.
    no_browser = websocket and "user-agent" not in headers
    return _is_fixed(url.hostname) or url.scheme == "https" or bool(settings.api_key) or no_browser


def _is_fixed(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        name = socket.gethostname().lower()
        return host in ("localhost", name, f"{name}.local") or host.endswith(".localhost")
    return True
