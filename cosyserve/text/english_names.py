"""Versions in English, and names with digits that have a reading of their own, such as 401(k) and 1080p."""

import re

from cosyserve.text.numerals import digits, in_pairs, number, plural
from cosyserve.text.quantities import CURRENCY, UNIT
from cosyserve.text.rules import Match, Reading, after, before, earlier, table

_VERSIONED = (
    r"(?i:\b(?:version|release|python|node(?:\.js)?|[im]a?c?os|ipados|android|ubuntu|debian|cuda|java|go|ruby|rust|php|"
    r"perl|linux|kernel|(?:py)?torch|numpy|pandas|django|kubernetes|postgres(?:ql)?|section|chapter|figure|table))"
    r"(?: ?(?:[=<>~]=|[=@:]) ?| ?)|[a-z]{2}(?:[=<>~]=|@)"
)


def _clause(match: Match) -> str:
    return " ".join((in_pairs(match[1]), *(digits(part) or part for part in re.findall(r"\w", match[2]))))


def _tire(match: Match) -> str:
    return f"{in_pairs(match[1])}, {number(match[2])} {match[3]} {number(match[4])}"


def _dotted(match: Match) -> str:
    parts = match[2].split(".")
    address = len(parts) == 4 and not match[1]
    words = (" dot " if address else " point ").join(map(digits if address else number, parts))
    return "version " * bool(match[1] and not before(match, "[Vv]ersion ")) + words


def _version(match: Match) -> str | None:
    listed = earlier(match, rf"(?:{_VERSIONED})\d+\.\d|(?i:\b(?:up(?:dat|grad)|version|firmware))") and not before(
        match, CURRENCY
    )
    return _dotted(match) if (before(match, _VERSIONED) or listed) and not after(match, rf" ?{UNIT}| miles") else None


NAMES: tuple[tuple[str, Reading], ...] = (  # they take their turn among the codes'
    (r"(?<=\bi[3579])-(\d\d?)(\d{3})", lambda match: f"{number(match[1])} {in_pairs(match[2])}"),
    (r"\b([3-5]\d\d) ?((?:\([a-z]\))(?:\(\d\))?|(?<=401)[kK]\b|(?<=403)b\b|(?<=501)c3\b)", _clause),
    (
        r"(?<![\w.,])(144|240|360|480|576|720|1080|1440|2160|4320)([pPi])(?![A-Za-z])",
        lambda m: f"{in_pairs(m[1])} {m[2]}",
    ),
    (
        r"(?<![\w.,])(\d{3,4}) ?[x×] ?(480|600|720|768|800|900|10[28]\d|1200|1440|1600|2160)\b",
        lambda m: " by ".join(map(in_pairs, m.groups())),
    ),
    (r"(?<=\bH)\.(26\d)\b", lambda match: in_pairs(match[1])),
    (r"(?<=\d)\.x\b", "point x"),
    (
        r"\b(1099|1040|529|401(?=[kK]))([kK]?)s\b",
        lambda m: f"{in_pairs(m[1])} k's" if m[2] else plural(in_pairs(m[1])),
    ),
    (
        r"\b(40[1349]|429|50[234])s\b",
        lambda m: None if before(m, r"\b(?:in|for|after|took|takes) ") else f"{in_pairs(m[1])}s",
    ),
    (r"\b([1-3]\d5)/([3-8][05]) ?(Z?R)(\d\d)\b", _tire),
    (r"\b(\d\d?)W-(\d0)\b", lambda match: f"{number(match[1])} W {number(match[2])}"),  # an oil's grade
    (r"\b(A3[1-8]\d)(neo|ceo|XLR|LR)\b", lambda match: f"A {in_pairs(match[1][1:])} {match[2]}"),
    (r"\b802\.11", "eight oh two dot eleven"),
)
VERSIONS = table(
    (r"(?<![\d.])(\b[vV](?=\d++\.\d))?(\d++(?:\.\d++){2,}+|(?<=\b[vV])\d++\.\d++)", _dotted),
    (r"(?<![\d.])()(\d{1,3}\.\d{2,3})(?!\d)", _version),
)
