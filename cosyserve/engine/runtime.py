"""Everything behind an Engine, open to the benchmark and the tests."""

import contextlib
import itertools
import logging
import os
import threading
import weakref
from collections.abc import AsyncIterable, Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeVar, get_args

import torch

from cosyserve.audio.decode import read_clip
from cosyserve.audio.shape import Shaper
from cosyserve.engine.ahead import Ahead
from cosyserve.engine.feed import Feed
from cosyserve.engine.fragments import Fragments
from cosyserve.engine.frontend import Frontend
from cosyserve.engine.loop import Loop
from cosyserve.engine.model import Model
from cosyserve.engine.options import (
    Audio,
    Options,
    Sound,
    Text,
    TextMode,
    check_string,
    choose_sampling,
    given,
)
from cosyserve.engine.request import Part, Request
from cosyserve.engine.residency import Loaded, Residency
from cosyserve.engine.settings import Settings
from cosyserve.engine.worker import Worker
from cosyserve.errors import ConfigurationError, InvalidRequestError
from cosyserve.models.checkpoint import Checkpoint
from cosyserve.models.config import CHUNK_TOKENS, SAMPLE_RATE
from cosyserve.models.prompt import Prompt
from cosyserve.runner.platforms import choose_platform
from cosyserve.scheduler.stats import Stats
from cosyserve.text import MAX_CHARACTERS
from cosyserve.threads import on_passing_thread
from cosyserve.voices.info import VoiceInfo
from cosyserve.voices.library import Voice, VoiceLibrary

logger = logging.getLogger(__name__)

T = TypeVar("T")


def clip_bytes(audio: Audio, param: str) -> bytes:
    return read_clip(audio, param) if isinstance(audio, str | os.PathLike) else audio


@dataclass(frozen=True)
class Update:
    """New weights that have passed their checks."""

    model: Model
    loaded: Loaded


class Runtime:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.platform = choose_platform(settings.device, settings.dtype, settings.eager, settings.fuse)
        self.model = Model(settings.model, settings)
        logger.info("Loading %s. %s", settings.model, self.checkpoint.config.notice)
        self._trimmed: weakref.WeakKeyDictionary[Voice, Prompt] = weakref.WeakKeyDictionary()
        self.residency = self._on_device(lambda: Residency(self.checkpoint, self.platform, settings))
        self._flow_pages, self._updating = self.residency.limits.flow_pages, threading.Lock()
        self._ahead: Ahead | None = None  # until `solve_ahead`
        self._warned: set[str] = set()
        self._place_enrolment()

    @property
    def checkpoint(self) -> Checkpoint:
        return self.model.checkpoint

    @property
    def frontend(self) -> Frontend:
        return self.model.frontend

    @property
    def voices(self) -> VoiceLibrary:
        return self.model.voices

    @property
    def worker(self) -> Worker:
        return self.residency.worker

    @property
    def loop(self) -> Loop:
        return self.worker.loop

    def _on_device(self, work: Callable[[], T]) -> T:
        try:
            return on_passing_thread(work)
        except torch.OutOfMemoryError as error:
            remedy = "Free some, or set --cache-gb lower"
            raise ConfigurationError(f"{self.platform.device} ran out of memory. {remedy}. ({error})") from error

    def _place_enrolment(self) -> None:
        """It may use the device only while the engine does."""
        with self._updating:
            self.voices.enrol_on(None if self.worker.refusal else self.platform.device, self.platform.capture_lock)

    def solve_ahead(self) -> None:
        """From now on, voices' prompts are solved while no request has work, and again on each new loop."""
        with self._updating:
            if self._ahead and self._ahead.worker is self.worker:
                return
            if self._ahead:
                self._ahead.join()
            self._ahead = Ahead(self.worker, self._prompt_of, self._warned)
            self._ahead.add(self.voices.likeliest())

    def note_voices(self, infos: Iterable[VoiceInfo]) -> None:
        """They have just been stored."""
        if self._ahead:
            self._ahead.add([info.id for info in infos])

    def _prompt_of(self, name: str) -> Prompt | None:
        voice = self.voices.find(name)
        return self._flow_prompt(voice) if voice else None

    def _flow_prompt(self, voice: Voice) -> Prompt:
        return self._trimmed.setdefault(voice, voice.prompt.trimmed()) if self._settings.trim_prompt else voice.prompt

    @contextlib.contextmanager
    def _new_loop(self) -> Iterator[None]:
        """Around a change that may start one, as an update does even when it fails."""
        try:
            yield
        finally:
            if self._ahead:
                self.solve_ahead()

    def release(self, tags: Iterable[str] | None) -> None:
        self._on_device(lambda: self.residency.release(tags))
        self._place_enrolment()

    def resume(self, tags: Iterable[str] | None) -> None:
        with self._new_loop():
            self._on_device(lambda: self.residency.resume(tags))
            self._place_enrolment()

    def check_weights(self, action: str) -> dict[str, Any]:
        return self._on_device(lambda: self.residency.check(action))

    def stage_update(self, path: str | os.PathLike[str]) -> Update:
        model = Model(path, self._settings)
        return Update(model, self._on_device(lambda: self.residency.load(model.checkpoint)))

    def commit_update(self, update: Update) -> None:
        with self._new_loop():
            with self._updating:
                self._on_device(lambda: self.residency.update(update.loaded))
                self.model, old = update.model, self.model
            old.voices.close()
            self._place_enrolment()

    def stats(self) -> Stats:
        return self.worker.stats()

    def close(self) -> None:
        """Stops the loop, and gives the weights' and the caches' memory back."""
        self.residency.close()
        if self._ahead:
            self._ahead.join()
        self.voices.close()

    def request(
        self,
        text: Text,
        voice: str | Voice | None,
        options: Options,
        live: bool = True,
        full_attention: bool = False,
        text_mode: TextMode | None = None,
    ) -> Request:
        """Checks the input, on the caller's thread. Only with a `text_mode` may the text be an iterable."""
        values = given(options, Options)
        if text_mode not in (None, *get_args(TextMode)):
            raise InvalidRequestError(f"text_mode must be sentence or token, not {text_mode!r:.40}.", "text_mode")
        in_pieces = isinstance(text, Iterable | AsyncIterable) and not isinstance(text, str | bytes | Mapping)
        if not (in_pieces and text_mode) and not check_string(text, "text", MAX_CHARACTERS, "The text"):
            raise InvalidRequestError("The text is empty.", "text")
        found, request = self._blank(voice, values, live)
        request = replace(request, full_attention=full_attention)
        chosen = {name: values[name] for name in values.keys() & {"instructions", "language", "normalize"}}
        if "seed" not in values and request.sampling.temperature > 0:  # others' tokens must not depend on the load
            chosen["page_share"] = self.worker.page_share
        reading = self.frontend.reading(found, self._flow_pages, **chosen)
        if isinstance(text, str) and text_mode != "token":
            parts = self.frontend.whole(text, reading)
            return replace(request, parts=list(itertools.islice(parts, 1)), feed=Feed(parts))
        fragments = Fragments([text] if isinstance(text, str) else text)
        parts = (self.frontend.by_token if text_mode == "token" else self.frontend.by_sentence)(fragments, reading)
        return replace(request, feed=Feed(parts, fragments.stop), fragments=fragments)

    def conversion(self, audio: Audio, voice: str | Voice | None, options: Sound, live: bool = True) -> Request:
        _, request = self._blank(voice, given(options, Sound), live)
        room = max(CHUNK_TOKENS, CHUNK_TOKENS * self._flow_pages - len(request.prompt.tokens))
        pieces = self.voices.tokens_of(clip_bytes(audio, "audio"))
        parts = [Part(tokens=piece[start : start + room]) for piece in pieces for start in range(0, len(piece), room)]
        return replace(request, parts=parts)

    def _blank(self, voice: str | Voice | None, values: dict[str, Any], live: bool) -> tuple[Voice, Request]:
        """A request with no parts yet. The quick checks come before the voice, which may have to be enrolled."""
        self.worker.check_room()
        sampling = choose_sampling(self.model.sampling, values)
        shaper = Shaper(values.get("speed", 1.0), values.get("sample_rate", SAMPLE_RATE))
        if "ref_audio" in values:
            found = self.voices.reference(clip_bytes(values["ref_audio"], "ref_audio"), values.get("ref_text"))
        elif values.get("ref_text"):
            raise InvalidRequestError("ref_text is the transcript of ref_audio, which is missing.", "ref_text")
        else:
            found = voice if isinstance(voice, Voice) else self.voices.get(voice)
        return found, Request([], self._flow_prompt(found), sampling, live, shaper=shaper)
