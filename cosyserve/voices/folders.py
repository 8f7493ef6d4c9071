"""Where voices are kept. The XDG variables count on every system, so that one setting moves them."""

import os
from pathlib import Path

from cosyserve.audio.packages import need


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "cosyserve"


def data_folder() -> Path:
    if home := os.environ.get("XDG_DATA_HOME"):
        return Path(home).expanduser().absolute() / "cosyserve"
    return need("platformdirs", "Finding the stored voices").user_data_path("cosyserve", appauthor=False)
