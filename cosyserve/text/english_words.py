"""Abbreviations and Roman numerals in English."""

import re

from cosyserve.text.english_abbreviations import (
    AFTER_COUNTS,
    AFTER_ORDINALS,
    CLIPPED,
    ENDINGS,
    IN_LIVES,
    LABELS,
    RATES,
    SCRIPTURE,
    SHORTHAND,
    STATES,
    TITLES,
)
from cosyserve.text.english_dates import DOT, MONTH, SHORT_MONTHS, WEEKDAY
from cosyserve.text.numerals import cardinal, ordinal, roman, year
from cosyserve.text.quantities import CURRENCY, UNITS, VULGAR
from cosyserve.text.rules import Match, after, before, earlier, either, table

_SAINTS = {"Dr": ("Doctor", "Drive"), "St": ("Saint", "Street")}
_HAS_NUMBER = "account|acct\\.?|order|phone|serial|model|policy|tracking|reference|invoice|card|part|ticket|claim"
_UNDOTTED = "etc|Ave|Blvd|Rd|Ln|Pkwy|Hwy|Bldg|Jr|appt|acct|Qty|qty"
# Units that are no words, and so need no number.
_BARE_UNITS = "kWh|km|kg|cm|mg|mL|mph|lbs?|oz|hrs|yrs|mins|secs|tsp|[Tt]bsp|Mbps|bbl|sq ft|sqft|sqm|k?m²|m³"
_CLIPPED = either(CLIPPED).replace("'", "['’]")
_DOUBTFUL = (
    "AL|AR|CA|CO|CT|DE|GA|HI|ID|IN|LA|MA|MD|ME|MI|MO|MS|MT|NE|OH|OK|OR|PA|SC|SD|VA"  # as states, with no ZIP code
)
_COMPASS = {"N": "North", "S": "South", "E": "East", "W": "West"}
_COMPASS |= {"NE": "Northeast", "NW": "Northwest", "SE": "Southeast", "SW": "Southwest"}
_ROMAN = r"(?=[IVXLC])C{0,3}(?:XC|XL|L?X{0,3})(?:IX|IV|V?I{0,3})(?<=[IVXLC])"
_NUMBERED = (
    "(?:vol|chap|ch|bk|sect|pt|art|fig|no)\\.|chapter|part|act|scene|book|volume|"
    "canto|section|article|appendix|phase|stage|type|class|grade|level|"
    "tier|war|title|episode|bowl|schedule|division|letter|stave|adventure|lecture|table|plate|psalm"
)
_RULERS = (
    "Henry|Louis|Charles|George|Edward|Elizabeth|Richard|James|William|Paul|Philip|Napoleon|Leo|Benedict|Pius|John|"
    "Mary|Peter|Catherine|Nicholas|Alexander|Frederick|Wilhelm|Ferdinand|Francis|Gregory|Ivan|Ramesses|Ramses|Constantine"
    "|Clement|Innocent|Urban|Boniface|Otto|Leopold|Joseph|Alfonso|Gustav|Christian|Darius|Suleiman|Mehmed|Thutmose"
    "|Cleopatra|Rameses|Ptolemy|Amenhotep|Xerxes|Justinian|Basil|Isabella|Harold|Edmund|"
    "Rudolf|Maximilian|Ludwig|Carlos|Felipe|Pedro|Haakon|Harald|Olav|Margrethe|Casimir|Vladimir|Selim|Murad|Abdullah|"
    "Hassan|Mohammed|Rama|Menelik|Montezuma|Sixtus|Julius|Adrian|Albert|Victor Emmanuel|Umberto|Manuel"
)
_RULER = rf"\b(?:{_RULERS}|(?:King|Queen|Pope|Emperor|Empress|Tsar|Czar|Sultan|Pharaoh)(?: [A-Z]\w+){{1,2}}) "
# Words that a rule may change, or that begin a date or a price.
ABBREVIATION = (
    rf"\b(?:{'|'.join(map(re.escape, [*TITLES, *ENDINGS, *LABELS, *SCRIPTURE, *_SAINTS]))})\."
    rf"|\b(?:Mrs?|Dr|St|vs|{_UNDOTTED}|Apt|Ste|{SHORT_MONTHS}|M[-–]F|WWII?|(?=[IVXLC]{{2}}|[VX]|[ivx]{{2}}){_ROMAN}|[ivx]{{2,4}})\b|{CURRENCY}"
    r"|\bM(?:CM|DC)[CLXVI]{2,}\b|\b[ivIV]{1,3}[-–][ivIV]|\b[A-Z]{2,5}:[A-Z]|\dl\."
    rf"|\b(?:{WEEKDAY})(?:(?<!day)\b|[-–])|\b(?:{MONTH})[-–]|£\d+,? 1?\ds\b|\ds\. 1?\dd\b"
    rf"|\b(?:{either(SHORTHAND)})\b|\b(?:[bdrmv]|[Mm]in|max|fl|sq|cu|deg|y\.o|inc|exc?)\."
    r"|(?:st|nd|rd|th) (?:cent|inst|ult|[Ee]d)\."
    rf"|/(?:mo|yr|wk|hr)\.|\b(?:{_BARE_UNITS})\b|\d (?:st|vols|doz|yds|ct|cwt|pt|bbls?|fr|dwt|kc|gns)\."
    r"|[NS]\.?,? [Ll]ong\.|\b[NS]\.[EW]\."
    rf"|\b(?:[A-DO]|AB)[-−](?![\w-])|^ ?[MNSEW]\.$|\b(?:{_CLIPPED})\b|\b(?:{either(STATES.keys() - {'OK'})})\b"
    r"|(?<![A-Za-z])(?:wks?|yrs?|mos?|secs|gal|qt|yd|mi|pts|pcs|pkg)\.|\b[A-Z][-–][A-Z]\b|[¶♭♯]"
)
# What an I follows where it may be a numeral.
BEFORE_FIRST = re.compile(rf"(?:\b(?i:{_NUMBERED}) |{_RULER}|\n)\Z")


def _saint(match: Match) -> str:
    title, road = _SAINTS[match[1]]
    named = after(match, r" (?!(?:He|She|It|They|We|I|You|The|This|That|There|Then|But|And)\b(?!\.))[A-Z]")
    if not named or before(match, r"\d (?!Rue )(?:[A-Z]\w+ ){1,2}|\d(?:st|nd|rd|th) "):
        return road + "." * (match[0].endswith(".") and after(match, " [A-Z]|$"))
    return title


def _label(match: Match) -> str | None:
    refusal = match[1] == "no" and before(match, r"\b(?:sa(?:id|ys?)|answer(?:ed| is| was)) ")
    stray = match[1] == "c" and not (
        after(match, r" ?\d{3}| ?[\d.–-]+ (?:[mb]illion|BC|AD|CE)") and before(match, r"[ (]")
    )
    stray = stray or (match[1] in ("ll", "Pop") and not before(match, r"(?:\b(?:said|read|see|See)|[,;]) |[(\"“]"))
    stray = stray or (match[1] == "chap" and not before(match, r"(?:\b(?:in|see|See|of)|[,.;]) |\("))
    if match[1] in ("ch", "Ch") and earlier(match, r"\b(?:TV|HDMI|[Rr]outer|[Rr]adio|[Tt]une|[Ww]atch)"):
        return "channel"
    return None if refusal or stray else LABELS[match[1]]


def _after_count(match: Match) -> str | None:
    if before(match, r"\d(?:st|nd|rd|th) "):
        return AFTER_ORDINALS.get(match[1])
    if match[1] == "BA" and not earlier(match, r"\d ?BR\b"):
        return None
    if match[1] in ("Ma", "Mya") and not earlier(match, r"(?i:\b(?:about|around|some|ca?\.)) [\d.–-]+ ?$"):
        return None
    if match[0] == "c." and before(match, rf"(?<![\d,])\d |[{VULGAR}] ") and after(match, " [a-z]"):  # in a recipe
        return "cups" if before(match, r"(?<!/)[2-9] |\d \d/\d ") else "cup"
    return AFTER_COUNTS.get(match[1]) if before(match, r"\d[k¢]? ?") else None


def _is_first(match: Match) -> bool:
    """Whether an I is a numeral. "The part I like" and "tell Henry I left" have none."""
    if after(match, "['’]"):
        return False
    if before(match, _RULER):
        return after(match, r"[.,;:)]| of\b") or before(
            match, r"(?:\n|\. |\b(?:of|under|by) )\w+ |\b(?:King|Queen|Pope|Emperor)(?: [A-Z]\w+)+ "
        )
    if before(match, r"\. "):  # "No. I think not."
        return after(match, r"[.,;:)]|$")
    return after(match, r"[.,;:)]|$| [A-Z—–-]| (?:of|is|and|diabetes|trials?|errors?)\b") or before(
        match, r"\b[A-Z]\w+ "
    )


def _roman(match: Match) -> str | None:
    value = roman(match[0])
    if before(match, r"\n") and after(match, r"\.(?: [A-Z\"“]|$)|$") and (len(match[0]) > 1 or value < 50):
        return cardinal(value)
    if match[0] in ("L", "C", "CC") or (match[0] == "I" and not _is_first(match)):
        return None
    if before(match, rf"\b(?i:{_NUMBERED})s? (?:[IVX]+(?:,| and| or| to) |[IVX]+[-–])?"):
        return None if match[0] == "XL" and not before(match, "(?i:chapter|bowl|part|book) ") else cardinal(value)
    if not re.fullmatch("[IVX]+", match[0]):
        return None
    if before(match, _RULER) or (
        match[0] in ("II", "III") and before(match, rf"\b(?:(?:{_RULERS})|[A-Z]\.) [A-Z][a-z]+ ")
    ):
        return f"the {ordinal(value)}"
    # After another name it is a sequel's or a heading's, unless it is the letters of a drip or a blank.
    named = before(match, r"\b(?!The |An |Your |Start|Give)[A-Z][A-Za-z]+ ") and not re.fullmatch(
        "[IVX]|XXX?", match[0]
    )
    return cardinal(value) if named and not after(match, " (?:drip|fluids?|line|bag|therapy)") else None


def _in_life(match: Match) -> str | None:
    return IN_LIVES[match[1]] if match[1] in "bd" or before(match, r"\(|[,;] ") else None


def _bare_unit(match: Match) -> str:
    name = UNITS[match[1]]
    return name.one if before(match, r"(?i:\b(?:per|an?|(?:each|every)(?: \w+)?|one|half)) ") else name.many


def _grade(match: Match) -> str | None:
    """Or a blood group."""
    if earlier(match, r"\b(?:blood|donors?)\b"):
        return f"{match[1]} negative"
    graded = before(match, r"(?i:\b(?:an?|got|grade(?: is| was| of)?|rated|to|from)) ") and match[1] in "ABCD"
    return f"{match[1]} minus" if graded and not after(match, r",? (?:and|or|to) \w-\w") else None


def _state(match: Match) -> str | None:
    """Between a town and a ZIP code. With no code, only a sign that means nothing else."""
    zipped = before(match, r"\b[A-Z][a-z]+, ") and after(match, r",? \d{5}\b")
    town = before(match, r"(?:\b(?:in|to|from|of|near|at)|,)(?: [A-Z][a-z.]+){1,3}, ")
    plain = town and not re.match(_DOUBTFUL, match[0]) and after(match, r"[.;:?!)]|$|, (?![A-Z]{2}\b)")
    return STATES[match[0]] if zipped or plain else None


def _monsieur(match: Match) -> str | None:
    """Or else it is an initial."""
    french = after(match, r" (?:de |le |d['’])|.*\b(?:Mme|Mlle)\b") or earlier(match, r"\b(?:Mme|Mlle)\b", 2)
    return "Monsieur" if french and not before(match, r"\b[A-Z][\w.]* ") else None


def _verse(match: Match) -> str | None:
    if after(match, r" (?:is|was|works|suits|[ap]\.?m)\b"):  # a name, and then a time
        return None
    return f"{SCRIPTURE[match[1]]} {cardinal(int(match[2]))}, {cardinal(int(match[3]))}"


def _progression(match: Match) -> str:
    """Of chords, as in ii-V-I."""
    return " ".join(cardinal(roman(chord)) for chord in re.split("[-–]", match[0]))


def _wind(match: Match) -> str | None:
    """And no one's initials."""
    words = "-".join(_COMPASS[point] for point in (match[1], match[2] + match[3]) if point)
    cued = earlier(match, r"(?i:\b(?:winds?|gale|breeze|course|steer\w*|bearing|heading|sail\w*|miles?)\b)|\d m\. $")
    return words.lower() if cued and not after(match, r"\.? ?[A-Z]") else None


def _letters(match: Match) -> str | None:
    first, last = filter(None, match.groups())
    return f"{first} to {last}" if first < last else None


def _compass(match: Match) -> str | None:
    street = after(match, r"(?: [A-Z]\w+| \d+\w\w){1,3} (?:St|Ave|Rd|Road|Blvd|Dr|Lane|Ln|Way|Pkwy|Parkway|Ct|Pl|Sq)")
    led = before(match, r"\b(?:at|to|is) \d+ ") and "." in match[0] and after(match, " [A-Z][a-z]")
    address = (street and before(match, r"\b(?:\d+|on|at|to|of|down|along|and) ")) or (
        led and not earlier(match, "(?i:force|latitude)")
    )
    road = before(match, r"(?:\b(?:St|Street|Ave|Avenue|Rd|Road|Blvd)\.?|\b(?:I|US)-\d+) ") and "." not in match[0]
    return _COMPASS[match[1]] if address or road else None


WORDS = table(
    (rf"(?:(?<=not )|(?<=are )|(?<=is ))(in|ex)cl\b{DOT}", lambda match: f"{match[1]}cluded"),
    (r"\bHon\. (Sec|Treas)\b" + DOT, lambda m: f"Honorary {'Secretary' if m[1] == 'Sec' else 'Treasurer'}"),
    (rf"\b({either(SCRIPTURE)})\. (\d{{1,3}}):(\d{{1,3}})", _verse),
    (r"\b([Mm]in|max)\.(?= [$€£]?\d)", lambda m: f"{m[1]}imum" if before(m, r"[,(:\n] ?|^") else None),
    (r"\bM(?:CM|DC{1,3})(?:XC|XL|L?X{0,3})(?:IX|IV|V?I{0,3})\b(?<=[A-Z]{5})", lambda m: year(roman(m[0]))),
    (r"\b(?:[ivIV]{1,3}[-–]){2,3}[ivIV]{1,3}\b", _progression),
    (r"\bCo\.(?= (?:Cork|Kerry|Clare|Galway|Mayo|Dublin|Antrim|Down|Donegal|Wicklow|Meath|Durham)\b)", "County"),
    (r"\b(Co|Bldg)\.(?= [A-H]\b)", lambda match: ENDINGS[match[1]]),
    (r"(?:(?<=\d )|(?<=\d))pp\b", lambda match: "per person" if before(match, r"[$€£][\d,.]+ ?") else None),
    (r"\b[Ee]std?\.(?= (?:1[5-9]|20)\d\d\b(?! [a-z]))", "established"),
    (rf"\b({'|'.join(map(re.escape, TITLES))})\.|\b(Mrs?|vs)\b", lambda match: TITLES[match[1] or match[2]]),
    (rf"\b({'|'.join(ENDINGS)})(?=\.){DOT}|\b({_UNDOTTED})\b", lambda match: ENDINGS[match[1] or match[2]]),
    (
        rf"\b({'|'.join(LABELS)})(?:\.|(?<=Apt|Ste|ext))(?= ?#?\d| [IVX]{{2}}| [ivx]{{2,4}}\b"
        rf"|(?<=no\.) is \d|(?<=[Nn]o\.): ?\d| [VX]\b| I\b(?!['’]| [a-z]))",
        _label,
    ),
    (
        rf"\b[Nn]o(?=\.)(?:\.(?= [A-Z]{{1,4}}-?\d)|{DOT})",
        lambda match: "number" if before(match, rf"(?i:\b(?:{_HAS_NUMBER})) ") else None,
    ),
    (r"\b(Dr|St)(?:\.|(?= [A-Z])|(?<=[a-z] ..)\b(?![-'’]))", _saint),
    (r"(?<=[IVX])\.(?= [a-z])", lambda match: "" if before(match, rf"{_RULER}[IVX]+") else None),
    (rf"\b(?:{_ROMAN}|(?=[ivx]{{2}})(?i:{_ROMAN}))\b", _roman),
    (rf"(?:(?<=[\d%] )|(?<=\d))({either(RATES)})\b{DOT}", lambda match: RATES[match[1]]),
    (rf"\b({either(SHORTHAND)})\b{DOT}", lambda match: SHORTHAND[match[1]]),
    (rf"(?<![A-Za-z])({either(AFTER_COUNTS | AFTER_ORDINALS)})\b(?:\.(?= (?:B\.?C|A\.?D))|{DOT})", _after_count),
    (rf"(?<=[ (])({either(IN_LIVES)})\.(?= (?:ca?\. ?)?(?:\d{{3,4}}\b|\d\d?[-–]\d))", _in_life),
    (r"\b[Ll]ong\.(?= \d{1,3}(?:\.\d+)?°)", "longitude"),
    (r"\b(inc|exc?)\.(?= (?:VAT|GST|tax|deliver|shipping|postage))", lambda m: f"{m[1][:2]}cluding"),
    (rf"(?<![\w/.-])({_BARE_UNITS})(?![\w/-]|\.\w){DOT}", _bare_unit),
    (r"(?<![\w-])([A-DO]|AB)[-−](?=[ .,;)]|$)", _grade),
    (rf"\b(?:{_CLIPPED})\b", lambda match: CLIPPED[match[0].replace("’", "'")]),
    (rf"\b(?:{either(STATES)})\b", _state),
    (r"(?<=\+)Del\b", "Delete"),
    (r"\bM\.(?= (?:de |le |d['’])?[A-Z][a-z])", _monsieur),
    (r"\b(?:([NSEW])\.)?([NS])\.([EW])\b" + DOT, _wind),
    (r"(?<= )v\.(?= [A-Z])", lambda match: "versus" if before(match, r"\b[A-Z][\w.]+ ") else None),
    (r"(?<=\d )pp\b(?= to \d| on\b| from\b)", "percentage points"),
    (rf"(?<=\d\d )pp\b{DOT}", "pages"),
    (r"(?<![\w-])([A-Y])–([B-Z])(?![\w-])|\b(A)-(Z)\b", _letters),
    (r"\bWW(I{1,2}|[12])\b", lambda match: f"World War {'one' if match[1] in 'I1' else 'two'}"),
    (r"\b([NS][EW]?|[EW])\b(?:\.(?= [A-Z\d]))?", _compass),
)
