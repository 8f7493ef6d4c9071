"""Stars and hashes that are a telephone's keys or a number's hidden digits, and so no Markdown."""

import re

from cosyserve.text.rules import Match, after, before, earlier

KEYS = r"(?<![A-Za-z\d*#])(?=\d{0,20}+[*#])[\d*#]{1,40}+(?![A-Za-z\d*#])"
_HIDDEN = r"(?:\*{2,16}+|[•●·]{2,16}+|[xX]{2,16}+)"
MASKED = (
    rf"(?<![A-Za-z\d*•●·])(?:(?P<first>\d{{2,6}})[ -]?)?(?!\*{{2,3}}\d)(?P<mask>(?:\(?{_HIDDEN}\)?[ -]?){{1,4}})"
    r"(?P<last>\d{2,6})(?![A-Za-z\d]|[.,]\d)"
)
_PRESS = r"(?i:\b(?:press|dial|hit|push|tap|touch|punch|key in)(?:e?[sd]|l?ing|ping|ting)?\b)|[按拨撥]"
_PRESS += (
    r"|(?i:\b(?:drücken?|wählen?|pulse|pulsa|presione|oprima|marque|appuyez"
    r"|tapez|composez|prem[ai]|digit[ai]|нажмите|наберите)\b)"
)
_PHONE = r"(?i:\b(?:enter|type|followed by|call|phone|keypad|voicemail|use|using|code|menu)(?:s|ing)?\b)|输入|致电"
_NAMED = r"[\"'”’`)]? ?(?:(?:key|button|sign|symbol)s?\b|号?[键鍵]|-?Taste|ボタン|キー|を押|버튼|[을를] (?:누|눌))"


def is_masked(match: Match) -> bool:
    """Not the end of one bold number and the start of another."""
    return len(re.findall("[^ ()-]", match["mask"])) > 2 and match["mask"].strip() not in ("** **", "**-**")


def pressed(match: Match) -> str | None:
    """A match of KEYS without any emphasis around it, if they are keys."""
    keys = match[0]
    if keys.endswith("**") and len(keys) > 2:
        keys = keys[:-2].removeprefix("**") or "*"
    elif keys.startswith("**"):
        keys = keys[2:]
    if not re.search("[*#]", keys) or re.fullmatch(r"\*\d+\*|\d+(?:\*+\d+)+|\*\*+", keys):
        return None
    if re.fullmatch(r"#\d+", keys):
        return keys if before(match, rf"(?:{_PRESS})打? ?") else None
    emphasis = (keys[0] == "*" and after(match, r"[^*#]*[^\s\d*#\"'`(]\*(?![\d*])")) or (
        keys[-1] == "*" and before(match, r"(?<![\w*])\*[^\W\d][^*]*" + "(?<![ (])" * (keys == "*"))
    )
    product = keys == "*" and before(match, r"(?:[\d)]|\b[a-z]) ?") and after(match, r" ?(?:[\d(]|[a-z]\b)")
    stands = keys != "*" or not (before(match, "[A-Za-z.,!?]") or match[0] != keys) or before(match, r"[\\ ]")
    cued = earlier(match, _PRESS) or (earlier(match, _PHONE) and not after(match, " (?:of|for (?:a )?comment)"))
    cued = cued or (len(keys) > 2 and after(match, r"[\w ]* (?:number|call|voicemail)"))
    cued = cued or (before(match, r"\b(?:Select|select|[Cc]hoose) ") and after(match, " (?:to|for) "))
    cued = cued or (
        keys == "#" and before(match, r"\b(?:with|then|by|and|or) ") and after(match, r"[.,;!]| (?:to|when|key)\b|$")
    )
    coded = re.fullmatch(r"(?:[*#]+\d|\d\d)[\d*]*#", keys)
    return keys if after(match, _NAMED) or coded or (cued and stands and not emphasis and not product) else None
