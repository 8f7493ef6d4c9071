"""Numbers and signs in English, and the order of all its rules."""

import re
import unicodedata

from cosyserve.text import tags
from cosyserve.text.addresses import ADDRESS, spell
from cosyserve.text.english_abbreviations import RATES, SHORTHAND
from cosyserve.text.english_amounts import AMOUNTS, DIVISOR, SIGNS
from cosyserve.text.english_codes import CODES, NAMED
from cosyserve.text.english_dates import DATES, MONTH, WEEKDAY, YEARS
from cosyserve.text.english_names import VERSIONS
from cosyserve.text.english_sport import SPORT
from cosyserve.text.english_words import WORDS
from cosyserve.text.numerals import cardinal, digits, number, ordinal, roman
from cosyserve.text.quantities import DASH, NUMBER, RAISED, SIGN, UNIT, UNITS, VULGAR
from cosyserve.text.rules import Match, after, before, earlier, keep, table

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
_SYMBOLS = {"&": "and", "&&": "and", "+": "plus", "=": "equals", "==": "equals", "===": "equals"}
_SYMBOLS |= {"×": "times", "÷": "divided by", "−": "minus", "±": "plus or minus", "@": "at"}
_SYMBOLS |= dict.fromkeys(("≠", "!=", "!=="), "is not equal to") | dict.fromkeys(("→", "->", "=>", "⇒"), "to")
_SYMBOLS |= {"%": "percent", "√": "the square root of", "∞": "infinity", "π": "pi", "§": "section", "©": "copyright"}
_SYMBOLS |= {"²": "squared", "³": "cubed", "^": "to the power of", "№": "number", "°": "degrees", "w/": "with"}
_SYMBOLS |= {"w/o": "without", "24/7": "twenty-four seven", "50/50": "fifty-fifty"}
_SYMBOLS |= {"24/7/365": "twenty-four seven, three sixty-five", "50-50": "fifty-fifty"}
_SYMBOLS |= {"y/o": "years old", "b/c": "because", "c/o": "care of", "y/y": "year over year"}
_SYMBOLS |= {"∑": "the sum of", "∫": "the integral of", "★": "stars", "∈": "in", "~=": "compatible with"}
_SYMBOLS |= {"¶": "paragraph", "♭": "flat", "♯": "sharp"}
_COMPARISONS = {"<": "less than", ">": "greater than", "≈": "approximately"}
_COMPARISONS |= dict.fromkeys(("≤", "<="), "less than or equal to") | dict.fromkeys(
    ("≥", ">="), "greater than or equal to"
)
_SIGN_NAMES = {"!": "exclamation mark", "?": "question mark", "@": "at sign", "$": "dollar sign", "&": "ampersand"}
_SIGN_NAMES |= {"#": "hash", "%": "percent sign", "^": "caret"}
_NAMED_SIGNS = re.escape("".join(_SIGN_NAMES))
_PER = (
    r"(?:second|minute|hour|day|night|week|month|quarter|year|person|user|seat|unit|item|share|gallon|liter|mile|token|"
    r"head|guest|line|device|page|piece|pack|box|dose|serving|visit|session|request|call|pound|ton|acre|barrel)\b"
)
_SIZE = r"['’\"”]|(?:in|inch|inches|feet|ft|[cm]?m|meters|px|pixels|grid|matrix|room|rug|photo)\b"


def _power(match: Match) -> str:
    return f"to the power of {'minus ' * bool(match[1])}{number(unicodedata.normalize('NFKC', match[2]), True)}"


def _slash(match: Match) -> str:
    if before(match, r"(?<![\d.])\d\.\d\d?") and after(match, r"(?:5|10|4\.0|5\.0)\b(?!\.\d)"):
        return "out of"
    first = re.search(r"(?<![\w/])(?:19|20)(\d\d)$", match.string[max(match.start() - 5, 0) : match.start()])
    if first and after(match, rf"(?:19|20)?{(int(first[1]) + 1) % 100:02}(?![\d/])"):  # a season
        return " "
    if before(match, rf"\d ?{UNIT}") and after(match, rf"100 ?{UNIT}|[\d.]+ ?m[lL]\b"):
        return "per"
    if before(match, rf"\b(?:{WEEKDAY})") and after(match, rf"(?:{WEEKDAY})\b"):
        return "," if after(match, r"\w+/") else "and"
    if before(match, r"\d (?:years?|yrs?|months?)") and after(match, r"[\d,k]+ (?:mi|km|kilomet)"):  # a warranty's
        return "or"
    if before(match, r"\d ?(?:BR|br|bd)"):
        return ","
    if before(match, r"\)|= ?\w") and after(match, r"[\d(]|[a-z]\b"):
        return "divided by"
    if before(match, r"\b[A-Z]{3,5}") or (before(match, r"\b[fƒ]") and after(match, r"\d")):  # or a lens's stop
        return " "
    if before(match, r"[$€£][\d,.]+") and after(match, "[a-z]{3}"):
        return "per"
    return "slash" if before(match, r"\d") or after(match, r"\d") else " "


def _is_singular(match: Match) -> bool:
    """Of a mark for feet or inches: after a 1, or in a size that comes before its noun."""
    size = r"[\d.]+(?:['\"]? ?[x×] ?[\d.]+)*"
    led = before(match, rf"(?i:\b(?:an?|the|y?our|my|this)) {size}") and after(match, r" \w|[x×]\d")
    return led or before(match, r"(?<![\d.,/–-])1")


def _feet(match: Match) -> str | None:
    if earlier(match, r"(?<![\w])['‘]"):
        return None
    return "foot" if _is_singular(match) else "feet"


def _inches(match: Match) -> str | None:
    """Unless it closes a quotation."""
    if re.search(r'(?:(?<![^\s(:—])"|“)[^"”]*$', match.string[: match.start()]):
        return None
    return "inch" if _is_singular(match) else "inches"


def _path(match: Match) -> str | None:
    """A way through menus, and no comparison or change."""
    cued = earlier(match, r"(?i:\b(?:open|go|head|navigate|tap|click|choose|select|under|menu|settings|file)\b)")
    named = before(match, r"\b[A-Z][\w-]+(?: [\w&]+){0,2}[\"”]?") and after(match, r"[\"“]?[A-Z][\w-]")
    worded = before(match, r"[A-Za-z]{2}[\"”]?") and after(match, r"[\"“]?[A-Za-z][A-Za-z-]")
    worded = worded or (before(match, r"[>›»→] ?[A-Z]\w+(?: [A-Z]\w+)?") and after(match, r"\d"))
    return "," if (cued and worded) or (named and match[0].strip() in ">›»") else None


def _times(match: Match) -> str | None:
    if before(match, r"\d(?:['’\"”]| ?[cm]?m| ?ft| ?in)") or after(match, rf"[\d.]+(?: ?[x×] ?[\d.]+)? ?(?:{_SIZE})"):
        return "by"
    if not before(match, r"\d"):
        return None
    if before(match, r"\b(?:matrix|grid|board|room|rug|shed|photo) (?:is|was|measure[sd]) \d+"):
        return "by"
    tight = len(match[0]) == 1 and not after(match, r"[\d.]+ ?=")
    return "by" if tight and (match[0] == "x" or after(match, r"\d\d")) else "times"


def _compared(match: Match) -> str:
    """With a verb between two terms, and without one before a lone amount, as in "takes <5 minutes"."""
    verb = before(match, r"(?:[\d)²]|\b[b-zA-HJ-Z]|\b(?:[Ii]f|when|while) a) ?") and not before(
        match, r"\b(?:is|[Ff]or) \S+ ?"
    )
    verb = verb or before(match, "π ?") or (match[0] == "≈" and before(match, r"(?i:\b(?:one|\d+) (?!is )\w+ )"))
    if match[0] in ("≥", "≤") and before(match, r"\b(?:of|with|needs?|for|have|has) "):
        return "at least" if match[0] == "≥" else "at most"
    return "is " * verb + _COMPARISONS[match[0]]


def _colon(match: Match) -> str:
    if before(match, r"(?:-p|port) \d+"):
        return "colon"
    if after(match, r"(?:19|20)\d\d\b") and before(match, r"\b[A-Z]{2,} \d+"):  # a standard's edition
        return ","
    if after(match, r"\d+ (?:aspect|screen|display|monitor|widescreen)") or before(match, r"aspect ratio\D{1,8}\d+"):
        return "by"
    books = "Job|Daniel|Hebrews|Psalms?|"
    books += "Genesis|Exodus|Proverbs|Isaiah|Matthew|Mark|Luke|John|Acts|Romans|Corinthians|Revelation"
    return "port" if before(match, r"\d\.\d+\.\d+") else " " if before(match, rf"\b(?:{books}) \d+") else "to"


def _clauses(match: Match) -> str:
    """Of a law's section, as in 4(b)(ii)."""
    parts = re.findall(r"\w+", match[0])
    return " ".join(number(part) if part.isdigit() else cardinal(roman(part)) if part[1:] else part for part in parts)


def _named_sign(match: Match) -> str | None:
    """In a list of those that a password may have."""
    listed = before(match, rf"(?:\b(?:as|like|an?|the)|\(|:|(?<![^ (])[{_NAMED_SIGNS}*],?(?: or| and)?) ?")
    cue = r"(?i:\b(?:symbols?|special characters?|password)\b)"
    return _SIGN_NAMES[match[0]] if listed and (earlier(match, cue) or after(match, f" {cue}")) else None


def _chord(match: Match) -> str:
    kind = {"maj": "major", "dim": "diminished", "aug": "augmented"}.get(match[2], "minor")
    sign = "" if len(match[1]) == 1 else " sharp" if match[1][1] in "#♯" else " flat"
    return f"{match[1][0]}{sign} {kind} {number(match[3])}"


def _in_login(match: Match) -> str | None:
    """Where each sign must be heard."""
    named = before(match, r"(?i:\b(?:user ?name|user id|login|handle|password)(?: is|:)) [\w.]+")
    return _IN_ADDRESSES[match[0]] if named else None


def _star(match: Match) -> str:
    return (
        "asterisk"
        if before(match, r"(?i:\b(?:marked|with|an|the|by|use)) ")
        else "star"
        if before(match, "SELECT ")
        else "times"
    )


def _hash(match: Match) -> str:
    return " " if before(match, r"(?i:\b(?:number|no\.)) ") else "number"


def _per(match: Match) -> str | None:
    name = UNITS[match[1]].one if match[1] in UNITS else match[1]
    return f"per {name}" if before(match, r"\d\S*(?: [\w/]+){0,2} ?") else None


def _is_offset(match: Match) -> bool:
    """From a variable, as in n - 1."""
    if match[0] == "-":
        return before(match, r"(?<![\w.-])[nikx]") and after(match, r"[1-3](?![\w-]|\.\d)")
    if match[0] != " - " or after(match, rf"[$€£¥]|[\d.,]+ ?{UNIT}"):
        return False
    variable = before(match, r"(?<![\w.'’/-])\d?[ijkmnxyzN]") and not before(match, r"\d ?[km]|\d[xN]|\d N")
    return variable or (
        before(match, r"\b(?:len|length|size|count)(?:\(\w+\))?") and after(match, r"1(?:[.,;)]|$)(?!\d)")
    )


def _dash(match: Match) -> str | None:
    if _is_offset(match):
        return "minus"
    if (
        "-" in match[0]
        and before(match, rf"\^\d+|[{RAISED}]")
        and after(match, rf"\d\d?(?![\d^]|[.,]\d)(?![{RAISED}])")
    ):
        return "minus" if not before(match, r"m[²³]") else "to"
    term = r"(?:\d|\b[b-z]|\d[a-z]|[)²³])"
    spaced = before(match, term) and match[0] == " - " and earlier(match, r"=|\d[xy]\b|\b[xy]\b|(?i:what is|what's)")
    spaced = spaced or (
        match[0] == " - "
        and before(match, r"\d")
        and after(match, r"[\d.,]+ (?:is|equals|leaves|gives|makes) (?:-?\d|negative)")
    )
    if "-" in match[0] and (spaced or (before(match, term) and after(match, r"[\d.]+[a-z]?(?: ?[-+*/] ?\w+)* ?="))):
        return "minus"
    if before(match, r"\b[Gg]rades K"):
        return "to"
    if match[0] == "-" and before(match, r"\b[a-z]\d\d"):  # as in x86-64
        return " "
    if before(match, r"\b(?:UTC|GMT)"):
        return "minus"
    if not before(match, rf"[\d{VULGAR}](?:st|nd|rd|th|[sakKMB]| ?[AaPp]\.?[Mm]\.?| ?{UNIT})?"):
        return None
    if match[0][0] == match[0][-1] == " " and before(match, r"(?<![\d.,:])\d{4,}") and after(match, r"\d\d? [a-z]"):
        return ","  # no range falls so far
    if before(match, r"\b[Bb]etween \S+(?: ?[AaPp]\.?[Mm]\.?)?") and not after(match, r"\S+ and "):
        return "and"
    return "minus" if "-" in match[0] and before(match, r"= ?[\d.]+") else "to"


RULES = (
    *table(
        (tags.ANY, keep),
        (ADDRESS, lambda match: spell(match[0], _IN_ADDRESSES, number)),
        (r"(?<=\n)(\d{1,3})[.)](?= \S)", lambda match: f"{number(match[1])},"),
        (
            r"(?<![\w/])(?:w/o|y/o|b/c|c/o|y/y|50-50(?!\d)|24/7(?:/365)?|50/50)(?![\w/])|\bw/(?= )",
            lambda match: _SYMBOLS[match[0]],
        ),
        ("§§", "sections"),
        (r"(?<=\d )p/[amw]\b|\bw/[ce]\b", lambda match: (RATES | SHORTHAND)[match[0]]),
        (r"(?<=[A-Z]{2}):(?=[A-Z]{2,5} ratio)", "to"),
        (r"&c\b(?:\.(?=[,;:)]| [a-z]))?", "et cetera"),
        (r"(?:(?<=[Cc]opyright )©|©(?= ?[Cc]opyright))", ""),
        (rf"(?<![^ (])[{_NAMED_SIGNS}](?=[,.)]?(?: |$))", _named_sign),
        (
            r"(?<![\d.,])[12](?= (?:Cor\.|Corinthians|Thessalonians|Timothy|Peter|John|Samuel|Kings|Chronicles) \d)",
            lambda match: ordinal(int(match[0])),
        ),
        (r"\bS(\d\d?)E(\d\d?)\b", lambda m: f"season {number(m[1], True)}, episode {number(m[2], True)}"),
        (r"\b([A-G][#♯b♭]?)(m|maj|min|dim|aug)(6|7|9|11|13)\b", _chord),
        (r"(?<![\w/])9/11(?![\w/])", lambda match: None if before(match, r"(?:due|by|day,?) ") else "nine eleven"),
    ),
    *SPORT,
    *DATES,
    *CODES,
    *VERSIONS,
    *AMOUNTS,
    *YEARS,
    *table(
        (rf"(?<=[\w%°℃¢.)]) ?{DASH} ?(?=[$€£¥'’]?\.?\d)", _dash),
        (
            rf" ?{DASH} ?(?=[Nn]oon\b|[Mm]idnight\b|present\b)",
            lambda m: "to" if before(m, r"\d(?: ?[AaPp]\.?[Mm]\.?)?") else None,
        ),
        (
            rf" ?{DASH} ?(?=(?:{MONTH})\.? \d)",
            lambda m: "to" if before(m, rf"\b(?:{MONTH})\.? \d\d?(?:st|nd|rd|th)?(?:, \d{{4}})?") else None,
        ),
        (rf"(?:(?<=BC)|(?<=BCE)) ?{DASH} ?(?=AD \d|\d)", "to"),
        (rf"(?:(?<=[Nn]oon)|(?<=idnight)) ?{DASH} ?(?=\d)", "to"),
        (r"(?<=[\d)a-z²]) - (?=\(|[b-z]\b)", lambda m: "minus" if earlier(m, "=") or after(m, r"\S+ =") else None),
        (r"(?<=\d:[0-5]\d)\.(\d{1,3})", lambda match: f"point {digits(match[1])}"),
        (rf"{SIGN}(?=\d+/\d)", lambda match: SIGNS[match[0]]),
        (rf"({SIGN})?({NUMBER})", lambda match: SIGNS[match[1]] + number(match[2])),
        (rf"{SIGN}(?=[$€£¥]\d)", lambda match: SIGNS[match[0]]),
        (r"(?<=\d):(?=\d)", _colon),
        (rf"(?:(?<=[\d)] )|(?<=\b[a-z] ))%{DIVISOR}", "modulo"),
        (r"(?<=\d )x(?= [$€£]\d)", "times"),
        (r'(?<=\d)["″]', _inches),
        (r"(?<=\d)['′](?![a-wyz\d'])", _feet),
        (r"(?<=[\d'’\"”mtn]) ?[x×] ?(?=\d)", _times),
        (r"(?<=\d)x\b(?! ?[-−+=^*<>≤≥÷])", lambda match: None if earlier(match, "[=+−^]|(?i:solve)") else "times"),
        (r"(?<=\d):(?=[A-Z]{1,2}\d)", lambda m: "to" if before(m, r"\b[A-Z]{1,2}\d+") else None),  # a sheet's cells
        (r"(?<=\b[A-Z]\d)[-–](?=[A-Z]\d\b)", lambda m: "to" if after(m, m.string[m.start() - 2]) else None),
        (r"(?:(?<=\d)|(?<=\b[kn]))!(?= ?[=×*/÷](?!=))|(?<=\bn)!(?!=)", "factorial"),
        (r"(?<=\d)(?:\((?:[a-zA-Z]|\d\d?|[ivx]{2,4})\)){2,4}", _clauses),
        (r"\bsqrt(?=\(\d)", "the square root of"),
        (r"(?<=\b[fghOP])\((?=[\w^² ]{1,12}\))", "of"),
        (r"\)", lambda match: "" if before(match, r"\b[fghOP]\([\w^² ]{1,12}") else None),
        (r"(?<=\w)[_.](?=\w)", _in_login),
        (r"(?<=\d)_(?=[A-Za-z\d])|(?<=[A-Za-z])_(?=\d)", " "),
        (r" ?(?:[>›»→]|->)(?!=) ?", _path),
        (r"\*", _star),
        (r"(?<= )--?(?=[a-z]{2,}|[a-z]\b)", lambda match: " ".join(["dash"] * len(match[0]))),
        (r"(?<=[\d)]) / (?=[\d(])", "divided by"),
        (rf"/ ?({UNIT}|{_PER})(?:(?<=mo|yr|wk|hr)\.(?= [a-z]))?", _per),
        (r"(?<=[\d)]) // (?=[\d(])", "slash slash"),
        (r"/", _slash),
        (rf"(?:(?<=\d)|(?<=\b[a-z]))(?![²³](?![{RAISED}]))(⁻)?([{RAISED}]{{1,3}})", _power),
        (r"\^([23])(?![\d.])|\^([23])(?=\.(?!\d))", lambda match: "squared" if "2" in match[0] else "cubed"),
        (r"(?<=[A-Z]{2})~(?=\d)", "tilde"),
        (r"[~～](?= ?[$€£]?\d)", "about"),
        (r"#(?=[\dA-Fa-f]{6}\b)(?!\d{6})", lambda match: None if before(match, NAMED) else "hash"),
        (r"(?<=\b[A-G])#(?!\d)", "sharp"),
        (r"#(?=\d| \d| of\b|[A-Z]{1,4}-?\d)|(?<=[a-z] )#(?=:| is\b|[.?])", _hash),
        (r"(?<=\d\d)#", "pound"),
        (r"#(?=[A-Za-z])", "hashtag"),
        (r"(?<= )#(?= [a-z])", lambda m: "hash" if before(m, r"(?i:\b(?:use|uses|a|the|with|by)) ") else None),
        (r"[<>]=|[≤≥≈]", _compared),
        (r"[=!]==?|&&|~=|[-=]>|[∑∫★∈&+=×÷−±@≠→⇒%√∞π§¶♭♯©²³^№°]", lambda match: _SYMBOLS[match[0]]),
        (
            r"(?<= )[<>](?= )|(?:(?<=\b[a-z])|(?<=\b[a-z] ))[<>](?=[a-z]\b)|[<>](?=[$€£]?\.?\d)",
            _compared,
        ),
        (r"[#~<>\\←-⇿]+", " "),
        (r"[₀-₉①-⑳]", lambda match: number(unicodedata.normalize("NFKC", match[0]))),
        (r"(?<=[A-Za-z)])\.(?=[a-z_]{2,}[(_])|(?<= )\.(?=NET\b|[a-z]{2})", "dot"),
    ),
    *WORDS,
)
