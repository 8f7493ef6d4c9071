"""Money, measures, ordinals and fractions in English."""

import re
import unicodedata

from cosyserve.text.english_dates import DOT
from cosyserve.text.numerals import cardinal, number, ordinal
from cosyserve.text.quantities import CURRENCIES, CURRENCY, DASH, END, NUMBER, SIGN, UNIT, UNITS, VULGAR
from cosyserve.text.rules import Match, after, before, table

_SCALES = {"k": "thousand", "m": "million", "mm": "million", "mn": "million", "b": "billion", "bn": "billion"}
_SCALES |= {"t": "trillion", "tn": "trillion"}
_SCALE = rf"(?i:mm|[mbt]n|[kmbt]| (?:bn|thousand|[mb]illion|trillion)){END}"
_DECIMAL_COMMA = r"\d++(?:\.\d{3})*+,\d\d(?!,?\d)"
_CENTS = {"dollar": ("cent", "cents"), "euro": ("cent", "cents"), "pound": ("penny", "pence")}
SIGNS = {"-": "minus ", "−": "minus ", "+": "plus ", None: ""}
_AMOUNT = rf"(?P<amount>{_DECIMAL_COMMA}|{NUMBER})(?P<scale>{_SCALE})?"
_UPPER = rf"(?P<upper>{NUMBER})(?P<upper_scale>{_SCALE})?"


def _modifies(match: Match) -> bool:
    """As in "a $5 bill", where the unit is singular."""
    return before(match, r"\b[Aa]n? ") and after(match, " [a-z]")


def _money(match: Match) -> str:
    name, amounts, first = CURRENCIES[match["currency"]], [], match["amount"]
    if re.fullmatch(_DECIMAL_COMMA, first):
        first = first.replace(".", "").replace(",", ".")
    for amount, written in ((first, match["scale"]), (match["upper"], match["upper_scale"])):
        if amount:
            scale = (written or "").strip().lower()
            amounts.append(f"{number(amount, True)} {_SCALES.get(scale, scale)}".strip())
    words, sign = " to ".join(amounts), SIGNS[match["sign"] or match.groupdict().get("inner")]
    whole, _, cents = first.partition(".")
    small = _CENTS.get(name.one.split()[-1])
    if small and len(cents) == 2 and len(amounts) == 1 and not match["scale"]:
        words = number(whole or "0", True)
        if int(cents):
            main = "" if words == "zero" else f"{words} {name.one if words == 'one' else name.many} "
            return f"{sign}{main}{cardinal(int(cents))} {small[int(cents) != 1]}"
    return f"{sign}{words} {name.one if words == 'one' or _modifies(match) else name.many}"


def _measure(match: Match) -> str:
    name, words = UNITS[match["unit"]], number(match["amount"], True)
    if match["unit"] == "m" and after(match, r" (?:people|users|views|viewers|copies|units|followers|downloads)\b"):
        return f"{words} million"
    words += f" {name.one if words == 'one' or match['hyphen'] or _modifies(match) else name.many}"
    per = f" per {UNITS[match['per']].one}" if match["per"] else ""
    return SIGNS[match["sign"]] + words + per


def _duration(match: Match) -> str:
    parts = [(number(amount, True), unit) for amount, unit in re.findall(r"(\d+)([hms])", match[0])]
    names = {"h": "hour", "m": "minute", "s": "second"}
    return " ".join(f"{words} {names[unit]}{'s' * (words != 'one')}" for words, unit in parts)


def _fractions_unit(match: Match) -> str | None:
    if not before(match, rf"\d[/\u2044]\d+|[{VULGAR}]"):
        return None
    part = before(match, rf"(?<![\d/])(?<!\d )(?:\d[/\u2044]\d\d?|[{VULGAR}])")
    return UNITS[match[1]].one if part else UNITS[match[1]].many


def _fraction(whole: str | None, top: int, bottom: int) -> str:
    name = {2: "half", 4: "quarter"}.get(bottom) or ordinal(bottom)
    part = f"{'a' if whole and top == 1 and bottom != 8 else cardinal(top)} {name}{'s' * (top != 1)}"
    return f"{number(whole)} and {part}" if whole else part


def _slashed(match: Match) -> str:
    top, bottom = int(match[2]), int(match[3])
    if 0 < top < bottom and (bottom in (2, 3, 4, 6, 8, 16, 32) or top == 1 or after(match, " of")):
        return _fraction(match[1], top, bottom)
    link = "out of" if top <= bottom else "over"
    return f"{number(match[1]) if match[1] else ''} {cardinal(top)} {link} {cardinal(bottom)}".strip()


def _vulgar(match: Match) -> str:
    top, bottom = unicodedata.normalize("NFKC", match[2]).split("\u2044")
    return _fraction(match[1], int(top), int(bottom))


def _scaled(match: Match) -> str:
    return f"{number(match[1])} {_SCALES[match[2].lower()]}"


def _exponent(match: Match) -> str:
    return f"{number(match[1])} times ten to the power of {SIGNS[match[2]]}{number(match[3], True)}"


AMOUNTS = table(
    (
        rf"(?P<sign>{SIGN})?(?P<currency>{CURRENCY})(?: |(?<![A-Z])(?P<inner>[-−]))?{_AMOUNT}"
        rf"(?:{DASH}{CURRENCY}?{_UPPER}(?![\d%]))?",
        _money,
    ),
    (rf"(?P<sign>{SIGN})?(?<![\d,]){_AMOUNT}(?:{DASH}{_UPPER})? ?(?P<currency>{CURRENCY})(?! ?\d)", _money),
    (
        r"(?<![\d,])(\d{1,3}(?:,\d{3}){0,3}|\d{1,15})(?i:st|nd|rd|th)\b",
        lambda m: ordinal(int(m[1].replace(",", ""))),
    ),
    (r"(?<![\d./])(?:(\d{1,3}) (?=\d/))?(\d{1,3})[/\u2044](\d{1,3})(?![\d/]|[.,]\d)", _slashed),
    (rf"(?:(\d{{1,3}}) ?)?([{VULGAR}])", _vulgar),
    (rf"(?<=[\d{VULGAR}]) ?({UNIT})(?:(?<=[a-z])(?=\. [a-z]){DOT})?", _fractions_unit),
    (r"(?<![\w.,])(?:\d{1,3}h ?\d\d?m(?:in)?(?: ?\d\d?s)?|\d{1,3}m(?:in)? ?\d\d?s)\b", _duration),
    (r"\b(\d)['’′] ?(\d\d?)(?:[\"”″]|'')", lambda match: f"{number(match[1])} foot {number(match[2])}"),
    (
        rf"(?P<sign>{SIGN})?(?<![A-Za-z\d,])(?P<amount>{NUMBER})(?: |(?P<hyphen>-)(?=[a-z]{{2}}))?"
        rf"(?P<unit>{UNIT})(?:/(?P<per>{UNIT}))?(?:(?<=[a-z])(?=\. [a-z]){DOT})?",
        _measure,
    ),
    (rf"(?<![\w,])(?!401k)({NUMBER})(k|M|bn|(?<=\.\d)[KB]|(?<=\d\d)K){END}", _scaled),
    (r"(?<![\w.])(\d++(?:\.\d++)?)[eE](-)?\+?(\d{1,3})\b", _exponent),
)
