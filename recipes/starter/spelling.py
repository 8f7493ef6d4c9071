"""A phrase as people type it: capitals, other punctuation, and characters that make no sound."""

import random
import string
from collections.abc import Sequence

from recipes.starter.language import Word

_MARKS = {
    ",": [","] * 12 + [";", ":", " -", " \u2013", " \u2014", "\u2014", " --"],
    ".": ["."] * 14 + ["...", "\u2026", "\u3002"],
    "?": ["?"] * 10 + ["?!", "??"],
    "!": ["!"] * 10 + ["!!", "!!!"],
    "": [""],
}
_PAIRS = ('""', '""', "''", "()", "\u201c\u201d", "\u2018\u2019", "[]", "**", "__")
_ACCENTS = {"e": "éèêë", "a": "àáâä", "i": "ïí", "o": "öóô", "u": "üú", "n": "ñ", "c": "ç"}
ALPHABET = string.ascii_lowercase + "".join(_ACCENTS.values())


def _case(spelling: str, rng: random.Random, style: str, opens: bool) -> str:
    if style == "upper" or rng.random() < 0.01:
        return spelling.upper()
    if style == "title" or (style == "plain" and (opens or spelling.split("'")[0] == "i" or rng.random() < 0.07)):
        return spelling.capitalize()
    return spelling


def _mute(rng: random.Random, text_vocabulary: int) -> list[int]:
    """A tag, a symbol, an emoji or a letter of another script."""
    if rng.random() < 0.25:
        return [rng.randrange(256, text_vocabulary)]
    low, high = rng.choice([(0x370, 0x6FF), (0x2190, 0x27BF), (0x3040, 0x9FFF), (0x1F300, 0x1F9FF)])
    return list(rng.choice([chr(rng.randint(low, high)), rng.choice("#$%&*+/<=>@\\^_`{|}~")]).encode())


def spell(phrase: Sequence[Word], rng: random.Random, text_vocabulary: int) -> tuple[list[int], list[tuple[int, int]]]:
    """Text ids, which are bytes and tags, and the span of each word's letters in them."""
    (style,) = rng.choices(["plain", "lower", "title", "upper"], [76, 12, 6, 6])
    ids: list[int] = []
    spans = []
    closer, opens = "", True
    for index, word in enumerate(phrase):
        last = index == len(phrase) - 1
        if rng.random() < 0.01:
            ids += [*_mute(rng, text_vocabulary), *b" " * rng.randrange(2)]
        if not closer and rng.random() < 0.02:
            opener, closer = rng.choice(_PAIRS)  # type: ignore[str-unpack]
            ids += opener.encode()
        letters = _case(word.spelling, rng, style, opens).replace("'", rng.choice("''\u2019"))
        if rng.random() < 0.01:
            letters = "".join(rng.choice(_ACCENTS[c]) if c in _ACCENTS and rng.random() < 0.4 else c for c in letters)
        spans.append((len(ids), len(letters.encode())))
        tail = rng.choice(_MARKS[word.pause])
        if closer and (last or rng.random() < 0.4):
            tail, closer = rng.choice([tail + closer, closer + tail]), ""
        gap = "" if last or tail == "\u2014" else "-" if not tail and rng.random() < 0.015 else " "
        ids += (letters + tail + gap).encode()
        opens = word.pause not in ("", ",")
    return ids, spans
