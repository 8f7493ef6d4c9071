"""A pronunciation in CMU's phones or in pinyin, as the model's tags."""

import re
import unicodedata

from cosyserve.echo import shown
from cosyserve.text.cues import Place
from cosyserve.text.tags import is_known

_CMU = ("cmu", "cmu-arpabet", "arpabet", "x-cmu")
_PINYIN = ("pinyin", "x-pinyin", "x-amazon-pinyin", "py")
_TONES = {"1": "\u0304", "2": "\u0301", "3": "\u030c", "4": "\u0300"}


def _syllable(written: str) -> list[str]:
    """Its initial, if it has one, and its final with the tone's mark."""
    letters = unicodedata.normalize("NFD", written.lower().replace("u:", "ü").replace("v", "ü"))
    if letters[-1] in "012345":
        mark = _TONES.get(letters[-1], "")
        letters = re.sub("[ae]|o(?=u)|[iou]\u0308?(?![aeiou\u0308])", rf"\g<0>{mark}", letters[:-1], count=1)
    letters = re.sub("(?<=[jqxy]u)\u0308", "", letters).replace("u\u0308e", "ve")
    return list(filter(None, re.split("^([zcs]h|[b-df-hj-np-tw-z])", unicodedata.normalize("NFC", letters))))


def tags_for(alphabet: str, phones: str, place: Place) -> str:
    if alphabet.lower() not in (*_CMU, *_PINYIN):
        raise place.error(f"<phoneme> needs the alphabet cmu or pinyin, not {shown(alphabet)}. The model has no other.")
    is_cmu, tags = alphabet.lower() in _CMU, []
    for sound in re.findall(r"[^\s'\-\d]+\d?|\d", phones):
        parts = [f"[{part}]" for part in ([sound.upper()] if is_cmu else _syllable(sound))]
        if not parts or not all(map(is_known, parts)):
            example = "phones such as M AY0 N UW1 T" if is_cmu else "syllables such as hang2 or háng"
            raise place.error(f"The model has no tag for {shown(sound)}. Write {example}, with spaces between them.")
        tags += parts
    if not tags:
        raise place.error("<phoneme> has no sounds in its ph.")
    return "".join(tags)
