"""What an operator can choose about a server. Each option's flag and check derive from its line here."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from cosyserve.errors import ConfigurationError
from cosyserve.flags import POSITIVE, Rule, check_options, integer, option, secret

# An empty variable must not open the server.
KEY = Rule("printable ASCII, with no spaces, and not empty", lambda key: bool(re.fullmatch(r"[!-~]+", key)))
ORIGINS = Rule(
    "* or scheme://host[:port]",
    lambda origins: all(re.fullmatch(r"\*|null|[a-z][a-z0-9+.-]*://[^/\s*?#]+", origin) for origin in origins),
)


@dataclass(frozen=True)
class ServerSettings:
    api_key: str | None = secret("COSYSERVE_API_KEY", "needed for speech and for changes to voices", KEY)
    admin_key: str | None = secret("COSYSERVE_ADMIN_KEY", "needed for the admin routes", KEY)
    open_admin: bool = option(False, "anyone who can reach the server may use the admin routes, with no key")
    private_listings: bool = option(False, "the lists of voices and models need the API key too")
    allow_origins: Sequence[str] = option(
        (),
        "let its pages use the server; * is all",
        ORIGINS,
        flag="--allow-origin",
        metavar="ORIGIN",
        type=lambda origin: origin.lower().removesuffix("/"),
    )
    stall_timeout: float = option(
        300,  # long: a player that reads at its own pace empties the kernel's buffers in bursts
        "how long to wait for a client to read, or to go on with a body or a turn (%(default)s)",
        POSITIVE,
        metavar="SECONDS",
    )
    idle_timeout: float = option(
        3600,  # LiveKit keeps a connection in its pool for an hour
        "how long to wait for a WebSocket's next turn (%(default)s)",
        POSITIVE,
        metavar="SECONDS",
    )
    drain_timeout: float = 120  # the engine's option of that name
    header_timeout: float = option(
        30, "how long to wait for a request's headers (%(default)s)", POSITIVE, metavar="SECONDS"
    )
    max_connections: int | None = option(
        None, "open at once, with WebSockets (half of ulimit -n, and at most 10000)", integer(1), metavar="N"
    )
    ssl_certfile: str | None = option(None, "serve https and wss with this certificate chain, in PEM", metavar="FILE")
    ssl_keyfile: str | None = option(None, "its private key, unless that is in the same file", metavar="FILE")

    def __post_init__(self) -> None:
        check_options(self, name_flags=True)
        if self.open_admin and self.admin_key:
            raise ConfigurationError("--open-admin asks for no key. Leave it out, or unset the admin key.")
        if self.private_listings and self.api_key is None:
            raise ConfigurationError("--private-listings needs --api-key.")
        if self.ssl_keyfile is not None and self.ssl_certfile is None:
            raise ConfigurationError("--ssl-keyfile needs --ssl-certfile.")
