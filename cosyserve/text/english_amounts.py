"""Money, measures, ordinals and fractions in English."""

import re
import unicodedata

from cosyserve.text.english_dates import DOT, TIMED
from cosyserve.text.numerals import cardinal, number, ordinal, plural
from cosyserve.text.quantities import CURRENCIES, CURRENCY, DASH, END, NUMBER, RAISED, SIGN, UNIT, UNITS, VULGAR, Name
from cosyserve.text.rules import Match, after, before, earlier, table

_SCALES = {"k": "thousand", "m": "million", "mm": "million", "mn": "million", "b": "billion", "bn": "billion"}
_SCALES |= {"t": "trillion", "tn": "trillion"}
_SCALE = rf"(?i:mm|[mbt]n|[kmbt]| (?:bn|thousand|[mb]illion|trillion|lakhs?|crores?)){END}"
_DECIMAL_COMMA = r"\d++(?:\.\d{3})*+,\d\d(?!,?\d)"
_CENTS = {"dollar": ("cent", "cents"), "euro": ("cent", "cents"), "pound": ("penny", "pence")}
SIGNS = {"-": "minus ", "−": "minus ", "+": "plus ", None: ""}
DIVISOR = r"(?= \d+(?:[.,;:?)]|$| (?:[=!]|(?:is|equals|gives|returns|evaluates|yields|and)\b)))"  # after a modulo's %
_AMOUNT = rf"(?P<amount>{_DECIMAL_COMMA}|{NUMBER})(?P<scale>{_SCALE})?"
_UPPER = rf"(?P<upper>{NUMBER})(?P<upper_scale>{_SCALE})?"
_HEAT = (
    r"(?i:\b(?:bak[ei]|oven|(?:pre)?heat|roast|temp|fever|weather|highs?\b|lows?\b"
    r"|gas mark|outside|cook|boil|freez|warm|cold|hot\b))"
)
_LETTERED = {
    "F": ("degree Fahrenheit", "degrees Fahrenheit", _HEAT),
    "C": ("degree Celsius", "degrees Celsius", _HEAT),
    "A": ("amp", "amps", r"\d ?[VW]\b|(?i:charg|fuse|breaker|current|circuit|draws?\b|motor)"),
    "p": ("penny", "pence", r"\dp\b"),
    "K": ("kelvin", "kelvin", r"\d K\b.*(?:°|temp)|(?:°|temp|surface|\bcore).*\d K\b|\b[2-6]\d00K\b"),
    "J": ("joule", "joules", r"(?i:energy|of work\b|heat|releas)|/kg"),
    "N": ("newton", "newtons", r"(?i:force|pull|push|weigh|thrust|friction|tension)"),
    "M": ("molar", "molar", r"\d M (?:HCl|Na[A-Z]|KCl|KOH|H[₂2]|solution|\w+ acid)|(?i:concentration|molarity)"),
    "t": ("tonne", "tonnes", r"\d ?t(?:/ha| per ha| CO)|(?i:\b(?:weigh|yield|emi[ts]|cargo|payload))"),
    "st": ("stone", "stone", r"(?i:weigh)|st\.? \d\d? ?lb"),
    "ct": ("carat", "carats", r"(?i:\b(?:diamond|stone|gold|ring|sapphire|emerald|ruby|gem)s?\b)"),
    "pt": ("point", "points", r"(?i:font|type|bold|serif|arial|roman|spac|margin|text)"),
    "d": ("day", "days", r"\dd \d+h|(?i:last|past|every|within) \d+d"),
}
_AFTER_POWERS = {"C": "coulombs", "J": "joules", "N": "newtons", "K": "kelvin", "A": "amps", "M": "molar"}
_NO_NOUN = (
    "of|in|on|at|to|for|from|with|by|per|an?|the|and|or|but|that|is|are|was|were|will|has|have|you|we|they|he|she|it|"
    "back|left|up|down|before|after|today|now|when|if|as|into|over|between|"
    "every|each|twice|once|again|about|until|while|so|then|this|next|last|tomorrow|yesterday|instead|more|less|"
    r"(?:daily|weekly|monthly|nightly|orally)(?! (?!(?:for|with|and|until|at|in)\b)[a-z])"
)
_SIZED = (
    "x|wide|long|thick|deep|high|tall|across|apart|away|under|above|below|max|off|during|out|through|around|without|"
    "total|idle|overnight|rain|[a-z]+(?:er|wise)|can|would|should"
)


def _modifies(match: Match) -> bool:
    """As in "a $5 bill", where the unit is singular."""
    if after(match, r" (?:bills|notes|coins|gift cards|vouchers)\b"):
        return True
    if before(match, rf"\b[Aa]n? (?:[\d.]+{DASH})?"):
        return after(match, " [A-Za-z]")
    return before(match, r"(?i:\b(?:the|y?our|my|his|her|their|this|that|one|two|three|each)) ") and after(
        match, rf" (?!(?:{_NO_NOUN})\b|\w+ed\b)(?:[A-Z]{{2,5}} (?!(?:{_NO_NOUN})\b))?[a-z]"
    )


def _price(amount: str, name: Name, modifies: bool) -> str:
    whole, _, cents = amount.partition(".")
    words, small = number(amount, True), _CENTS.get(name.one.split()[-1])
    if small and len(cents) in (1, 2):
        words, cents = number(whole or "0", True), cents.ljust(2, "0")
        if int(cents):
            main = "" if words == "zero" else f"{words} {name.one if words == 'one' or modifies else name.many} "
            kind = "euro " * (name.one == "euro" and not main)
            return f"{main}{cardinal(int(cents))} {kind}{small[int(cents) != 1 and not modifies]}"
    return f"{words} {name.one if words == 'one' or modifies else name.many}"


def _money(match: Match) -> str:
    name, first = CURRENCIES[match["currency"]], match["amount"]
    sign = SIGNS[match["sign"] or match.groupdict().get("inner")]
    if re.fullmatch(_DECIMAL_COMMA, first):
        first = first.replace(".", "").replace(",", ".")
    amounts = [amount for amount in (first, match["upper"]) if amount]
    scales = [(scale or "").strip().lower() for scale in (match["scale"], match["upper_scale"])]
    if not any(scales) and (len(amounts) == 1 or "." in "".join(amounts)):
        return sign + " to ".join(_price(amount, name, _modifies(match)) for amount in amounts)
    words = (
        f"{number(one, True)} {_SCALES.get(scale, scale)}".strip() for one, scale in zip(amounts, scales, strict=False)
    )
    return f"{sign}{' to '.join(words)} {name.one if _modifies(match) else name.many}"


def _lettered(match: Match) -> str | None:
    """A unit that is a word or a name's letter as well, where the sentence shows that it is neither."""
    one, many, cue = _LETTERED[match[2]]
    words = number(match[1], True)
    if before(match, r"(?i:\b(?:seat|bay|class|room|gate|unit|row|flat|apartment)) ") or after(match, "[ -]shirt"):
        return None
    if not re.search(cue, match.string[max(match.start() - 60, 0) : match.end() + 16]):
        return None
    return f"{words} {one if words == 'one' or '-' in match[0] or _modifies(match) else many}"


def _inches(match: Match) -> str | None:
    sized = before(match, r"(?:[x×]|\bby|ft\.?) ?") or after(match, r" (?:x|wide|long|tall|deep|thick|across|high)\b")
    if (
        " " in match[0]
        and not match[0].endswith(".")
        and (not sized or after(match, " (?:his|her|my|the|a|\\w+ing)\\b"))
    ):
        return None
    words = number(match[1], True)
    return f"{words} {'inch' if words == 'one' or '-' in match[0] or _modifies(match) else 'inches'}"


def _is_plural(match: Match) -> bool:
    """Of a thing that is called by a number, as in "two B-17s" or "a pair of 7s", and so no seconds."""
    if not match["amount"].isdigit() or after(match, f" (?:{TIMED})"):
        return False
    if before(
        match,
        r"\b[A-Z]{1,3}-|\b(?:pair|couple|battery|box|stack|wad) of |\bcount(?:ing)? (?:by|in) ",
    ):
        return True
    owned = before(match, r"(?:\b(?:the|my|his|her|old|those|these)|\w['’]s) ")
    return owned and after(match, r"[.,;]| (?:are|were|and|in|on|from)\b")


def _fractions_inches(match: Match) -> str | None:
    if not before(match, rf"\d/\d+|[{VULGAR}]"):
        return None
    return "inches" if before(match, rf"\d[ -]\d/\d+|\d ?[{VULGAR}]") else "inch"


def _measure(match: Match) -> str | None:
    if re.search(" [A-Z]$", match[0]) and after(match, r"\.? (?:[A-Z][a-z]|\d+(?:st|nd|rd|th))"):  # as in 77 W Main St
        return None
    if match[0].endswith(" %") and after(match, DIVISOR):
        return None
    if match["unit"] == "W" and earlier(
        match, r"(?i:\bsizes?:? )(?:[\d.½]+[A-Z]?,? (?:or|and) (?:an? )?)?$"
    ):  # of a shoe or a coat
        return None
    if match["unit"] == "s" and " " not in match[0] and _is_plural(match):
        return plural(number(match["amount"]))
    name, words = UNITS[match["unit"]], number(match["amount"], True)
    if match["unit"] == "g" and before(match, r"\b(?:pull(?:s|ed|ing)?|acceleration of) ") and not after(match, " of"):
        return f"{words} G"
    if match["unit"] == "m" and after(match, r" (?:people|users|views|viewers|copies|units|followers|downloads)\b"):
        return f"{words} million"
    rating = match["unit"] in ("V", "W", "mm") and after(match, rf" (?!(?:{_NO_NOUN}|{_SIZED})\b|\w+(?:ed|ly)\b)[a-z]")
    words += f" {name.one if words == 'one' or match['hyphen'] or rating or _modifies(match) else name.many}"
    per = f" per {UNITS[match['per']].one}" if match["per"] else ""
    return SIGNS[match["sign"]] + words + per


def _duration(match: Match) -> str:
    parts = [(number(amount, True), unit or "m") for amount, unit in re.findall(r"(\d+)([hms]?)", match[0])]
    names = {"h": "hour", "m": "minute", "s": "second"}
    return " ".join(f"{words} {names[unit]}{'s' * (words != 'one')}" for words, unit in parts)


def _fractions_unit(match: Match) -> str | None:
    if not before(match, rf"\d[/\u2044]\d+|[{VULGAR}]|10⁻?[{RAISED}]+|10\^-?\d+|\d[x×]\d+|\d (?:thousand|[mb]illion)"):
        return None
    if UNITS[match[1]].one == "second" and before(match, r"(?<![\d/])1/\d{2,4}"):
        return "of a second"
    part = before(match, rf"(?<![\d/])(?<!\d )(?:\d[/\u2044]\d\d?|[{VULGAR}])")
    return UNITS[match[1]].one if part else UNITS[match[1]].many


def _fraction(whole: str | None, top: int, bottom: int) -> str:
    name = {2: "half", 4: "quarter"}.get(bottom) or ordinal(bottom)
    name = name.removeprefix("one ") if top == 1 or bottom % 100 == 0 else name
    name = "halve" if bottom == 2 and top != 1 else name
    part = f"{'a' if whole and top == 1 and bottom != 8 else cardinal(top)} {name}{'s' * (top != 1)}"
    return f"{number(whole)} and {part}" if whole else part


def _is_arithmetic(match: Match) -> bool:
    return earlier(match, r"[=+×÷]|(?i:\b(?:half|fraction|simplif|reduces|multipl|divid|probabilit))") or after(
        match, r" ?[=+×÷]| is \d"
    )


def _slashed(match: Match) -> str:
    top, bottom = int(match[2]), int(match[3])
    if after(match, " (?:vision|time signature)") or (after(match, " time") and before(match, r"\bin ")):
        return f"{cardinal(top)} {cardinal(bottom)}"
    if after(match, r" ?(?:Hz|V)\b"):
        return f"{cardinal(top)} or {cardinal(bottom)}"
    split = top + bottom == 100 and top % 5 == 0 and not after(match, " of")
    if split or (top == 20 and before(match, r"vision (?:is |was |of )?")):
        return f"{cardinal(top)} {cardinal(bottom)}"
    if before(match, r"(?i:\b(?:flat|apartment|unit)) ") and not match[1] and after(match, r"[,.]"):
        return f"{cardinal(top)} slash {cardinal(bottom)}"
    if before(match, r"(?i:\b(?:step|page|part|question|slide|item)) ") and not match[1]:
        return f"{cardinal(top)} of {cardinal(bottom)}"
    priced = before(match, r"\b(?:cost|paid|charged|let at|marked|(?:rent|price|fare) was) ")
    if priced and not match[1] and 1 < top < 20 and bottom == 6 and not after(match, " (?:of|as)\\b"):
        return f"{cardinal(top)} and six"  # shillings and pence
    if 0 < top < bottom and (
        match[1] or bottom in (2, 3, 4, 6, 8, 16, 32) or top == 1 or after(match, " of") or _is_arithmetic(match)
    ):
        return _fraction(match[1], top, bottom)
    link = "out of" if top <= bottom else "over"
    return f"{number(match[1]) if match[1] else ''} {cardinal(top)} {link} {cardinal(bottom)}".strip()


def _side(match: Match) -> str | None:
    """Of a thing's size, as in 30"W, unless the inches are a longitude's seconds."""
    if before(match, "°.*"):
        return None
    return {"W": "wide", "D": "deep", "H": "high", "L": "long"}[match[1]] + " by" * bool(match[2])


def _shares(match: Match) -> str | None:
    shares = [int(share) for share in match[0].split("/")]
    return " ".join(map(cardinal, shares)) if sum(shares) == 100 else None


def _vulgar(match: Match) -> str:
    top, bottom = unicodedata.normalize("NFKC", match[2]).split("\u2044")
    return _fraction(match[1], int(top), int(bottom))


def _pints(match: Match) -> str:
    return f"{number(match[1], True)} pint{'s' * (match[1] != '1')}"


def _karats(match: Match) -> str | None:
    return (
        f"{number(match[1])} karat"
        if after(match, r" (?:\w+ )?gold\b") or before(match, r"[Gg]old (?:marked|stamped|is) ")
        else None
    )


def _scaled(match: Match) -> str:
    if (
        match[0] in ("10K", "10k")
        and before(match, r"\b(?:[Aa]|first|your|my) ")
        and not after(match, " [a-z]+s? (?:of|to)\\b|.*[$€£]")
    ):
        return "ten K"  # a race
    if match[2] in "kK" and after(match, r" (?:modem|run|race|context|resistor|monitor|video|of (?:memory|RAM)|RAM)\b"):
        return f"{number(match[1])} K"
    return f"{number(match[1])} {_SCALES[match[2].lower()]}"


def _exponent(match: Match) -> str:
    return f"{number(match[1])} times ten to the power of {SIGNS[match[2]]}{number(match[3], True)}"


def _old_money(match: Match) -> str | None:
    parts = zip(match.groups(), (("pound", "pounds"), ("shilling", "shillings"), ("penny", "pence")), strict=True)
    words = [f"{number(count, True)} {names[count != '1']}" for count, names in parts if count]
    alone = earlier(
        match, r"(?i:£|\d[sd]\.|\b(?:rent|let at|wages?|paid|cost|price|fined?|guineas?|earn|wheat|corn|bushel))"
    )
    alone = alone or after(match, r" (?:to \d\d?[sd]\.|in the pound|apiece|a head|a yard|a dozen)")
    alone = alone and not earlier(match, r"[$€]|(?i:time|ms\b|laten)")
    return " ".join(words) if len(words) > 1 or (alone and match[0].endswith(".")) else None


def _interval(match: Match) -> str:
    """Between doses, as in q6h."""
    hours = " to ".join(number(count) for count in match.groups() if count)
    return "every hour" if hours == "one" else f"every {hours} hours"


AMOUNTS = table(
    (r"\b([2-5]\d)W ?[x×/] ?([23]\d)L\b", lambda match: f"{number(match[1])} waist by {number(match[2])} length"),
    (rf"(?<![\w.,])({NUMBER})l\.(?= (?:a|per) (?:year|annum))", lambda match: f"{number(match[1], True)} pounds"),
    (r"(?<![\w.,])1x(?=/[a-z]| (?:an?|per|daily|weekly)\b)", "once"),
    (r"\bq(\d\d?)(?:[-–](\d\d?))? ?h(?:rs?)?\b", _interval),
    (r"(?:(?<=\b[Uu]nder-)|(?<=\b[Oo]ver-)|(?<=\b[Oo]mega-))(\d\d?)s\b", lambda match: plural(number(match[1]))),
    (rf"(?<![\w.])(?:£(\d{{1,6}}),? )?(\d\d?)s(?:\.? (1?\d)d)?\b{DOT}", _old_money),
    (rf"(?<![\w.])()()(1?\d)d\b{DOT}", _old_money),
    (r"(?<=\dx)(\d\d?)s\b", lambda match: plural(number(match[1]))),
    (
        rf"(?P<sign>{SIGN})?(?P<currency>{CURRENCY})(?: |(?<![A-Z])(?P<inner>[-−]))?{_AMOUNT}"
        rf"(?:{DASH}{CURRENCY}?{_UPPER}(?![\d%]))?",
        _money,
    ),
    (rf"(?P<sign>{SIGN})?(?<![\d,]){_AMOUNT}(?:{DASH}{_UPPER})? ?(?P<currency>{CURRENCY})(?! ?\d)", _money),
    (
        r"(?<![\d./])(\d\d?)/([1-9]\d{0,3})(?i:st|nd|rd|th)s?\b",
        lambda match: _fraction(None, int(match[1]), int(match[2])),
    ),
    (
        r"(?<![\d,])(\d{1,3}(?:,\d{3}){0,3}|\d{1,15})"
        r"(?:(?i:st|nd|rd|th)\b|(?<=[23])(?<!1[23])d(?= of\b)|(?<=the [23]2|the 23)d\b)",
        lambda m: ordinal(int(m[1].replace(",", ""))),
    ),
    (
        r"(?<![\d./])(?:(\d{1,3})(?: (?=\d/|1\d/[1-9]\d\b)|-(?=\d/(?:[2348]|16)\b)))?"
        r"(\d{1,3})[/\u2044](\d{1,3})(?![\d/]|[.,]\d)",
        _slashed,
    ),
    (r"(?<![\d./])1/([1-9]\d?,?000)(?![\d/]|[.,]\d)", lambda m: _fraction(None, 1, int(m[1].replace(",", "")))),
    (r"(?<![\d./])\d\d/\d\d?/\d\d?(?![\d/])", _shares),
    (rf"(?:(\d{{1,3}}) ?)?([{VULGAR}])", _vulgar),
    (rf"(?<=[\d{VULGAR}{RAISED}nd]) ?({UNIT})(?:(?<=[a-z])(?=\. [a-z]){DOT})?", _fractions_unit),
    (r"(?<![\w.,])(?:\d{1,3}h ?\d\d?m(?:in)?(?: ?\d\d?s)?|(?<!at )\dh[0-5]\d|\d{1,3}m(?:in)? ?\d\d?s)\b", _duration),
    (r"\b(\d\d?)['’′] ?(\d\d?)(?:[\"”″]|'')", lambda match: f"{number(match[1])} foot {number(match[2])}"),
    (
        rf"(?P<sign>{SIGN})?(?<![A-Za-z\d,])(?P<amount>{NUMBER})(?: |(?P<hyphen>-)(?=[a-z]{{2}}))?"
        rf"(?P<unit>{UNIT})(?:/(?P<per>{UNIT}))?"
        rf"(?:(?<=[a-z])(?=\. [a-z(]|\. [NS]\.|\.[,;:)]|\. \d\d? ?(?:oz|in|min|sec|dwt)){DOT})?",
        _measure,
    ),
    (rf"(?<![\w,.])({NUMBER})(?:[ -]|(?!st))(t|st|ct|pt){END}{DOT}", _lettered),
    (rf"(?<![\w,.])({NUMBER}) ?pt{END}{DOT}(?= of (?!the)| [a-z]*(?:milk|cream|water|stock))", _pints),
    (r"(?<=°) ([CF])\b" + DOT, lambda match: _LETTERED[match[1]][1].split()[1]),
    (r"(?<![\w,.])(9|1[048]|2[24]) ?[kK]t?\b", _karats),
    (
        rf"(?<![\w,.])({NUMBER})(?: (?=[FCKJNM]\b|A\b(?! (?!(?:and|for|from|when|per|under|max)\b)[a-z]{{3}})))?"
        rf"([FCAKJNpd]|(?<= )M){END}",
        _lettered,
    ),
    (
        rf"(?<=[\d{RAISED}]) ([{''.join(_AFTER_POWERS)}]){END}",
        lambda match: _AFTER_POWERS[match[1]] if before(match, rf"10(?:⁻?[{RAISED}]+|\^-?\d+)") else None,
    ),
    (rf"(?:(?<![\w,.])|(?<=\dx))({NUMBER})[ -]?in\b(?!-){DOT}", _inches),
    (rf"(?<=[\d{VULGAR}])(?:[ -]in\.(?= [a-z]|,)|-in\b| in(?=\.$))|(?<=[{VULGAR}])[\"″]", _fractions_inches),
    (r'(?<=\d/\d)["″]|(?<=\d/\d\d)["″]', _fractions_inches),
    (r"(?<=degrees )[FC]\b", lambda match: _LETTERED[match[0]][1].split()[1]),
    (
        r"(?<=°) ?(\d\d?)[′'](?: ?(\d\d?)[″\"])?",
        lambda m: f"{number(m[1], True)} minutes" + (f" {number(m[2], True)} seconds" if m[2] else ""),
    ),
    (r'(?<=\d["″])([WDHL])\b( ?[x×] ?(?=\d))?', _side),
    (
        r"(?:(?<=\d[°′'″\"])|(?<=\d[°′'″] ))([NSEW])\b" + DOT,
        lambda m: {"N": "north", "S": "south", "E": "east", "W": "west"}[m[1]],
    ),
    (
        rf"(?<![\w,])({NUMBER})(k|M|bn|(?<=\.\d)[KB]|(?<=\d\d)K"
        rf"|K(?= (?:tokens|users|followers|views|people|requests|steps))|B(?= (?:param|people|users))){END}",
        _scaled,
    ),
    (r"(?<![\w.])(\d++(?:\.\d++)?)[eE](-)?\+?(\d{1,3})\b", _exponent),
)
