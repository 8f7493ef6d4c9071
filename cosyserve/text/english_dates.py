"""Dates, years and times of day in English."""

from cosyserve.text.numerals import cardinal, ordinal, pair, plural, year
from cosyserve.text.quantities import DASH, END, UNIT
from cosyserve.text.rules import Match, after, before, earlier, table

MONTHS = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)
# In any case, but for those that are also words.
SHORT_MONTHS = "Mar|MAR|Jany|Feby|(?i:Jan|Feb|Apr|Jun|Jul|Aug|Sept?|Oct|Nov|Dec)"
MONTH = f"(?!may|march)(?i:{'|'.join(MONTHS)})|{SHORT_MONTHS}"
_ANY_MONTH = f"{MONTH}|may|march|mar"
_ZONE = r"[A-Z]{1,2}[SD]?T|UTC|(?:Eastern|Central|Mountain|Pacific)(?![ -](?![Tt]ime|[SD]\w+ Time|on|to|or|and)\w)"
# An abbreviation's dot, unless it also ends the sentence.
DOT = rf"(?:\.(?= [^A-Z]|[,;:)?!/–-]| (?:{_ZONE}|(?:Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)day)\b))?"
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
WEEKDAY = "|".join((*_WEEKDAYS, "Mon|Tues?|Weds?|Thu(?:rs?)?|Fri|Sat|Sun"))
_DAY = r"(?:3[01]|[12]\d|0?[1-9])"
_NO_PLURAL = (
    "was|is|has|as|its|his|this|us|plus|does|says|[a-z]+ss|always|perhaps|expires|ends|starts|begins|works|shows|"
    "ships|arrives|leaves|departs|belongs|needs|remains|seems|appears|looks|matches|gets|goes|opens|includes|covers"
)
_KIND = "new|more|other|active|total|different|extra|additional|open|unique|small|large|young|old|full|daily|monthly"
COUNTED = rf"(?: (?:{_KIND}))? (?!(?:{_NO_PLURAL})\b)(?:[a-z]+s|people|men|women|children|feet)\b"
TIMED = "timeout|delay|timer|limit|clip|interval|mark|window|wait|(?:of )?(?:rest|silence|recovery)"  # after seconds
_HISTORY = (
    r"(?i:\b(?:reign|rul|king|war|battle|empire|dynasty|built|founded|born|died|century|spring|summer|autumn|winter))"
)
_HOW_MANY = (
    r"(?i:\b(?:cost|pa[iy]|pric|charg|ow[ei]|earn|sav[ei]|spen[dt]|total|balance|number|count(?!r|y)|population|"
    r"estimat|averag|weigh|measur|increas|decreas|reduc|drop|rais|multipl|divid|rang|need|receiv|order|attend|sales|"
    r"(?:fell|rose|grew|up|down|off|short) by))"
)
_EVENTS = r" (?:revolutions|elections|riots|reforms|wars|floods|trials|treaties|laws|acts|editions|campaigns)\b"
_NTH = "(?:st|nd|rd|th|(?<=[23])d)?"
_HALF = rf"(?: ?(?P<half>[AaPp])(?:\. ?[Mm]{END}{DOT}|[Mm]{END}))"


def _month(name: str) -> str:
    return next(month for month in MONTHS if month.startswith(name[:3].title()))


def _weekdays(match: Match) -> str | None:
    if (
        match[1] in ("Sat", "Sun")
        and not match[2]
        and (before(match, r"\b[Tt]he ") or after(match, r" (?:at )?\d++(?![:/–-]| ?[ap]\.?m|st|nd|rd|th| [A-Z])"))
    ):
        return None
    return " to ".join(day for name in match.groups() for day in _WEEKDAYS if name and day.startswith(name[:3]))


def _short_month(match: Match) -> str | None:
    """With no day or year, only where it can't be a name such as Jan."""
    led = before(match, r"(?i:\b(?:in|since|until|till|through|thru|early|late|mid|next|last|end of|start of))[ -]")
    led = led or (
        before(match, r"\b(?:the|y?our|my) ") and after(match, r"\.? (?:statement|bill|invoice|payment|rent|issue)\b")
    )
    listed = before(match, rf"\b(?:{MONTH})\.?(?: ?{DASH} ?| (?:to|and|or) |, |/)") or after(
        match, rf"(?: ?{DASH} ?| (?:to|through|and|or) |, |/)(?:{MONTH})\b"
    )
    return _month(match[1]) if (led or listed) and match[1].istitle() and not after(match, "['’]") else None


def _is_a_day(match: Match) -> bool:
    """Whether 3/4 is one, and no fraction or score."""
    top, bottom = int(match["month"]), int(match["day"])
    if after(match, rf" of\b| ?{UNIT}| (?:cups?|inch|mile|teaspoon|tablespoon|pound|full|done|off)\b"):
        return False
    if before(match, rf"(?i:\b(?:on|due|until|till|dated|date(?: is)?|birthday(?: is)?|{WEEKDAY}))[.:]?,? \(?"):
        return True
    if after(match, r",? (?:at|@) (?:\d|noon)") or "/0" in match[0] or match[0][0] == "0":
        return True
    if before(match, r"\b(?:made|went|shot|hit|answered|passed|completed|finished|won) "):
        return False
    if after(match, COUNTED) or earlier(
        match, r"(?i:\b(?:scor|rat(?:ed|ing)|got|g[ai]ve|step|page|pain|vision|odds|chance))"
    ):
        return False
    other = (
        r"(?:(?:0?[1-9]|1[0-2])/(?:1[1-57-9]|[23]\d)|(?:[5-9]|1[0-2])/[1-4]|1[0-2]/\d)\b"  # of a pair, and surely a day
    )
    link = rf"(?: ?{DASH} ?| (?:to|through|thru|and|or) )"
    if before(match, rf"\b{other}{link}") or after(match, link + other):
        return True
    reckoned = earlier(match, r"=|(?i:\b(?:simplif|reduc|fraction|probabilit|equal|answer|sum\b|divid|multipl))")
    fraction = reckoned or (top < bottom and bottom in (2, 3, 4, 8, 16))
    cued = before(
        match, r"(?i:\b(?:by|from|to|for|before|after|since|through|thru|starting|starts|ends|effective|expires)) "
    ) or before(
        match, r"\b(?:filed|paid|placed|sent|shipped|issued|posted|opened|closed|received|delivered|scheduled) "
    )
    return top <= 12 and not fraction and (cued or (bottom > 12 and top > 1))


def _month_and_year(match: Match) -> str | None:
    """With two digits for the year, it is only how a card's last month is written."""
    if len(match[2]) == 2:
        expiry = earlier(
            match, r"(?i:\bexp(?:ir\w+)?\b|\b(?:valid|good) (?:from|thru|through|until|till|to)\b)", sentences=2
        )
        card = earlier(
            match, r"(?i:\b(?:card|visa|mastercard|amex|expir(?:y|ation)|(?:good|valid) thru)\b)", sentences=2
        )
        offer = earlier(match, r"(?i:\b(?:offer|coupon|sale|trial|link|code|deal|promo\w*|quote|discount)\b)")
        padded = len(match[1]) == 2 and int(match[2]) > 12
        monthly = int(match[2]) > 31 or (card and not offer) or (padded and int(match[2]) > 23 and not offer)
        if not ((expiry and monthly) or (padded and before(match, r"\bin "))):
            return None
    elif after(match, " of| sec") or (match[1] == "1" and match[2].endswith("00")):
        return None
    return f"{MONTHS[int(match[1]) - 1]} {year(int(match[2].rjust(3, '0').rjust(4, '2')))}"


def _hyphenated(match: Match) -> str:
    written = year(int(match[3])) if len(match[3]) == 4 else pair(int(match[3]))
    return f"{_month(match['month'])} {ordinal(int(match['day']))}, {written}"


def _numeric_date(match: Match) -> str | None:
    """The month is first, as in the US, unless that can't be or the parts have dots between them."""
    month, day, written = int(match["month"]), int(match["day"]), match.groupdict().get("year")
    if not written and not _is_a_day(match):
        return None
    beside = r"(?:1[3-9]|[23]\d)/\d\d?/\d\d"  # another date, which can only have its day first
    day_first = "." in match[0] or (written and (earlier(match, rf"\b{beside}") or after(match, rf".*\b{beside}")))
    if match.start("month") == match.start() and (month > 12 or (day_first and day <= 12)):
        month, day = day, month
    if not (1 <= month <= 12 and 1 <= day <= 31):
        return None
    words = f"{MONTHS[month - 1]} {ordinal(day)}"
    if written:
        words += f", {year(int(written)) if len(written) == 4 else pair(int(written))}"
    return words + " at" * match[0].endswith("T")


def _day_first(match: Match) -> str:
    days = " to ".join(ordinal(int(day)) for day in (match["day"], match["last"]) if day)
    return "the " * (not before(match, r"\b[Tt]he ")) + f"{days} of {_month(match['month'])}"


def _day_second(match: Match) -> str | None:
    sure = not match[0][-1].isdigit() or after(match, r",? \d{4}\b") or before(match, r"\b(?:on|by|until|due) \w+ ")
    if not before(match, rf"\b(?:{_ANY_MONTH if sure else MONTH})\.? ") or (
        before(match, r"\b[Ii]n \w+ ") and after(match, COUNTED)
    ):
        return None
    return " to ".join(ordinal(int(day)) for day in (match["day"], match["last"]) if day)


def _is_timed(match: Match) -> bool:
    """Whether it is how long something took."""
    return not earlier(match, r"(?i:ratio|split|odds)") and (
        before(match, r"\b(?:in|of|under|took|lasted|lasts) ")
        or earlier(match, r"\b(?:record|runtime|duration|length|marathon|personal best|(?:ran|clocked) (?:a )?$)")
    )


def _time(match: Match) -> str | None:
    hour, minute, second = (int(match.groupdict().get(name) or 0) for name in ("hour", "minute", "second"))
    if after(match, r"\.\d") and not match["half"]:  # a race's
        return f"{cardinal(hour)} {pair(minute)}"
    if not match["half"] and after(match, r" ?(?:min)?(?:/| per )(?:mi|mile|km|kilomet(?:er|re))\b| pace\b"):
        return f"{cardinal(hour)} {pair(minute)}" if minute else f"{cardinal(hour)} minutes"
    timed = (
        _is_timed(match)
        or before(match, r"\b(?:at(?: about| around)?|(?i:skip|jump|forward) to) ")
        or after(match, " mark\\b")
    )
    timed = timed and not earlier(match, r"(?i:ratio|split|odds|mix)")
    if hour > 24 and not match["half"] and not match.groupdict().get("second") and timed:
        return f"{cardinal(hour)} minutes" + (f" {cardinal(minute)} second{'s' * (minute > 1)}" if minute else "")
    if hour > 24 or (
        not match["half"]
        and (
            before(match, r"(?i:ratio|odds|scale)(?: of| is| are)? ")
            or (hour == 1 and earlier(match, r"(?i:\b(?:dilut|\d parts? ))") and not before(match, r"\b(?:at|by) "))
            or after(match, r"(?: [\w-]+)? (?:ratio|scale|odds)")
        )
    ):
        return None
    if match.groupdict().get("second") and not match["half"] and _is_timed(match):
        parts = zip((hour, minute, second), ("hour", "minute", "second"), strict=True)
        return " ".join(f"{cardinal(count)} {name}{'s' * (count != 1)}" for count, name in parts if count) or "zero"
    words = cardinal(hour)
    if minute:
        words += f" {pair(minute)}"
    elif not match["half"]:
        words += " o'clock" * (not after(match, " (?:o.clock|noon|midnight)")) if 1 <= hour <= 12 else " hundred"
    if second:
        words += f" and {cardinal(second)} second{'s' * (second > 1)}"
    return words + (f" {match['half'].upper()}M" if match["half"] else "") + " UTC" * match[0].endswith("Z")


def _military(match: Match) -> str | None:
    if not after(match, " (?:hours|hrs)\\b") and not (
        match[1][0] == "0" and match[2] in ("00", "30") and before(match, r"\b(?:[Aa]t|by|until) ")
    ):
        return None
    if not (match[1][0] == "0" or before(match, r"\b[Aa]t ")) or after(match, " hours (?:of|a|per)\\b"):
        return None
    return f"{pair(int(match[1]))} {pair(int(match[2])) if int(match[2]) else 'hundred'}"


def _dotted_time(match: Match) -> str | None:
    """As the British write it."""
    valued = earlier(match, r"(?i:\b(?:pric|trad|clos|valu|rat|sell|sold|st[ao]+n?d|peak|set|index|buy))")
    if valued or after(match, rf"{COUNTED}| ?{UNIT}| (?:per|a|each|speed)\b"):
        return None
    train = before(match, r"\b[Tt]he ") and after(
        match, r" (?:from the|(?:from|to) [A-Z]|(?:\w+ )?train|bus|express|ferry|service)"
    )
    led = before(match, r"\b(?:[Aa]t(?: about)?|until|till|(?:caught|catch|missed|took|take|by) the) ")
    return _time(match) if train or led else None


def _weekday(match: Match) -> str | None:
    """Of those that are also words or names, only after a word that leads up to a day."""
    led = before(
        match,
        r"\b(?:on|next|last|this|every|until|till|by|through|closed|open"
        r"|(?:day|Mon|Tues?|Wed|Thu|Fri|Sat)\.?(?:,| and| or| &|/)) ?",
    )
    led = led or before(match, r"(?:\d ?[ap]\.?m\.?|\d[-–:]\d\d?) ")
    sure = led or match[1] in ("Tue", "Tues", "Thur", "Thurs", "Fri") or (match[1] == "Weds" and "." in match[0])
    return next(day for day in _WEEKDAYS if day.startswith(match[1][:3])) if sure else None


def _decade(match: Match) -> str | None:
    value = int(match[1])
    if value < 100 and match[0][:-1].isdigit():  # or so many seconds
        cued = before(
            match, r"(?i:\b(?:the|his|her|my|y?our|their|early|late|mid|low|high|upper|lower|pure|so|very))[ -]"
        )
        cued = cued or (
            earlier(match, r"(?:(?:the|their|his|her|y?our|my|early|late|mid|low|high|upper|['’])[ -]?|\d\d)\d0s")
            and before(match, r"s(?:,|,? \w+|/|-) ?")
        )
        timed = earlier(
            match,
            r"(?i:\b(?:after|for|in|every|wait|rest\w*|hold\w*|within|t[ao]+ke?s?|is|was|to|under|about"
            r"|time\w*|last\w*)) $",
        )
        styled = (value > 60 and not timed and after(match, " [a-z]")) or after(
            match,
            r"(?:(?:,| and| or) ['’]?\d0s)?[ -](?:music|kids?|songs?|movies?|films?|rock|pop|hits"
            r"|style|fashion|era|vibes?|nostalgia|sitcoms?|cartoons?|theme|party|band|hip)",
        )
        if not (cued or styled) or after(match, f" (?:{TIMED})"):
            return None
    return plural(year(value))


def _is_when(match: Match) -> bool:
    """Whether it says when something happened, as in "appeared around 1440", and not how many there were."""
    happened = earlier(match, r"\b(?:[a-z]{3,}ed|beg[au]n|wrote|written|made|came|fell|dat(?:es?|ing)|spread)\b")
    if before(match, r"(?i:\b(?:founded|(?:re)?built|born|died|established|completed|published|dated|painted)) "):
        return True
    if before(match, r"(?i:\b(?:comet|plague|flood|fire|famine|siege|revolt|treaty|charter|crusade|earthquake) of )"):
        return True
    led = before(match, r"\b(?:around|about|by|from|before|after|towards?|back to) ")
    opens = before(match, r"\b(?:Around|Before|After|From) ") and after(match, r",| (?:the|an?|he|she|they|it|on\w*)\b")
    closed = after(match, r"[.,;:)]|$| (?:in|and|when|by|at|the|but|near|under|onwards?)\b")
    listed = before(match, r"\b[Ii]n (?:1\d{3},? (?:and |or )?)+")
    return (opens or (closed and (listed or (happened and led)))) and not earlier(match, _HOW_MANY)


def _year(match: Match) -> str | None:
    value = int(match[0])
    counted = after(match, COUNTED)
    dated = before(
        match, rf"(?:(?i:\b(?:in|since|until|year|circa))|\b(?:{_ANY_MONTH})\.?(?: \w{{1,4}})?,?|©|\bA\.?D\.?) "
    )
    dated = dated or (
        not counted
        and value % 100 > 0
        and before(match, r"(?i:\b(?:from|between|by|before|after|around|of)) ")
        and earlier(match, _HISTORY)
    )
    dated = dated or (not counted and after(match, r" (?:to|and|until) 1\d(?!00)\d\d\b") and value % 100 > 0)
    dated = dated or (not counted and before(match, r"\bBy |\b(?:ca?|[bdrm]|fl)\. ?|\bThe year (?:is|was) "))
    dated = dated or (value % 10 > 0 and before(match, r"\b[Tt]he (?:census|charter|treaty|edition|map|[Aa]ct) of "))
    if value % 100 and not counted:
        dated = dated or _is_when(match)
        dated = dated or before(match, r"[a-z] [A-Z][a-z]+ of |(?i:between|from) 1\d(?!00)\d\d (?:and|to) ")
        dated = dated or (before(match, r"\b[A-Z][a-z]+ \(") and after(match, r"\)"))
    if value % 10 and not earlier(match, _HOW_MANY):
        dated = dated or (before(match, r"[a-z] \(") and after(match, r"\)"))
        dated = dated or (
            before(match, r"(?i:\b(?:an?|the)) ")
            and after(match, " [A-Za-z]")
            and (not counted or after(match, _EVENTS))
        )
    dated = dated or (1900 < value < 2040 and before(match, r"(?i:\b(?:the|y?our|my|his|her|their|its)) "))
    dated = dated or before(match, rf"\b(?:19|20)\d[1-9]{DASH}")
    ranged = after(match, rf"{DASH}\d\d(?:\d\d)?\b") or before(match, rf"\b\d{{4}}{DASH}")
    likely = 1500 <= value < 2040 or ranged or after(match, " (?:AD|BCE?|CE)")
    if before(match, r"(?:(?i:\b(?:were|than|nearly|total of|equals|costs?|paid|pay))|[=+×*]) ") and not ranged:
        return None
    return year(value) if (dated and (value % 100 or not counted)) or (likely and not counted) else None


_ALONE = r"(?<![\w.,/:])"
DATES = table(
    (rf"{_ALONE}(?P<year>\d{{4}})([-/.])(?P<month>\d\d?)\2(?P<day>\d\d?)(?:T(?=\d)|(?![\w]|[-/.]\d))", _numeric_date),
    (
        rf"{_ALONE}(?P<month>\d\d?)([-/.])(?P<day>\d\d?)\2(?P<year>[12]\d{{3}}|(?<=/)\d\d)(?!\w|[/.]\d|-\d++(?!/))",
        _numeric_date,
    ),
    (rf"{_ALONE}(0?[1-9]|1[0-2])/((?:19|20)?\d\d)(?![\w/])", _month_and_year),
    (rf"{_ALONE}(?P<day>{_DAY})[-/]?(?P<month>{_ANY_MONTH})[-/]?((?:19|20)?\d\d)\b", _hyphenated),
    (rf"\b(?P<month>{_ANY_MONTH})[-/](?P<day>{_DAY})[-/]((?:19|20)?\d\d)\b", _hyphenated),
    (rf"{_ALONE}(?P<month>\d\d?)/(?P<day>\d\d?)(?![\w/])", _numeric_date),
    (
        rf"{_ALONE}(?P<day>{_DAY}){_NTH}(?:{DASH}(?P<last>{_DAY}){_NTH})?"
        rf" (?:of )?(?P<month>{MONTH}|(?:may|march)(?=,? \d{{4}}))\b"
        rf"(?!\.? {_DAY}\b){DOT}",
        _day_first,
    ),
    (rf"\b({SHORT_MONTHS})\b\.?(?= ['’]?\d)", lambda match: _month(match[1])),
    (
        r"(?<![\w'’])['’](\d\d)(?![\w'’%]|[.,]\d)",
        lambda match: None if after(match, r"[^'’]*\w['’](?!\w)") else pair(int(match[1])),
    ),
    (rf"(?<=[a-z]) ?{DASH} ?(?={_DAY}{_NTH} (?:{MONTH})\b)", lambda m: "to" if before(m, rf"\d (?:{MONTH})") else None),
    (r"\bM[-–]F\b", "Monday to Friday"),
    (rf"\b({SHORT_MONTHS})\b{DOT}", _short_month),
    (rf" ?{DASH} ?(?=(?:{MONTH})\b)", lambda match: "to" if before(match, rf"\b(?:{MONTH})\.?") else None),
    (rf"(?<= )(?P<day>{_DAY}){_NTH}(?:{DASH}(?P<last>{_DAY}){_NTH})?(?![\w%]|[.,:]\d)", _day_second),
    (
        rf"(?<![\d.:])(?P<hour>\d\d?):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d)(?:\.\d+)?Z?)?(?!\d|:\d|,\d{{3}}\b){_HALF}?",
        _time,
    ),
    (rf"{_ALONE}(?P<hour>1[0-2]|0?[1-9])(?:\.(?P<minute>[0-5]\d))?{_HALF}", _time),
    (rf"{_ALONE}([01]\d|2[0-3])([0-5]\d)(?![\w-]| \d)", _military),
    (r"(?<=:[0-5]\d)([ap])\b", lambda match: f"{match[1].upper()}M"),
    (
        rf"{_ALONE}(1[0-2]|[1-9])([ap])\b",
        lambda m: (
            f"{cardinal(int(m[1]))} {m[2].upper()}M"
            if earlier(m, r":[0-5]\d[ap]\b|\b\d\d?a[-–]$") or (m[2] == "a" and after(m, r"[-–]\d\d?p\b"))
            else None
        ),
    ),
    (r"\bFY(20\d\d)\b", lambda match: f"FY {year(int(match[1]))}"),
    (rf"{_ALONE}['’]?((?:1\d|20)\d0|[1-9]0)['’]?s\b", _decade),
    (rf"{_ALONE}['’]?00s\b", "two thousands"),
    (r"\b(10|100|1000)s(?= of\b)", lambda match: cardinal(int(match[1])).removeprefix("one ") + "s"),
    (
        rf"\b({WEEKDAY})(?:\.?(?: ?{DASH} ?| to | through )({WEEKDAY})\b{DOT}"
        rf"|\b\.?(?=[,:]? (?:(?:{MONTH})\.? |at |the )?\d))",
        _weekdays,
    ),
    (rf"\b({WEEKDAY})(?<!day)\b{DOT}", _weekday),
    (rf"{_ALONE}(?P<hour>1?\d|2[0-3])\.(?P<minute>[0-5][05])(?P<half>)(?![\w%]|\.\d)", _dotted_time),
)
YEARS = table(
    (
        rf"{_ALONE}(?:(?:1\d|20|(?:(?<=\b(?:In|By) )|(?<=he year )|(?<=The year was ))2[1-9])\d\d"
        r"|[23]\d{3}(?= BC))(?!\w|[.,]\d)",
        _year,
    )
)
