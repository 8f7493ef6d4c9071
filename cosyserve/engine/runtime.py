"""Everything behind an Engine, open to the benchmark and the tests."""

import itertools
import logging
import os
import weakref
from collections.abc import AsyncIterable, Iterable, Mapping
from dataclasses import replace
from typing import Any, get_args

import torch

from cosyserve.audio.decode import read_clip
from cosyserve.audio.shape import Shaper
from cosyserve.engine.build import build_loop
from cosyserve.engine.feed import Feed
from cosyserve.engine.fragments import Fragments
from cosyserve.engine.frontend import Frontend
from cosyserve.engine.loop import Loop
from cosyserve.engine.options import (
    Audio,
    Options,
    Sound,
    Text,
    TextMode,
    check_string,
    choose_sampling,
    default_sampling,
    given,
)
from cosyserve.engine.request import Part, Request
from cosyserve.engine.settings import Settings
from cosyserve.engine.worker import Worker
from cosyserve.errors import ConfigurationError, InvalidRequestError
from cosyserve.models.checkpoint import open_checkpoint
from cosyserve.models.config import CHUNK_TOKENS, SAMPLE_RATE
from cosyserve.models.prompt import Prompt
from cosyserve.runner.platforms import choose_platform
from cosyserve.text import MAX_CHARACTERS
from cosyserve.threads import on_passing_thread
from cosyserve.voices.library import Voice, VoiceLibrary

logger = logging.getLogger(__name__)


def clip_bytes(audio: Audio, param: str) -> bytes:
    return read_clip(audio, param) if isinstance(audio, str | os.PathLike) else audio


class Runtime:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.platform = choose_platform(settings.device, settings.dtype, settings.eager)
        self.checkpoint = checkpoint = open_checkpoint(settings.model)
        logger.info("Loading %s. %s", settings.model, checkpoint.config.notice)
        self._sampling = default_sampling(checkpoint)
        self.frontend, self.voices = Frontend(checkpoint), VoiceLibrary(checkpoint, settings.voice_aliases or {})
        self._trimmed: weakref.WeakKeyDictionary[Voice, Prompt] = weakref.WeakKeyDictionary()
        try:
            loop = on_passing_thread(lambda: build_loop(checkpoint, self.platform, settings))
        except torch.OutOfMemoryError as error:
            remedy = "Free some, or set --cache-gb lower"
            raise ConfigurationError(
                f"{self.platform.device} ran out of memory at start-up. {remedy}. ({error})"
            ) from error
        self.worker, self._flow_pages = Worker(loop), loop.scheduler.wave.pages.size

    @property
    def loop(self) -> Loop:
        return self.worker.loop

    def close(self) -> None:
        """Stops the loop, and gives the weights' and the caches' memory back."""
        self.worker.close()
        self.voices.close()
        self.platform.release_memory()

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
        sampling = choose_sampling(self._sampling, values)
        shaper = Shaper(values.get("speed", 1.0), values.get("sample_rate", SAMPLE_RATE))
        if "ref_audio" in values:
            found = self.voices.reference(clip_bytes(values["ref_audio"], "ref_audio"), values.get("ref_text"))
        elif values.get("ref_text"):
            raise InvalidRequestError("ref_text is the transcript of ref_audio, which is missing.", "ref_text")
        else:
            found = voice if isinstance(voice, Voice) else self.voices.get(voice)
        prompt = self._trimmed.setdefault(found, found.prompt.trimmed()) if self._settings.trim_prompt else found.prompt
        return found, Request([], prompt, sampling, live, shaper=shaper)
