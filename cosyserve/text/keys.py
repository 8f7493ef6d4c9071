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
    r"|tapez|composez|prem[ai]|digit[ai]|нажмите|наберите|premere|digitare|presiona|oprime|appuyer|taper)\b)"
)
_PHONE = r"(?i:\b(?:enter|type|followed by|call|phone|keypad|voicemail|use|using|code|menu)(?:s|ing)?\b)|输入|致电"
_NAMED = r"[\"'”’`)]? ?(?:(?:key|button|sign|symbol)s?\b|号?[键鍵]|-?Taste|代替|ボタン|キー|を押|버튼|[을를] (?:누|눌))"


def is_masked(match: Match) -> bool:
    """Not the end of one bold number and the start of another."""
    return len(re.findall("[^ ()-]", match["mask"])) > 2 and match["mask"].strip() not in ("** **", "**-**")


def _is_emphasis(match: Match, keys: str) -> bool:
    """Whether a star at either end has its partner nearby."""
    if re.fullmatch(r"\*\d+\*", keys):
        return not after(match, r",? (?:followed by|(?:and |then |plus )+(?:the|your) (?:\w+ )?number)")
    if keys == "*" and (before(match, "[A-Za-z.,!?]") or match[0] != keys) and not before(match, r"[\\ ]"):
        return True
    opens = keys[0] == "*" and after(match, r"[^*#]*[^\s\d*#\"'`(]\*(?![\d*])")
    return opens or (keys[-1] == "*" and before(match, r"(?<![\w*])\*[^\W\d][^*]*" + "(?<![ (])" * (keys == "*")))


def _is_cued(match: Match, keys: str) -> bool:
    if keys == "*" and before(match, r"(?:[\d)]|\b[a-z]) ?") and after(match, r" ?(?:[\d(]|[a-z]\b)"):  # a product
        return False
    return (
        earlier(match, _PRESS)
        or (earlier(match, _PHONE) and not after(match, " (?:of|for (?:a )?comment)"))
        or bool(re.fullmatch(r"\*\d\d", keys) and after(match, r"[.,;:?!]|$"))  # emphasis would have closed by now
        or (len(keys) > 2 and after(match, r"[\w ]* (?:number|call|voicemail)"))
        or (before(match, r"(?i:\b(?:select|choose)) ") and after(match, " (?:to|for) "))
        or (keys == "#" and before(match, r"\b(?:with|then|by|and|or) ") and after(match, r"[.,;!]| (?:to|when)\b|$"))
    )


def _begins_with_two_stars(match: Match) -> bool:
    """As a switchboard's **71 does. Bold would close, or be round a whole number or a single key."""
    if after(match, r"[^*]*(?<! )\*\*"):
        return False
    short = re.fullmatch(r"\*\*\d\d", match[0]) and before(match, r"(?i:\bdial(?:l?ing)?) ")
    return bool(re.fullmatch(r"\*\*\d+\*(?:[\d*]+#)?", match[0]) or (short and not after(match, r"[ .-]\d")))


def pressed(match: Match) -> str | None:
    """A match of KEYS without any emphasis around it, if they are keys."""
    keys = match[0]
    if keys == "**" and before(match, rf"(?:{_PRESS}) ") and after(match, r" (?:to|or|and|for|at)\b"):
        return keys
    if keys.endswith("**") and len(keys) > 2:
        keys = keys[:-2].removeprefix("**") or "*"
    elif keys.startswith("**") and not _begins_with_two_stars(match):
        keys = keys[2:]
    if not re.search("[*#]", keys) or re.fullmatch(r"\d+(?:\*+\d+)+|\*\*+", keys):
        return None
    if re.fullmatch(r"#\d+", keys):  # or else "number"
        return keys if before(match, rf"(?:{_PRESS})打? ?|(?:\bcode\b[\w ]* is |密码[是为]?)") else None
    sure = re.fullmatch(r"(?:[*#]+\d|\d\d)[\d*]*#", keys) or (after(match, _NAMED) and not keys[1:-1].isdigit())
    return keys if sure or (_is_cued(match, keys) and not _is_emphasis(match, keys)) else None
