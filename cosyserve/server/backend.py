"""What the server needs of an Engine, so that something else can stand in for one."""

from collections.abc import AsyncGenerator, Callable, Iterable, Sequence
from typing import Any, Protocol

from cosyserve.scheduler.stats import Stats
from cosyserve.speech import Speech
from cosyserve.voices.info import VoiceInfo

Chunks = AsyncGenerator[Speech, None]  # bad input raises at the first read; closing or cancelling stops the work


class Backend(Protocol):
    """The properties must not block. The methods for voices and weights may: they are called on threads."""

    @property
    def running(self) -> bool: ...

    @property
    def model(self) -> str: ...

    @property
    def modes(self) -> frozenset[str]: ...

    @property
    def astream(self) -> Callable[..., Chunks]:
        """Takes a string or an async iterator of them, a voice, and Engine's options."""

    @property
    def astream_convert(self) -> Callable[..., Chunks]:
        """Takes a clip's bytes, a voice, and Engine's options."""

    def add_voice(self, name: str, audio: bytes, transcript: str | None, consent: str | None, /) -> VoiceInfo: ...

    def list_voices(self) -> Sequence[VoiceInfo]: ...

    def get_voice(self, voice_id: str, /) -> VoiceInfo: ...

    def remove_voice(self, voice_id: str, /) -> None: ...

    def stats(self) -> Sequence[Stats]:
        """One for each replica. It must not block."""

    def release_memory_occupation(self, tags: Iterable[str] | None, /) -> dict[str, Any] | None: ...

    def resume_memory_occupation(self, tags: Iterable[str] | None, /) -> dict[str, Any] | None: ...

    def check_weights(self, action: str, /) -> dict[str, Any]: ...

    def update_weights_from_disk(self, model_path: str, /) -> dict[str, Any] | None: ...
