"""Follows a caller's text through the passes that read it, and so knows which written word each spoken letter is of.

    the caller's text ─ ScriptReader ─ Blocks ─ inline.clean ─ the rules ─ spoken text

Every pass keeps the text's order, so a queue of spans stands between each and the next.
"""

import re
import unicodedata
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Protocol

from cosyserve.text.blocks import Blocks
from cosyserve.text.cues import Item, Mark, Pause, Reading
from cosyserve.text.spans import Span, Trail, carry, count_signs, hull
from cosyserve.text.tags import has_words
from cosyserve.text.written import WrittenMark, WrittenWords

# A pass gets each tag and each line apart from the rest, and a long line in parts.
_PART = re.compile(r"[<\[]?[^<>\[\]\n]{0,256}[>\]\n]?")


class Reader(Protocol):
    """A ScriptReader."""

    def write(self, fragment: str, last: bool = False) -> list[Item]: ...


def _parts(text: str) -> Iterator[str]:
    return filter(None, _PART.findall(text))


def _written(item: Item) -> str:
    return item if isinstance(item, str) else item.written if isinstance(item, Reading) else ""


def _decomposed(text: str) -> list[str]:
    """Each sign's parts. They are as many before and after the normaliser has joined letters with their accents."""
    return [unicodedata.normalize("NFD", sign) for sign in "".join(text.split())]


class Tracer:
    """For one reading of one text. `read` gives the script, and the Normalizer that is led through it does the rest."""

    def __init__(self) -> None:
        self.words = WrittenWords()
        self._scripted: deque[Span] = deque()
        self._lined: deque[Span] = deque()  # one for each part of a sign
        self._cleaned: deque[Span] = deque()
        self._paused = 0.0  # seconds so far
        self._marks: list[tuple[str, int, float]] = []  # that no word has followed yet, with their place and `_paused`

    def read(self, reader: Reader, fragments: Iterable[str]) -> Iterator[Item]:
        trail, done = Trail(), 0
        for part in (part for fragment in fragments for part in _parts(fragment)):
            trail.put(part, [(done + sign.start(), done + sign.end()) for sign in re.finditer(r"\S", part)])
            done += len(part)
            items = reader.write(part)
            if any(isinstance(item, Reading) and item.written for item in items):
                trail.drop_tag()
            yield from self._noted(items, trail, done)
        yield from self._noted(reader.write("", last=True), trail, done)
        self._hand_over_marks()

    def _noted(self, items: list[Item], trail: Trail, done: int) -> list[Item]:
        self._scripted += trail.take("".join(map(_written, items)))
        for item in items:
            if isinstance(item, Mark):
                self._marks.append((item.name, done, self._paused))
            elif isinstance(item, Pause):
                self._paused += item.seconds
            elif has_words(item if isinstance(item, str) else getattr(item, "spoken", "")):
                self._hand_over_marks()
        return items

    def _hand_over_marks(self) -> None:
        self.words.marks += (WrittenMark(name, at, self._paused - before) for name, at, before in self._marks)
        self._marks = []

    def scripted(self, text: str) -> list[Span]:
        """The spans of the script's next text."""
        return [self._scripted.popleft() for _ in range(count_signs(text))]

    def lined(self, text: str, spans: Iterable[Span]) -> None:
        """What Blocks gave."""
        self._lined += (span for parts, span in zip(_decomposed(text), spans, strict=True) for _ in parts)

    def bypass(self, text: str) -> None:
        """A reading's written text, which doesn't go through Blocks."""
        self.lined(text, self.scripted(text))

    def cleaned(self, marked_up: str, text: str) -> None:
        """The next of what Blocks gave, and what is left of it to be spoken."""
        spans = [hull([self._lined.popleft() for _ in parts]) for parts in _decomposed(marked_up)]
        self._cleaned = deque(carry(marked_up, spans, text))

    def said(self, source: str, spoken: str) -> None:
        """The next of what was cleaned, and how it is spoken."""
        self.words.add(source, [self._cleaned.popleft() for _ in range(count_signs(source))], spoken)


class TracedBlocks(Blocks):
    def __init__(self, clean: bool, tracer: Tracer) -> None:
        super().__init__(clean)
        self._tracer, self._trail = tracer, Trail()

    def write(self, fragment: str) -> str:
        out = []
        for part in _parts(fragment):
            self._trail.put(part, self._tracer.scripted(part))
            out.append(self._traced(super().write(part)))
        return "".join(out)

    def close(self) -> str:
        return self._traced(super().close())

    def settle(self, words_follow: bool) -> str:
        return self._traced(super().settle(words_follow))

    def _traced(self, text: str) -> str:
        self._tracer.lined(text, self._trail.take(text))
        return text
