"""How a voice, an instruction and text become the LM's input: in one shot, or with the text streamed in."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from cosyserve.frontend.request import Segment
from cosyserve.models.config import ModelConfig
from cosyserve.models.lm import one_shot_input
from cosyserve.text.language import Language, Tongue

# In tokens, from one segment's last sound to the next one's first.
PAUSES = {"none": 0, "clause": 7, "sentence": 10, "paragraph": 20}


@dataclass(frozen=True)
class Layout:
    """What precedes the text in each of a request's segments."""

    config: ModelConfig
    system: Sequence[int]  # text ids, up to and including the marker
    transcript: Sequence[int] = ()
    speech: Sequence[int] = ()  # the tokens in which the transcript was spoken
    tongue: Tongue | None = None  # the transcript's, where each segment decides whether to have it

    @property
    def bare(self) -> "Layout":
        return replace(self, transcript=(), speech=(), tongue=None)

    @property
    def lead_ids(self) -> int:
        return len(self.system) + len(self.transcript)

    @property
    def fewest_ids(self) -> int:
        """That a segment needs to have the transcript. Upstream warns of bad speech below half of that's length."""
        return min(len(self.transcript), self.config.rules.segment_cap) // 2 if self.tongue else 0

    @property
    def ids_before_speech(self) -> int:
        """In the streamed layout, the text's ids that go to fill the groups of the voice's own speech, and one more."""
        lm = self.config.lm
        return lm.group_ids * (len(self.speech) // lm.group_tokens + 1) - len(self.transcript)

    def in_language_of(self, text: str, language: Language | None, context: str) -> "Layout":
        """Another language's transcript would carry its accent over, so it is left out, as upstream does."""
        return self.bare if self.tongue and self.tongue.differs_from(Tongue(text, language, context)) else self

    def one_shot(self, ids: list[int], text: str, pause: int) -> Segment:
        lm_input = one_shot_input(self.config.lm, [*self.system, *self.transcript, *ids], list(self.speech))
        bounds = self.config.rules.length_bounds(len(ids))
        lead = self.lead_ids
        return Segment(
            tuple(lm_input),
            *bounds,
            pause_before=pause,
            text=text,
            text_tokens=len(ids),
            prefix=1 + lead,
            lead_ids=lead,
        )


class Interleaver:
    """One segment in the streamed layout. Transcript and text are one stream, and all speech is another."""

    def __init__(self, layout: Layout, pause: int, reserve: int) -> None:
        self._config, self._pause, self._reserve, self._lead_ids = layout.config, pause, reserve, layout.lead_ids
        self._input = [self._config.lm.sos, *self._rows(layout.system)]
        self._text, self._speech = self._rows(layout.transcript), list(layout.speech)
        ids, tokens = self._config.lm.group_ids, self._config.lm.group_tokens
        groups = min(len(self._text) // ids, len(self._speech) // tokens)  # that the voice alone fills
        self._prefix = len(self._input) + groups * (ids + tokens)
        self._tokens = 0  # to be generated in the groups so far
        self.ids = 0  # of the text so far

    def _rows(self, ids: Sequence[int]) -> list[int]:
        return [self._config.lm.logits + text_id for text_id in ids]

    def write(self, ids: Sequence[int]) -> Iterator[Segment]:
        """An instalment for each group that is now whole and has tokens to generate. None may be a control id."""
        self.ids += len(ids)
        self._text += self._rows(ids)
        group_ids, group_tokens = self._config.lm.group_ids, self._config.lm.group_tokens
        while len(self._text) >= group_ids:
            known = self._speech[:group_tokens]
            self._input += self._text[:group_ids] + known
            del self._text[:group_ids], self._speech[:group_tokens]
            if len(known) < group_tokens:
                self._tokens += group_tokens - len(known)
                yield self._instalment(self._tokens, self._tokens, awaits_text=True, reserve=self._reserve)

    def close(self, text: str) -> Segment:
        self._input += [*self._text, self._config.lm.task, *self._speech]
        least, most = self._config.rules.length_bounds(self.ids)
        most = max(most, self._tokens + 1)  # the groups of a long transcript may have used it all
        return self._instalment(least, most, text=text, text_tokens=self.ids)

    def _instalment(self, least: int, most: int, **fields: Any) -> Segment:
        segment = Segment(tuple(self._input), least, most, pause_before=self._pause, prefix=self._prefix, **fields)
        self._input, self._prefix = [], 0
        return replace(segment, lead_ids=self._lead_ids)
