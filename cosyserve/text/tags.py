"""The model's own tags, and the ordinary text that only looks like them."""

import functools
import re

from cosyserve.assets import ASSETS
from cosyserve.text.characters import HAN
from cosyserve.text.rules import Match, after, before

SOUNDS = (
    r"\[(?:breath|quick_breath|noise|laughter|cough|clucking|accent|hissing|sigh|vocalized-noise|lipsmack|mn)\]"
    r"|</?(?:strong|laughter)>"
)
MARKER = r"<\|\w{1,16}\|>"  # stays text, and is no table's cell
_PHONE = r"\[[a-zA-Zà-ǜ]{1,4}[0-2]?\]"
PHONES = rf"{_PHONE}(?: ?{_PHONE})*+"
ANY = f"{SOUNDS}|{MARKER}|{_PHONE}"


@functools.cache
def _known() -> frozenset[str]:
    return frozenset((ASSETS / "special_tokens.txt").read_text(encoding="utf-8").split())


def pronunciation(match: Match) -> str:
    """A run of PHONES as it is if it spells a sound, and with no brackets if it is an index, a box or an option."""
    tags = re.findall(_PHONE, match[0])
    toned = re.search("[à-ǜ0-2]", match[0])
    word = len(tags) > 1 and match[0].isupper() and re.search(r"\[[AEIOU][A-Z]\]", match[0])
    neutral = re.fullmatch(r"\[[^aeiou]h?\]\[[aeiou][a-z]*\]", match[0]) and (
        before(match, f"[{HAN}]") or after(match, f"[{HAN}]")
    )
    if _known().issuperset(tags) and (toned or word or neutral):
        return match[0]
    return " " * before(match, "[A-Za-z0-9]") + " ".join(tag[1:-1] for tag in tags)
