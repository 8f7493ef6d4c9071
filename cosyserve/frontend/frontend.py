"""Checks a caller's input, finds the voice, and makes the request. It loads none of the three networks."""

import itertools
import logging
import math
import operator
import os
import weakref
from collections.abc import AsyncIterable, Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self, get_args

from cosyserve.audio.shape import Shaper
from cosyserve.errors import CheckpointError, InvalidRequestError
from cosyserve.frontend.layout import Layout
from cosyserve.frontend.options import (
    MAX_INSTRUCTIONS,
    ClipSource,
    Options,
    SoundOptions,
    Text,
    TextMode,
    check_string,
    checked_remakes,
    choose_sampling,
    clip_bytes,
    default_sampling,
    given,
)
from cosyserve.frontend.producer import Producer
from cosyserve.frontend.request import Request, Segment
from cosyserve.frontend.rollouts import MAX_TAKE_CHARACTERS, check_takes, spoken_tokens
from cosyserve.frontend.segmenter import Segmenter, ids_that_fit, ids_under_load
from cosyserve.frontend.stage import Speaker
from cosyserve.frontend.streamed_text import StreamedText
from cosyserve.models.checkpoint import Checkpoint, local_path, open_checkpoint
from cosyserve.models.config import CHUNK_TOKENS, SAMPLE_RATE, SpeechRules
from cosyserve.models.prompt import Prompt
from cosyserve.options import EngineOptions
from cosyserve.text import MAX_CHARACTERS
from cosyserve.text.cutter import cut_text
from cosyserve.text.language import Tongue, resolve
from cosyserve.text.lexicon import Lexicon
from cosyserve.text.tags import END_OF_PROMPT
from cosyserve.text.tokenizer import TextTokenizer
from cosyserve.voices.enrol import CheckWanted
from cosyserve.voices.library import VoiceLibrary
from cosyserve.voices.voice import Voice

logger = logging.getLogger(__name__)

_REMEDY = "Leave it out, or use a model that has it, such as cosyvoice3."


def _fixed(segment: Segment, values: dict[str, Any]) -> Segment:
    tokens = operator.index(values.get("fixed_tokens", 0))
    return replace(segment, min_tokens=tokens, max_tokens=tokens) if tokens and segment.lm_input else segment


def _saying(request: Request, pieces: Iterable[tuple[int, ...]], flow_pages: int) -> Request:
    """With supplied tokens, cut where they would outgrow the flow's cache."""
    room = max(CHUNK_TOKENS, CHUNK_TOKENS * flow_pages - len(request.prompt.tokens))
    segments = [Segment(tokens=piece[at : at + room]) for piece in pieces for at in range(0, len(piece), room)]
    return replace(request, segments=segments, sampled=False)


class Frontend:
    """One checkpoint's tokenizer, voices and defaults."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        name: str = "",
        aliases: Mapping[str, str] | None = None,
        trim_prompt: bool = True,
        lexicon: Mapping[str, str] | None = None,
    ) -> None:
        self.checkpoint, self.name, self._trim_prompt = checkpoint, name, trim_prompt
        self._config = config = checkpoint.config
        self._lexicon = Lexicon(lexicon or {})
        self._sampling = default_sampling(checkpoint)
        self._tokenizer = TextTokenizer(checkpoint.text_folder)
        if self._tokenizer.size > config.lm.text_vocabulary:
            raise CheckpointError(
                f"{checkpoint.text_folder / 'vocab.json'} and the tags make {self._tokenizer.size} ids, "
                f"but the LM has {config.lm.text_vocabulary}."
            )
        # An instruction stands between the system prompt and its marker.
        has = {"instructions": config.rules.system_prompt, "token_text": config.rules.token_text}
        self.modes = frozenset(filter(has.get, has))
        self.voices = VoiceLibrary(checkpoint, aliases)
        self._trimmed: weakref.WeakKeyDictionary[Voice, Prompt] = weakref.WeakKeyDictionary()
        self._fewest_ids, self._has_shortened = config.rules.segment_cap, False  # so that each warning comes once

    @classmethod
    def open(cls, model: str | os.PathLike[str], options: EngineOptions) -> Self:
        checkpoint = open_checkpoint(model, options.base_model)
        path = local_path(model)  # of a path, the name is only the last part: servers show it
        name = path.resolve().name if path else os.fspath(model)
        return cls(checkpoint, name, options.voice_aliases, options.trim_prompt, options.lexicon)

    def speech_request(
        self,
        text: Text,
        voice: str | Voice | None,
        options: Options,
        check_wanted: CheckWanted,
        flow_pages: int,
        page_share: Callable[[], float],
        *,
        live: bool,
        full_attention: bool = False,
        text_mode: TextMode | None = None,
    ) -> Request:
        """Only with a `text_mode` may the text be an iterable. Of a string, the first segment is made here."""
        values = given(options, Options)
        if text_mode not in (None, *get_args(TextMode)):
            raise InvalidRequestError(f"text_mode must be sentence or token, not {text_mode!r:.40}.", "text_mode")
        if text_mode == "token" and "token_text" not in self.modes:
            raise InvalidRequestError(f"This model has no mode for text token by token. {_REMEDY}", "text_mode")
        in_pieces = isinstance(text, Iterable | AsyncIterable) and not isinstance(text, str | bytes | Mapping)
        if not (in_pieces and text_mode) and not check_string(text, "text", MAX_CHARACTERS, "The text"):
            raise InvalidRequestError("The text is empty.", "text")
        chosen, remakes = self._reading(values), checked_remakes(values, text_mode)
        found, request = self._without_segments(voice, values, check_wanted, live, full_attention)
        request = replace(request, timed=values.get("timestamps", False) or remakes > 0, remakes=remakes)
        if "seed" not in values and request.sampling.temperature > 0:  # others' tokens must not depend on the load
            chosen["page_share"] = page_share
        segmenter = self.segmenter(found, flow_pages, timed=request.timed, **chosen)
        if isinstance(text, str) and text_mode != "token":
            segments = segmenter.whole(text)
            first = list(itertools.islice(segments, 1))
            if values.get("fixed_tokens"):
                return replace(request, segments=[_fixed(one, values) for one in first])
            return replace(request, segments=first, producer=Producer(segments))
        if isinstance(text, str):
            segmenter.prepare(text)
        streamed = StreamedText([text] if isinstance(text, str) else text)
        segments = segmenter.by_token(streamed) if text_mode == "token" else segmenter.by_sentence(streamed)
        return replace(request, producer=Producer(segments, streamed.stop), streamed_text=streamed)

    def conversion_request(
        self,
        audio: ClipSource,
        voice: str | Voice | None,
        options: SoundOptions,
        check_wanted: CheckWanted,
        flow_pages: int,
        live: bool,
    ) -> Request:
        _, request = self._without_segments(voice, given(options, SoundOptions), check_wanted, live, False)
        return _saying(request, self.voices.tokens_of(clip_bytes(audio, "audio"), check_wanted), flow_pages)

    def rendering_request(
        self,
        tokens: Sequence[int],
        voice: str | Voice | None,
        options: SoundOptions,
        check_wanted: CheckWanted,
        flow_pages: int,
    ) -> Request:
        values, spoken = given(options, SoundOptions), spoken_tokens(tokens, self._config)
        return _saying(self._without_segments(voice, values, check_wanted, False, False)[1], [spoken], flow_pages)

    def rollout_request(
        self,
        text: str,
        voice: str | Voice | None,
        options: Options,
        check_wanted: CheckWanted,
        flow_pages: float,
        n: int,
        audio: bool,
    ) -> Request:
        """The text is one segment, since a trainer wants one sequence a take."""
        values = given(options, Options)
        check_takes(n, audio)
        if name := next(filter(values.get, ("timestamps", "remakes")), None):
            raise InvalidRequestError(f"A rollout gives the takes as they were drawn, so it has no {name}.", name)
        check_string(text, "text", MAX_TAKE_CHARACTERS, "The text")
        chosen = self._reading(values)
        found, request = self._without_segments(voice, values, check_wanted, False, False)
        take = self.segmenter(found, flow_pages if audio else math.inf, **chosen).in_one(text)
        take = _fixed(replace(take, prefix=len(take.lm_input) - 1), values)
        return replace(request, segments=[take] * n, rollout=True, voiced=audio)

    def _reading(self, values: dict[str, Any]) -> dict[str, Any]:
        """The options that say how text is read."""
        names = values.keys() & {"instructions", "language", "normalize", "use_transcript", "cast", "speed"}
        lexicon = Lexicon(values["lexicon"], self._lexicon) if "lexicon" in values else None
        return {name: values[name] for name in names} | {"lexicon": lexicon}

    def _without_segments(
        self, voice: str | Voice | None, values: dict[str, Any], check_wanted: CheckWanted, live: bool, full: bool
    ) -> tuple[Voice, Request]:
        """The quick checks come before the voice, which may have to be enrolled."""
        check_string(values.get("instructions", ""), "instructions", MAX_INSTRUCTIONS, "The text of the instructions")
        resolve(values.get("language"))
        for name in ("normalize", "use_transcript", "timestamps"):
            if not isinstance(value := values.get(name, True), bool):
                raise InvalidRequestError(f"{name} must be true or false, not {value!r:.40}.", name)
        sampling = choose_sampling(self._sampling, values)
        shaper = Shaper(values.get("speed", 1.0), values.get("sample_rate", SAMPLE_RATE))
        if "ref_audio" in values:
            clip = clip_bytes(values["ref_audio"], "ref_audio")
            found = self.voices.reference(clip, values.get("ref_text"), check_wanted)
        elif values.get("ref_text"):
            raise InvalidRequestError("ref_text is the transcript of ref_audio, which is missing.", "ref_text")
        else:
            found = voice if isinstance(voice, Voice) else self.voices.get(voice, check_wanted)
        return found, Request([], self.flow_prompt(found), sampling, live, full, shaper=shaper)

    def flow_prompt(self, voice: Voice) -> Prompt:
        """Always the same object, so that a voice's requests share its pages."""
        return self._trimmed.setdefault(voice, voice.prompt.trimmed()) if self._trim_prompt else voice.prompt

    def segmenter(
        self,
        voice: Voice,
        flow_pages: float = math.inf,
        page_share: Callable[[], float] = lambda: math.inf,
        *,
        instructions: str = "",
        language: str | None = None,
        normalize: bool = True,
        use_transcript: bool | None = None,
        lexicon: Lexicon | None = None,
        cast: Mapping[str, Voice] | None = None,
        speed: float = 1.0,
        timed: bool = False,
    ) -> Segmenter:
        """`flow_pages` is the cache's size, and `page_share` what one request can count on just now."""

        def speaker(voice: Voice, prompt: Prompt | None = None) -> Speaker:
            layout = self._layout(voice, instructions, use_transcript)
            return Speaker(layout, self._max_ids(voice, flow_pages, page_share), prompt)

        def named(name: str) -> Speaker:
            found = self.voices.get(name) if cast is None else cast[name]
            return speaker(found, self.flow_prompt(found))

        lexicon = self._lexicon if lexicon is None else lexicon
        return Segmenter(speaker(voice), named, self._tokenizer, language, normalize, lexicon, float(speed), timed)

    def _without_system(self, text: str) -> str:
        """Instructions and transcripts copied from upstream's examples begin with the system prompt."""
        return text.strip().removeprefix(self._config.rules.system_prompt or SpeechRules.system_prompt).strip()

    def _layout(self, voice: Voice, instructions: str, use_transcript: bool | None) -> Layout:
        rules, encode, marker = self._config.rules, self._tokenizer.encode, self._tokenizer.end_of_prompt
        if instructions := self._without_system(instructions.replace(END_OF_PROMPT, " ")):
            if "instructions" not in self.modes:
                raise InvalidRequestError(f"This model has no mode for instructions. {_REMEDY}", "instructions")
            return Layout(self._config, [*encode(f"{rules.system_prompt} {instructions}"), marker])
        system = [*encode(rules.system_prompt), marker] if rules.system_prompt else []
        said = self._without_system((voice.transcript or "").rpartition(END_OF_PROMPT)[2])
        transcript = voice.transcript_ids or encode(said)
        usable = rules.prompt_in_lm and transcript and voice.prompt.tokens  # with no speech, it would be spoken
        if not usable or use_transcript is False:
            return Layout(self._config, system)
        tongue = None if use_transcript else Tongue(self._tokenizer.decode(list(transcript)))
        return Layout(self._config, system, transcript, voice.prompt.tokens, tongue)

    def _max_ids(self, voice: Voice, flow_pages: float, page_share: Callable[[], float]) -> Callable[[], int]:
        rules, prompt_tokens = self._config.rules, len(voice.prompt.tokens)
        usual = ids_that_fit(rules, flow_pages, prompt_tokens)
        if usual < self._fewest_ids:
            self._fewest_ids = usual
            logger.warning("The cache is small, so text is cut into segments of %d ids. Raise --cache-gb.", usual)

        def current() -> int:
            if (share := page_share()) == math.inf or (ids := ids_under_load(rules, share, prompt_tokens)) >= usual:
                return usual
            if not self._has_shortened:
                self._has_shortened = True
                logger.warning("The flow's cache is short, so segments are cut shorter under load. Raise --cache-gb.")
            return ids

        return current

    def warm_up(self) -> None:
        """Loads what reads numbers, in each language that has it."""
        for text in ("It is 12:30, and $3.50.", "现在是12点。"):
            list(cut_text(text, lambda words: len(self._tokenizer.encode(words)), self._config.rules.segment_cap))
