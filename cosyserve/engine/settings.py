"""What a user can choose about an engine."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass

from cosyserve.errors import ConfigurationError

BACKENDS = ("auto", "torch", "onnxruntime", "tensorrt")
FLOW_CACHES = ("auto", "int8")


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
    max_queue: int | None = None
    step_timeout: float | None = None
    drain_timeout: float = 120
    flow_cache: str = "auto"
    fuse: bool = True
    guidance_every: int = 1

    def __post_init__(self) -> None:
        for name, low in (("flow_steps", 1), ("guided_steps", 0), ("guidance_every", 1)):
            value = getattr(self, name)
            if value != getattr(Settings, name) and not (isinstance(value, int) and low <= value <= 100):
                raise ConfigurationError(f"{name} must be an integer from {low} to 100, not {value!r}.")
        for name, backend in (("vocoder_backend", self.vocoder_backend), ("flow_backend", self.flow_backend)):
            if backend not in BACKENDS:
                raise ConfigurationError(f"{name} must be one of {', '.join(BACKENDS)}, not {backend!r}.")
        if self.flow_cache not in FLOW_CACHES:
            raise ConfigurationError(f"flow_cache must be one of {', '.join(FLOW_CACHES)}, not {self.flow_cache!r}.")
        aliases = self.voice_aliases or {}
        if not (isinstance(aliases, Mapping) and all(isinstance(name, str) for name in (*aliases, *aliases.values()))):
            raise ConfigurationError(f"voice_aliases must map names to voices' names, not {aliases!r:.80}.")
        for name in ("cache_gb", "step_timeout", "drain_timeout"):
            if (amount := getattr(self, name)) is not None and not 0 < amount < math.inf:
                raise ConfigurationError(f"{name} must be above 0, not {amount!r}.")
        if self.max_queue is not None and not (isinstance(self.max_queue, int) and self.max_queue > 0):
            raise ConfigurationError(f"max_queue must be an integer above 0, not {self.max_queue!r}.")
