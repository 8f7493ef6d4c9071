"""The one interface that the server, the CLI, the benchmark and a Ray actor use. Engine and Replicas both have it."""

import os
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self, Unpack

from cosyserve.engine.admission import Admission, Ticket
from cosyserve.errors import InvalidRequestError
from cosyserve.frontend.frontend import Frontend
from cosyserve.frontend.options import ClipSource, Options, SoundOptions, TextMode, clip_bytes
from cosyserve.scheduler.stats import Stats
from cosyserve.speech import Speech
from cosyserve.voices.info import VoiceInfo

Chunks = AsyncGenerator[Speech, None]  # bad input raises at the first read; closing or cancelling stops the work

# The words of the admin operations, which are SGLang's.
TAGS = ("weights", "kv_cache", "cuda_graph")
ACTIONS = ("snapshot", "reset_tensors", "compare", "checksum")
THREADS_WITH_NO_QUEUE_LIMIT = 256


def check_tags(tags: Iterable[str] | None) -> set[str]:
    """None means all of them."""
    if tags is None:
        return set(TAGS)
    if isinstance(tags, str) or not isinstance(tags, Iterable):
        raise InvalidRequestError(f"tags must be a list, or None for all, not {tags!r:.80}.", "tags")
    chosen = list(tags)
    if unknown := [tag for tag in chosen if tag not in TAGS]:
        raise InvalidRequestError(f"Unknown tag {unknown[0]!r:.80}. The tags are {', '.join(TAGS)}.", "tags")
    return set(chosen)


def check_action(action: str) -> None:
    if action not in ACTIONS:
        raise InvalidRequestError(f"Unknown action {action!r:.80}. The actions are {', '.join(ACTIONS)}.", "action")


class BaseEngine(ABC):
    """The properties, `admit` and `stats` never block. The other sync methods may, so a server calls them on threads.

    A call that takes a `ticket` uses that place in the queue and gives it back. Without one, it takes its own.
    """

    def __init__(self, max_queue: int | None) -> None:
        self._admission = Admission(max_queue)
        # A thread for each place, so that no request waits for one behind clips that wait to be enrolled.
        self._preparing = ThreadPoolExecutor(max_queue or THREADS_WITH_NO_QUEUE_LIMIT, "cosyserve-prepare")

    @property
    @abstractmethod
    def frontend(self) -> Frontend:
        """That of the present weights; not public."""

    @property
    @abstractmethod
    def running(self) -> bool:
        """False once the engine is closed or its loop has died."""

    @property
    def model(self) -> str:
        """The model's name. Of a folder's path it is only the last part, since servers show it."""
        return self.frontend.name

    @property
    def modes(self) -> frozenset[str]:
        """Which of "instructions" and "token_text" the model has."""
        return self.frontend.modes

    @property
    def voices(self) -> tuple[str, ...]:
        """The built-in voices' names. The first is the default."""
        return self.frontend.voices.names

    def admit(self, speaks: bool = True) -> Ticket:
        """A place in the queue, or an error at once; not public. An enrolment gets one even while speech is refused."""
        if speaks:
            self._check_available()
        return self._admission.admit()

    @abstractmethod
    def _check_available(self) -> None:
        """Raises why it can't speak just now."""

    @abstractmethod
    def astream(
        self,
        text: str | AsyncIterable[str],
        voice: str | None = None,
        *,
        text_mode: TextMode = "sentence",
        live: bool = True,
        ticket: Ticket | None = None,
        **options: Unpack[Options],
    ) -> Chunks: ...

    @abstractmethod
    def astream_convert(
        self, audio: bytes, voice: str | None = None, *, ticket: Ticket | None = None, **options: Unpack[SoundOptions]
    ) -> Chunks: ...

    def add_voice(
        self, name: str, audio: ClipSource, transcript: str | None = None, consent: str | None = None
    ) -> VoiceInfo:
        """Enrols a clip and stores it for good, in place of any stored voice of that name."""
        with self.admit(speaks=False) as ticket:
            return self._add_voice(ticket, name, audio, transcript, consent)

    async def aadd_voice(
        self,
        name: str,
        audio: ClipSource,
        transcript: str | None = None,
        consent: str | None = None,
        *,
        ticket: Ticket | None = None,
    ) -> VoiceInfo:
        """As `add_voice`; not public. If it is cancelled, it stops at its next stage and stores nothing."""
        with ticket or self.admit(speaks=False) as held:
            return await held.run(self._preparing, lambda: self._add_voice(held, name, audio, transcript, consent))

    def _add_voice(
        self, ticket: Ticket, name: str, audio: ClipSource, transcript: str | None, consent: str | None
    ) -> VoiceInfo:
        info = self.frontend.voices.add(name, clip_bytes(audio, "audio"), transcript, consent, ticket.check_wanted)
        self._voices_stored([info])
        return info

    def import_voices(self, path: str | os.PathLike[str]) -> list[VoiceInfo]:
        """Stores the voices of upstream's `spk2info.pt`. They have no clip, so they work only with this model."""
        infos = self.frontend.voices.import_upstream(path)
        self._voices_stored(infos)
        return infos

    def _voices_stored(self, infos: list[VoiceInfo]) -> None:  # noqa: B027
        """For an engine that prepares them ahead of their first request."""

    def list_voices(self) -> list[VoiceInfo]:
        """The built-in voices, then the stored ones."""
        return self.frontend.voices.list()

    def get_voice(self, voice: str) -> VoiceInfo:
        return self.frontend.voices.info(voice)

    def remove_voice(self, voice: str) -> None:
        self.frontend.voices.remove(voice)

    @abstractmethod
    def stats(self) -> list[Stats]:
        """One for each replica, for the server's metrics; not public."""

    # Replicas answer these with what each of them did.

    @abstractmethod
    def release_memory_occupation(self, tags: Iterable[str] | None = None) -> dict[str, Any] | None: ...

    @abstractmethod
    def resume_memory_occupation(self, tags: Iterable[str] | None = None) -> dict[str, Any] | None: ...

    @abstractmethod
    def check_weights(self, action: str) -> dict[str, Any]: ...

    @abstractmethod
    def update_weights_from_disk(self, model_path: str | os.PathLike[str]) -> dict[str, Any] | None: ...

    def close(self) -> None:
        self._preparing.shutdown(wait=False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
