"""What an operator can choose about a server."""

import math
import re
from dataclasses import dataclass, field

from cosyserve.errors import ConfigurationError


@dataclass(frozen=True)
class ServerSettings:
    api_key: str | None = field(default=None, repr=False)
    admin_key: str | None = field(default=None, repr=False)
    private_listings: bool = False
    allow_origins: tuple[str, ...] = ()
    stall_timeout: float = 300  # long: a player that reads at its own pace empties the kernel's buffers in bursts
    idle_timeout: float = 3600  # LiveKit keeps a connection in its pool for an hour
    drain_timeout: float = 120

    def __post_init__(self) -> None:
        for name, key in (("API", self.api_key), ("admin", self.admin_key)):
            if key is not None and not re.fullmatch(r"[!-~]+", key):  # an empty variable must not open the server
                raise ConfigurationError(f"The {name} key must be printable ASCII, with no spaces, and not empty.")
        if self.private_listings and self.api_key is None:
            raise ConfigurationError("--private-listings needs --api-key.")
        for origin in self.allow_origins:
            if not re.fullmatch(r"\*|null|[a-z][a-z0-9+.-]*://[^/\s*?#]+", origin):
                raise ConfigurationError(f"--allow-origin takes * or scheme://host[:port], not {origin!r}.")
        for flag, seconds in (("--stall-timeout", self.stall_timeout), ("--idle-timeout", self.idle_timeout)):
            if not 0 < seconds < math.inf:
                raise ConfigurationError(f"{flag} must be a number of seconds above 0, not {seconds!r}.")
