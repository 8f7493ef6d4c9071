"""The model's own tags, and the ordinary text that only looks like them."""

import functools
import re
import unicodedata

from cosyserve.assets import ASSETS
from cosyserve.text.characters import CLOSERS, HAN, STOPS
from cosyserve.text.rules import Match, after, before

END_OF_PROMPT = "<|endofprompt|>"
NOISES = r"\[(?:breath|quick_breath|noise|laughter|cough|clucking|accent|hissing|sigh|vocalized-noise|lipsmack|mn)\]"
SOUNDS = rf"{NOISES}|</?(?:strong|laughter)>"
_SPAN = re.compile("<(/?)(strong|laughter)>")
_EMPTY_SPAN = re.compile(r"<(strong|laughter)> ?</\1>")
MARKER = r"<\|\w{1,16}\|>"  # stays text, and is no table's cell
_PHONE = r"\[[a-zA-Zà-ǜ]{1,4}[0-2]?\]"
PHONES = rf"{_PHONE}(?: ?{_PHONE})*+"
ANY = f"{SOUNDS}|{MARKER}|{_PHONE}"


@functools.cache
def _known() -> frozenset[str]:
    return frozenset((ASSETS / "special_tokens.txt").read_text(encoding="utf-8").split())


def is_known(tag: str) -> bool:
    return tag in _known()


def pronunciation(match: Match) -> str:
    """A run of PHONES as it is if it spells a sound, and with no brackets if it is an index, a box or an option."""
    tags = re.findall(_PHONE, match[0])
    toned = re.search("[à-ǜ0-2]", match[0])
    word = len(tags) > 1 and match[0].isupper() and re.search(r"\[[AEIOU][A-Z]\]", match[0])
    neutral = re.fullmatch(r"\[[^aeiou]h?\]\[[aeiou][a-z]*\]", match[0]) and (
        before(match, f"[{HAN}]") or after(match, f"[{HAN}]")
    )
    if _known().issuperset(tags) and (toned or word or neutral):
        return match[0]
    return " " * before(match, "[A-Za-z0-9]") + " ".join(tag[1:-1] for tag in tags)


def count_letters(text: str) -> int:
    """With digits, and those in a sound's tag. Cutting spoken text into segments and ids never changes their number."""
    return sum(map(str.isalnum, unicodedata.normalize("NFC", _SPAN.sub("", text))))


def has_words(text: str) -> bool:
    """A sound's tag counts as one."""
    return any(character.isalnum() for character in _SPAN.sub("", text))


class Spans:
    """`<strong>` and `<laughter>` across segments. The model sees one at a time, so each closes and opens its own."""

    def __init__(self) -> None:
        self._open: dict[str, None] = {}

    def read(self, text: str) -> None:
        for closes, name in _SPAN.findall(text):
            if closes:
                self._open.pop(name, None)
            else:
                self._open[name] = None

    @property
    def opening(self) -> str:
        return "".join(f"<{name}>" for name in self._open)

    @property
    def closing(self) -> str:
        return "".join(f"</{name}>" for name in reversed(self._open))

    def balanced(self, segment: str) -> str:
        """The next segment, which ends in its punctuation; or nothing, if it has only such tags."""
        text = self.opening + segment
        self.read(segment)
        if not has_words(segment):
            return ""
        words = text.rstrip(STOPS + CLOSERS)
        return _EMPTY_SPAN.sub("", words + self.closing + text[len(words) :]).strip()
