"""From written text to the words that are spoken.

Whole text and streamed text take the same path. What is decided, and where, depends on the text alone, so the words
can't depend on how it was cut into fragments.
"""

import functools
import itertools
import re
import unicodedata
from collections.abc import Iterable, Iterator

from cosyserve.text import chinese, east_asian, english, european_grammars, inline, katakana
from cosyserve.text.blocks import Blocks
from cosyserve.text.characters import CLOSERS, COMMAS, EMOJI, HAN, HIRAGANA, KANA, LINE, PARAGRAPH, STOPS
from cosyserve.text.code_groups import CodeGroups
from cosyserve.text.cues import Reading
from cosyserve.text.emphasis import with_tags, without_tags
from cosyserve.text.english_words import ABBREVIATION, BEFORE_FIRST
from cosyserve.text.language import Language, guess, is_japanese, may_be_japanese, resolve, which_other
from cosyserve.text.lexicon import Finder, Lexicon
from cosyserve.text.quantities import RAISED, VULGAR
from cosyserve.text.rules import Piece, Rule
from cosyserve.text.say_as import words_of
from cosyserve.text.spelling import speller
from cosyserve.text.tags import ANY, NOISES, is_known
from cosyserve.text.tracer import TracedBlocks, Tracer

_UNSPACED = f"{HAN}{KANA}。？！，；、।"
_FIRST_UNSPACED = "\u2e80"
# A break, or a word with the space before it and the punctuation after. Each Chinese character is a word.
_WORD = re.compile(
    rf" ?(?:([\n\f])|(?:[{_UNSPACED}]|[^ \n\f{_UNSPACED}]{{1,1000}})[{STOPS}{COMMAS}{CLOSERS}\u3099\u309a]{{0,8}})"
)
# A word without any of these is spoken as it is written.
_SPECIAL = re.compile(
    rf"[\x1b\d*_`~～#@$%&=+<>\[\]{{}}|\\/^¢-¥§©°-³·×÷π†‡•›»‰№₀-⋿①-⑳【{RAISED}{VULGAR}{EMOJI}]"
    rf"|\.[A-Za-z]|^ ?[:;-]|\b[fghOP]\(|\bn!|{ABBREVIATION}"
)
_ENDED = re.compile(rf"[{STOPS}][{CLOSERS}*_`]*$")
_GOES_ON = re.compile(
    rf"(?:{ABBREVIATION})\.?$|(?:\b[A-Za-z]|[AaPp]\.?[Mm]|\d[ -]in|\b\d\d?[sd]|\b(?:lbs?|oz|ft|mins?|hrs?|sec|[Tt]b?sp"
    r"|Mio|Mrd|Nr|Std|Min|руб|тыс|млн|млрд|г))\.$|(?<![^ (])(?:\d\d?|[kn])!$"
)
_OPEN = re.compile(r"\]\((?:[^()]|\([^()]*+\)?)*+$|\\[(\[](?:[^\\]|\\[^()\[\]])*+$")
_TAG = re.compile(ANY)
_SOUND = re.compile(rf"( {NOISES}(?= |$)|{NOISES})")  # with a space that would be one too many
_IN_ADDRESS = re.compile(r"""://|\w\.\w+/|^[ ("'`*]*(?:(?:~|\.\.?)?/|[A-Z]:\\)""")
# With a zero before the lexicon's word: the end of a contraction, or the number in a price.
_BOUND = re.compile(r"(?:^|\w)['’]\0(?i:[sdm]|re|ve|ll)$|[$¢-¥€₹₩₽]\0\d")
_HAN, _HIRAGANA = re.compile(f"[{HAN}]"), re.compile(f"[{HIRAGANA}]")
_MOST_UNDECIDED = 24  # words
_LOOK_AHEAD = 8  # plain text that ends a span: this many Chinese characters, or half as many words
_MAX_WORDS, _MAX_SPAN, _CONTEXT = 96, 2000, 240
_BLOCK = 256
WORD_END = Piece("", "")  # a space has been seen, which belongs to the next piece


@functools.cache
def _spelled_rules(language: Language) -> tuple[Rule, ...]:
    spell = speller(language)
    return (east_asian.rules if language in ("ja", "ko") else european_grammars.rules)(language, spell) if spell else ()


def _rules(language: Language, text: str) -> tuple[Rule, ...]:
    if language in ("en", "zh"):
        return english.RULES if language == "en" else chinese.RULES
    return _spelled_rules(language) if language != "other" and re.search(r"[\d*#]", text) else ()


class Normalizer:
    """Turns fragments into pieces: a word or a phrase with any space before it, or else LINE or PARAGRAPH.

    Plain words pass at once. Any other begins a span, which is read when enough has followed to show what it means.
    """

    def __init__(
        self,
        language: str | None = None,
        normalize: bool = True,
        lexicon: Lexicon | None = None,
        tracer: Tracer | None = None,
    ) -> None:
        self._normalize, self._tracer = normalize, tracer
        self._blocks = TracedBlocks(normalize, tracer) if tracer else Blocks(normalize)
        self._finder = Finder(lexicon) if lexicon else None
        self._groups = CodeGroups()
        self.asked_for = resolve(language)
        self.change_language(self.asked_for)
        self._rest = ""  # a word that may go on
        self._span, self._words, self._plain = "", 0, 0
        self._context = LINE  # the cleaned text before the span
        self._last, self._space = LINE, False  # how the spoken text ends, and whether a space is owed
        self._letter = ""  # its last letter or digit outside the tags
        self._apart = False  # the last piece was put into spaced words, which no letter may touch
        self._undecided: list[str] = []  # words and breaks, from the first of those on

    def change_language(self, given: Language | None) -> None:
        """None asks for a guess."""
        self._given = given
        self._language: Language = given or "en"
        self._japanese = given == "ja" if given or not self._normalize else None  # until Han characters show

    def write(self, fragment: str | Reading) -> Iterator[Piece]:
        if not isinstance(fragment, Reading):
            return self._find(self._blocks.write(fragment), last=False)
        held = self._blocks.settle(words_follow=True)
        if self._tracer:
            self._tracer.bypass(fragment.written)
        return itertools.chain(self._find(held, last=True), self._insert(fragment))

    def close(self, last: bool = True) -> Iterator[Piece]:
        """Gives all that it holds. Unless it is the `last`, the text goes on, and what came before is its context."""
        yield from self._find(self._blocks.close() if last else self._blocks.settle(words_follow=False), last=True)
        yield from self._decide(False)
        yield from self._end_line(cut=not last)

    def read(self, text: str) -> Iterator[Piece]:
        """A whole text, lazily."""
        for start in range(0, len(text), _BLOCK):
            yield from self.write(text[start : start + _BLOCK])
        yield from self.close()

    def full_stop(self) -> str:
        """What the spoken text needs to end in punctuation."""
        if re.search(rf"[{STOPS}{COMMAS}\n][{CLOSERS}]*$", self._last):
            return ""
        return "。" if re.match(f"[{HAN}{KANA}]", self._letter) else "."

    def _find(self, text: str, last: bool) -> Iterator[Piece]:
        for part in self._finder.write(text, last) if self._finder else [text]:
            if isinstance(part, str):
                yield from self._read(part, last=False)
            else:
                yield from self._read(part.written, last=False) if self._is_a_part(part) else self._insert(part)
        if last:
            yield from self._read("", last=True)

    def _is_a_part(self, entry: Reading) -> bool:
        """Whether the lexicon's word is here inside a contraction, a price, an address, a link, a formula or a tag."""
        if _BOUND.search(f"{self._rest[-2:]}\0{entry.written}"):
            return True
        tagged = is_known(self._rest[-1:] + entry.written + "]") or self._rest.endswith(("<", "</"))
        return tagged or bool(_IN_ADDRESS.search(self._rest) or _OPEN.search(self._span + self._rest))

    def _insert(self, reading: Reading) -> Iterator[Piece]:
        yield from self._read("", last=True)
        yield from self._decide(bool(is_japanese(self._context[-8:] + "".join(self._undecided) + reading.spoken)))
        if not reading.written and reading.spoken in (LINE, PARAGRAPH):
            yield from self._break(reading.spoken)
            return
        yield from self._read_span(ends_line=False)
        space, self._rest, words = self._rest, "", self._words_of(reading)
        self._remember(space + reading.written)
        touches = all(sign.isalnum() and sign < _FIRST_UNSPACED for sign in (self._last[-1], words[:1]))
        spoken = (" " if touches else space) + words
        apart = words[-1:] < _FIRST_UNSPACED and not (words.endswith("]") and _HAN.search(reading.written))
        yield from self._say(space + reading.written, spoken, apart)

    def _words_of(self, reading: Reading) -> str:
        if reading.kind == "phones" or not (self._normalize or reading.kind):
            return " ".join(reading.spoken.split())
        language = self._language_of(self._context, reading.spoken) or self._language
        return words_of(reading, language, functools.partial(_read_alone, language))

    def _read(self, text: str, last: bool) -> Iterator[Piece]:
        text, done = re.sub("  +", " ", self._rest + text), 0
        while (match := _WORD.match(text, done)) and (last or match[1] or match.end() < len(text)):
            done = match.end()
            word = match[1] or unicodedata.normalize("NFC", match[0])
            waits = self._japanese is None and (self._undecided or _HAN.search(word))
            yield from self._wait(word) if waits else self._take(word)
            if not (self._span or self._undecided or match[1]) and text.startswith(" ", done):
                yield WORD_END
        self._rest = text[done:]

    def _take(self, word: str) -> Iterator[Piece]:
        return self._break(word) if word in (LINE, PARAGRAPH) else self._word(word)

    def _wait(self, word: str) -> Iterator[Piece]:
        """A text's first Han characters may be Chinese or Japanese. What follows them soon shows which."""
        self._undecided.append(word)
        text = "".join(self._undecided)
        found = is_japanese(self._context[-8:] + text)
        ended = (_ENDED.search(word) or word in (LINE, PARAGRAPH)) and not may_be_japanese(self._span + text)
        if found is not None or ended or len(self._undecided) >= _MOST_UNDECIDED:
            yield from self._decide(bool(found))

    def _decide(self, japanese: bool) -> Iterator[Piece]:
        words, self._undecided = self._undecided, []
        if words:
            self._japanese = japanese
        for word in words:
            yield from self._take(word)

    def _break(self, kind: str) -> Iterator[Piece]:
        yield from self._end_line()
        if stop := self.full_stop():
            yield Piece("", stop)
        self._context, self._last, self._space = self._context.rstrip(LINE) + LINE, LINE, False
        yield Piece(" ", kind)

    def _end_line(self, cut: bool = False) -> Iterator[Piece]:
        yield from self._read_span(ends_line=True, cut=cut)
        if self._tracer:
            self._tracer.words.part()

    def _word(self, word: str) -> Iterator[Piece]:
        named = word.strip(" ,") in ("!", "?") and self._context.endswith((" as", " like"))  # a password's signs
        special = self._normalize and (
            named or _SPECIAL.search(word) or self._may_be_first(word) or self._needs_katakana(word)
        )
        if not (special or self._span):
            self._remember(word)
            yield from self._say(word, word)
            return
        self._span, self._words = self._span + word, self._words + 1
        self._plain = 0 if special else self._plain + (1 if word[-1] >= _FIRST_UNSPACED else 2)
        ended = _ENDED.search(word[-12:]) and not _GOES_ON.search(self._span[-12:]) and not self._may_be_ordinal(word)
        ended = ended or self._plain >= _LOOK_AHEAD or (self._words > _MAX_WORDS // 3 and word[-1] in "，；、;")
        full = self._words >= _MAX_WORDS or len(self._span) > _MAX_SPAN
        if full or (ended and not _OPEN.search(self._span)):
            yield from self._read_span(ends_line=False)

    def _needs_katakana(self, word: str) -> bool:
        return self._given in ("ja", None) and bool(_HIRAGANA.search(word) or (self._japanese and _HAN.search(word)))

    def _may_be_first(self, word: str) -> bool:
        """As in "Part I". The pronoun waits for nothing."""
        begins = self._context.endswith(LINE) and word == "I"
        return (
            word.strip(" .,;:)") == "I"
            and not begins
            and bool(BEFORE_FIRST.search(self._context[-40:] + word[: word.index("I")]))
        )

    def _may_be_ordinal(self, word: str) -> bool:
        """A dot after a small number ends no sentence in an item's "1." or in German's "Am 3. Oktober"."""
        if not re.fullmatch(r"[ *]*(?:\d\d?\.[–-]?)?\d{1,3}\.\**", word):
            return False
        if word == self._span and self._context.endswith(LINE):
            return True
        return self._language_of(self._context, self._span) in ("de", None)

    def _read_span(self, ends_line: bool, cut: bool = False) -> Iterator[Piece]:
        span, self._span, self._words, self._plain = self._span, "", 0, 0
        if not span:
            return
        text = re.sub("  +", " ", inline.clean(self._context, span.rstrip("| ") if ends_line else span))
        text = text.lstrip() if self._context.endswith(LINE) else text
        found = self._language_of(self._context, without_tags(_SOUND.sub("", text)))
        self._language = found or self._language
        if found in ("zh", "ja"):
            self._japanese = found == "ja"
        if self._tracer:
            self._tracer.cleaned(span, text)
        *parts, last = _SOUND.split(text)
        for words, sound in zip(parts[::2], parts[1::2], strict=True):
            yield from self._say_stretches([*self._rewritten(words, cut=True), (sound, None)])
        yield from self._say_stretches(self._rewritten(last, cut))

    def _rewritten(self, tagged: str, cut: bool) -> Iterator[katakana.Stretch]:
        """The rules see none of the model's tags for sounds and emphasis, which would hide a cue from its number."""
        context, text, language = self._context, without_tags(tagged), self._language
        self._context = (context + text)[-_CONTEXT:]
        stretches = self._groups.rewrite(_rules(language, text), language, context, text, cut)
        return with_tags(tagged, katakana.read(context, stretches) if language == "ja" else stretches)

    def _say_stretches(self, stretches: Iterable[katakana.Stretch]) -> Iterator[Piece]:
        for source, spoken in stretches:
            if spoken is None:
                for word in _WORD.finditer(source):
                    yield from self._say(word[0], word[0])
                if source.endswith(" "):
                    yield from self._say(" ", " ")
            else:
                apart = self._language not in ("zh", "ja", "ko")  # from the letters on either side, as in mp3
                lead = " " * (apart and (self._last[-1].isalnum() or self._last[-1] in ").,:!") and source[0] != " ")
                lead = "" if spoken[:1] in ("", ",", "，") else " " * source.startswith(" ") + lead
                yield from self._say(source, lead + spoken + " " * source.endswith(" "), apart)

    def _language_of(self, context: str, text: str) -> Language | None:
        found = self._given or guess(context, text)
        if found == "other" and not self._given:
            return which_other(context, text)
        return "ja" if found == "zh" and self._japanese and is_japanese(text) is not False else found

    def _remember(self, text: str) -> None:
        """The text that the next pieces stand for, which needed no cleaning."""
        self._context = (self._context + text)[-_CONTEXT:]
        if self._tracer:
            self._tracer.cleaned(text, text)

    def _say(self, source: str, spoken: str, apart: bool = False) -> Iterator[Piece]:
        words = spoken.strip()
        first = without_tags(words)[:1]
        self._space = self._space or spoken.startswith(" ") or (self._apart and (first.isalnum() or first == "("))
        if words:
            words = " " * (self._space and self._last[-1] not in "\n。？！，；：、") + words
            self._last, self._space, self._apart = (self._last + words)[-8:], spoken.endswith(" "), apart
            self._letter = next(filter(str.isalnum, reversed(_TAG.sub("", words))), self._letter)
        if self._tracer:
            self._tracer.said(source, words)
        yield Piece(source, words)


def _read_alone(language: Language, text: str) -> str:
    reader = Normalizer()
    reader.change_language(language)
    return " ".join("".join(piece.spoken for piece in reader.read(text)).split())


def normalize(text: str, language: str | None = None) -> str:
    """The text as it will be spoken. A heading, an item or a row has a line of its own; paragraphs stay apart."""
    return in_lines("".join(piece.spoken for piece in Normalizer(language).read(text)))


def in_lines(spoken: str) -> str:
    return re.sub(r"[\n\f]+", lambda match: "\n\n" if PARAGRAPH in match[0] else "\n", spoken.strip())
