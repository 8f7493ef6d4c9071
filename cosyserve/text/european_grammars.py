"""Where German, Spanish, French, Italian and Russian differ: ordinals, the clock, gender and case."""

import re

from cosyserve.text.european import ALONE, DAY, Reader
from cosyserve.text.european_codes import is_key, is_read_by_digit
from cosyserve.text.european_words import (
    MONEY,
    NEW_SENTENCE,
    NO_NOUN,
    UNITS,
    Gender,
    Noun,
    noun,
)
from cosyserve.text.rules import Match, Rule, after, before, table
from cosyserve.text.spelling import Speller


class _German(Reader):
    language = "de"
    _DATIVE = r"(?i:\b(?:mit|nach|seit|von|vor|in|bei|zu|aus)) "
    _BEFORE_ONE = rf"\b(?!d(?:e[mnr]|ie) )(?:[a-zäöü]+|Sie) |{_DATIVE}"
    _ADJECTIVE = (
        r" (?!(?:oder|aber|ohne|gegen|wegen|unter|über|die|eine\w?|bitte) )[a-zäöü]{2,}?(e[nrs]?)"
        rf"(?!{NEW_SENTENCE}) ([A-ZÄÖÜ]\w+)"
    )

    def own_rules(self) -> tuple[Rule, ...]:
        return table(
            (rf"{ALONE}(?P<hour>[01]?\d|2[0-4])(?:\.(?P<minute>[0-5]\d))? Uhr\b", self.time),
            (rf"{ALONE}({DAY})\.(0?[1-9]|1[0-2])\.(?!\d)", self._short_date),
            (rf"{ALONE}({DAY})\. ?[–-] ?({DAY})\.(?!\d)", self._days),
            (rf"{ALONE}({DAY})\.[–-](?={DAY}\.\d)", lambda match: f"{self.day(int(match[1]), match)} bis"),
            (rf"{ALONE}(\d{{1,3}})\.(?=[ –-])", self._ordinal),
            (rf"{ALONE}(?:1[1-9]\d\d)(?![.,]?\d| ?[%€$])", self._year),
            (rf"{ALONE}(19\d0|\d{{1,3}})-?(er[n]?|mal|fach\w*|jährig\w*|stellig\w*|tägig\w*)\b", self._joined),
        )

    def _joined(self, match: Match) -> str:
        return self.spell(int(match[1]), "cardinal-masculine" if match[1] == "1" else "numbering-year") + match[2]

    def _days(self, match: Match) -> str:
        return f"{self.day(int(match[1]), match)} bis {self.day(int(match[2]), match)}"

    def _short_date(self, match: Match) -> str | None:
        dated = before(match, r"(?i:\b(?:am|vom|zum|bis|ab|de[mnr])) |\d\.[–-]")
        words = f"{self.day(int(match[1]), match)} {self.months[int(match[2]) - 1]}"
        return words + "." * after(match, f"$|{NEW_SENTENCE}") if dated else None

    def _ordinal(self, match: Match) -> str | None:
        """Or else the dot ends a sentence."""
        led = before(
            match, r"(?i:\b(?:[aiv]o?m|zu[mr]|beim|ins|d(?:e[mnrs]|ie|as)|jede\w?|(?:[mds]?ein|ihr|unser)\w{0,2})) "
        )
        dated = after(
            match, rf"(?:(?: bis | und |[–-])(?:zum )?\d\d?\.)? (?:{self.month}|Jahrhundert|Platz|Stock|Klasse)"
        )
        key = is_key(match) and not after(match, " (?:Taste|Option|Möglichkeit|Zeile)")
        if not dated and (key or (before(match, r"\bdie ") and after(match, NEW_SENTENCE))):
            return None
        return self.day(int(match[1]), match) + "." * after(match, NEW_SENTENCE) if led or dated else None

    def _year(self, match: Match) -> str | None:
        counted = after(match, " [A-ZÄÖÜ]") and not before(match, rf"(?:{self.month}|Jahre?|[Ss]eit) ")
        return (
            None
            if counted or is_read_by_digit(match, self.language) or after(match, r" ?(?:k?[mg])\b")
            else self.spell(int(match[0]), "numbering-year")
        )

    def day(self, day: int, match: Match) -> str:
        if before(match, r"(?i:\b(?:d(?:er|ie|as)|ins|jede[rs]?|[mds]?eine|ihre|unsere)) ") and not before(
            match, r"(?i:\b(?:in|an|auf|bei|mit|nach|seit|von|vor|aus)) der "
        ):
            return self.spell(day, "ordinal")
        bent = before(match, r"(?i:\b(?:\w*[mn]|zur|de[rs]|bis|ab|seit|und|\w+e[rs])) |\.[–-]")
        return self.spell(day, "ordinal-n" if bent else "ordinal-r")

    def date(self, day: int, month: int, year: int, match: Match) -> str:
        return f"{self.day(day, match)} {self.months[month - 1]} {self.spell(year, 'numbering-year')}"

    def clock(self, hour: int, minute: int, match: Match) -> str:
        return f"{self.spell(hour, 'cardinal-masculine')} Uhr" + (f" {self.spell(minute)}" if minute else "")

    def cardinal(self, value: int, gender: Gender | None, match: Match) -> str:
        adjective = re.match(self._ADJECTIVE, match.string[match.end() : match.end() + 32])
        if value == 1 and adjective and before(match, self._BEFORE_ONE) and not is_key(match):
            if before(match, self._DATIVE):
                return self.spell(1, "cardinal-r" if self.gender(adjective[2], 1) == "feminine" else "cardinal-m")
            return "ein" + {"e": "e", "en": "en"}.get(adjective[1], "")
        if value == 1 and gender and before(match, self._DATIVE):
            return self.spell(1, "cardinal-r" if gender == "feminine" else "cardinal-m")
        return super().cardinal(value, gender, match)

    def decimal(self, whole: int, fraction: str, match: Match) -> str:
        return f"{self.spell(whole)} {self.words[',']} {self.digits(fraction)}"

    def fraction(self, top: int, bottom: int, match: Match) -> str:
        return f"{self.spell(top, 'cardinal-neuter')} {self.spell(bottom, 'ordinal').title()}l"

    def of(self, name: str) -> str:
        return name

    def gender(self, word: str, value: int) -> Gender | None:
        return super().gender(word.lower(), value) if word[0].isupper() else None


class _Spanish(Reader):
    language = "es"

    def own_rules(self) -> tuple[Rule, ...]:
        return table((rf"{ALONE}(\d{{1,3}})(?:\.?(º|ª|er\b)|(?:[rdtmvn]([oa]))\b)(?![CF])", self._ordinal))

    def _ordinal(self, match: Match) -> str:
        if "ª" in match[0] or match[3] == "a":
            return self.spell(int(match[1]), "ordinal-feminine")
        attached = after(match, r" (?!de\b|y\b|en\b)[a-zñ]")
        return self.spell(int(match[1]), "ordinal-masculine" + "-adjective" * attached)

    def date(self, day: int, month: int, year: int, match: Match) -> str:
        return f"{self.day(day, match)} de {self.months[month - 1]} de {self.spell(year)}"

    def clock(self, hour: int, minute: int, match: Match) -> str:
        return self.spell(hour, "cardinal-feminine") + (f" y {self.spell(minute)}" if minute else "")


class _French(Reader):
    language = "fr"

    def own_rules(self) -> tuple[Rule, ...]:
        return table(
            (rf"{ALONE}(\d{{1,3}})(er|[eè]?re|i?[eè]me|e|ᵉʳ|ᵉ)s?(?!\w)", self._ordinal),
            (rf"{ALONE}(?P<hour>[01]?\d|2[0-4]) ?h ?(?P<minute>[0-5]\d)\b", self.time),
            (rf"{ALONE}0\d(?:[ .]\d\d){{4}}(?!\d)", self._phone),
        )

    def _ordinal(self, match: Match) -> str:
        return self.spell(int(match[1]), "ordinal-feminine" if match[2].endswith("re") else "ordinal-masculine")

    def _phone(self, match: Match) -> str:
        pairs = re.findall(r"\d\d", match[0])
        return ", ".join(self.digits(pair) if pair[0] == "0" else self.spell(int(pair)) for pair in pairs)

    def clock(self, hour: int, minute: int, match: Match) -> str:
        hours = self.counted(str(hour), noun(UNITS["fr"]["h"]), match)
        return hours + (f" {self.spell(minute, 'cardinal-feminine')}" if minute else "")

    def form(self, name: Noun, whole: int, fraction: str, match: Match) -> str:
        return name.forms[whole > 1]

    def fraction(self, top: int, bottom: int, match: Match) -> str:
        name = {3: "tiers", 4: "quart" + "s" * (top > 1)}.get(bottom)
        return f"{self.spell(top)} {name}" if name else super().fraction(top, bottom, match)

    def of(self, name: str) -> str:
        return f"d'{name}" if name[0] in "aeiou" else f"de {name}"


class _Italian(Reader):
    language = "it"

    def own_rules(self) -> tuple[Rule, ...]:
        return table(
            (rf"{ALONE}(\d{{1,3}})(?:[ºª]|°(?= (?!e\b|di\b|in\b|a\b)[a-z]))(?![CF])", self._ordinal),
            (r"(?:(?<=alle )|(?<=\bore ))(?P<hour>[01]?\d|2[0-4])\.(?P<minute>[0-5]\d)(?!\d)", self.time),
        )

    def _ordinal(self, match: Match) -> str | None:
        if "°" in match[0] and not before(match, r"(?i:\b(?:[a-z]*l|un|[mst][iu]o) |l')|\n"):  # or else degrees
            return None
        return self.spell(int(match[1]), "ordinal-feminine" if "ª" in match[0] else "ordinal-masculine")

    def clock(self, hour: int, minute: int, match: Match) -> str:
        return self.spell(hour, "cardinal-feminine" if hour == 1 else "numbering") + (
            f" e {self.spell(minute)}" if minute else ""
        )

    def cardinal(self, value: int, gender: Gender | None, match: Match) -> str:
        return super().cardinal(value, gender if value == 1 else None, match)

    def of(self, name: str) -> str:
        return f"di {name}"


class _Russian(Reader):
    language = "ru"
    _CASES = (
        ("genitive", r"(?i:\b(?:от|до|из|около|более|менее|больше|меньше|свыше|для|без|после|порядка|течение)) ", ""),
        ("genitive", r"(?i:\bсо?) ", r"[\d:]* (?:до|по)\b"),
        ("dative", r"(?i:\bко?) ", ""),
        ("ablative", "", r" \w+[ая]ми\b"),
        ("locative", r"(?i:\b(?:в|на|о|при)) ", r" \w+[ая]х\b"),
    )

    def own_rules(self) -> tuple[Rule, ...]:
        return table(
            (rf"{ALONE}(\d{{1,4}})-(ого|ому|[ыои]й|[оы]м|[ая]я|ую|[оы]е|ых|го|му|[ймяюех])\b", self._suffixed),
            (
                r"(?:(?<=\b[СсВв] )|(?<=\b[Дд]о ))(?P<hour>[01]?\d|2[0-4])\.(?P<minute>00|15|30|45)"
                r"(?![.,]?\d| ?(?:[%₽$€]|руб|р\b))",
                self.time,
            ),
            (rf"(?<=\b[Сс] )({DAY})[–-]({DAY})(?= {self.month})", self._days),
            (rf"{ALONE}(1\d{{3}}|20\d\d)(?:(?= (год(?:а|у|ом)?)\b)| ?г\b(?:\.(?=,| [^А-Я]))?)", self._year),
        )

    def _ordinal(self, value: int, rules: str) -> str:
        """The library leaves round hundreds as cardinals, and counts a single thousand."""
        thousands, rest = divmod(value, 1000)
        words = self.spell(value, f"ordinal-{rules}")
        if rest % 100 == 0 and rest > 100:
            words = f"{self.spell(thousands * 1000)} " * bool(thousands) + self.spell(
                rest, "cardinal-masculine-genitive"
            )
            words += self.spell(100, f"ordinal-{rules}").removeprefix("сот")
        return words.removeprefix("одна ")

    def _days(self, match: Match) -> str:
        return f"{self.day(int(match[1]), match)} по {self._ordinal(int(match[2]), 'neuter')}"

    def _suffixed(self, match: Match) -> str:
        kinds = ["masculine", "neuter", "feminine", "masculine-genitive", "masculine-dative", "masculine-locative"]
        kinds += ["feminine-genitive", "feminine-accusative", "plural", "plural-genitive", "masculine-ablative"]
        if after(match, " год[ыа]") and match[2].endswith("е"):
            kinds = ["plural"]
        forms = [self._ordinal(int(match[1]), kind) for kind in kinds]
        return next((form for form in forms if form.endswith(match[2])), forms[0])

    def _year(self, match: Match) -> str:
        word = match[2] or ("году" if before(match, r"\b[Вв] ") else "года")
        cases = {"год": "", "года": "-genitive", "году": "-locative", "годом": "-ablative"}
        case = "-dative" if before(match, r"\b[Кк] ") else cases[word]
        return self._ordinal(int(match[1]), f"masculine{case}") + f" {word}" * (not match[2])

    def _case(self, match: Match) -> str:
        return next((case for case, led, led_to in self._CASES if before(match, led) and after(match, led_to)), "")

    def day(self, day: int, match: Match) -> str:
        named = before(match, r"(?i:\b(?:на|по|сегодня|завтра)) ")
        return self._ordinal(
            day, "neuter" if named else "neuter-dative" if before(match, r"\b[Кк] ") else "neuter-genitive"
        )

    def date(self, day: int, month: int, year: int, match: Match) -> str:
        return f"{self.day(day, match)} {self.months[month - 1]} {self._ordinal(year, 'masculine-genitive')} года"

    def clock(self, hour: int, minute: int, match: Match) -> str:
        minutes = self.digits(f"{minute:02}") if minute < 10 else self.cardinal(minute, "feminine", match)
        return f"{self.cardinal(hour, None, match)} {minutes}"

    def cardinal(self, value: int, gender: Gender | None, match: Match) -> str:
        case = self._case(match) or ("accusative" if gender == "feminine" and after(match, r" \w+[ую]\b") else "")
        words = self.spell(value, f"cardinal-{gender or 'masculine'}{f'-{case}' * bool(case)}")
        return re.sub("^одна тысяча", "тысячу" if before(match, r"(?i:\b(?:на|за|через)) ") else "тысяча", words)

    def decimal(self, whole: int, fraction: str, match: Match) -> str:
        if len(fraction) > 3:
            return super().decimal(whole, fraction, match)
        parts = ((whole, "цел"), (int(fraction), ("десят", "сот", "тысячн")[len(fraction) - 1]))
        return " ".join(
            f"{self.spell(value, 'cardinal-feminine')} {stem}{'ых' if _russian_form(value) else 'ая'}"
            for value, stem in parts
        )

    def fraction(self, top: int, bottom: int, match: Match) -> str:
        name = self._ordinal(bottom, "plural-genitive" if top > 1 else "feminine")
        return f"{self.spell(top, 'cardinal-feminine')} {name}"

    def form(self, name: Noun, whole: int, fraction: str, match: Match) -> str:
        if self._case(match) == "genitive" and not fraction:
            return name.forms[2 if _russian_form(whole) else 1]
        return name.forms[1 if fraction else _russian_form(whole)]

    def of(self, name: str) -> str:
        return name

    def cents(self, cents: int, currency: str, match: Match) -> str:
        small = "копе(йка/йки/ек) f" if MONEY["ru"][currency].startswith("рубл") else "цент(/а/ов)"
        return self.counted(str(cents), noun(small), match)

    def gender(self, word: str, value: int) -> Gender | None:
        """After два a masculine noun ends as a feminine one does after одна."""
        if word in NO_NOUN.split():
            return None
        if value % 10 == 2:
            return "feminine" if word.endswith(("и", "ы", "ые", "ие")) else "masculine"
        if word[-1] in "ое":
            return "neuter"
        return (
            "feminine"
            if word[-1] in "ую"
            or (word not in ("дня", "года", "часа", "месяца", "рубля") and super().gender(word, value) == "feminine")
            else "masculine"
        )


def _russian_form(value: int) -> int:
    """Which of a noun's three forms follows the number."""
    return 2 if 10 < value % 100 < 20 or not 0 < value % 10 < 5 else int(value % 10 > 1)


def rules(language: str, spell: Speller) -> tuple[Rule, ...]:
    readers = (_German, _Spanish, _French, _Italian, _Russian)
    return next(reader for reader in readers if reader.language == language)(spell).rules()
