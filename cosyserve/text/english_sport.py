"""Scores, records, odds and averages in English."""

import re

from cosyserve.text.numerals import in_pairs, number
from cosyserve.text.rules import Match, after, before, earlier, table

_RECORD = r"\b(?:improv(?:es|ed|ing) to|season at|(?:win-loss|season|overall|home) record (?:of|is|was)) "
_BETTING = r"(?i:\b(?:odds|the favou?rite|outsider|bookmakers?|bookies)\b)"
_GAMES = r"[0-7][-–][0-7](?:\(\d\d?\))?"


def _record(match: Match) -> str | None:
    """Wins and losses."""
    led = before(match, _RECORD) and after(match, r"[.,;]| (?:on|with|after|in|this|overall)\b")
    season = before(match, r"\b(?:is|are|now|went) ") and after(match, r" (?:this season|on the season|overall)")
    season = season or (before(match, r"\bwent ") and int(match[1]) > max(9, int(match[2])))
    cued = led or season or (before(match, r"\b[Aa]n? ") and after(match, r" record\b(?! [a-z]+s\b)"))
    return f"{number(match[1])} and {number(match[2])}" if cued else None


def _sets(match: Match) -> str | None:
    """Of tennis, where one side has six or seven games in each. A tie-break's points are left out."""
    sets = re.findall(r"(\d)[-–](\d)", match[0])
    played = earlier(match, r"(?i:\b(?:w[io]n|lost|beat|defeat|sets?\b|match|final|score|fell))") or "(" in match[0]
    if not (played and all(max(games) in "67" for games in sets)):
        return None
    return ", ".join(" ".join("love" if won == "0" else number(won) for won in games) for games in sets)


def _slashed(match: Match) -> str | None:
    top, bottom = match.groups()
    betting = earlier(match, _BETTING) and before(match, r"\b(?:at|to|of|are|were|is|was|from) ")
    if after(match, r" (?:to win|favourite|outsider)\b") or (betting and int(top) >= int(bottom)):
        return f"{number(top)} to {number(bottom)}"
    cricket = r"(?i:\b(?:overs|innings|wickets?|stumps|bowled)\b)"
    if int(bottom) <= 10 and int(top) > 31 and (earlier(match, cricket) or after(match, f".*{cricket}")):
        return f"{number(top)} for {number(bottom)}"
    return None


def _thousandths(match: Match) -> str | None:
    """A batter's average, or a gun's calibre."""
    hit = before(match, r"\bhit ") and match[1] < "45"
    if len(match[1]) == 3 and (hit or earlier(match, r"(?i:\b(?:bat(?:s|ted|ting)|hitting|slugging|OBP|OPS)\b)")):
        return in_pairs(match[1])
    gun = match[1] in ("22", "32", "38", "44", "45", "50", "303", "308", "357") and (
        after(match, r"[ -](?i:calib|revolver|pistol|rifle|magnum|special|automatic)")
        or (
            match[1] in ("22", "38", "357")
            and before(match, r"\b(?:[Aa]|the|his|her|my) ")
            and after(match, r"[.,]| (?:in|from|under|and|at|on)\b")
        )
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
