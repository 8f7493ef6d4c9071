"""SSML's say-as. Each kind writes its text in a form that the language's rules can read in only one way."""

import re

from cosyserve.text import numerals
from cosyserve.text.cues import Reading
from cosyserve.text.english_dates import MONTHS
from cosyserve.text.language import Language
from cosyserve.text.spelling import speller

KINDS = dict.fromkeys(("characters", "spell-out", "verbatim", "digits", "number_digit"), "characters")
KINDS |= {"telephone": "telephone", "cardinal": "cardinal", "number": "cardinal", "ordinal": "ordinal", "date": "date"}
KINDS |= dict.fromkeys(("time", "currency", "unit", "fraction", "address"), "")  # which the rules tell by their shape
_ORDINALS = {"zh": "第{}", "ja": "第{}", "ko": "제{}", "fr": "{}e", "es": "{}º", "it": "{}º", "ru": "{}-й"}
_SIGNS = {"@": "at", ".": "dot", "-": "dash", "_": "underscore", "/": "slash", "#": "pound", "*": "star", "+": "plus"}
_SIGNS |= {"!": "exclamation mark", "?": "question mark", "$": "dollar", ":": "colon", ";": "semicolon", "^": "caret"}
_SIGNS |= {"(": "open parenthesis", ")": "close parenthesis", "[": "open bracket", "]": "close bracket", "~": "tilde"}
_SIGNS |= {"{": "open brace", "}": "close brace", "<": "less than", ">": "greater than", "\\": "backslash", "|": "bar"}
_SIGNS |= {"'": "apostrophe", '"': "quote", "`": "backtick"}


def _characters(text: str, language: Language) -> str:
    signs = _SIGNS if language == "en" else {}
    groups = (" ".join(signs.get(sign) or sign.upper() for sign in group) for group in text.split())
    return ", ".join(groups)


def _telephone(text: str, language: Language) -> str:
    return _characters(re.sub(r"[-./()]", " ", text), language)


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


def plain_form(reading: Reading, language: Language) -> str:
    """A text that isn't of its kind stays as it is."""
    if reading.kind == "date":
        return _date(reading.spoken, reading.order, language) or reading.spoken
    forms = {"characters": _characters, "telephone": _telephone, "cardinal": _cardinal, "ordinal": _ordinal}
    return (reading.kind and forms[reading.kind](reading.spoken, language)) or reading.spoken
