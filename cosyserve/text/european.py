"""Numbers, money, measures, dates and times as German, Spanish, French, Italian and Russian all write them."""

import re

from cosyserve.text import tags
from cosyserve.text.addresses import ADDRESS
from cosyserve.text.european_codes import is_expiry, is_key, is_lone_key, is_read_by_digit
from cosyserve.text.european_words import (
    FEMININE,
    MONEY,
    MONTHS,
    NEW_SENTENCE,
    NO_NOUN,
    PER,
    SCALES,
    UNITS,
    WORDS,
    Gender,
    Noun,
    noun,
)
from cosyserve.text.keys import KEYS, MASKED, is_masked, pressed
from cosyserve.text.numerals import is_code
from cosyserve.text.quantities import DASH
from cosyserve.text.rules import Match, Rule, after, before, either, keep, table
from cosyserve.text.spelling import MIXED, PHONE, Speller

_NUMBER = (
    r"(?:[1-9]\d{0,2}(?:(?:[. ']\d{3})++(?!\d)(?:,\d++)?|(?:,\d{3})++(?:\.\d++|(?<=,\d{3},\d{3})))|\d++(?:[.,]\d++)?)"
)
_SIGN = r"(?P<sign>(?<![\w%°)+-])[-−+])?"
ALONE = r"(?<![\d.,:/])"
DAY = r"(?:3[01]|[12]\d|0?[1-9])"


def _parts(written: str) -> tuple[str, str]:
    """The digits before and after the decimal sign, which is a comma or a dot."""
    found = re.fullmatch(r"(.*)[.,](\d+)", written)
    if not found or re.fullmatch(r"[1-9]\d{0,2}(?:(?:\.\d{3})+|(?:,\d{3}){2,})", written):
        return re.sub(r"\D", "", written), ""
    return re.sub(r"\D", "", found[1]), found[2]


class Reader:
    """What the five have in common. As it stands, it reads as the Romance languages do."""

    language: str

    def __init__(self, spell: Speller) -> None:
        self.spell, self.words, self.months = spell, WORDS[self.language], MONTHS[self.language].split()
        self.month = f"(?i:{'|'.join(self.months)})\\b"

    def own_rules(self) -> tuple[Rule, ...]:
        raise NotImplementedError

    def clock(self, hour: int, minute: int, match: Match) -> str:
        raise NotImplementedError

    def day(self, day: int, match: Match) -> str:
        return self.spell(day, "ordinal-masculine" if day == 1 else "numbering")

    def date(self, day: int, month: int, year: int, match: Match) -> str:
        return f"{self.day(day, match)} {self.months[month - 1]} {self.spell(year)}"

    def cardinal(self, value: int, gender: Gender | None, match: Match) -> str:
        return self.spell(value, f"cardinal-{gender}" if gender else "numbering")

    def decimal(self, whole: int, fraction: str, match: Match) -> str:
        short = len(fraction) < 3 and fraction[0] != "0"
        return f"{self.spell(whole)} {self.words[',']} {self.spell(int(fraction)) if short else self.digits(fraction)}"

    def form(self, name: Noun, whole: int, fraction: str, match: Match) -> str:
        return name.forms[whole != 1 or bool(fraction)]

    def of(self, name: str) -> str:
        """A noun as it follows millions."""
        return f"de {name}"

    def cents(self, cents: int, currency: str, match: Match) -> str:
        return f"{self.words['cents']} {self.spell(cents)}".strip()

    def gender(self, word: str, value: int) -> Gender | None:
        """Of the word after a number, if that is a noun."""
        if word in NO_NOUN.split() or not word.islower():
            return None
        return "feminine" if re.fullmatch(FEMININE[self.language], word) else "masculine"

    def digits(self, text: str) -> str:
        return " ".join(self.spell(int(sign)) if sign.isdecimal() else sign for sign in text)

    def groups(self, match: Match) -> str:
        return f"{self.words['+']} " * match[0].startswith("+") + ", ".join(
            map(self.digits, re.findall(r"[A-Z\d]+", match[0]))
        )

    def number(self, written: str, gender: Gender | None, match: Match) -> str:
        whole, fraction = _parts(written)
        if len(whole) > 15 or (written.isdigit() and len(written) > 2 and is_code(written)):
            return self.digits(whole + fraction)
        return self.decimal(int(whole), fraction, match) if fraction else self.cardinal(int(whole), gender, match)

    def counted(self, written: str, name: Noun, match: Match) -> str:
        whole, fraction = _parts(written)
        form = self.form(name, int(whole[-15:]), fraction, match)
        millions = whole.endswith("000000") and not fraction
        return f"{self.number(written, name.gender, match)} {self.of(form) if millions else form}"

    def _sign(self, match: Match) -> str:
        return f"{self.words[match['sign']]} " if match["sign"] else ""

    def _money(self, match: Match) -> str:
        name, written = noun(MONEY[self.language][match["currency"]]), match["amount"]
        written = written.replace(",", ".") if re.fullmatch(r"[1-9]\d{0,2},\d{3}", written) else written
        whole, fraction = _parts(written)
        if cents := match.groupdict().get("cents"):
            fraction = cents
        if scale := {"M": "Mio", "k": "тыс"}.get(match["scale"], match["scale"]):
            words = self.counted(written, noun(SCALES[self.language].get(scale.rstrip("."), scale)), match)
            return f"{self._sign(match)}{words} {self.of(name.forms[2])}"
        if len(fraction) != 2:
            return self._sign(match) + self.counted(written, name, match)
        cents = f" {self.cents(int(fraction), match['currency'], match)}" if int(fraction) else ""
        return self._sign(match) + self.counted(whole, name, match) + cents

    def _measure(self, match: Match) -> str:
        name = noun((UNITS[self.language] | SCALES[self.language])[match["unit"]])
        if match["unit"] == "%" and self.language in ("es", "it"):
            return f"{self._sign(match)}{self.number(match['amount'], None, match)} {name.forms[0]}"
        return self._sign(match) + self.counted(match["amount"], name, match)

    def _per(self, match: Match) -> str | None:
        return PER[self.language][match[1]] if before(match, r"\d ?(?:[€$£₽]|[^\W\d]+\.?)? ?") else None

    def _plain(self, match: Match) -> str:
        word = re.match(r" ([^\W\d]+)", match.string[match.end() : match.end() + 32])
        gender = self.gender(word[1], int(_parts(match["amount"])[0][-2:])) if word and not is_key(match) else None
        return self._sign(match) + self.number(match["amount"], gender, match)

    def _date(self, match: Match) -> str | None:
        day, month, year = (int(match[name]) for name in ("day", "month", "year"))
        return self.date(day, month, year, match) if 1 <= day <= 31 and 1 <= month <= 12 else None

    def _day_and_month(self, match: Match) -> str | None:
        if not before(match, r"(?i:\b(?:el|del|al|le|du|au|il|dal|до|с|по|на|от)) "):
            return None
        return f"{self.day(int(match[1]), match)} {'de ' * (self.language == 'es')}{self.months[int(match[2]) - 1]}"

    def time(self, match: Match) -> str:
        seconds = match.groupdict().get("second")
        words = self.clock(int(match["hour"]), int(match["minute"] or 0), match)
        return (
            f"{words} {self.counted(str(int(seconds)), noun(UNITS[self.language]['sec']), match)}"
            if seconds and int(seconds)
            else words
        )

    def _code(self, match: Match) -> str | None:
        return self.groups(match) if is_read_by_digit(match, self.language) else None

    def _masked(self, match: Match) -> str | None:
        words = f"{self.digits(match['first'] or '')} {self.words['ending']} {self.digits(match['last'])}"
        return words.strip() if is_masked(match) else None

    def _keys(self, match: Match) -> str | None:
        names = {"*": self.words["star"], "#": self.words["hash"]}
        words = " ".join(names.get(key) or self.digits(key) for key in match[0])
        return words if pressed(match) or is_lone_key(match) else None

    def fraction(self, top: int, bottom: int, match: Match) -> str:
        name = self.spell(bottom, f"ordinal-masculine{'-plural' * (top > 1)}")
        name = {"tercero": "tercio", "terceros": "tercios"}.get(name, name)
        return f"{self.spell(top, 'cardinal-masculine')} {name}"

    def _slashed(self, match: Match) -> str:
        top, bottom = int(match[1]), int(match[2])
        if len(match[0]) == 5 and top <= 12 < bottom and is_expiry(match):
            return self.groups(match)
        if (top, bottom) == (1, 2):
            return self.words["half"]
        if 0 < top < bottom and bottom in (3, 4, 8):
            return self.fraction(top, bottom, match)
        return f"{self.spell(top)} {self.words['/']} {self.spell(bottom)}"

    def rules(self) -> tuple[Rule, ...]:
        currency = rf"(?P<currency>{either(MONEY[self.language])})(?![^\W\d])"
        amount, dot = rf"(?P<amount>{_NUMBER})", r"(?:(?<=[^\W\d])\.(?=[,/]| [^A-ZА-Я]))?"
        scale_dot = rf"(?:(?<=Mio|Mrd)\.(?= )(?!{NEW_SENTENCE}))?"
        until = rf"(?:(?: (?:al?|au|y|et?|по|до|и|или) |[–-]){DAY})?"
        scale = rf"(?: ?(?P<scale>(?:{either(SCALES[self.language])})\b\.?|(?i:mill?i?[oóa]\w{{1,5}})\b|[Mk](?=€)))?"
        units = either([*UNITS[self.language], *SCALES[self.language]])
        return (
            *table(
                (f"{tags.ANY}|{ADDRESS}", keep),
                (MASKED, self._masked),
                (KEYS, self._keys),
                (MIXED, self.groups),
                (rf"{ALONE}(?P<year>\d{{4}})-(?P<month>\d\d)-(?P<day>\d\d)(?![\d-])", self._date),
                (
                    rf"{ALONE}(?P<day>\d\d?)([./-])(?P<month>\d\d?)\2(?P<year>[12]\d{{3}}|(?<=\d\d[./])\d\d)"
                    rf"(?![./-]?\d)(?: ?г(?:ода\b|\b{dot}))?",
                    self._date,
                ),
            ),
            *self.own_rules(),
            *table(
                (rf"{ALONE}{DAY}(?={until} (?:de )?{self.month})", lambda match: self.day(int(match[0]), match)),
                (
                    rf"{ALONE}({DAY}){'[./]' if self.language == 'ru' else '/'}(0[1-9]|1[0-2])"
                    rf"(?![./]?\d| ?(?:{units}|{currency})(?!\w)| (?:руб|доллар|евро))",
                    self._day_and_month,
                ),
                (
                    rf"{ALONE}(?P<hour>[01]?\d|2[0-4]):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d))?"
                    rf"(?!:?\d)(?: ?(?:Uhr|h)\b)?",
                    self.time,
                ),
                (PHONE, self.groups),
                (rf"{ALONE}\d++(?:[ -]\d++){{0,5}}(?![.,:]\d)", self._code),
                (
                    rf"{ALONE}(?!{_NUMBER}(?!\.?\d))\d++(?:\.\d++){{2,}}+",
                    lambda m: f" {self.words['.']} ".join(self.number(part, None, m) for part in m[0].split(".")),
                ),
                (rf"{_SIGN}{ALONE}(?P<amount>\d++)(?P<scale>)(?P<currency>€)(?P<cents>\d\d)(?!\d)", self._money),
                (rf"{_SIGN}(?<![^\W\d]){currency} ?{amount}{scale}", self._money),
                (rf"{_SIGN}(?<!\d){amount}(?:,[-–])?{scale}(?: de| di)? ?{currency}{dot}(?! ?\d)", self._money),
                (rf"{_SIGN}(?<!\d){amount} ?(?P<unit>{units})(?![\w'’]){dot}{scale_dot}", self._measure),
                (rf"/({either(PER[self.language])})\b{dot}", self._per),
                (rf"{ALONE}(\d\d?)/(\d\d?)(?![\d/])", self._slashed),
                (
                    rf"(?<=[\d%€]){DASH}(?=\d)|(?<=\d) [–-] (?=\d)",
                    lambda m: self.words["-" if after(m, r"[\d ]+=") else "range"],
                ),
                (r"(?<=\d):(?=\d)", self.words["score"]),
                (rf"{_SIGN}{amount}", self._plain),
                (r"(?<=[\d ])[+×*÷=−](?= ?\d)", lambda match: self.words[match[0]]),
                (r"(?:№|#|\b[Nn](?:r\.|\.?[°º]))(?= ?\d)", self.words["number"]),
            ),
        )
