"""A code whose groups stand on both sides of a cut, such as a pause. The rules can't see across one."""

import re
from collections.abc import Sequence

from cosyserve.text import chinese_codes, english_dates
from cosyserve.text.katakana import Stretch
from cosyserve.text.language import Language
from cosyserve.text.quantities import CURRENCY, UNIT
from cosyserve.text.rules import Rule, rewrite
from cosyserve.text.signs import telephone

_BETWEEN = " ,，、)-"
_DIGITS = r"\d{1,12}+(?:[ -]\d{1,12}+){0,8}+"
_COUNTED = rf"{english_dates.COUNTED}|{chinese_codes.COUNTED}| ?(?:{UNIT}|{CURRENCY})"
_FIRST = re.compile(rf"([{_BETWEEN}]*+)({_DIGITS})(?![\dA-Za-z%]|[.,:/]\d|{_COUNTED})")
_LAST = re.compile(rf"(?<![\d.:/$€£¥])(?<!\d,)\+?{_DIGITS}(?=[{_BETWEEN}]*$)")
# What is so sure a cue that one or two digits after it are a code's first group.
_CUE = re.compile(
    r"(?i:\b(?:(?<!error )(?<!exit )(?<!status )\w*code|pin|otp|tan|código|clave|codice|код|пин|call|dial|"
    r"(?:phone|mobile|card|account|order|tracking|reference|confirmation) number|(?:telefon|konto|kunden)nummer)"
    r"(?: (?:de|di) \w+| подтверждения)?(?: (?:is|was|ist|lautet|es|est|è|us at|me at|us on|me on))?(?: (?:el|le|il))?"
    r"|(?:[证密件货号]码|尾号|电话|拨打|番号|コード|번호|코드)[是为は은는]?)[:： ]*$"
)


def _bare(words: str) -> str:
    return re.sub(r"\W", "", words).replace("幺", "一")


class CodeGroups:
    def __init__(self) -> None:
        self._open = False  # the last words before a cut were a code's digits

    def rewrite(self, rules: Sequence[Rule], language: Language, context: str, text: str, cut: bool) -> list[Stretch]:
        """As the rules would, but for the digits at either end. With `cut`, one follows the text."""
        if not text.strip(_BETWEEN):
            return list(rewrite(rules, context, text))
        goes_on, self._open = self._open and context.rstrip(_BETWEEN)[-1:].isdecimal(), False
        head: list[Stretch] = []
        if rules and goes_on and (first := _FIRST.match(text)):
            head = [(first[1], None)] * bool(first[1]) + [(first[2], telephone(first[2], language))]
            context, text = context + first[0], text[first.end() :]
            self._open = cut and not text.strip(_BETWEEN)
        if not (rules and cut and (last := _LAST.search(text))):
            return [*head, *rewrite(rules, context, text)]
        lead, rest, digits = text[: last.start()], text[last.end() :], telephone(last[0], language)
        if _CUE.search((context + lead)[-48:]):
            self._open = True
            return [*head, *rewrite(rules, context, lead), (last[0], digits), *[(rest, None)] * bool(rest)]
        stretches = list(rewrite(rules, context, text))
        spoken = "".join(spoken or source for source, spoken in stretches)
        self._open = bool(re.search(r"\d\d", last[0])) and _bare(spoken).endswith(_bare(digits))
        return [*head, *stretches]
