"""cosyserve: a streaming speech engine for CosyVoice3. What this module exports is the public Python API."""

import importlib
from typing import TYPE_CHECKING

from cosyserve.errors import (
    CapacityError,
    CheckpointError,
    ConfigurationError,
    CosyserveError,
    EngineClosedError,
    EngineUnavailableError,
    GenerationError,
    InvalidAudioError,
    InvalidLogitsError,
    InvalidRequestError,
    OverloadedError,
    VoiceExistsError,
    VoiceNotFoundError,
    WeightsMismatchError,
)

if TYPE_CHECKING:
    from cosyserve.engine.engine import Engine
    from cosyserve.speech import Fault, Speech, SpokenMark, SpokenSegment, SpokenWord
    from cosyserve.take import Take
    from cosyserve.voices.info import VoiceInfo

__all__ = [
    "CapacityError",
    "CheckpointError",
    "ConfigurationError",
    "CosyserveError",
    "Engine",
    "EngineClosedError",
    "EngineUnavailableError",
    "Fault",
    "GenerationError",
    "InvalidAudioError",
    "InvalidLogitsError",
    "InvalidRequestError",
    "OverloadedError",
    "Speech",
    "SpokenMark",
    "SpokenSegment",
    "SpokenWord",
    "Take",
    "VoiceExistsError",
    "VoiceInfo",
    "VoiceNotFoundError",
    "WeightsMismatchError",
]
_LATE = {
    "Engine": "engine.engine",
    "Fault": "speech",
    "Speech": "speech",
    "SpokenMark": "speech",
    "SpokenSegment": "speech",
    "SpokenWord": "speech",
    "Take": "take",
    "VoiceInfo": "voices.info",
}


def __getattr__(name: str) -> type:
    """Imports torch only when it is needed, so that `--help` is quick and the CLI can set its environment first."""
    if name in _LATE:
        return getattr(importlib.import_module(f"{__name__}.{_LATE[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
