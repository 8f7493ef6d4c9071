"""SSML into a script, as its fragments come. Expat reads the XML, and no entity can be declared."""

import logging
import re
from dataclasses import dataclass, replace
from typing import NoReturn
from xml.parsers import expat

from cosyserve.echo import shown
from cosyserve.errors import InvalidRequestError
from cosyserve.text.characters import CLOSERS, COMMAS, HAN, KANA, LINE, PARAGRAPH, STOPS
from cosyserve.text.cues import Change, Gap, Item, Mark, Place, Reading, Style
from cosyserve.text.elements import UNSPOKEN
from cosyserve.text.language import resolve
from cosyserve.text.pauses import Pauses, break_pauses, has_pause
from cosyserve.text.phones import tags_for
from cosyserve.text.say_as import KINDS

logger = logging.getLogger(__name__)

MAX_DEPTH = 32
MAX_READING = 1000  # characters in a sub, a say-as or a phoneme
MAX_GAIN = 10.0  # 20 dB
RATES = {"x-slow": 0.5, "slow": 0.75, "medium": 1.0, "default": 1.0, "fast": 1.25, "x-fast": 1.5}
VOLUMES = {"silent": 0.0, "x-soft": 0.25, "soft": 0.5, "medium": 1.0, "default": 1.0, "loud": 1.4, "x-loud": 2.0}
_AMOUNT = re.compile(r"([-+]?)(\d{1,3}(?:\.\d{1,9})?|\.\d{1,9}) ?(%|db|)", re.ASCII)
_ENDS = {"speak": LINE, "voice": LINE, "s": LINE, "p": PARAGRAPH}  # what each begins and ends
_READINGS = ("sub", "say-as", "phoneme")
_SPANS = {"emphasis": "strong", "strong": "strong", "laughter": "laughter"}
_KNOWN = (*_ENDS, *_READINGS, *_SPANS, "break", "mark", "prosody", "lang")
_LETTER = rf"[^\W_{HAN}{KANA}]"  # of a script that has spaces
_WORD_END = re.compile(rf"(?:{_LETTER}|[.?!…,;:%)”])[\"']?\Z")
_WORD_START = re.compile(rf"{_LETTER}|[$€£¥(“]")
_GAPS: dict[Gap, str] = {"paragraph": PARAGRAPH, "sentence": LINE + STOPS, "clause": COMMAS + "—"}
_ERRORS = expat.errors
_ADVICE = {
    _ERRORS.XML_ERROR_INVALID_TOKEN: "Write & as &amp; and < as &lt;, and put values in straight quotation marks.",
    _ERRORS.XML_ERROR_UNDEFINED_ENTITY: "Only &amp;, &lt;, &gt;, &quot;, &apos; and numbers such as &#160; are known.",
    _ERRORS.XML_ERROR_JUNK_AFTER_DOC_ELEMENT: "Nothing may follow </speak>.",
}


@dataclass(frozen=True)
class _Element:
    name: str
    place: Place
    style: Style
    span: str = ""  # the model's tag that it opened


def _factor(name: str, value: str, named: dict[str, float], outer: float, place: Place) -> float:
    """A name is a share of the request's own, and a number a share of the enclosing element's."""
    if (plain := value.strip().lower()) in named:
        return named[plain]
    match, unit = _AMOUNT.fullmatch(plain), "db" if name == "volume" else ""
    if not match or match[3] not in ("%", unit) or (match[1] and not match[3]):
        number = "-6dB" if unit else "1.2"
        raise place.error(f"A {name} is like {number}, 80% or +10%, or one of {', '.join(named)}; not {shown(value)}.")
    amount = float(match[1] + match[2])
    if match[3] == "%":
        return outer * (bool(match[1]) + amount / 100)
    return outer * (10 ** (amount / 20) if unit else amount)


class Ssml:
    """`start` is where its first character stands in the caller's text."""

    def __init__(self, start: Place, warns: bool = True) -> None:
        self._start, self._warns, self._pauses = start, warns, Pauses(hides=False)
        self._parser = parser = expat.ParserCreate("utf-8")
        parser.StartElementHandler, parser.EndElementHandler = self._open, self._close
        parser.CharacterDataHandler, parser.StartDoctypeDeclHandler = self._text, self._doctype
        parser.SkippedEntityHandler = self._refuse_entities
        if hasattr(parser, "SetReparseDeferralEnabled"):  # from Expat 2.6, which would hold a stream's text back
            parser.SetReparseDeferralEnabled(False)
        self._elements: list[_Element] = []
        self._items: list[Item] = []
        self._style = Style()  # of the last words
        self._tail = ""  # the punctuation and the breaks since then
        self._just_closed = False  # so punctuation still belongs to those words
        self._ending = ""  # the last two characters
        self._may_part = False  # an unknown tag, such as <br/>, has come since then
        self._hidden = 0  # elements that are open, from a <think> or the like inwards
        self._reading: Reading | None = None  # that of an element which is open
        self._warned: set[str] = set()

    def write(self, fragment: str, last: bool = False) -> list[Item]:
        try:
            self._parser.Parse(fragment, last)
        except expat.ExpatError as error:
            cause = expat.ErrorString(error.code)
            advice = _ADVICE.get(cause, "")
            if self._elements and cause in (_ERRORS.XML_ERROR_TAG_MISMATCH, _ERRORS.XML_ERROR_NO_ELEMENTS):
                name, (line, column) = self._elements[-1].name, self._elements[-1].place
                cause = f"the <{name:.40}> of line {line}, column {column} isn't closed"
            place = self._at(error.lineno, error.offset)
            raise place.error(f"The SSML isn't well-formed: {cause}. {advice}".strip()) from None
        items, self._items = self._items, []
        return items

    def _at(self, line: int, offset: int) -> Place:
        return Place(self._start.line + line - 1, offset + (self._start.column if line == 1 else 1))

    @property
    def _place(self) -> Place:
        return self._at(self._parser.CurrentLineNumber, self._parser.CurrentColumnNumber)

    def _doctype(self, _name: str, _system: str | None, _public: str | None, has_declarations: bool) -> None:
        if has_declarations:
            self._refuse_entities()

    def _refuse_entities(self, *_: object) -> NoReturn:
        raise self._place.error(f"Entities can't be declared. {_ADVICE[_ERRORS.XML_ERROR_UNDEFINED_ENTITY]}")

    def _warn(self, message: str) -> None:
        """Once for each text, and with none of it."""
        if self._warns and message not in self._warned:
            self._warned.add(message)
            logger.warning(message)

    def _open(self, name: str, attributes: dict[str, str]) -> None:
        place = self._place
        if len(self._elements) == MAX_DEPTH:
            raise place.error(f"The SSML's elements are nested deeper than the limit of {MAX_DEPTH}.")
        outer = self._elements[-1] if self._elements else _Element("", place, Style())
        if self._hidden or name.lower() in UNSPOKEN:
            self._hidden, self._may_part = self._hidden + 1, True
            self._elements.append(_Element(name, place, outer.style))
            return
        if self._reading and name != "mark":
            raise place.error(f"<{outer.name:.40}> may hold only text, not <{name:.40}>.")
        self._items += self._pauses.close()
        self._just_closed = False
        if name in _ENDS and self._elements:
            self._end(_ENDS[name])
        element = _Element(name, place, self._styled(name, attributes, outer.style))
        self._elements.append(element)
        if name == "break":
            self._items += break_pauses(attributes, place) or [" "]
        elif name == "mark":
            self._items.append(Mark(self._needed(name, "name", attributes)))
        elif name in _READINGS:
            self._reading = self._begin_reading(name, attributes)
        elif span := _SPANS.get(name):
            if attributes.get("level") not in ("none", "reduced") and all(one.span != span for one in self._elements):
                self._elements[-1] = replace(element, span=span)
                self._begin_words()
                self._items.append(f"<{span}>")
        elif name not in _KNOWN:
            self._may_part = True
            self._warn("The SSML has an element that isn't known. It is read for its text.")

    def _needed(self, element: str, name: str, attributes: dict[str, str]) -> str:
        if not (value := attributes.get(name, "").strip()):
            raise self._place.error(f"<{element}> needs the attribute {name}.")
        if len(value) > MAX_READING:
            raise self._place.error(f"The {name} of <{element}> is over the limit of {MAX_READING:,} characters.")
        return value

    def _styled(self, name: str, attributes: dict[str, str], style: Style) -> Style:
        place = self._place
        if name == "lang" or attributes.get("xml:lang"):
            code = self._needed(name, "xml:lang", attributes)
            try:
                style = replace(style, language=resolve(code))
            except InvalidRequestError as error:
                raise place.error(error) from None
        if name == "voice" and attributes.keys() != {"xml:lang"}:
            style = replace(style, voice=self._needed(name, "name", attributes), voice_place=place)
        if name != "prosody":
            return style
        if attributes.keys() - {"rate", "volume", "xml:lang"}:
            self._warn("SSML's prosody sets only the rate and the volume. Its other attributes are ignored.")
        rate = _factor("rate", attributes.get("rate", "100%"), RATES, style.rate, place)
        gain = _factor("volume", attributes.get("volume", "100%"), VOLUMES, style.gain, place)
        if not 0.25 <= rate <= 4:
            raise place.error(f"The rate comes to {rate:.0%}; it must be from 25% to 400%.")
        if not 0 <= gain <= MAX_GAIN:
            raise place.error(f"The volume comes to {gain:.0%}; it must be from 0% to {MAX_GAIN:.0%}, which is +20dB.")
        return replace(style, rate=rate, gain=gain)

    def _begin_reading(self, name: str, attributes: dict[str, str]) -> Reading:
        if name == "sub":
            return Reading("", self._needed(name, "alias", attributes))
        if name == "phoneme":
            phones = self._needed(name, "ph", attributes)
            return Reading("", tags_for(self._needed(name, "alphabet", attributes), phones, self._place), "phones")
        if (kind := self._needed(name, "interpret-as", attributes).lower()) not in KINDS:
            self._warn("The SSML has a say-as of a kind that isn't known. Its text is read by the usual rules.")
        order = "".join(dict.fromkeys(re.findall("[ymd]", attributes.get("format", "").lower())))
        return Reading("", "", KINDS.get(kind, ""), order)

    def _close(self, name: str) -> None:
        if self._hidden:
            self._hidden -= 1
            self._elements.pop()
            return
        self._items += self._pauses.close()
        if self._reading and name in _READINGS:
            reading, self._reading = self._reading, None
            written = " ".join(reading.written.split())
            if has_pause(reading.spoken or written):
                raise self._elements[-1].place.error(f"<{name}> can't have a pause. Put that before or after it.")
            self._part(written)
            self._begin_words()
            self._tail = ""
            self._items.append(" " * reading.written[:1].isspace())
            self._items.append(replace(reading, written=written, spoken=reading.spoken or written))
            self._items.append(" " * reading.written[-1:].isspace())
        if span := self._elements.pop().span:
            self._items.append(f"</{span}>")
        if name in _ENDS:
            self._end(_ENDS[name])
        self._just_closed, self._may_part = True, self._may_part or name not in _KNOWN

    def _end(self, kind: str) -> None:
        self._items.append(Reading("", kind))
        self._tail = self._tail.replace(kind, "") + kind

    def _text(self, data: str) -> None:
        if self._hidden:
            return
        text = re.sub(r"\s", " ", data)  # a document's layout means nothing
        if self._reading:
            self._reading = replace(self._reading, written=self._reading.written + text)
            if len(self._reading.written) > MAX_READING:
                element = self._elements[-1]
                raise element.place.error(f"<{element.name}> holds more than the limit of {MAX_READING:,} characters.")
            return
        if not self._pauses.held:
            self._pauses.place = self._place
        self._part(text)
        words = text.lstrip(" " + (STOPS + COMMAS + CLOSERS) * self._just_closed)
        self._pass(text[: len(text) - len(words)])
        if words:
            self._begin_words()
            self._pass(words)

    def _part(self, text: str) -> None:
        """A space before the next text, where only an unknown tag has come between two words."""
        if self._may_part and _WORD_END.search(self._ending) and _WORD_START.match(text):
            self._items.append(" ")
        self._may_part, self._ending = False, (self._ending + text)[-2:]

    def _pass(self, text: str) -> None:
        self._items += self._pauses.write(text)
        words = text.rstrip(f" —{STOPS}{COMMAS}{CLOSERS}")
        self._tail = "".join(dict.fromkeys(("" if words else self._tail) + text[len(words) :]))

    def _begin_words(self) -> None:
        """A style takes effect only at its first words, so that one with none cuts no segment."""
        if (style := self._elements[-1].style) != self._style:
            gap: Gap = next((gap for gap, signs in _GAPS.items() if set(signs) & set(self._tail)), "none")
            self._items.append(Change(style, gap))
            self._style, self._tail = style, ""
        self._just_closed = False
