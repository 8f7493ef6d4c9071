"""The one interface that the server, the CLI, the benchmark and a Ray actor use. Engine and Replicas both have it."""

import itertools
import os
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, Self, Unpack

from cosyserve.engine.admission import Admission, Ticket
from cosyserve.engine.process import HomeProcess
from cosyserve.errors import InvalidRequestError
from cosyserve.frontend.frontend import Frontend
from cosyserve.frontend.options import ClipSource, Options, SoundOptions, TextMode, check_string, clip_bytes
from cosyserve.options import EngineOptions
from cosyserve.scheduler.stats import Stats
from cosyserve.speech import Speech
from cosyserve.voices.info import VoiceInfo

Chunks = AsyncGenerator[Speech, None]  # bad input raises at the first read; closing or cancelling stops the work

# The words of the admin operations, which are SGLang's.
TAGS = ("weights", "kv_cache", "cuda_graph")
ACTIONS = ("snapshot", "reset_tensors", "compare", "checksum")
PAUSE_MODES = ("retract", "in_place", "abort")
MAX_LABEL = 256  # characters, of a version or a part of a tensor's name
MAX_SKIPPED = 4096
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


def check_skipped(parts: Sequence[str] | None) -> tuple[str, ...]:
    param = "skip_tensor_list"
    if parts is not None and (not isinstance(parts, list | tuple) or len(parts) > MAX_SKIPPED):
        raise InvalidRequestError(f"{param} must be a list of at most {MAX_SKIPPED:,} strings.", param)
    return tuple(check_string(part, param, MAX_LABEL, f"An item of {param}") for part in parts or ())


def check_pause_mode(mode: str) -> None:
    if mode not in PAUSE_MODES:
        raise InvalidRequestError(f"mode must be one of {', '.join(PAUSE_MODES)}.", "mode")


def check_version(version: str) -> str:
    return check_string(version, "weight_version", MAX_LABEL, "The weights' version")


class BaseEngine(ABC):
    """The properties, `admit` and `stats` never block. The other sync methods may, so a server calls them on threads.

    A call that takes a `ticket` uses that place in the queue and gives it back. Without one, it takes its own.
    """

    def __init__(self, options: EngineOptions, max_queue: int | None) -> None:
        self.options = options  # not public
        self.winding_down = False  # not public: a server sets it once it is shutting down
        self._home, self._updates = HomeProcess(), itertools.count(1)
        self._admission = Admission(max_queue, options.max_wait)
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
    @abstractmethod
    def changing(self) -> bool:
        """Whether it is draining, doing what it drained for, or paused; not public."""

    @property
    @abstractmethod
    def weight_version(self) -> str:
        """What the latest update called the weights."""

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
        self._home.check()
        if speaks:
            self._check_available()
        return self._admission.admit(speaks, self._waits)

    def _waits(self, tickets: Sequence[float]) -> list[float]:
        """As `Scheduler.waits`. With replicas, only each cell knows."""
        return []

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

    @abstractmethod
    def astream_rollout(
        self,
        text: str,
        voice: str | None = None,
        *,
        n: int = 1,
        audio: bool = True,
        ticket: Ticket | None = None,
        **options: Unpack[Options],
    ) -> Chunks:
        """Its one chunk is a `Takes`; not public."""

    @abstractmethod
    def astream_render(
        self,
        tokens: Sequence[int],
        voice: str | None = None,
        *,
        ticket: Ticket | None = None,
        **options: Unpack[SoundOptions],
    ) -> Chunks:
        """Not public."""

    def add_voice(
        self,
        name: str,
        audio: ClipSource,
        transcript: str | None = None,
        consent: str | None = None,
        *,
        replace: bool = True,
    ) -> VoiceInfo:
        """Enrols a clip and stores it for good. A stored voice of that name is replaced, or is a `VoiceExistsError`."""
        with self.admit(speaks=False) as ticket:
            return self._add_voice(ticket, name, audio, transcript, consent, replace)

    async def aadd_voice(
        self,
        name: str,
        audio: ClipSource,
        transcript: str | None = None,
        consent: str | None = None,
        *,
        replace: bool = True,
        ticket: Ticket | None = None,
    ) -> VoiceInfo:
        """As `add_voice`; not public. If it is cancelled, it stops at its next stage and stores nothing."""
        with ticket or self.admit(speaks=False) as held:
            add = partial(self._add_voice, held, name, audio, transcript, consent, replace)
            return await held.run(self._preparing, add)

    def _add_voice(
        self, ticket: Ticket, name: str, audio: ClipSource, transcript: str | None, consent: str | None, replace: bool
    ) -> VoiceInfo:
        clip = clip_bytes(audio, "audio")
        info = self.frontend.voices.add(name, clip, transcript, consent, ticket.check_wanted, replace)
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
    def check_weights(self, action: str, skip_tensor_list: Sequence[str] | None = None) -> dict[str, Any]: ...

    @abstractmethod
    def update_weights_from_disk(
        self, model_path: str | os.PathLike[str], weight_version: str | None = None
    ) -> dict[str, Any] | None: ...

    @abstractmethod
    def update_weight_version(self, weight_version: str) -> dict[str, Any] | None: ...

    @abstractmethod
    def pause_generation(self, mode: str = "retract") -> dict[str, Any] | None: ...

    @abstractmethod
    def continue_generation(self) -> dict[str, Any] | None: ...

    @abstractmethod
    def abort_requests(self) -> dict[str, Any] | None: ...

    @abstractmethod
    def flush_cache(self) -> dict[str, Any] | None: ...

    def _new_version(self, given: str | None) -> str:
        """Other weights never keep the old ones' version by default."""
        return f"update-{next(self._updates)}" if given is None else check_version(given)

    def close(self) -> None:
        self._home.close(partial(self._preparing.shutdown, wait=False))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
