"""Cuts one request's text into segments, lazily, and no longer than the flow's cache has room for."""

import bisect
import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

from cosyserve.errors import InvalidRequestError
from cosyserve.frontend.layout import PAUSES, Layout
from cosyserve.frontend.request import Segment
from cosyserve.frontend.token_mode import TokenMode
from cosyserve.models.config import CHUNK_TOKENS, SpeechRules
from cosyserve.text.boundaries import close
from cosyserve.text.cutter import SegmentText, cut_text
from cosyserve.text.language import resolve
from cosyserve.text.skipped import SKIPPED, skipped_parts
from cosyserve.text.streamed import StreamCutter, WordWriter
from cosyserve.text.tags import Spans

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
    layout: Layout
    encode: Callable[[str], list[int]]
    max_ids: Callable[[], int]  # of a segment that is cut now
    language: str | None
    normalize: bool

    def whole(self, text: str) -> Iterator[Segment]:
        fewest, tokens, read, skipped = self.layout.fewest_ids, 0, 0, self._skipped(text)
        for segment, _ in self._segments(
            cut_text(text, self._count, self.max_ids, fewest=fewest, language=self.language, normalize=self.normalize)
        ):
            tokens, read = tokens + segment.expected_tokens, read + max(len(segment.text) + 1, _FEWEST_CHARACTERS)
            yield replace(segment, tokens_after=tokens * max(0, len(text) - read) // read, skipped=skipped)
            skipped = ()

    def in_one(self, text: str) -> Segment:
        """A whole text that isn't cut."""
        texts = list(cut_text(text, self._count, UNCUT, language=self.language, normalize=self.normalize))
        if not (spoken := Spans().balanced(close(" ".join(text.spoken for text in texts)))):
            raise InvalidRequestError("The text has no words.", "text")
        ids = self.encode(spoken)
        if len(ids) > (most := self.max_ids()):
            raise InvalidRequestError(
                f"A take is one segment, which here holds {most} ids; the text has {len(ids)}.", "text"
            )
        segment = self._layout_for(spoken, ids, "").one_shot(ids, " ".join(text.source for text in texts), 0)
        return replace(segment, skipped=self._skipped(text))

    def by_sentence(self, fragments: Iterable[str]) -> Iterator[Segment]:
        writer = StreamCutter(self._count, self.max_ids, language=self.language, normalize=self.normalize)

        def texts() -> Iterator[SegmentText]:
            for fragment in fragments:
                yield from writer.write(fragment)
            yield from writer.close()

        return self._with_skipped(self._segments(texts()))

    def by_token(self, fragments: Iterable[str]) -> Iterator[Segment]:
        writer = WordWriter(language=self.language, normalize=self.normalize)

        def pieces() -> Iterator[str]:
            for fragment in fragments:  # by the character, so that no cut depends on how the text arrived
                yield from filter(None, map(writer.write, fragment))
            yield writer.close()

        mode = TokenMode(self.layout, self.encode, self.max_ids, resolve(self.language))
        return self._with_skipped((segment, segment.text) for segment in mode.segments(pieces()))

    def _with_skipped(self, segments: Iterable[tuple[Segment, str]]) -> Iterator[Segment]:
        warned = False
        for segment, spoken in segments:
            skipped = self._skipped(spoken, warn=not warned)
            warned |= bool(skipped)
            yield replace(segment, skipped=skipped)

    def _skipped(self, text: str, warn: bool = True) -> tuple[str, ...]:
        parts = tuple(skipped_parts(text, self.layout.config.rules.alphabet))
        if parts and warn:  # the log holds none of a user's text
            logger.warning("%s It left out %d characters.", SKIPPED, sum(map(len, parts)))
        return parts

    def _count(self, text: str) -> int:
        return len(self.encode(text))

    def _segments(self, texts: Iterable[SegmentText]) -> Iterator[tuple[Segment, str]]:
        """Each with the text that the model is given."""
        pause, before, spans = 0, "", Spans()
        for text in texts:
            if spoken := spans.balanced(text.spoken):
                ids = self.encode(spoken)
                yield self._layout_for(spoken, ids, before).one_shot(ids, text.source, pause), spoken
                pause, before = PAUSES[text.pause_after], spoken

    def _layout_for(self, spoken: str, ids: list[int], before: str) -> Layout:
        if len(ids) < self.layout.fewest_ids:
            return self.layout.bare
        return self.layout.in_language_of(spoken, resolve(self.language), before)
