"""What a user can choose about an engine."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass

from cosyserve.errors import ConfigurationError

BACKENDS = ("auto", "torch", "onnxruntime", "tensorrt")


@dataclass(frozen=True)
class Settings:
    model: str | os.PathLike[str] = "starter"
    device: str = "auto"
    dtype: str = "auto"
    eager: bool = False
    cache_gb: float | None = None
    trim_prompt: bool = True
    flow_steps: int | None = None
    guided_steps: int | None = None
    vocoder_backend: str = "auto"
    flow_backend: str = "auto"
    voice_aliases: Mapping[str, str] | None = None

    def __post_init__(self) -> None:
        for name, value, low in (("flow_steps", self.flow_steps, 1), ("guided_steps", self.guided_steps, 0)):
            if value is not None and not (isinstance(value, int) and low <= value <= 100):
                raise ConfigurationError(f"{name} must be an integer from {low} to 100, not {value!r}.")
        for name, backend in (("vocoder_backend", self.vocoder_backend), ("flow_backend", self.flow_backend)):
            if backend not in BACKENDS:
                raise ConfigurationError(f"{name} must be one of {', '.join(BACKENDS)}, not {backend!r}.")
        aliases = self.voice_aliases or {}
        if not (isinstance(aliases, Mapping) and all(isinstance(name, str) for name in (*aliases, *aliases.values()))):
            raise ConfigurationError(f"voice_aliases must map names to voices' names, not {aliases!r:.80}.")
        if self.cache_gb is not None and not 0 < self.cache_gb < math.inf:
            raise ConfigurationError(f"cache_gb must be above 0, not {self.cache_gb!r}.")
