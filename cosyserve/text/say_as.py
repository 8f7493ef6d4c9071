"""SSML's say-as. Each kind spells its text out, or writes it in a form that the rules can read in only one way."""

import re
from collections.abc import Callable

from cosyserve.text import numerals, signs
from cosyserve.text.cues import Reading
from cosyserve.text.english_dates import MONTHS
from cosyserve.text.language import Language
from cosyserve.text.spelling import speller

KINDS = dict.fromkeys(("characters", "spell-out", "verbatim", "digits", "number_digit"), "characters")
KINDS |= {"telephone": "telephone", "cardinal": "cardinal", "number": "cardinal", "ordinal": "ordinal", "date": "date"}
KINDS |= {"fraction": "fraction", "time": "time"}
KINDS |= dict.fromkeys(("currency", "unit", "address"), "")  # which the rules tell by their shape
_ORDINALS = {"zh": "第{}", "ja": "第{}", "ko": "제{}", "fr": "{}e", "es": "{}º", "it": "{}º", "ru": "{}-й"}
_FRACTIONS = {"zh": ("又", "分之"), "ja": ("と", "分の"), "ko": ("과 ", "분의 ")}  # after the whole, and the bottom
_DURATIONS = {"en": "{}m{}s", "zh": "{}分{}秒", "ja": "{}分{}秒", "ko": "{}분 {}초"}


def _cardinal(text: str, language: Language) -> str | None:
    if language in ("en", "zh"):
        if not re.fullmatch(r"[0-9]{1,15}(?:\.[0-9]+)?", text):
            return None
        return (numerals.number if language == "en" else numerals.han_number)(text, amount=True)
    spell = speller(language) if language not in ("ja", "other") and re.fullmatch("[0-9]{1,15}", text) else None
    return spell(int(text)) if spell else None


def _ordinal(text: str, language: Language) -> str | None:
    if not re.fullmatch(r"(?:[0-9]{1,9}|[0-9]{1,3}(?:,[0-9]{3}){1,2})\.?", text):
        return None
    value = int(text.rstrip(".").replace(",", ""))
    if language == "en":
        return numerals.ordinal(value)
    if language == "de":
        return spell(value, "ordinal") if (spell := speller(language)) else None
    return "1er" if (language, value) == ("fr", 1) else _ORDINALS.get(language, "{}").format(value)


def _date(text: str, order: str, language: Language) -> str | None:
    numbers = re.split(r"[-/. ]+", text.rstrip("."))
    if len(numbers) == 1:  # as in 20250803, where only the year may have four digits
        parts = ("(.{4}|.{2})" if part == "y" else "(.{2})" for part in order)
        numbers = list(match.groups()) if (match := re.fullmatch("".join(parts), numbers[0])) else numbers
    if len(numbers) != len(order) or not all(re.fullmatch("[0-9]{1,4}", number) for number in numbers):
        return None
    year, month, day = (int(numbers[order.index(part)]) if part in order else None for part in "ymd")
    if month not in (None, *range(1, 13)) or day not in (None, *range(1, 32)):
        return None
    if language == "en":
        monthly = f"{MONTHS[month - 1] if month else ''} {numerals.ordinal(day) if day else ''}".strip()
        yearly = "" if year is None else numerals.year(year) if year > 99 else numerals.pair(year)
        return (", " if day else " ").join(filter(None, (monthly, yearly)))
    if language in ("zh", "ja", "ko"):
        units = ("년 ", "월 ", "일") if language == "ko" else "年月日"
        return "".join(f"{part}{unit}" for part, unit in zip((year, month, day), units, strict=True) if part)
    return f"{year}-{month:02}-{day:02}" if year and year > 999 and month and day else None


def _fraction(text: str, language: Language) -> str | None:
    if not (match := re.fullmatch(r"(?:([0-9]{1,9})[ +])?([0-9]{1,2})/([2-9]|[1-9][0-9]{1,3})", text)):
        return None
    whole, top, bottom = match.groups()
    if language == "en":
        if whole and bottom in ("2", "4"):
            return f"{whole} {top}/{bottom}"
        return f"{whole} and " * bool(whole) + f"{top}/{bottom}th"
    links = _FRACTIONS.get(language)
    return f"{whole}{links[0]}" * bool(whole) + f"{bottom}{links[1]}{top}" if links else None


def _time(text: str, language: Language) -> str | None:
    """Minutes and seconds, whose marks are also those of feet and inches."""
    match = re.fullmatch(r"""([0-9]{1,3})['’′] ?([0-9]{1,2})(?:["”″]|'')?""", text)
    if not match or language == "other":
        return None
    return _DURATIONS.get(language, "{} min {} sec").format(int(match[1]), int(match[2]))


def words_of(reading: Reading, language: Language, read: Callable[[str], str]) -> str:
    """`read` puts a text through the language's rules. A text that isn't of its kind goes there as it is."""
    text, kind = reading.spoken, reading.kind
    if kind in ("characters", "telephone"):
        return (signs.characters if kind == "characters" else signs.telephone)(text, language, read)
    if kind == "date":
        return read(_date(text, reading.order, language) or text)
    forms = {"cardinal": _cardinal, "ordinal": _ordinal, "fraction": _fraction, "time": _time}
    return read((kind and forms[kind](text, language)) or text)
