"""Dates, years and times of day in English."""

from cosyserve.text.numerals import cardinal, ordinal, pair, year
from cosyserve.text.quantities import DASH, END
from cosyserve.text.rules import Match, after, before, table

_MONTHS = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)
SHORT_MONTHS = "Jan|Feb|Mar|Apr|Jun|Jul|Aug|Sept?|Oct|Nov|Dec"
MONTH = f"{'|'.join(_MONTHS)}|{SHORT_MONTHS}"
# An abbreviation's dot, unless it also ends the sentence.
DOT = r"(?:\.(?= [^A-Z]|[,;:)?!/-]| (?:[A-Z]{1,2}[SD]?T|UTC|(?:Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)day)\b))?"
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
WEEKDAY = "|".join((*_WEEKDAYS, "Mon|Tues?|Wed|Thu(?:rs)?|Fri|Sat|Sun"))
_DAY = r"(?:3[01]|[12]\d|0?[1-9])"
_COUNTED = r" (?!(?:was|is|has|as|its|his|this|[a-z]+ss)\b)(?:[a-z]+s|people|men|women|children|feet)\b"
_NTH = "(?:st|nd|rd|th)?"
_HALF = rf"(?: ?(?P<half>[AaPp])(?:\. ?[Mm]{END}{DOT}|[Mm]{END}))"


def _month(name: str) -> str:
    return next(month for month in _MONTHS if month.startswith(name[:3]))


def _weekdays(match: Match) -> str:
    return " to ".join(day for name in match.groups() for day in _WEEKDAYS if name and day.startswith(name))


def _numeric_date(match: Match) -> str | None:
    """The month is first, as in the US, unless that can't be or the parts have dots between them."""
    month, day, written = int(match["month"]), int(match["day"]), match.groupdict().get("year")
    if not written and (not before(match, r"(?i:\b(?:on|due|until|dated)) ") or after(match, " of")):
        return None
    if match.start("month") == match.start() and (month > 12 or ("." in match[0] and day <= 12)):
        month, day = day, month
    if not (1 <= month <= 12 and 1 <= day <= 31):
        return None
    words = f"{_MONTHS[month - 1]} {ordinal(day)}"
    if written:
        words += f", {year(int(written)) if len(written) == 4 else pair(int(written))}"
    return words + " at" * match[0].endswith("T")


def _day_first(match: Match) -> str:
    days = " to ".join(ordinal(int(day)) for day in (match["day"], match["last"]) if day)
    return "the " * (not before(match, r"\b[Tt]he ")) + f"{days} of {_month(match['month'])}"


def _day_second(match: Match) -> str | None:
    if not before(match, rf"\b(?:{MONTH})\.? ") or (before(match, r"\b[Ii]n \w+ ") and after(match, _COUNTED)):
        return None
    return " to ".join(ordinal(int(day)) for day in (match["day"], match["last"]) if day)


def _time(match: Match) -> str | None:
    hour, minute, second = (int(match.groupdict().get(name) or 0) for name in ("hour", "minute", "second"))
    if hour > 24:
        return None
    words = cardinal(hour)
    if minute:
        words += f" {pair(minute)}"
    elif not match["half"]:
        words += " o'clock" * (not after(match, " o.clock")) if 1 <= hour <= 12 else " hundred"
    if second:
        words += f" and {cardinal(second)} second{'s' * (second > 1)}"
    return words + (f" {match['half'].upper()}M" if match["half"] else "") + " UTC" * match[0].endswith("Z")


def _decade(match: Match) -> str | None:
    value = int(match[1])
    if (
        value < 100
        and match[0][0].isdigit()
        and not before(match, r"(?i:\b(?:the|his|her|my|y?our|their|early|late|mid))[ -]")
    ):
        return None
    words = year(value)
    return words[:-1] + "ies" if words.endswith("y") else words + "s"


def _year(match: Match) -> str | None:
    value = int(match[0])
    counted = after(match, _COUNTED)
    dated = before(match, rf"(?:(?i:\b(?:in|since|until|year|circa))|\b(?:{MONTH})\.?(?: \w{{1,4}})?,?|©) ")
    ranged = after(match, rf"{DASH}\d\d(?:\d\d)?\b") or before(match, rf"\b\d{{4}}{DASH}")
    likely = 1500 <= value < 2040 or ranged or after(match, " (?:AD|BCE?|CE)")
    return year(value) if (dated and (value % 100 or not counted)) or (likely and not counted) else None


_ALONE = r"(?<![\w.,/:])"
DATES = table(
    (rf"{_ALONE}(?P<year>\d{{4}})([-/.])(?P<month>\d\d?)\2(?P<day>\d\d?)(?:T(?=\d)|(?![\w]|[-/.]\d))", _numeric_date),
    (rf"{_ALONE}(?P<month>\d\d?)([-/.])(?P<day>\d\d?)\2(?P<year>[12]\d{{3}}|(?<=/)\d\d)(?!\w|[-/.]\d)", _numeric_date),
    (rf"{_ALONE}(?P<month>\d\d?)/(?P<day>\d\d?)(?![\w/])", _numeric_date),
    (
        rf"{_ALONE}(?P<day>{_DAY}){_NTH}(?:{DASH}(?P<last>{_DAY}){_NTH})? (?:of )?(?P<month>{MONTH})\b"
        rf"(?!\.? {_DAY}\b){DOT}",
        _day_first,
    ),
    (rf"\b({SHORT_MONTHS})\b\.?(?= \d)", lambda match: _month(match[1])),
    (rf"(?<= )(?P<day>{_DAY}){_NTH}(?:{DASH}(?P<last>{_DAY}){_NTH})?(?![\w%]|[.,:]\d)", _day_second),
    (
        rf"(?<![\d.:])(?P<hour>\d\d?):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d)(?:\.\d+)?Z?)?(?!\d|:\d){_HALF}?",
        _time,
    ),
    (rf"{_ALONE}(?P<hour>1[0-2]|0?[1-9])(?:\.(?P<minute>[0-5]\d))?{_HALF}", _time),
    (rf"{_ALONE}['’]?((?:1\d|20)\d0|[1-9]0)['’]?s\b", _decade),
    (r"\b(10|100|1000)s(?= of\b)", lambda match: cardinal(int(match[1])).removeprefix("one ") + "s"),
    (rf"\b({WEEKDAY})(?:{DASH}({WEEKDAY})\b|\.?(?=,? (?:(?:{MONTH})\.? )\d))", _weekdays),
)
YEARS = table((rf"{_ALONE}(?:1\d|20)\d\d(?!\w|[.,]\d)", _year))
