"""Finds the direction in a caller's text, and leads a reader of words through the script that results."""

import itertools
import re
from collections.abc import Iterable, Iterator
from typing import Protocol, TypeVar

from cosyserve.text.cues import Change, Cut, Item, Mark, Pause, Place, Reading
from cosyserve.text.elements import REASONING
from cosyserve.text.lexicon import Finder, Lexicon
from cosyserve.text.normalize import Normalizer, in_lines
from cosyserve.text.pauses import Pauses
from cosyserve.text.ssml import Ssml

T_co = TypeVar("T_co", covariant=True)

MAX_PAUSES = 1800  # seconds in one text
MAX_VOICES = 64  # that one text names
_MOST_HELD = 4096  # characters before <speak
_PROLOG = re.compile(r"(?:[\s\ufeff]|<\?.*?\?>|<!--.*?-->)*+", re.DOTALL)
_THINKS = tuple(f"<{name}>" for name in REASONING)
_BLOCK = 256  # characters; a long text is worked through only as it is needed


def _is_ssml(head: str) -> bool | None:
    """None while more text could show that it is."""
    rest = _PROLOG.sub("", head[:_MOST_HELD], count=1)
    if re.match(r"<speak[\s/>]|<!DOCTYPE speak", rest):
        return True
    may_be = any(form.startswith(rest) for form in ("<speak", "<!DOCTYPE speak", *_THINKS))
    return None if (may_be or rest.startswith(("<?", "<!-"))) and len(head) < _MOST_HELD else False


class ScriptReader:
    """Gives the same script however the text is cut, but for where its strings are. `hides` is as for Pauses."""

    def __init__(self, hides: bool = True, warns: bool = True) -> None:
        self._hides, self._warns = hides, warns
        self._thinking = False  # in a <think> block at the text's start, which SSML may follow
        self._head: str | None = ""  # the text's start, until it shows whether it is SSML
        self._plain = Pauses(hides)
        self._ssml: Ssml | None = None
        self._seconds = 0.0
        self.voices: dict[str, Place] = {}  # those that it has named so far

    def write(self, fragment: str, last: bool = False) -> list[Item]:
        items: list[Item] = []
        done = 0
        while self._head is not None and done < len(fragment):
            start, done = done, fragment.find(">", done) + 1 or len(fragment)
            items += self._begin(self._head + fragment[start:done])
        if self._head is not None and not last:
            return self._checked(items)
        rest, self._head = (self._head or "") + fragment[done:], None
        if self._ssml:
            return self._checked([*items, *self._ssml.write(rest, last)])
        return self._checked([*items, *self._plain.write(rest), *(self._plain.close() if last else ())])

    def _begin(self, head: str) -> list[Item]:
        """Reads the text's start, which ends at a tag's end at the latest, if that shows what the text is."""
        if self._thinking or (self._hides and head[:_MOST_HELD].lstrip().lstrip("\ufeff") in _THINKS):
            items: list[Item] = [*self._plain.write(head)]
            self._head, self._thinking = "", self._plain.is_hidden()
            return items
        if (is_ssml := _is_ssml(head)) is None:
            self._head = head
            return []
        self._head = None
        if not is_ssml:
            return [*self._plain.write(head)]
        start = head.index("<")  # XML allows nothing before its declaration
        self._ssml = Ssml(self._plain.place.after(head[:start]), self._warns)
        return self._ssml.write(head[start:])

    @property
    def is_plain(self) -> bool:
        """Whether it is known to be no SSML."""
        return self._head is None and not self._ssml

    def read(self, fragments: Iterable[str]) -> Iterator[Item]:
        for fragment in fragments:
            yield from self.write(fragment)
        yield from self.write("", last=True)

    def _checked(self, items: list[Item]) -> list[Item]:
        for item in items:
            if isinstance(item, Pause):
                self._seconds += item.seconds
                if round(self._seconds, 3) > MAX_PAUSES:
                    raise item.place.error(f"The pauses come to more than the limit of {MAX_PAUSES:,} s for one text.")
            elif isinstance(item, Change) and item.style.voice:
                place = self.voices.setdefault(item.style.voice, item.style.voice_place)
                if len(self.voices) > MAX_VOICES:
                    raise place.error(f"The SSML names more than the limit of {MAX_VOICES} voices.")
        runs = itertools.groupby(filter(None, items), lambda item: isinstance(item, str))
        return [item for is_text, run in runs for item in (["".join(map(str, run))] if is_text else run)]


class Writer(Protocol[T_co]):
    """A Normalizer, or what has one."""

    def write(self, fragment: str | Reading) -> T_co: ...

    def close(self, last: bool = True) -> T_co: ...


def follow(
    script: Iterable[Item], writer: Writer[T_co], normalizer: Normalizer, size: int = _BLOCK
) -> Iterator[T_co | Cut]:
    """All that the writer gives for strings of up to `size`, and each cut once the writer has given all before it."""
    language = None
    for item in script:
        if isinstance(item, str):
            yield from (writer.write(item[start : start + size]) for start in range(0, len(item), size))
        elif isinstance(item, Reading):
            yield writer.write(item)
        elif not isinstance(item, Mark):
            yield writer.close(last=False)
            yield item
            if isinstance(item, Change) and item.style.language != language:
                normalizer.change_language((language := item.style.language) or normalizer.asked_for)
    yield writer.close()


def flat(outputs: Iterable[Iterable[T_co] | Cut]) -> Iterator[T_co | Cut]:
    return itertools.chain.from_iterable([one] if isinstance(one, Cut) else one for one in outputs)


def voiced_text(script: Iterable[Item], lexicon: Lexicon) -> str:
    """Its strings and readings, to see which letters the model will get. A lexicon's reading comes only once."""
    parts: list[str] = []
    used: set[str] = set()
    for item in script:
        for part in Finder(lexicon).write(item, last=True) if lexicon and isinstance(item, str) else [item]:
            if isinstance(part, Reading) and (part is item or part.spoken not in used):
                used.add(part.spoken)
                parts.append(part.spoken)
            else:
                parts.append(part if isinstance(part, str) else " ")
    return "".join(parts)


def as_spoken(text: str, normalizer: Normalizer) -> str:
    """As `normalize` gives it, for a text that may have direction. A pause is shown as its tag."""
    parts = flat(follow(ScriptReader().read([text]), normalizer, normalizer))
    spoken = (
        f" [pause:{part.seconds:g}s] " if isinstance(part, Pause) else getattr(part, "spoken", "") for part in parts
    )
    return in_lines(re.sub(" *([ \n\f]) *", r"\1", "".join(spoken)))
