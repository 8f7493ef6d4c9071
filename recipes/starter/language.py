"""The starter's speech tokens, and an endless supply of phrases spelled in them.

A token is (unit, is it last in its word, how many more tokens it lasts). A unit is a phoneme with
its stress and length marks, a pause, or silence.
"""

import itertools
import json
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

SILENCE = "^"
PAUSES = (",", ".", "?", "!")
MAX_TOKENS = 8
IDS_PER_UNIT = 2 * MAX_TOKENS
# Fixed, so that a network trained again still fits the others, and tokens that users kept still mean the same.
_PHONEMES = (
    "a b d e f h i iː j k l m n p s t uː v w z ð ŋ ɐ ɑː ɒ ɔ ɔː ə ɛ ɜː ɡ ɪ ɹ ʃ ʊ ʌ ʒ ʲ ˈa ˈe ˈi ˈiː ˈuː ˈɑː ˈɒ ˈɔ ˈɔː "
    "ˈə ˈɛ ˈɜː ˈɪ ˈʊ ˈʌ ˌa ˌe ˌi ˌiː ˌuː ˌɑː ˌɒ ˌɔː ˌə ˌɛ ˌɜː ˌɪ ˌʊ ˌʌ θ"
)
UNITS = (SILENCE, *PAUSES, *_PHONEMES.split())
VOCABULARY = len(UNITS) * IDS_PER_UNIT
RUNNING_TEXT = 0.25


@dataclass(frozen=True)
class Word:
    spelling: str
    pause: str = ""  # one of PAUSES, after the word


@dataclass(frozen=True)
class Sound:
    unit: str
    tokens: int
    ends_word: bool
    word: int  # index in the phrase
    through: float  # how far through the word's letters, 0 to 1


class Language:
    def __init__(self, folder: Path) -> None:
        stored = json.loads((folder / "lexicon.json").read_text())
        self.lexicon: dict[str, list[tuple[int, int]]] = stored["lexicon"]
        self.sentences: list[str] = stored["sentences"]
        self.weights: list[float] = stored["weights"]  # the square roots of the words' frequencies
        self.words = list(self.lexicon)
        self.places = {word: place for place, word in enumerate(self.words)}
        self._unit_ids = {unit: index for index, unit in enumerate(UNITS)}

    def drawn(self, rng: random.Random) -> Iterator[int]:
        """Places in the lexicon, by weight."""
        while True:
            yield from rng.choices(range(len(self.words)), self.weights, k=10000)

    def phrase(self, rng: random.Random, length: int, drawn: Iterator[int]) -> list[Word]:
        """`length` words: running text or a string of `drawn` ones, with pauses."""
        spellings: list[str] = []
        while len(spellings) < length:
            if rng.random() < RUNNING_TEXT:
                spellings += rng.choice(self.sentences).split()
            else:
                spellings += [self.words[next(drawn)] for _ in range(min(length, rng.randint(1, 10)))]
        if length > 2 and rng.random() < 0.1:  # a repeat must not make the LM lose its place
            at = rng.randrange(length - 1)
            spellings[at:at] = spellings[at : at + rng.randint(1, 3)] * rng.randint(1, 2)
        pauses = rng.choices(["", *PAUSES], [90, 8, 1.4, 0.3, 0.3], k=length - 1)
        pauses += rng.choices(PAUSES, [10, 65, 17, 8])
        return [Word(*pair) for pair in zip(spellings, pauses, strict=False)]

    def sounds(self, phrase: Sequence[Word]) -> list[Sound]:
        sounds = [Sound(SILENCE, 2, False, 0, 0.0)]
        for index, word in enumerate(phrase):
            entry = self.lexicon[word.spelling]
            for place, (unit, tokens) in enumerate(entry):
                slowed = bool(word.pause) and place >= len(entry) - 2
                length = min(MAX_TOKENS, tokens + slowed)
                sounds.append(Sound(UNITS[unit], length, place == len(entry) - 1, index, place / len(entry)))
            if word.pause:
                last = index == len(phrase) - 1
                sounds.append(Sound(word.pause, 3 if last else 4 if word.pause == "," else 7, last, index, 1.0))
        return [*sounds, Sound(SILENCE, 4, True, len(phrase) - 1, 1.0)]

    def tokens(self, sounds: Sequence[Sound]) -> list[int]:
        return [
            self._unit_ids[sound.unit] * IDS_PER_UNIT + sound.ends_word * MAX_TOKENS + left
            for sound in sounds
            for left in reversed(range(sound.tokens))
        ]


def teacher_pieces(sounds: Sequence[Sound]) -> list[str]:
    """The phoneme string that Piper expects, cut by sound. The closing silence has no piece."""
    pieces = []
    for sound, following in itertools.pairwise(sounds):
        if following.unit == SILENCE:
            pieces.append(sound.unit + "$")
        else:
            pieces.append(sound.unit + " " * (following.word != sound.word))
    return pieces
