"""`<break time="2s"/>` and `[pause:2s]`, in text that may come in fragments."""

import re
from collections.abc import Iterator, Mapping

from cosyserve.echo import shown
from cosyserve.text.cues import Pause, Place
from cosyserve.text.elements import Elements, Tag

MAX_PAUSE = 60  # seconds
STRENGTHS = {"none": 0.0, "x-weak": 0.1, "weak": 0.25, "medium": 0.4, "strong": 0.8, "x-strong": 1.2}
_TIME = re.compile(r"(\d{1,9}(?:\.\d{0,9})?|\.\d{1,9}) ?(ms|s|secs?|seconds?)", re.IGNORECASE | re.ASCII)
_OPEN = r"\[pause: {0,4}(?P<time>[-+.\d][^\[\]<\n]{0,30})", r"<break(?:[\s/][^<>\[]{0,200})?"
_TAG = re.compile(rf"{_OPEN[0]}\]|{_OPEN[1]}>", re.IGNORECASE)
_UNFINISHED = re.compile(rf"{_OPEN[0]}|{_OPEN[1]}|\[pause: {{0,4}}", re.IGNORECASE)


def has_pause(text: str) -> bool:
    return bool(_TAG.search(text))


def _timed(time: str, place: Place) -> Pause:
    if not (match := _TIME.fullmatch(time.strip(" /“”‘’"))):
        raise place.error(f"A pause's time is a number with s or ms, such as 1.5s, not {shown(time)}.")
    seconds = float(match[1]) / (1000 if match[2].lower() == "ms" else 1)
    if seconds > MAX_PAUSE:
        raise place.error(f"A pause of {seconds:g} s is over the limit of {MAX_PAUSE} s. Write several in a row.")
    return Pause(seconds, place)


def break_pauses(attributes: Mapping[str, str], place: Place) -> list[Pause]:
    """What a break element asks for: one pause, or with the strength none, no pause."""
    if "time" in attributes:
        return [_timed(attributes["time"], place)]
    if attributes and "strength" not in attributes:
        raise place.error(f"<break> takes time or strength, not {shown(min(attributes))}.")
    if (strength := attributes.get("strength", "medium").strip(" /")) not in STRENGTHS:
        raise place.error(f"A break's strength is one of {', '.join(STRENGTHS)}, not {shown(strength)}.")
    return [Pause(STRENGTHS[strength], place)] if STRENGTHS[strength] else []


class Pauses:
    """Holds back what may be one. With `hides`, those inside a <think> block and the like are dropped."""

    def __init__(self, hides: bool) -> None:
        self._elements = Elements() if hides else None
        self._unread = ""  # by those, which a whole text with no pause never needs
        self.held, self.place = "", Place()  # the place is where `held` begins

    def write(self, fragment: str) -> Iterator[str | Pause]:
        self.is_hidden()  # so that an endless stream isn't kept
        text, done = self.held + fragment, 0
        for match in _TAG.finditer(text):
            yield self._passed(text[done : match.start()])
            done, pauses = match.end(), self._pauses(match)
            if pauses is None:
                yield self._passed(match[0])
            else:
                self.place = self.place.after(match[0])
                yield from pauses if pauses else " "
        start = max(text.rfind("[", done), text.rfind("<", done))
        tail = text[start:] if start >= 0 else ""
        may_be = any(head.startswith(tail.lower()) for head in ("[pause", "<break")) or _UNFINISHED.fullmatch(tail)
        self.held = tail if may_be else ""
        yield self._passed(text[done : len(text) - len(self.held)])

    def close(self) -> list[str]:
        text, self.held = self.held, ""
        return [self._passed(text)]

    def _passed(self, text: str) -> str:
        self._unread, self.place = self._unread + text, self.place.after(text)
        return text

    def is_hidden(self) -> bool:
        unread, self._unread = self._unread, ""
        if self._elements is None:
            return False
        self._elements.write(unread)
        return self._elements.is_hiding

    def _pauses(self, match: re.Match[str]) -> list[Pause] | None:
        """None for words that only look like a tag, as in <break the rules>."""
        if self.is_hidden():  # the text around it is spoken after all, if the element turns out to be only talked of
            return None if match[0].endswith("-->") else []
        if match["time"]:
            return [_timed(match["time"], self.place)]
        tag = Tag(match[0])
        if not tag.name:
            raise self.place.error("<break> has a quotation mark that isn't closed.")
        if tag.attributes and not any(tag.attributes.values()) and "=" not in match[0]:
            return None
        return break_pauses({name: value or "" for name, value in tag.attributes.items()}, self.place)
