"""A text's words as they were written, each with the number of letters in which it is spoken."""

import difflib
import itertools
import re
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from cosyserve.text.characters import CLOSERS, COMMAS, HAN, KANA, STOPS
from cosyserve.text.spans import Span, count_signs, hull
from cosyserve.text.tags import SOUNDS, count_letters

_UNSPACED = re.compile(f"[{HAN}{KANA}。？！，；：、।]")
_ENDINGS = tuple(STOPS + COMMAS + CLOSERS + "]】")
_UNIT = re.compile(rf"[{HAN}{KANA}]|[^\s{HAN}{KANA}]+")
_OPENING = re.compile(r"(?<!^)(?=[“‘（《「『【])")  # in Chinese no space shows that these belong to what follows
_LETTERS_A_DIGIT, _FEWEST_LETTERS = 5, 6  # in which a number, and a sign or a short form, is taken to be spoken


@dataclass(frozen=True)
class WrittenWord:
    text: str  # without markup; empty for a sound's tag
    span: Span
    letters: int


@dataclass(frozen=True)
class WrittenMark:
    name: str
    at: int  # in the caller's text
    pause_after: float  # seconds of pauses between it and the next word


def _shares(written: Sequence[str], spoken: Sequence[str]) -> list[int]:
    """The spoken letters for each written word of a phrase, with the cuts between spoken words if there are enough."""
    ends = list(itertools.accumulate(map(count_letters, spoken), initial=0))
    sizes = [max(_FEWEST_LETTERS, len(word) + (_LETTERS_A_DIGIT - 1) * sum(map(str.isdigit, word))) for word in written]
    cuts, used = [0], 0
    for index, size in enumerate(itertools.accumulate(sizes[:-1]), 1):
        cut = round(ends[-1] * size / sum(sizes))
        if len(spoken) >= len(written):
            used = min(range(used + 1, len(ends) - len(written) + index), key=lambda at: abs(ends[at] - cut))
            cut = ends[used]
        cuts.append(cut)
    return [end - start for start, end in itertools.pairwise([*cuts, ends[-1]])]


def _letters_of_each(written: Sequence[str], spoken: str) -> list[int]:
    """A rule may read several words at once, as in "May 2nd". Those that it leaves alone show where the others are."""
    if len(written) == 1:
        return [count_letters(spoken)]
    said, letters, owed = _UNIT.findall(spoken), list[int](), 0
    bare, bare_said = ([re.sub(r"\W", "", word) for word in words] for words in (written, said))
    for kind, first, end, said_first, said_end in difflib.SequenceMatcher(None, bare, bare_said).get_opcodes():
        if kind == "equal":
            letters += map(count_letters, said[said_first:said_end])
        elif first < end:
            letters += _shares(written[first:end], said[said_first:said_end])
        elif letters:
            letters[-1] += sum(map(count_letters, said[said_first:said_end]))
        else:
            owed = sum(map(count_letters, said[said_first:said_end]))
    return [letters[0] + owed, *letters[1:]]


class WrittenWords:
    """Those that are yet to be spoken. White space parts them, and each Chinese or Japanese character is one."""

    def __init__(self) -> None:
        self.marks: deque[WrittenMark] = deque()
        self._words: deque[WrittenWord] = deque()
        self._spoken = 0  # letters of the first that are in a segment already
        self._touching = False  # no space has followed the last
        self._opening: WrittenWord | None = None  # signs that no letter has followed yet

    def add(self, source: str, spans: Sequence[Span], spoken: str) -> None:
        """The next piece of the text, with a span for each character but its spaces."""
        blanked = re.sub(SOUNDS, lambda tag: "\0" * len(tag[0]), source)
        units, done = list(_UNIT.finditer(blanked)), 0
        if not units and (letters := count_letters(spoken)):  # as for <sub alias="x"/>
            at = self._words[-1].span[1] if self._words else 0
            self._words.append(WrittenWord("", (at, at), letters))
        written = [source[unit.start() : unit.end()] for unit in units]
        for unit, letters in zip(units, _letters_of_each(written, spoken) if units else (), strict=True):
            if unit.start() and blanked[unit.start() - 1].isspace():
                self.part()
            for index, text in enumerate([unit[0]] if letters else _OPENING.split(" " + unit[0])):
                if index:
                    self.part()
                own, done = spans[done : done + count_signs(text)], done + count_signs(text)
                if own:
                    shown = [span for sign, span in zip(text.strip(), own, strict=True) if sign != "\0"]
                    self._add(WrittenWord(text.strip().replace("\0", ""), hull(shown or own), letters))
        if source[-1:].isspace():
            self.part()

    def part(self) -> None:
        """What comes next is another word."""
        self._touching, self._opening = False, None

    def _add(self, word: WrittenWord) -> None:
        last = self._words[-1] if self._touching and self._words else None
        if last and not _are_apart(last, word):
            word = _joined(self._words.pop(), word)
        elif self._opening:
            word = _joined(self._opening, word)
        self._touching, self._opening = bool(word.letters), None if word.letters else word
        if word.letters:
            self._words.append(word)

    def ahead(self, letters: int) -> Iterator[tuple[WrittenWord, int, int]]:
        """The words of the next so many letters, each with where it begins and ends among them or beyond them."""
        start = -self._spoken
        for word in self._words:
            if start >= letters:
                return
            yield word, start, start + word.letters
            start += word.letters

    def drop(self, letters: int) -> None:
        """They are in a segment now."""
        self._spoken += letters
        while self._words and self._words[0].letters <= self._spoken:
            self._spoken -= self._words.popleft().letters


def _are_apart(first: WrittenWord, second: WrittenWord) -> bool:
    """Of two with no space between them. The second may be only signs."""
    if second.letters:
        return bool(_UNSPACED.search(first.text + second.text))
    return first.text.endswith(_ENDINGS) and not second.text.startswith(_ENDINGS)


def _joined(first: WrittenWord, second: WrittenWord) -> WrittenWord:
    shown = [word.span for word in (first, second) if word.text]
    return replace(
        first, text=first.text + second.text, span=hull(shown or [first.span]), letters=first.letters + second.letters
    )
