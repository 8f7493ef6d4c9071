"""The direction that is in force while a text is cut, and what it leaves on the segments."""

import itertools
import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import TypeVar, cast

from cosyserve.audio.shape import MAX_SPEED, MIN_SPEED
from cosyserve.errors import InvalidRequestError
from cosyserve.frontend.layout import PAUSES, Layout
from cosyserve.frontend.request import Segment
from cosyserve.models.prompt import Prompt
from cosyserve.text.cues import Change, Cut, Pause, Place, Style
from cosyserve.text.language import Language
from cosyserve.text.tags import Spans

logger = logging.getLogger(__name__)

T = TypeVar("T")
Spoken = tuple[Segment, str]  # with the text that the model is given


@dataclass(frozen=True)
class Speaker:
    """A voice, as one request's segments need it."""

    layout: Layout
    max_ids: Callable[[], int]  # of a segment that is cut now
    prompt: Prompt | None = None  # the flow's, unless it is the request's own


def voice_at(place: Place, find: Callable[[str], T], name: str) -> T:
    """A voice that a text names there."""
    try:
        return find(name)
    except InvalidRequestError as error:
        raise place.error(error, type(error)) from None


class Stage:
    """One reading of a text. A *passage* is the text between two cuts."""

    def __init__(self, own: Speaker, find: Callable[[str], Speaker], language: Language | None, speed: float) -> None:
        self._speakers: dict[str | None, Speaker] = {None: own}
        self._find, self._language, self._speed, self._style = find, language, speed, Style()
        self.spans = Spans()
        self._has_limited = False

    @property
    def speaker(self) -> Speaker:
        return self._speakers[self._style.voice]

    @property
    def language(self) -> Language | None:
        return self._style.language or self._language

    def max_ids(self) -> int:
        return self.speaker.max_ids()

    def call(self, name: str, place: Place) -> None:
        if name not in self._speakers:
            self._speakers[name] = voice_at(place, self._find, name)

    def segments(self, parts: Iterable[T | Cut], make: Callable[[Iterable[T]], Iterable[Spoken]]) -> Iterator[Spoken]:
        """`make` gives one passage's. A pause at the text's end comes as a segment that has nothing else."""
        pause: float | None = None
        gap = 0
        for is_cut, group in itertools.groupby(parts, lambda part: isinstance(part, Cut)):
            if not is_cut:
                for segment, spoken in make(cast(Iterable[T], group)):
                    yield self._directed(segment, pause, gap), spoken
                    if not segment.awaits_text:
                        pause, gap = None, 0
                continue
            for cut in group:
                if isinstance(cut, Pause):
                    pause = (pause or 0) + cut.seconds
                elif isinstance(cut, Change):
                    if cut.style.voice:
                        self.call(cut.style.voice, cut.style.voice_place)
                    self._style, gap = cut.style, max(gap, PAUSES[cut.gap])
        if pause:
            yield Segment(pause=pause), ""

    def _directed(self, segment: Segment, pause: float | None, gap: int) -> Segment:
        wanted = self._speed * self._style.rate
        speed = min(max(wanted, MIN_SPEED), MAX_SPEED)
        if speed != wanted and not self._has_limited:
            self._has_limited = True
            logger.warning("The speed and the SSML's rate come to %g, so the nearest, %g, is used.", wanted, speed)
        return replace(
            segment,
            pause_before=max(segment.pause_before, gap),
            pause=pause,
            prompt=self.speaker.prompt,
            speed=None if speed == self._speed else speed,
            gain=self._style.gain,
        )
