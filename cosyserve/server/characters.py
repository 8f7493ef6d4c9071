"""A text's characters, with times, as its speech goes by. Joined, they are the text itself, with all its markup."""

import re
from typing import NamedTuple

from cosyserve.speech import Speech

AFTER_WORD = re.compile(r"[^\w\s]{0,16}\s?")  # a client takes a word to be whole once the space after it has come


class Character(NamedTuple):
    text: str
    start: float  # seconds from the speech's start
    end: float


class Speller:
    """A word's time is shared evenly among its characters, and the time between two words among those between them."""

    def __init__(self) -> None:
        self._rest, self._ended = "", False  # the text that hasn't been given out, and whether more can come
        self._place, self._time = 0, 0.0  # where and when that begins

    def write(self, text: str, last: bool = False) -> None:
        self._rest += text
        self._ended = last

    def spell(self, chunk: Speech) -> list[Character]:
        """Up to the chunk's last word. The text's last character waits for the last chunk, and ends with the sound."""
        characters: list[Character] = []
        if self._rest:
            limit = self._place + len(self._rest) - self._ended
            for word in chunk.words:
                characters += self._take(min(word.text_start, limit), word.start)
                characters += self._take(min(word.text_end, limit), word.end)
            if chunk.words and (after := AFTER_WORD.match(self._rest)):
                characters += self._take(min(self._place + after.end(), limit), self._time)
        if chunk.finish_reason:
            seconds = (chunk.offset + len(chunk.samples)) / chunk.sample_rate
            characters += self._take(self._place + len(self._rest), seconds)
        return characters

    def _take(self, place: int, time: float) -> list[Character]:
        count = place - self._place
        if count <= 0:
            self._time = max(self._time, time)
            return []
        text, self._rest = self._rest[:count], self._rest[count:]
        start, step = self._time, max(0, time - self._time) / count
        self._place, self._time = place, start + count * step
        return [Character(one, start + index * step, start + (index + 1) * step) for index, one in enumerate(text)]
