"""What the LM is shown: phrases in the real model's layouts, with or without a prompt.

They are built from the layouts' description, not by the product's code, so a test that listens checks that code.
"""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from cosyserve.models.config import LmConfig
from recipes.starter.language import IDS_PER_UNIT, MAX_TOKENS, UNITS, Language, Word
from recipes.starter.spelling import spell

IGNORED = -100


class Token(NamedTuple):
    id: int
    fed: int  # in a prompt, what the speech tokenizer might have heard
    letter: int  # the text id being spoken
    word: int  # in the lexicon
    needs: int  # how many text ids must be known before it


@dataclass
class Lesson:
    """For each position: its input, the next token, the position of the letter being spoken, and its word."""

    rows: list[list[int]] = field(default_factory=list)
    _places: list[int] = field(default_factory=list)  # of the text ids

    def feed(self, value: int, is_text: bool = False) -> None:
        self._places += [len(self.rows)] * is_text
        self.rows.append([value, IGNORED, IGNORED, IGNORED])

    def say(self, token: Token) -> None:
        known = 0 <= token.letter < len(self._places)
        self.rows[-1][1:] = token.id, self._places[token.letter] if known else IGNORED, token.word
        self.feed(token.fed)


def misheard(speech: Sequence[Token], rng: random.Random) -> Iterator[Token]:
    """A prompt with errors like the tokenizer's in a teacher's speech: of the unit, the word's end and the duration."""
    chance, unit = 0.9 * rng.random(), 0
    for at, token in enumerate(speech):
        end, left = token.id // MAX_TOKENS % 2, token.id % MAX_TOKENS
        same_sound = at and speech[at - 1].id % MAX_TOKENS
        if not same_sound or rng.random() < 0.5:  # so a wrong unit often lasts for the whole sound
            unit = token.id // IDS_PER_UNIT
            if rng.random() < chance / 2:
                near = rng.choice(speech[max(0, at - 2) : at + 3])
                unit = rng.choice([rng.randrange(len(UNITS)), near.id // IDS_PER_UNIT])
        end ^= rng.random() < chance / 3
        if rng.random() < chance:
            left = min(MAX_TOKENS - 1, max(0, left + rng.choice([-1, 1])))
        yield token._replace(fed=unit * IDS_PER_UNIT + end * MAX_TOKENS + left, word=IGNORED, needs=0)


def _spoken(
    language: Language, phrase: Sequence[Word], spans: Sequence[tuple[int, int]], first: int, last: int
) -> Iterator[Token]:
    """The phrase's text ids are `first` to `last`. A word waits until the next one has begun, or the text is closed."""
    needs = [first + begin + 1 for begin, _ in spans[1:]] + [last + 1]
    for sound in language.sounds(phrase):
        begin, length = spans[sound.word]
        letter, word = first + begin + int(sound.through * length), language.places[phrase[sound.word].spelling]
        for token in language.tokens([sound]):
            yield Token(token, token, letter, word, needs[sound.word])


def lesson(
    language: Language, lm: LmConfig, phrases: Sequence[Sequence[Word]], streamed: bool, rng: random.Random
) -> Lesson:
    """Of two phrases, the first is the prompt."""
    text, made = list[int](), Lesson()
    speech: list[Token] = []
    for phrase in phrases:
        speech = list(misheard(speech, rng))
        ids, spans = spell(phrase, rng, lm.text_vocabulary)
        speech += _spoken(language, phrase, spans, len(text), len(text) + len(ids))
        text += ids
    given, coming = 0, speech[::-1]
    made.feed(lm.sos)
    while streamed and given + lm.group_ids <= len(text):
        for text_id in text[given : given + lm.group_ids]:
            made.feed(lm.logits + text_id, is_text=True)
        given += lm.group_ids
        for left in reversed(range(lm.group_tokens)):
            silence = Token(left % MAX_TOKENS, left % MAX_TOKENS, IGNORED, IGNORED, 0)
            made.say(coming.pop() if coming[-1].needs <= given else silence)
    for text_id in text[given:]:
        made.feed(lm.logits + text_id, is_text=True)
    made.feed(lm.task)
    for token in reversed(coming):
        made.say(token)
    made.rows[-1][1] = lm.speech_vocabulary + 1  # eos
    return made
