"""Cuts one request's text into segments, lazily, and no longer than the flow's cache has room for."""

import bisect
import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from cosyserve.errors import InvalidRequestError
from cosyserve.frontend.layout import PAUSES, Layout
from cosyserve.frontend.request import Segment
from cosyserve.frontend.stage import Speaker, Spoken, Stage
from cosyserve.frontend.token_mode import TokenMode
from cosyserve.frontend.wording import Wording
from cosyserve.models.config import CHUNK_TOKENS, SpeechRules
from cosyserve.text.boundaries import close
from cosyserve.text.cues import Item, Pause, Style
from cosyserve.text.cutter import SegmentText, TextCutter
from cosyserve.text.language import resolve
from cosyserve.text.lexicon import Lexicon
from cosyserve.text.normalize import Normalizer
from cosyserve.text.script import ScriptReader, flat, follow, voiced_text
from cosyserve.text.skipped import SKIPPED, skipped_parts
from cosyserve.text.streamed import StreamCutter, WordWriter
from cosyserve.text.tags import Spans
from cosyserve.text.tokenizer import TextTokenizer
from cosyserve.text.tracer import Tracer

logger = logging.getLogger(__name__)

MIN_IDS = 12
_FEWEST_CHARACTERS = 8  # that a segment is taken to stand for; its text leaves out tags and markup
UNCUT = 1 << 20  # a cap at which only paragraphs end a segment
MOST_SHORTENING = 3  # under load; any shorter, and most sentences would be cut in the middle


def ids_that_fit(rules: SpeechRules, pages: float, prompt_tokens: int) -> int:
    """A segment's most text ids: the checkpoint's cap, or less where it and its prompt would outgrow so many pages."""
    sizes = range(min(MIN_IDS, rules.segment_cap), rules.segment_cap + 1)
    room = CHUNK_TOKENS * pages - prompt_tokens
    fitting = bisect.bisect(sizes, room, key=lambda ids: Segment((), *rules.length_bounds(ids)).expected_tokens)
    return sizes[max(0, fitting - 1)]


def ids_under_load(rules: SpeechRules, page_share: float, prompt_tokens: int) -> int:
    return max(rules.segment_cap // MOST_SHORTENING, ids_that_fit(rules, page_share, prompt_tokens))


@dataclass(frozen=True)
class Segmenter:
    speaker: Speaker
    find_speaker: Callable[[str], Speaker]  # for a voice that the text names
    tokenizer: TextTokenizer
    language: str | None
    normalize: bool
    lexicon: Lexicon
    speed: float
    timed: bool  # each segment gets its words

    def whole(self, text: str) -> Iterator[Segment]:
        stage, checked = self.prepare(text)
        tokens, read, skipped = 0, 0, self._all_skipped(checked)
        tracer, script = self._script([text], warns=False) if self.timed else (None, checked)
        fewest = self.speaker.layout.fewest_ids
        writer = TextCutter(self._normalizer(tracer), self._count, stage.max_ids, fewest=fewest)
        spoken = stage.segments(flat(follow(script, writer, writer.normalizer)), partial(self._segments, stage))
        for segment in self._with_words((segment for segment, _ in spoken), tracer):
            tokens, read = tokens + segment.expected_tokens, read + max(len(segment.text) + 1, _FEWEST_CHARACTERS)
            yield replace(segment, tokens_after=tokens * max(0, len(text) - read) // read, skipped=skipped)
            skipped = ()

    def prepare(self, text: str) -> tuple[Stage, list[Item]]:
        """Bad markup and unknown voices anywhere in a whole text raise here, before any of it is spoken."""
        stage, reader = self._stage(), ScriptReader(self.normalize)
        script = list(reader.read([text]))
        for name, place in reader.voices.items():
            stage.call(name, place)
        return stage, script

    def in_one(self, text: str) -> Segment:
        """A whole text that isn't cut."""
        (stage, script), writer = self.prepare(text), TextCutter(self._normalizer(), self._count, UNCUT)
        texts = []
        for part in flat(follow(script, writer, writer.normalizer)):
            if isinstance(part, SegmentText):
                texts.append(part)
            elif isinstance(part, Pause) or part.style != Style(language=part.style.language):
                raise InvalidRequestError(
                    "A take is one segment, so its text can't have a pause, <voice> or <prosody>.", "text"
                )
        if not (spoken := Spans().balanced(close(" ".join(text.spoken for text in texts)))):
            raise InvalidRequestError("The text has no words.", "text")
        ids = self.tokenizer.encode(spoken)
        if len(ids) > (most := stage.max_ids()):
            raise InvalidRequestError(
                f"A take is one segment, which here holds {most} ids; the text has {len(ids)}.", "text"
            )
        segment = _layout_for(stage, spoken, ids, "").one_shot(ids, " ".join(text.source for text in texts), 0)
        return replace(segment, skipped=self._all_skipped(script))

    def by_sentence(self, fragments: Iterable[str]) -> Iterator[Segment]:
        stage, (tracer, script) = self._stage(), self._script(fragments)
        writer = StreamCutter(self._normalizer(tracer), self._count, stage.max_ids)
        texts = flat(follow(script, writer, writer.normalizer))
        return self._with_words(self._with_skipped(stage.segments(texts, partial(self._segments, stage))), tracer)

    def by_token(self, fragments: Iterable[str]) -> Iterator[Segment]:
        stage, (tracer, script) = self._stage(), self._script(fragments)
        writer = WordWriter(self._normalizer(tracer))

        def passage(pieces: Iterable[str]) -> Iterator[Spoken]:
            mode = TokenMode(stage.speaker.layout, self.tokenizer.encode, stage.max_ids, stage.language, stage.spans)
            return ((segment, segment.text) for segment in mode.segments(pieces))

        # By the character, so that no cut depends on how the text arrived.
        pieces = filter(None, follow(script, writer, writer.normalizer, 1))
        return self._with_words(self._with_skipped(stage.segments(pieces, passage)), tracer)

    def _script(self, fragments: Iterable[str], warns: bool = True) -> tuple[Tracer | None, Iterable[Item]]:
        reader, tracer = ScriptReader(self.normalize, warns), Tracer() if self.timed else None
        return tracer, tracer.read(reader, fragments) if tracer else reader.read(fragments)

    def _with_words(self, segments: Iterator[Segment], tracer: Tracer | None) -> Iterator[Segment]:
        if tracer is None:
            return segments
        return Wording(tracer.words, self.tokenizer.decode, self.speaker.layout.config).added_to(segments)

    def _normalizer(self, tracer: Tracer | None = None) -> Normalizer:
        return Normalizer(self.language, self.normalize, self.lexicon, tracer)

    def _stage(self) -> Stage:
        return Stage(self.speaker, self.find_speaker, resolve(self.language), self.speed)

    def _with_skipped(self, segments: Iterable[Spoken]) -> Iterator[Segment]:
        warned = False
        for segment, spoken in segments:
            skipped = self._skipped(spoken, warn=not warned)
            warned |= bool(skipped)
            yield replace(segment, skipped=skipped)

    def _all_skipped(self, script: list[Item]) -> tuple[str, ...]:
        return self._skipped(voiced_text(script, self.lexicon)) if self.speaker.layout.config.rules.alphabet else ()

    def _skipped(self, text: str, warn: bool = True) -> tuple[str, ...]:
        parts = tuple(skipped_parts(text, self.speaker.layout.config.rules.alphabet))
        if parts and warn:  # the log holds none of a user's text
            logger.warning("%s It left out %d characters.", SKIPPED, sum(map(len, parts)))
        return parts

    def _count(self, text: str) -> int:
        return len(self.tokenizer.encode(text))

    def _segments(self, stage: Stage, texts: Iterable[SegmentText]) -> Iterator[Spoken]:
        pause, before = 0, ""
        for text in texts:
            if spoken := stage.spans.balanced(text.spoken):
                ids = self.tokenizer.encode(spoken)
                yield _layout_for(stage, spoken, ids, before).one_shot(ids, text.source, pause), spoken
                pause, before = PAUSES[text.pause_after], spoken


def _layout_for(stage: Stage, spoken: str, ids: list[int], before: str) -> Layout:
    layout = stage.speaker.layout
    return layout.bare if len(ids) < layout.fewest_ids else layout.in_language_of(spoken, stage.language, before)
