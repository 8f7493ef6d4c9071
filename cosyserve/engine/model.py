"""A checkpoint's side of a request: its text front end, its voices and its defaults. It loads no network."""

import os
from pathlib import Path

from cosyserve.engine.frontend import Frontend
from cosyserve.engine.options import default_sampling
from cosyserve.engine.settings import Settings
from cosyserve.models.checkpoint import open_checkpoint
from cosyserve.voices.library import VoiceLibrary


class Model:
    def __init__(self, model: str | os.PathLike[str], settings: Settings) -> None:
        self.checkpoint = checkpoint = open_checkpoint(model)
        self.sampling = default_sampling(checkpoint)
        self.frontend, self.voices = Frontend(checkpoint), VoiceLibrary(checkpoint, settings.voice_aliases or {})
        folder = checkpoint.folder  # of a path, only the last part: servers show it
        self.name = folder.resolve().name if folder == Path(model).expanduser() else os.fspath(model)
