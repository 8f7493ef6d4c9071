"""How a voice, an instruction and text become the LM's input: in one shot, or with the text streamed in."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from cosyserve.engine.request import Part
from cosyserve.models.config import ModelConfig
from cosyserve.models.lm import one_shot_input

GROUP_IDS, GROUP_TOKENS = 5, 15
# In tokens, from one segment's last sound to the next one's first.
PAUSES = {"none": 0, "clause": 7, "sentence": 10, "paragraph": 20}


@dataclass(frozen=True)
class Layout:
    """What precedes the text in each of a request's segments."""

    config: ModelConfig
    system: Sequence[int]  # text ids, up to and including the marker
    transcript: Sequence[int] = ()
    speech: Sequence[int] = ()  # the tokens in which the transcript was spoken

    def one_shot(self, ids: list[int], text: str, pause: int) -> Part:
        lm_input = one_shot_input(self.config.lm, [*self.system, *self.transcript, *ids], list(self.speech))
        bounds = self.config.rules.length_bounds(len(ids))
        return Part(tuple(lm_input), *bounds, pause=pause, text=text, text_tokens=len(ids))


class Interleaver:
    """One segment in the streamed layout. Transcript and text are one stream, and all speech is another."""

    def __init__(self, layout: Layout, pause: int, reserve: int) -> None:
        self._config, self._pause, self._reserve = layout.config, pause, reserve
        self._input = [self._config.lm.sos, *self._rows(layout.system)]
        self._text, self._speech = self._rows(layout.transcript), list(layout.speech)
        self._tokens = 0  # to be generated in the groups so far
        self.ids = 0  # of the text so far

    def _rows(self, ids: Sequence[int]) -> list[int]:
        return [self._config.lm.logits + text_id for text_id in ids]

    def write(self, ids: Sequence[int]) -> Iterator[Part]:
        """A part for each group that is now whole and has tokens to generate. None of those may be a control id."""
        self.ids += len(ids)
        self._text += self._rows(ids)
        while len(self._text) >= GROUP_IDS:
            known = self._speech[:GROUP_TOKENS]
            self._input += self._text[:GROUP_IDS] + known
            del self._text[:GROUP_IDS], self._speech[:GROUP_TOKENS]
            if len(known) < GROUP_TOKENS:
                self._tokens += GROUP_TOKENS - len(known)
                lm_input, self._input, count = tuple(self._input), [], self._tokens
                yield Part(lm_input, count, count, awaits_text=True, reserve=self._reserve, pause=self._pause)

    def close(self, text: str) -> Part:
        lm_input = (*self._input, *self._text, self._config.lm.task, *self._speech)
        least, most = self._config.rules.length_bounds(self.ids)
        most = max(most, self._tokens + 1)  # the groups of a long transcript may have used it all
        return Part(lm_input, least, most, pause=self._pause, text=text, text_tokens=self.ids)
