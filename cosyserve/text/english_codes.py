"""Digits that are no amount in English: a telephone's keys and numbers, codes, and the numbers of rooms and such."""

import re

from cosyserve.text.english_dates import COUNTED, MONTH
from cosyserve.text.english_names import NAMES
from cosyserve.text.keys import KEYS, MASKED, is_masked, pressed
from cosyserve.text.numerals import digits, in_pairs, number
from cosyserve.text.quantities import CURRENCY, DASH, SIGN, UNIT
from cosyserve.text.rules import Match, after, before, earlier, table

_CODES = (
    "(?:pass|zip|post|bar)?code|pin|otp|password|id|cv[vc]2?|ssn|iban|imei|isbn|vin|sku|zip|extension|ext|phone|tel|"
    "fax|mobile|cell|account|acct|order|ticket|invoice|claim|policy|reference|ref|confirmation|booking|"
    "reservation|tracking|routing|serial|digits|plate|badge|combination|hotline|helpline|voucher|coupon|passport|"
    "license|licence|rx|prescription|transaction|receipt|membership|card|visa|mastercard|amex|waybill|chmod|pnr|"
    "rma|passphrase|username|(?<!in this )(?<!in that )(?<!in which )case"
)
_DIALS = r"call(?:ed|ing)?|dial(?:l?ed|l?ing)?|text(?:ed|ing)?|ring|enter(?:ed|ing)?|press|typed?|key in|punch in"
_ENDS = (
    r"(?:end(?:s|ed|ing)?|start(?:s|ing)|begin(?:s|ning))(?: (?:in|with))?|last (?:four|4|three|3|two|2)"
    r"|(?:(?:number|code|card|id)s|should|must|always|all|that|which|they|it)(?: [a-z]+)? (?:start|begin) with"
)
_LINK = r"\.?(?: (?:number|num|no\.?|us|me|is|are|was|were|reads|as|at|on|now|it|still))*(?: ?#)?:? ?[#\"“'(]?"
# Straight before the digits, and anywhere before them in the sentence.
NAMED = rf"(?i:\b(?:{_CODES}|{_DIALS}|[a-z]+ (?:number|no)){_LINK})|(?i:\b(?:send|text|reply)) [A-Z]+ to "
_HINTED = (
    rf"(?i:\b(?:{_CODES}|{_DIALS}|numbers?(?! of)|line|gate|door|lock|keypad|reach|contact|verif\w+"
    rf"|emergency|confirm|you said|repeat|read (?:\w+ )?back|it as)s?\b)"
)
_SECRET = (
    r"(?i:\b(?:(?:pass)?code|pin|otp|digits|last (?:four|4)(?= of| on| are| is)|cv[vc]|extension"
    r"|key safe|lockbox|keypad|padlock)\b)"
)
# Things that have a price or a balance as well as a number.
_PRICED = r"(?i:\b(?:ticket|invoice|order|account|card|claim|policy|booking|receipt|voucher|membership) (?:is|was) )"
_QUANTITY = (
    r"(?i:\b(?:total|balance|amount|salary|income|revenue|sale|profit|budget|price|cost|fee|rent|payment|population|"
    r"attendance|length|size|limit|capacity|height|elevation|altitude|distance|area|odometer|mileage|score|point|"
    r"count|average|mean|median|default|maximum|max|minimum|sum|square|cube|factorial|product|result|answer|value|times|"
    r"divided|multiplied|power|to the \d+\w\w|prime|timeout|\w*token|vote|numbered|number of|index|dow|nasdaq)s?\b)"
)
_COUNTS = (
    r"(?i:\b(?:holds?|held|seats|gives?|gave|makes?|yields?|leaves|counted|scored|drew|lost|won|spent|"
    r"saved|raised|owed|lent|offered|charged|near(?:er)?|exceeds?|exceeded|some|another)(?: [A-Z][a-z]+)? )"
)
_CARD = r"(?i:\b(?:card|visa|mastercard|amex|discover|account|checking|savings|number|phone|one|line|ssn|id)s?\b)"
_AMOUNT = (
    r"(?i:\b(?:about|around|over|under|nearly|almost|roughly|approximately|than|only|least|most|up to|of|by|all|"
    r"(?:grew|rose|fell|dropped|increased|climbed|comes?|came|amounts|adds up) to|reached|hit|sold|made|earned|"
    r"total(?:s|ing)?|balance|limit|sum|price|cost|costs|paid|pay|owes?|worth|population|answer|result|product|"
    r"equals|count|score|has|have|had|were|plus|minus|times)(?: (?:is|was|of|to))?:? )|[-+=×*/÷^<>~≈] ?"
)
_DATED = (
    rf"(?i:\b(?:in|since|until|from|year|before|after|during|circa|your|our|the))\b |\b(?:{MONTH})\.?(?: \w{{1,4}})?,? "
)
_MEASURED = rf"{COUNTED}| (?:more|extra|of|per|[mb]illion)\b| ?(?:{UNIT}|{CURRENCY})|\+| ?[=×*/÷^] ?\d| [-+x] \d"
_ACCOUNT = r"(?i:\b(?:checking|savings)) "
_FILED = r"(?i:\b(?:check|cheque|dispute|incident|application|shipment|package|parcel|loan|contract|permit|job)) "
_IN_PASSWORDS = {"!": "exclamation mark", "@": "at", "#": "hash", "$": "dollar sign", "%": "percent", "&": "ampersand"}
_UNLOCKS = r" to (?:log|sign|verify|confirm|continue|unlock|activate|reset)"
_STREET = (
    r"(?: [NSEW]\.?)?(?: (?:[A-Z][a-z]+|\d+(?:st|nd|rd|th))){1,3} (?:St|Street|Ave|Avenue|Rd|Road|Blvd|Boulevard|Dr|"
    r"Drive|Ln|Lane|Way|Court|Ct|Place|Pl|Terrace|Parkway|Pkwy|Circle"
    r"|Expy|Expressway|Trail|Walk|Close|Row|Gardens|Crescent|Highway|Hwy|Square)\b| Broadway"
)
_LABELLED = (
    r"(?i:\b(?:rooms?|rm|suite|ste|apt|apartment|unit|flight|locker|route|highway|hwy|interstate|bus|train|form|box|port|model|"
    r"trailer|container|dock|bay|channel|gate|"
    r"engine|locomotive|cabin|berth|lot|stall|ward|squadron|resolution|proposition|building|"
    r"boeing|[rg]tx|geforce|ryzen \d|nokia|porsche|peugeot|fahrenheit)\.?(?: number)?(?: is)? #?)"
    r"|(?i:\b(?:rooms|flights) (?:\d{2,4}(?:,| and| or) )?)"
    r"|\b(?:[A-Z]{1,2}|SHA|AES|Kepler|[Uu]ranium|[Pp]lutonium|[Ii]odine)-"
    r"|\b(?:ISO|RFC|IEEE|EU|IBM|BIO|MATH|CHEM|ECON|PSYC|PHYS|HIST|ENG|CS|BWV|K\.) ?"
    r"|(?i:\bflight(?: number)?(?: is)?) [A-Z]{2} ?|\b(?:[A-Z]|RTX|GTX)"
    r"|\b(?:AA|AC|AF|BA|DL|EK|KL|LH|QF|UA|WN) ?|(?i:\berror(?: code)?) "
)


def _spelled(code: str) -> str:
    """Sign by sign, with a pause between groups."""
    groups = [code.replace(" ", "")] if re.fullmatch(r"\d(?: \d)+", code) else re.findall(r"[A-Za-z\d]+", code)
    spoken = (" ".join(digits(sign) or sign for sign in group) for group in groups)
    return "plus " * code.startswith("+") + ", ".join(spoken)


def _groups(match: Match) -> str:
    return _spelled(match[0])


def _keys(match: Match) -> str | None:
    if not pressed(match):
        return None
    return " ".join({"*": "star", "#": "pound"}.get(key) or digits(key) for key in match[0])


def _two_keys(match: Match) -> str | None:
    """Unless they rise, as a range of keys does."""
    return digits(match[0]) if match[1] >= match[2] else None


def _masked(match: Match) -> str | None:
    if not is_masked(match):
        return None
    first = f"{digits(match['first'])}, " if match["first"] else ""
    return first + "ending in " * (not before(match, rf"(?:{_ENDS}):? ")) + digits(match["last"])


def _last_digits(match: Match) -> str | None:
    return digits(match[1]) if before(match, rf"(?i:{_ENDS}) |{_CARD} ?\(?") else None


def _is_quantity(match: Match) -> bool:
    """Whether the words nearest to it speak of how much, and not of which."""
    if before(match, r"\b(?:filed|listed|logged|saved|booked|registered) under "):
        return False
    if before(match, _AMOUNT) or after(match, r" (?:high|long|wide|deep|tall|strong|apiece|each|in (?:all|total))\b"):
        return True
    if match[0].endswith("0") and after(match, r" in (?:the |your )?(?:\w+ )?(?:amount|quantity|charges|fees|cash)"):
        return True
    if before(match, _COUNTS):
        return not earlier(match, _HINTED, sentences=2)
    if before(match, r"\d{4} (?:is|was) "):  # as in "the balance on card 4417 is 3420"
        return earlier(match, _QUANTITY)
    led = before(match, r"(?:\b(?:is|was|are|be|gets?|got|to|at|from|and|or|reads|shows|(?:and )?the \w+)|[:,]) ")
    return led and earlier(match, rf"{_QUANTITY}(?!.*{_HINTED})") and not earlier(match, _SECRET)


def _is_code(match: Match) -> bool:
    """The longer it is, the less of a cue it needs. A code that is read as an amount does harm."""
    length, year = sum(map(str.isdigit, match[0])), re.fullmatch(r"(?:1\d|20)\d\d", match[0])
    if before(match, rf"(?i:\b(?:{_ENDS})(?: digits| numbers)?(?: is| are)?:? )"):
        ended = year and before(match, r"(?:ed|s|ing) in ") and not earlier(match, _CARD)
        ended = ended or (length < 4 and after(match, _MEASURED) and before(match, r"(?:start|begin) with "))
        return not ended and (earlier(match, f"{_CARD}|{_SECRET}") or (length > 3 and not after(match, _MEASURED)))
    if before(match, r"(?i:\b(?:error|status|exit|response|HTTP) code(?: is| was)?:? )") and length < 4:
        return False
    if before(match, rf"(?i:\b(?:(?:pass)?code|pin|otp|id|number|extension|ext){_LINK})") and length > 2:
        if match[0].endswith("0") and after(match, r" (?:lines|characters|bytes|[KM]B)\b"):
            return False
        counts = before(match, r"(?i:\b(?:the|a|total|average|prime|even|odd) number(?: is| was)? )")
        return not counts or length > 4 or (length == 4 and before(match, " is ") and not match[0].endswith("0"))
    if after(match, _MEASURED):  # though what looks like a plural may be a verb, as in "order 48213 contains"
        return length > 3 and before(match, NAMED) and not match[0].endswith("0")
    if year and before(match, rf"\b(?:{MONTH})\.? "):
        return False
    if "1950" < match[0] < "2040" and year and before(match, r"(?i:\b(?:licen[cs]e|passport|policy|membership)) "):
        return False
    if length > 2 and not match[0].strip("01") and earlier(match, r"(?i:\bbinary\b(?! search| tree))"):
        return True
    if length > 3 and before(match, _FILED) and not (year and match[0] > "1900") and not match[0].endswith("0"):
        return True
    if (
        length == 3
        and before(match, r"(?i:\b(?:heading|bearing|squawk|runway)) ")
        and after(match, r"[.,;!]|$| (?:and|for|at|until|degrees)\b")
    ):
        return True
    if length < 3:
        return before(match, r"(?i:\b(?:dial|press|star|(?:country|area) code(?: is)?) )") and match[0] != "10"
    if before(match, NAMED) or (length == 5 and before(match, r"\b[A-Z][a-z]+,? [A-Z]{2},? |, [A-Z][a-z]+ ")):
        if before(match, r"(?i:\b(?:order|enter|type) )"):
            return not (match[0].endswith("00") and length < 5) and not _is_quantity(match)
        totalled = earlier(match, r"\b(?:total|balance|price) (?:for|of|on)\b")
        return not (before(match, _PRICED) and (totalled or re.fullmatch(r"\d\d0|\d\d50|\d+00", match[0])))
    if length > 3 and (before(match, rf"{_SECRET}(?: (?:of|on) \w+ \w+)?, ") or after(match, _UNLOCKS)):
        return not before(match, _AMOUNT) and not (year and before(match, _DATED))
    if before(match, rf"{_SECRET}(?: \w+)? changed from ") or (length == 4 and before(match, _ACCOUNT)):
        return True
    on_file = before(match, r"\b(?:I|[Ww]e)(?: have|['’]ve got| got| see| show) ") and not match[0].endswith("00")
    if on_file and length > 3 and not year and earlier(match, _HINTED, sentences=2):
        return True
    spelling = earlier(match, r"\b[A-Z] (?:as in|for) \w+, ") or earlier(match, r"\b0000\b")
    if length > 2 and (spelling or after(match, rf" (?:as|for) (?:the|your) (?:\w+ )?(?:{_SECRET}|last four)")):
        return True
    if _is_quantity(match) or (year and before(match, _DATED)) or match[0].endswith("000"):
        return False
    if length == 3:
        told = earlier(match, _SECRET) and before(
            match, r"(?:\b(?:is|are|was|were|reads?|says?|to|like|example|as|with)|[,:]) "
        )
        return told or (earlier(match, _HINTED) and bool(re.fullmatch("[2-9]11|988|999|11[12]", match[0])))
    if after(match, r" (?:is|as) your\b") or before(match, "#"):
        return True
    if (year and match[0] >= "1500") or (length == 4 and match[0].endswith("00")):
        return earlier(match, _SECRET)
    if earlier(match, _SECRET) or earlier(match, _HINTED, sentences=2):
        return True
    if before(match, r"(?i:\b(?:was|is) that|\byou sa(?:y|id)) (?:\d+,? or )?"):  # read back to a caller
        return True
    if after(match, rf"(?! in the code)[\w ,']*(?:{_SECRET}|{_CARD})"):
        return True
    if length > 4 and before(match, r"[.?!] ") and after(match, r"[,.?]"):  # read back to a caller
        return not match[0].endswith("00")
    lead = r"\w[:,]? " if length > 4 else r"(?i:\b(?:use|try|ignore|tried)) "
    return before(match, lead) and not match[0].endswith("00")


def _code(match: Match) -> str | None:
    if _is_code(match):
        return _groups(match)
    long = len(match[0]) > 8 and match[0][0] != "0" and not before(match, SIGN)
    return number(match[0], True) if long and _is_quantity(match) and not after(match, _MEASURED) else None


def _grouped(match: Match) -> str | None:
    """Groups with spaces or hyphens between them, unless they are a range or an amount's thousands."""
    parts = re.split("[ /-]", match[0])
    if "/" in match[0]:
        long = any(len(part) > 4 and not part.endswith("00") for part in parts)
        filed = len(parts) > 2 or before(match, NAMED) or (long and re.match(r"20[0-3]\d/", match[0]))
        return _groups(match) if max(map(len, parts)) > 4 and filed else None
    if re.fullmatch(r"[2-9]\d\d-\d{4}", match[0]) and before(match, rf"(?i:\b(?:{_DIALS}|phone|fax|number){_LINK})"):
        return _groups(match) if not after(match, _MEASURED) else None
    if before(match, rf"(?i:\b(?:{_ENDS})) ") and earlier(match, _CARD) and not after(match, _MEASURED):
        return _groups(match) if not re.match(r"(?:19|20)\d\d-", match[0]) else None
    if " " in match[0] and before(match, _SECRET + _LINK):
        return _groups(match) if not after(match, rf"{_MEASURED}|-") else None
    if len(match[0]) > 6 and any(len(part) > 2 and part[0] == "0" for part in parts) and "-" in match[0]:
        return _groups(match)
    if (
        len(match[0]) > 6 - (len(parts[0]) != len(parts[-1]))
        and before(match, NAMED)
        and not after(match, rf" ?{UNIT}| (?:people|more|times|items|units)")
    ):
        return _groups(match) if not any(part.endswith("00") for part in parts) or " " in match[0] else None
    longest = max(parts, key=len)
    if "-" in match[0] and len(longest) > 4 and not longest.endswith("00") and len(parts[0]) != len(parts[-1]):
        return _groups(match)  # no range has such ends
    if re.fullmatch(r"\d{3}-\d{3}", match[0]) and after(match, f"{_UNLOCKS}| is your"):
        return _groups(match)
    ranged = len(parts) == 2 and "-" in match[0] and int(parts[0]) < int(parts[1])
    if ranged and not before(match, rf"{NAMED}|\b[A-Z]{{2}} "):
        ranged = not earlier(match, _SECRET) or before(match, _DATED)
    elif ranged:
        ranged = len(match[0]) < 7 or (len(parts[0]) == len(parts[1]) == 4 and before(match, r"\b[A-Z]{2} "))
    else:
        ranged = len(match[0]) < 6 or bool(re.fullmatch(r"(?:1\d|20)\d\d-\d\d", match[0]))
    cued = earlier(match, _HINTED, sentences=2) or before(match, r"\b[A-Z]{2} ") or after(match, r" (?:is|as) your\b")
    thousands = re.fullmatch(r"\d{1,3}(?: \d{3})+", match[0]) and (before(match, _AMOUNT) or match[0].endswith("00"))
    cued = cued or ("-" not in match[0] and min(map(len, parts)) > 2 and not thousands and not before(match, _DATED))
    return _groups(match) if cued and not ranged and not after(match, _MEASURED) else None


def _hyphenated(match: Match) -> str:
    """A team's wins, losses and ties are as short as a code gets."""
    record = re.fullmatch(r"[1-9]\d?(?:-[1-9]?\d){2,3}", match[0]) and not earlier(match, _HINTED, sentences=2)
    return ", ".join(map(number, match[0].split("-"))) if record else _groups(match)


def _mixed(match: Match) -> str | None:
    """Letters and digits, where they are a code and no name such as B2B, A320, SHA-256 or 256GB."""
    code, runs = match[0], re.findall(r"\d+", match[0])
    if not re.search("[A-Za-z]", code) or not runs or re.fullmatch(r"\d+-?[a-z]+", code):
        return None
    if re.search("[a-z]{3}", code) and not re.search(r"\d[A-Za-z]+\d", code):  # such as guest2024
        named = before(match, NAMED) and re.fullmatch(r"([A-Za-z]+)(\d+)", code)
        return f"{named[1]} {digits(named[2])}" if named else None
    told = before(match, NAMED) or (
        earlier(match, _SECRET) and before(match, r"\b(?:is|was|to|from) ") and len(runs[0]) > 2
    )
    if not told and re.fullmatch(
        rf"[\d-]+(?:{UNIT}|[KMB]|[AP]M)|\d+(?:x\d+)+[a-z]*|i\d-.*|\d{{4}}-[A-Z]+|[\dhms]+", code
    ):
        return None
    count, cued = len("".join(runs)), told or before(match, r"\b(?:starts|begins|ends|ending) (?:with|in) ")
    if before(match, r"(?i:\bflight(?: number)?(?: is)? )") and re.fullmatch(r"[A-Z]{2}\d{1,4}", code):
        return None
    if word := re.fullmatch(r"([A-Z]+[AEIOU][A-Z]+)(\d{1,4})", code):  # such as SAVE20
        if len(word[1]) > 3 and not earlier(match, r"\b(?:SWIFT|BIC)\b"):
            return f"{word[1]} {digits(word[2])}" if cued else None
        return _spelled(code) if count > 2 or len(word[1]) > 3 else None
    scattered = len(code) > 5 and len(re.findall(r"\d[A-Z]|[A-Z]\d", code)) > 1
    long = count > 4 or (count == 4 and bool(re.match(r"[A-Z]{2,4}-?\d", code)))
    return _spelled(code) if scattered or long or (cued and len(code) > 3) else None


def _is_status(match: Match) -> bool:
    """A web server's, as in "a 404"."""
    if not re.fullmatch(r"20[1-6]|[345]\d\d", match[0]) or after(match, rf" ?{UNIT}| times"):
        return False
    if after(match, r" (?:error|Not Found|Created|No Content|Bad |Forbidden|Unauth|response|status|means|redirect)"):
        return not before(match, _AMOUNT)
    if before(match, r"(?<!scored )\b[Aa] ") and re.fullmatch(r"30[1-8]|4[0-2]\d|50[0-4]", match[0]):
        return after(match, r"[.,;:?]| (?:is|or|and|when|if|on|from|for|page|instead|usually|often|indicates)\b")
    cued = earlier(match, r"(?i:\b(?:error|status|HTTP|API|server return)(?:s|ed)?\b)")
    return cued and not (before(match, _AMOUNT) or after(match, COUNTED))


def _labelled(match: Match) -> str | None:
    house = after(match, rf"[A-D]?(?:{_STREET})") and not before(match, r"(?i:\b(?:in|since|until) )")
    counted = after(match, COUNTED) and before(
        match,
        r"\b(?:unit|route|bus|train|form|box|model|port|engine|cabin|lot|stall|ward|building|resolution|A) "
        r"|\b(?:trailer|container|dock|bay|channel|gate) (?:is )?",
    )
    measured = after(match, rf" ?{UNIT}| (?:feet|miles|meters|metres|yards|pounds|tons|[mb]illion|thousand)\b")
    named = before(match, _LABELLED) and not (counted or measured)
    known = re.fullmatch(r"10(?:40|9[589])|529|7[0-8]7|360|365|101", match[0]) and (
        after(match, r"-[A-Z]| (?:plan|form)")
        or before(match, r"(?:Xbox|Office|Microsoft|\ba|\byour(?: (?:most )?[a-z]+)?) ")
    )
    known = known or (
        re.fullmatch("[1-5]0[5-9]0", match[0]) and earlier(match, r"\b[RG]TX\b") and before(match, r"\b(?:the|a) ")
    )
    known = known or (after(match, " (?:on the )?SAT") and len(match[0]) == 4)
    known = known or (re.fullmatch("7[2-8]7", match[0]) and before(match, r"\b[Tt]he ") and not after(match, _MEASURED))
    titled = before(match, r"[a-z,] (?!(?:I|The)\b)[A-Z][a-z]+ |\b(?:Private|Prisoner|Agent) ") and not (
        after(match, _MEASURED) or before(match, _COUNTS) or earlier(match, r"\bscored\b") or _is_code(match)
    )
    named = named or (
        titled and not re.fullmatch(r"(?:1[05-9]|20)\d\d", match[0]) and not before(match, f"(?:{MONTH}) ")
    )
    return in_pairs(match[0]) if house or named or known or _is_status(match) else None


def _airliner(match: Match) -> str | None:
    flown = len(match[2]) < 3 or earlier(match, r"(?i:boeing|airbus|plane|aircraft|jet|fl[iey])") or match[1][0] == "A"
    flown = flown or (before(match, r"\b(?:[Tt]he|[Aa]) ") and match[1][1] != "0")
    words = f"{'A ' * (match[1][0] == 'A')}{in_pairs(match[1][-3:])} {number(match[2])}"
    return words if flown and not before(match, NAMED) else None


def _password(match: Match) -> str | None:
    """One with signs inside it, each of which must be heard."""
    if not (before(match, r"(?i:\bpass(?:word|code|phrase)(?: is|:)) [\"“]?") and re.search(r"\d", match[0])):
        return None
    return " ".join(_IN_PASSWORDS.get(sign) or digits(sign) or sign for sign in match[0])


_WHOLE = r"(?![\w%]|[.,:/]\d)"
CODES = table(
    (MASKED, _masked),
    (r"(?<![^ \"“])[A-Za-z\d]{1,24}+(?:[!@#$%&]{1,3}+[A-Za-z\d]{1,24}+){1,4}", _password),
    (r" \([*#]\)", lambda m: "" if before(m, r"(?i:\b(?:star|pound|hash|asterisk)(?: key| sign)?)") else None),
    (KEYS, _keys),
    (r"(?:(?<=[Pp]ress )|(?<=[Dd]ial ))(\d)-(\d)(?![\w-])", _two_keys),
    (
        r"(?<![\w.])(?:\+?\d{1,3}[ .-]?(?=\()|\+?\d{1,3}[ .-])?(?:\(\d{3}\)[ .-]?|\d{3}[./-])\d{3}[ .-]?\d{4}(?!-?\d)",
        _groups,
    ),
    (r"(?<![\w.,])(?:1[ -])?[2-9]\d\d \d{3}[ -]\d{4}(?!\d)", _groups),
    (r"(?<!\w)\+\d{1,3}(?: ?\(0\)\d{0,4})?(?:[ .-]\(?\d{1,8}\)?){2,5}(?!\d)|(?<!\w)\+\d{1,3} ?\d{7,14}", _groups),
    (rf"(?:\b0\d{{1,4}}|\(0\d{{1,4}}\))(?: \d{{3,8}}){{1,5}}(?: \d\d?\b(?!{_MEASURED}|[.,:/]\d))?\b", _groups),
    (r"\b[A-Z]{2}\d\d(?: (?=[A-Z]{0,4}\d|[A-Z]{4} \d)[A-Z\d]{4}){2,7}(?: \d{1,3}\b)?", _groups),  # a bank's
    (r"\b[A-Z]{1,2}\d[A-Z\d]? \d(?:[A-Z]{2}|[A-Z]\d)\b(?<![AP]M)(?<![GTM]B)", _groups),  # the post's
    (r"(?<![\w.,-])\d{2,4}+[ -]\d{9,}+(?![\w%]|[.,]\d)", _groups),
    (r"(?<![\d-])(?:\d++(?:-\d++){2,}+|\d{3}-(?!\d\d00)\d{4}\b)|\b\d{4}(?: \d{4}){3,6}(?: \d\d\b)?\b", _hyphenated),
    (
        r"(?<![\w.,-])(?:(?=[A-Z]{0,5}\d)[A-Z\d]{2,6}+ ){3,8}(?=[A-Z]{0,5}\d)[A-Z\d]{2,6}+(?![\w%]|[.,:]\d)",
        lambda match: (
            _groups(match) if not re.search(rf"\d(?:{UNIT})", match[0]) and re.search("[A-Z]", match[0]) else None
        ),
    ),
    (r"(?:-|\.{2,3}|…)(\d{4})\b", _last_digits),
    (r"(?<![\w.,-])(7[0-8]7|A3[1-8]\d)-([1-9]00|[7-9]|10)(?![\w-]|[.,]\d)", _airliner),
    (r"\b[A-Z]{1,5}(?:/[A-Z\d]{1,12}+){1,4}\b(?<=\d)", lambda match: _groups(match) if before(match, NAMED) else None),
    (r"\b1-8\d\d(?=-[A-Z])", _groups),
    (r"(?<![\w.,])[1-9]\d{0,2}(?: \d{3}){0,2} 000\b", lambda match: number(match[0].replace(" ", ","))),
    (rf"(?<![\w.,:/-])\d{{1,8}}+(?:[ /-]\d{{1,8}}+){{1,7}}{_WHOLE}", _grouped),
    (
        r"(?<=[-. ]\d{4}),? ?(?:x|ext\.?)(\d{1,5})\b",
        lambda m: f", extension {digits(m[1])}" if before(m, r"\d{3}[-. ]\d{4}") else None,
    ),
    *NAMES,
    (r"\b[\dA-Fa-f]{2}(?::[\dA-Fa-f]{2}){5}\b", _groups),  # a network card's
    (r"(?<=#)(?=\d{0,5}[A-Fa-f])[\dA-Fa-f]{6}\b|\b0x[\dA-Fa-f]{2,16}\b", _groups),
    (r"(?<![\w.,$€£/-])(?=[A-Za-z-]{0,24}\d)[A-Za-z\d]{1,40}+(?:-[A-Z\d]{1,16}+\b){0,6}(?![\w%]|[.,:]\d)", _mixed),
    (rf"(?<![\d.,:$€£])[1-9]\d{{2,3}}(?![\d%]|[.,:]\d|{DASH}\d|[a-z])", _labelled),
    (r"(?<![\d.,])\d{2,}+(?![.,:/]\d|\w)", _code),
)
