"""Abbreviations and Roman numerals in English."""

import re

from cosyserve.text.english_dates import DOT, SHORT_MONTHS, WEEKDAY
from cosyserve.text.numerals import cardinal, ordinal
from cosyserve.text.quantities import CURRENCY
from cosyserve.text.rules import Match, after, before, table

_TITLES = {"Mr": "Mister", "Mrs": "Missus", "Ms": "Miz", "Prof": "Professor", "Mt": "Mount", "Capt": "Captain"}
_TITLES |= {"Sgt": "Sergeant", "Lt": "Lieutenant", "Gov": "Governor", "Sen": "Senator", "Rev": "Reverend"}
_TITLES |= {"vs": "versus", "e.g": "for example", "i.e": "that is", "E.g": "For example", "approx": "approximately"}
_ENDINGS = {"etc": "et cetera", "Jr": "Junior", "Sr": "Senior", "Inc": "Inc", "Ltd": "Limited", "Corp": "Corp"}
_ENDINGS |= {"Ave": "Avenue", "Blvd": "Boulevard", "Rd": "Road", "Dept": "Department", "Co": "Co", "al": "al"}
_LABELS = {"No": "number", "no": "number", "Fig": "Figure", "Vol": "Volume", "Ch": "Chapter", "p": "page"}
_LABELS |= {"pp": "pages", "Apt": "Apartment", "ext": "extension", "Eq": "Equation", "Sec": "Section"}
_SAINTS = {"Dr": ("Doctor", "Drive"), "St": ("Saint", "Street")}
_ROMAN = r"(?=[IVX])X{0,3}(?:IX|IV|V?I{0,3})"
# Words of letters alone that a rule may change, or that begin a date or a price.
ABBREVIATION = (
    rf"\b(?:{'|'.join(map(re.escape, [*_TITLES, *_ENDINGS, *_LABELS, *_SAINTS]))})\."
    rf"|\b(?:Mrs?|Dr|vs|etc|{SHORT_MONTHS}|(?=[IVX]{{2}}|[VX]){_ROMAN}(?<=[IVX]))\b|{CURRENCY}"
    rf"|\b(?:{WEEKDAY})(?:(?<!day)\b|[-–])"
)


def _saint(match: Match) -> str:
    title, road = _SAINTS[match[1]]
    named = after(match, r" (?!(?:He|She|It|They|We|I|You|The|This|That|There|Then|But|And)\b(?!\.))[A-Z]")
    if not named or before(match, r"\d (?:[A-Z]\w+ ){1,2}|\d(?:st|nd|rd|th) "):
        return road + "." * (match[0].endswith(".") and after(match, " [A-Z]|$"))
    return title


def _label(match: Match) -> str | None:
    refusal = match[1] == "no" and before(match, r"\b(?:sa(?:id|ys?)|answer(?:ed| is| was)) ")
    return None if refusal else _LABELS[match[1]]


def _roman(match: Match) -> str | None:
    values = [{"I": 1, "V": 5, "X": 10}[letter] for letter in match[0]]
    value = sum(-this if this < following else this for this, following in zip(values, [*values[1:], 0], strict=True))
    if before(match, r"(?i:\b(?:chapter|part|act|book|volume|section|phase|stage|type|class|level|war|title)) "):
        return cardinal(value)
    rulers = "Henry|Louis|Charles|George|Edward|Elizabeth|Richard|James|William|Paul|Philip|Napoleon|Leo|Benedict|Pius"
    return f"the {ordinal(value)}" if before(match, rf"\b(?:{rulers}) ") else None


WORDS = table(
    (rf"\b({'|'.join(map(re.escape, _TITLES))})\.|\b(Mrs?|vs)\b", lambda match: _TITLES[match[1] or match[2]]),
    (rf"\b({'|'.join(_ENDINGS)})(?=\.){DOT}|\b(etc)\b", lambda match: _ENDINGS[match[1] or match[2]]),
    (rf"\b({'|'.join(_LABELS)})\.(?= ?\d)", _label),
    (r"\b(Dr|St)(?:\.|(?= [A-Z]))", _saint),
    (rf"\b(?!I\b){_ROMAN}(?<=[IVX])\b|(?<=World War )I\b", _roman),
)
