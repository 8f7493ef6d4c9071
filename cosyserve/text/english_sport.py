"""Scores, records, odds and averages in English."""

import re

from cosyserve.text.english_dates import COUNTED
from cosyserve.text.numerals import in_pairs, number
from cosyserve.text.quantities import UNIT
from cosyserve.text.rules import Match, after, before, earlier, table

_RECORD = (
    r"(?i:\b(?:(?:improv|mov|dropp|slipp|fall)(?:es|ed|ing|s)? to|fell to|record (?:of|is|to)|went|started|season at)) "
)
_GAMES = r"[0-7][-–][0-7](?:\(\d\d?\))?"


def _record(match: Match) -> str | None:
    """Wins and losses."""
    cued = (before(match, _RECORD) and not after(match, rf"{COUNTED}| ?{UNIT}")) or after(match, " record\\b")
    cued = cued or (
        before(match, r"\b(?:is|are|now) ") and after(match, r" (?:this season|on the season|at home|overall)")
    )
    return f"{number(match[1])} and {number(match[2])}" if cued else None


def _sets(match: Match) -> str | None:
    """Of tennis, where one side has six or seven games in each. A tie-break's points are left out."""
    sets = re.findall(r"(\d)[-–](\d)", match[0])
    if not all(max(games) in "67" for games in sets):
        return None
    return ", ".join(" ".join("love" if won == "0" else number(won) for won in games) for games in sets)


def _slashed(match: Match) -> str | None:
    top, bottom = match.groups()
    if after(match, r" (?:to win|favou?rite|shot|outsider|against|on the nose)"):
        return f"{number(top)} to {number(bottom)}"
    if earlier(match, r"(?i:\b(?:odds|favou?rite|outsider|bookmakers?|bookies)\b)"):
        return (
            f"{number(top)} to {number(bottom)}" if int(top) >= int(bottom) or earlier(match, "(?i:fav|book)") else None
        )
    cricket = r"(?i:\b(?:overs|innings|wickets?|stumps|declared|bowled)\b)"
    if int(bottom) <= 10 < int(top) and (earlier(match, cricket) or after(match, f".*{cricket}")):
        return f"{number(top)} for {number(bottom)}"
    return None


def _thousandths(match: Match) -> str | None:
    """A batter's average, or a gun's calibre."""
    if len(match[1]) == 3 and earlier(match, r"(?i:\b(?:bat(?:s|ted|ting)|hit(?:s|ting)?|slugging|OBP|OPS)\b)"):
        return in_pairs(match[1])
    gun = match[1] in ("22", "32", "38", "44", "45", "50", "303", "308", "357") and (
        after(match, r"[ -](?i:calib|revolver|pistol|rifle|magnum|special|automatic)")
        or (before(match, r"\b(?:[Aa]|the|his|her|my) ") and after(match, r"[.,]| (?:in|from|under|and|at|on)\b"))
    )
    return (in_pairs if len(match[1]) == 3 else number)(match[1]) if gun else None


SPORT = table(
    (rf"(?<![\w.,-]){_GAMES}(?:,? {_GAMES}){{1,4}}(?![\w-])", _sets),
    (r"(?<![\w.,-])(\d{1,3})[-–](\d{1,3})(?![\w%-]|[.,]\d)", _record),
    (r"(?<![\w./])(\d{1,3})/(\d\d?)(?![\w/]|\.\d)", _slashed),
    (r"(?<![\w.])\.30-06\b", "thirty aught six"),
    (r"(?<![\w.])\.([1-9]\d\d?)(?![\w%])", _thousandths),
    (r"\b(49|76)ers\b", lambda match: f"{number(match[1]).removesuffix('e')}ers"),
)
