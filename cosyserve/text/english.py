"""Numbers and signs in English, and the order of all its rules."""

import re
import unicodedata

from cosyserve.text import tags
from cosyserve.text.addresses import ADDRESS, spell
from cosyserve.text.english_amounts import AMOUNTS, SIGNS
from cosyserve.text.english_dates import DATES, YEARS
from cosyserve.text.english_words import WORDS
from cosyserve.text.numerals import digits, number
from cosyserve.text.quantities import DASH, NUMBER, RAISED, SIGN, UNIT, UNITS
from cosyserve.text.rules import Match, after, before, keep, table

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


def _power(match: Match) -> str:
    return f"to the power of {'minus ' * bool(match[1])}{number(unicodedata.normalize('NFKC', match[2]), True)}"


def _slash(match: Match) -> str:
    if before(match, r"(?<![\d.])\d\.\d") and after(match, r"(?:5|10)\b(?!\.\d)"):
        return "out of"
    return "slash" if before(match, r"\d") or after(match, r"\d") else " "


def _inches(match: Match) -> str | None:
    """Unless it closes a quotation."""
    return None if re.search(r'(?:(?<![^\s(:—])"|“)[^"”]*$', match.string[: match.start()]) else "inches"


def _groups(match: Match) -> str:
    return "plus " * match[0].startswith("+") + ", ".join(map(digits, re.findall(r"\d+", match[0])))


def _code(match: Match) -> str | None:
    cue = r"(?i:\b(?:call|dial|text|phone|tel|fax|zip|code|pin|otp|id|extension|ext|account|order|ending in))"
    named = before(match, rf"{cue}\.?(?: number| us| me)?(?: is| at| on)?:? #?") or (
        len(match[0]) == 5 and before(match, r", [A-Z]{2} ")
    )
    counted = after(match, r" [a-z]+s\b| (?:people|more|extra|of)\b") or before(
        match, r"(?i:(?:error|status|exit) code) "
    )
    return _groups(match) if named and not counted else None


def _dotted(match: Match) -> str:
    parts = match[2].split(".")
    address = len(parts) == 4 and not match[1]
    words = (" dot " if address else " point ").join(map(digits if address else number, parts))
    return "version " * bool(match[1] and not before(match, "[Vv]ersion ")) + words


def _per(match: Match) -> str | None:
    name = UNITS[match[1]].one if match[1] in UNITS else match[1]
    return f"per {name}" if before(match, r"\d\S*(?: \w+)? ?") else None


def _dash(match: Match) -> str | None:
    if not before(match, rf"\d(?:st|nd|rd|th|s|[kKMB]| ?[AaPp]\.?[Mm]\.?| ?{UNIT})?"):
        return None
    return "minus" if "-" in match[0] and (after(match, r"[\d. ]+=") or before(match, r"= ?[\d.]+")) else "to"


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
        (r"\b1-8\d\d(?=-[A-Z])", _groups),
        (r"(?<![\w.,])[1-9]\d{0,2}(?: \d{3}){0,2} 000\b", lambda match: number(match[0].replace(" ", ","))),
        (r"(?<![\d.,])\d{3,}+(?![.,]\d|\w)", _code),
        (r"(?<![\d.])(\b[vV](?=\d++\.\d))?(\d++(?:\.\d++){2,}+|(?<=\b[vV])\d++\.\d++)", _dotted),
        (r"(?<=Python )()(\d\.\d+)", _dotted),
    ),
    *AMOUNTS,
    *YEARS,
    *table(
        (rf"(?<=[\w%°℃.]) ?{DASH} ?(?=[$€£¥]?\d)", _dash),
        (rf"({SIGN})?({NUMBER})", lambda match: SIGNS[match[1]] + number(match[2])),
        (rf"{SIGN}(?=[$€£¥]\d)", lambda match: SIGNS[match[0]]),
        (r"(?<=\d):(?=\d)", lambda match: "port" if before(match, r"\d\.\d+\.\d+") else "to"),
        (r'(?<=\d)["″]', _inches),
        (r"(?<=\d\d)[x×](?=\d\d)", "by"),
        (r"(?<=\d) ?x ?(?=\d)|(?<=\d)x\b(?! ?[-+=^*])", "times"),
        (r"(?<=[\d)]) / (?=[\d(])", "divided by"),
        (rf"/ ?({UNIT}|{_PER})", _per),
        (r"/", _slash),
        (rf"(?:(?<=\d)|(?<=\b[a-z]))(?![²³](?![{RAISED}]))(⁻)?([{RAISED}]{{1,3}})", _power),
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
