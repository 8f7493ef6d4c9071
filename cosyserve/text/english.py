"""Numbers, money, units and signs in English."""

import re
import unicodedata

from cosyserve.text import tags
from cosyserve.text.addresses import ADDRESS, spell
from cosyserve.text.english_dates import DATES, DOT, YEARS
from cosyserve.text.english_words import WORDS
from cosyserve.text.numerals import cardinal, digits, number, ordinal
from cosyserve.text.quantities import CURRENCIES, CURRENCY, DASH, END, NUMBER, SIGN, UNIT, UNITS, VULGAR
from cosyserve.text.rules import Match, after, before, keep, table

_SCALES = {"k": "thousand", "m": "million", "mm": "million", "mn": "million", "b": "billion", "bn": "billion"}
_SCALES |= {"t": "trillion", "tn": "trillion"}
_SCALE = rf"(?i:mm|[mbt]n|[kmbt]| (?:bn|thousand|[mb]illion|trillion)){END}"
_CENTS = {"dollar": ("cent", "cents"), "euro": ("cent", "cents"), "pound": ("penny", "pence")}
_SIGNS = {"-": "minus ", "−": "minus ", "+": "plus ", None: ""}
_IN_ADDRESSES = {".": "dot", "/": "slash", "@": "at", "-": "dash", "_": "underscore", ":": "colon", "\\": "backslash"}
_IN_ADDRESSES |= {
    "?": "question mark",
    "=": "equals",
    "&": "and",
    "#": "hash",
    "+": "plus",
    "~": "tilde",
    "%": "percent",
}
_SYMBOLS = {"&": "and", "&&": "and", "+": "plus", "=": "equals", "==": "equals", "===": "equals", "*": "times"}
_SYMBOLS |= {"×": "times", "÷": "divided by", "−": "minus", "±": "plus or minus", "≈": "approximately", "@": "at"}
_SYMBOLS |= dict.fromkeys(("≠", "!="), "is not equal to") | dict.fromkeys(("→", "->", "=>", "⇒"), "to")
_SYMBOLS |= dict.fromkeys(("≤", "<="), "less than or equal to") | dict.fromkeys(("≥", ">="), "greater than or equal to")
_SYMBOLS |= {"%": "percent", "√": "the square root of", "∞": "infinity", "π": "pi", "§": "section", "©": "copyright"}
_SYMBOLS |= {"²": "squared", "³": "cubed", "^": "to the power of", "№": "number", "°": "degrees", "w/": "with"}
_SYMBOLS |= {"w/o": "without", "24/7": "twenty-four seven", "9/11": "nine eleven", "50/50": "fifty-fifty"}
_PER = r"(?:second|minute|hour|day|night|week|month|year|person|user|seat|unit|item|share|gallon|liter|mile|token)\b"


def _modifies(match: Match) -> bool:
    """As in "a $5 bill", where the unit is singular."""
    return before(match, r"\b[Aa]n? ") and after(match, " [a-z]")


def _money(match: Match) -> str:
    name, amounts = CURRENCIES[match["currency"]], []
    for amount, written in ((match["amount"], match["scale"]), (match["upper"], match["upper_scale"])):
        if amount:
            scale = (written or "").strip().lower()
            amounts.append(f"{number(amount, True)} {_SCALES.get(scale, scale)}".strip())
    words, sign = " to ".join(amounts), _SIGNS[match["sign"]]
    whole, _, cents = match["amount"].partition(".")
    small = _CENTS.get(name.one.split()[-1])
    if small and len(cents) == 2 and len(amounts) == 1 and not match["scale"]:
        words = number(whole or "0", True)
        if int(cents):
            main = "" if words == "zero" else f"{words} {name.one if words == 'one' else name.many} "
            return f"{sign}{main}{cardinal(int(cents))} {small[int(cents) != 1]}"
    return f"{sign}{words} {name.one if words == 'one' or _modifies(match) else name.many}"


def _measure(match: Match) -> str:
    name, words = UNITS[match["unit"]], number(match["amount"], True)
    words += f" {name.one if words == 'one' or _modifies(match) else name.many}"
    per = f" per {UNITS[match['per']].one}" if match["per"] else ""
    return _SIGNS[match["sign"]] + words + per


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


def _groups(match: Match) -> str:
    return "plus " * match[0].startswith("+") + ", ".join(map(digits, re.findall(r"\d+", match[0])))


def _code(match: Match) -> str | None:
    cue = r"(?i:\b(?:call|dial|text|phone|tel|fax|zip|code|pin|otp|id|extension|ext|account|order|ending in))"
    named = before(match, rf"{cue}\.?(?: number| us| me)?(?: is| at| on)?:? #?") or (
        len(match[0]) == 5 and before(match, r", [A-Z]{2} ")
    )
    counted = after(match, r" [a-z]+s\b| people") or before(match, r"(?i:(?:error|status|exit) code) ")
    return _groups(match) if named and not counted else None


def _dotted(match: Match) -> str:
    parts = match[2].split(".")
    address = len(parts) == 4 and not match[1]
    words = (" dot " if address else " point ").join(map(digits if address else number, parts))
    return "version " * bool(match[1] and not before(match, "[Vv]ersion ")) + words


def _scaled(match: Match) -> str:
    return f"{number(match[1])} {_SCALES[match[2].lower()]}"


def _exponent(match: Match) -> str:
    return f"{number(match[1])} times ten to the power of {_SIGNS[match[2]]}{number(match[3], True)}"


def _per(match: Match) -> str | None:
    name = UNITS[match[1]].one if match[1] in UNITS else match[1]
    return f"per {name}" if before(match, r"\d\S*(?: \w+)? ?") else None


def _dash(match: Match) -> str | None:
    if not before(match, rf"\d(?:st|nd|rd|th|s|[kKMB]| ?[AaPp]\.?[Mm]\.?| ?{UNIT})?"):
        return None
    return "minus" if "-" in match[0] and (after(match, r"[\d. ]+=") or before(match, r"= ?[\d.]+")) else "to"


_AMOUNT = rf"(?P<amount>{NUMBER})(?P<scale>{_SCALE})?"
_UPPER = rf"(?P<upper>{NUMBER})(?P<upper_scale>{_SCALE})?"
RULES = (
    *table(
        (tags.ANY, keep),
        (ADDRESS, lambda match: spell(match[0], _IN_ADDRESSES, number)),
        (r"(?<=\n)(\d{1,3})[.)](?= \S)", lambda match: f"{number(match[1])},"),
        (r"(?<![\w/])(?:w/o|24/7|9/11|50/50)(?![\w/])|\bw/(?= )", lambda match: _SYMBOLS[match[0]]),
    ),
    *DATES,
    *table(
        (r"(?<![\w.])(?:\+?\d{1,3}[ .-])?(?:\(\d{3}\) ?|\d{3}[.-])\d{3}[ .-]\d{4}(?!\d)", _groups),
        (r"(?<!\w)\+\d{1,3}(?:[ -]\(?\d{1,5}\)?){2,5}(?!\d)|(?<!\w)\+\d{8,15}|\b0\d{2,4}(?: \d{3,6}){1,2}\b", _groups),
        (r"(?<![\d-])(?:\d++(?:-\d++){2,}+|\d{3}-(?!\d\d00)\d{4}\b)|\b\d{4}(?: \d{4}){3}\b", _groups),
        (r"(?<![\w.,])[1-9]\d{0,2}(?: \d{3}){0,2} 000\b", lambda match: number(match[0].replace(" ", ","))),
        (r"(?<![\d.,])\d{3,}+(?![.,]\d|\w)", _code),
        (r"(?<![\d.])(\b[vV](?=\d++\.\d))?(\d++(?:\.\d++){2,}+|(?<=\b[vV])\d++\.\d++)", _dotted),
        (r"(?<=Python )()(\d\.\d+)", _dotted),
        (rf"(?P<sign>{SIGN})?(?P<currency>{CURRENCY}) ?{_AMOUNT}(?:{DASH}{CURRENCY}?{_UPPER}(?![\d%]))?", _money),
        (rf"(?P<sign>{SIGN})?(?<![\d,]){_AMOUNT}(?:{DASH}{_UPPER})? ?(?P<currency>{CURRENCY})(?! ?\d)", _money),
        (
            r"(?<![\d,])(\d{1,3}(?:,\d{3}){0,3}|\d{1,15})(?i:st|nd|rd|th)\b",
            lambda m: ordinal(int(m[1].replace(",", ""))),
        ),
        (r"(?<![\d./])(?:(\d{1,3}) (?=\d/))?(\d{1,3})[/\u2044](\d{1,3})(?![\d/]|[.,]\d)", _slashed),
        (rf"(?:(\d{{1,3}}) ?)?([{VULGAR}])", _vulgar),
        (r"\b(\d)['’′] ?(\d\d?)(?:[\"”″]|'')", lambda match: f"{number(match[1])} foot {number(match[2])}"),
        (
            rf"(?P<sign>{SIGN})?(?<![A-Za-z\d,])(?P<amount>{NUMBER}) ?(?P<unit>{UNIT})(?:/(?P<per>{UNIT}))?"
            rf"(?:(?<=[a-z])(?=\. [a-z]){DOT})?",
            _measure,
        ),
        (rf"(?<![\w,])(?!401k)({NUMBER})(k|M|bn|(?<=\.\d)[KB]|(?<=\d\d)K){END}", _scaled),
        (r"(?<![\w.])(\d++(?:\.\d++)?)[eE](-)?\+?(\d{1,3})\b", _exponent),
    ),
    *YEARS,
    *table(
        (rf"(?<=[\w%°℃.]) ?{DASH} ?(?=[$€£¥]?\d)", _dash),
        (rf"({SIGN})?({NUMBER})", lambda match: _SIGNS[match[1]] + number(match[2])),
        (rf"{SIGN}(?=[$€£¥]\d)", lambda match: _SIGNS[match[0]]),
        (r"(?<=\d):(?=\d)", lambda match: "port" if before(match, r"\d\.\d+\.\d+") else "to"),
        (r'(?<=\d)["″]', lambda match: None if re.search('["“]', match.string[: match.start()]) else "inches"),
        (r"(?<=\d\d)[x×](?=\d\d)", "by"),
        (r"(?<=\d) ?x ?(?=\d)|(?<=\d)x\b(?! ?[-+=^*])", "times"),
        (r"(?<=[\d)]) / (?=[\d(])", "divided by"),
        (rf"/ ?({UNIT}|{_PER})", _per),
        (r"/", lambda match: "slash" if before(match, r"\d") or after(match, r"\d") else " "),
        (r"\^([23])(?![\d.])|\^([23])(?=\.(?!\d))", lambda match: "squared" if "2" in match[0] else "cubed"),
        (r"[~～](?= ?[$€£]?\d)", "about"),
        (r"#(?=\d)", "number"),
        (r"(?<=\b[A-G])#", "sharp"),
        (r"#(?=[A-Za-z])", "hashtag"),
        (r"===?|&&|[!<>]=|[-=]>|[&+=*×÷−±≈@≠→⇒≤≥%√∞π§©²³^№°]", lambda match: _SYMBOLS[match[0]]),
        (
            r"(?<= )[<>](?= )|(?<=\b[a-z])[<>](?=[a-z]\b)|[<>](?=[$€£]?\d)",
            lambda match: "less than" if match[0] == "<" else "greater than",
        ),
        (r"[#~<>\\←-⇿]+", " "),
        (r"[₀-₉①-⑳]", lambda match: number(unicodedata.normalize("NFKC", match[0]))),
        (r"(?<=[A-Za-z)])\.(?=[a-z_]{2,}[(_])|(?<= )\.(?=NET\b|[a-z]{2})", "dot"),
    ),
    *WORDS,
)
