"""The parts of a text that a model with a small alphabet, such as the starter, passes over in silence."""

import re
import unicodedata

from cosyserve.text.tags import PHONES, SOUNDS, pronunciation

SKIPPED = "This model can't speak some of the text's letters or tags; --model cosyvoice3 can."
_FOREIGN = "\ud800"  # stands for each letter outside the alphabet, since no valid text holds it
_STRETCH = rf"{_FOREIGN}(?:(?:[^\w{_FOREIGN}]|\d)*+{_FOREIGN})*+"


def is_foreign(character: str, alphabet: str) -> bool:
    return character.isalpha() and not set(unicodedata.normalize("NFKC", character).lower()).issubset(alphabet)


def skipped_parts(text: str, alphabet: str) -> list[str]:
    """Tags, and stretches of other letters with what lies between them. A model with no `alphabet` skips nothing."""
    if not alphabet:
        return []
    text = unicodedata.normalize("NFC", text)
    tags = [match for match in re.finditer(SOUNDS, text) if match[0].startswith("[")]  # <strong>'s words are spoken
    tags += [match for match in re.finditer(PHONES, text) if pronunciation(match) == match[0]]
    foreign = (c for c in set(text) if is_foreign(c, alphabet))
    stretches = re.finditer(_STRETCH, text.translate(dict.fromkeys(map(ord, foreign), _FOREIGN)))
    parts, done = [], 0
    for start, end in sorted(match.span() for match in (*tags, *stretches)):
        if start >= done:  # a pinyin tag has a foreign letter of its own
            parts.append(text[start:end])
            done = end
    return parts
