"""A text sign by sign, in words that no rule need read again."""

import re
from collections.abc import Callable

from cosyserve.text import numerals
from cosyserve.text.language import Language
from cosyserve.text.spelling import speller

_ENGLISH = {"@": "at", ".": "dot", "-": "dash", "_": "underscore", "/": "slash", "#": "pound", "*": "star", "+": "plus"}
_ENGLISH |= {"!": "exclamation mark", "?": "question mark", "$": "dollar", ":": "colon", ";": "semicolon", "^": "caret"}
_ENGLISH |= {"(": "open parenthesis", ")": "close parenthesis", "[": "open bracket", "]": "close bracket", "~": "tilde"}
_ENGLISH |= {"{": "open brace", "}": "close brace", "<": "less than", ">": "greater than", "\\": "backslash"}
_ENGLISH |= {"|": "bar", "'": "apostrophe", '"': "quote", "`": "backtick", ",": "comma"}
_COMMON = "*#+@.-_/%!"
_OTHERS = {
    "zh": "星号,井号,加,艾特,点,杠,下划线,斜杠,百分号,感叹号",
    "ja": "コメジルシ,シャープ,プラス,アット,ドット,ハイフン,アンダーバー,スラッシュ,パーセント,ビックリマーク",
    "ko": "별표,우물 정,플러스,골뱅이,점,하이픈,밑줄,슬래시,퍼센트,느낌표",
    "de": "Stern,Raute,plus,at,Punkt,Bindestrich,Unterstrich,Schrägstrich,Prozent,Ausrufezeichen",
    "es": "asterisco,almohadilla,más,arroba,punto,guion,guion bajo,barra,por ciento,signo de exclamación",
    "fr": "étoile,dièse,plus,arobase,point,tiret,tiret bas,barre oblique,pour cent,point d'exclamation",
    "it": "asterisco,cancelletto,più,chiocciola,punto,trattino,trattino basso,barra,per cento,punto esclamativo",
    "ru": "звёздочка,решётка,плюс,собака,точка,дефис,подчёркивание,слеш,процент,восклицательный знак",
}
_NAMES = {"en": _ENGLISH} | {code: dict(zip(_COMMON, row.split(","), strict=True)) for code, row in _OTHERS.items()}


def _digit(sign: str, language: Language) -> str:
    if language in ("en", "zh"):
        return (numerals.digits if language == "en" else numerals.han_digits)(sign)
    if language in numerals.DIGIT_NAMES:
        return numerals.DIGIT_NAMES[language][int(sign)]
    spell = speller(language) if language != "other" else None
    return spell(int(sign)) if spell else sign


def _name(sign: str, language: Language, read: Callable[[str], str]) -> str:
    if sign.isdecimal():
        return _digit(sign, language)
    if sign.lower() != sign.upper():  # a letter, which a rule could take for a Roman numeral
        return sign.upper()
    return _NAMES.get(language, {}).get(sign) or read(sign)


def characters(text: str, language: Language, read: Callable[[str], str] = str) -> str:
    """With a pause between groups. `read` is given each sign that has no name here, alone."""
    words = {sign: _name(sign, language, read) for sign in set("".join(text.split()))}
    groups = (" ".join(filter(None, map(words.get, group))) for group in text.split())
    spoken = {"zh": "，", "ja": "、"}.get(language, ", ").join(filter(None, groups))
    return re.sub(r"(?<![!-~]) | (?![!-~])", "", spoken) if language in ("zh", "ja") else spoken


def telephone(text: str, language: Language, read: Callable[[str], str] = str) -> str:
    return characters(re.sub(r"[-./(),]", " ", text), language, read).replace("一", "幺")
