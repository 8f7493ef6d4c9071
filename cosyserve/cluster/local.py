"""Keeps a cluster of this machine alone to itself. It doesn't import Ray, which reads these settings on import."""

import contextlib
import os
import secrets
import site
from collections.abc import Iterator
from pathlib import Path


def stay_on_loopback() -> None:
    """Call it before Ray is imported. Whoever reaches Ray can run code, so it gets a token too."""
    os.environ.update(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_USAGE_STATS_ENABLED="0")
    os.environ.setdefault("RAY_worker_niceness", "0")  # or any other process would starve the streams
    os.environ.setdefault("RAY_AUTH_MODE", "token")
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))


@contextlib.contextmanager
def ray_home(folder: Path) -> Iterator[None]:
    """Start Ray's head inside this, and keep the folder while it runs.

    Even with its usage reports off, the head asks the clouds' metadata addresses where it is, unless a file in its
    home folder says so.
    """
    (folder / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    real = str(Path.home())
    os.environ.setdefault("PYTHONUSERBASE", site.getuserbase())
    os.environ["HOME"] = str(folder)
    try:
        yield
    finally:
        os.environ["HOME"] = real
