"""Step 1: choose the words, phonemise each once, and time them with a teacher."""

import argparse
import json
import random
import re
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import wordfreq
from piper.phonemize_espeak import EspeakPhonemizer

from recipes.starter.language import MAX_TOKENS, SILENCE, UNITS
from recipes.starter.teacher import Teacher

WORD = r"[a-z]+(?:'[a-z]+)?"
TOP_WORDS = 50000


def wordnet_sentences(folder: Path, held_out: Path) -> list[str]:
    def plain(line: str) -> str:
        return " ".join(re.findall(WORD, line.lower()))

    text = "".join(path.read_text() for path in sorted(folder.glob("data.*")))
    found = {plain(example) for example in re.findall(r'"([A-Za-z ,\'.?!]{12,})"', text)}
    return sorted(found - {plain(line) for line in held_out.read_text().splitlines()} - {""})


def phonemise(words: list[str], sentences: list[str]) -> dict[str, list[str]]:
    """Each word's units: its commonest reading in running text, so that `live` is a verb and `a` stays weak.

    A word that is rare there is read between two other words.
    """
    espeak = EspeakPhonemizer()

    def read(text: str) -> list[str]:
        return "".join(espeak.phonemize("en", f"{text} things")[0]).split()[:-1]

    readings: dict[str, Counter[str]] = defaultdict(Counter)
    for sentence in sentences:
        if len(parts := read(sentence)) == len(sentence.split()):  # espeak runs some words together
            for word, part in zip(sentence.split(), parts, strict=True):
                readings[word][part] += 1
    spoken = {}
    for word in words:
        common = readings[word].total() >= 10
        phonemes = readings[word].most_common(1)[0][0] if common else "".join(read(f"big {word}")[1:])
        units = re.findall("[ˈˌ]?[^ˈˌː]ː?", phonemes)
        if 0 < len(units) <= 3 * len(word) + 6 and set(units) <= set(UNITS):
            spoken[word] = units
    return spoken


def time_words(spoken: dict[str, list[str]], sentences: list[str]) -> dict[str, list[int]]:
    """Tokens per unit, averaged over running text where the word occurs in it, else in a random string."""
    rng = random.Random(0)
    teacher = Teacher("ljspeech")
    phrases = [sentence.split() for sentence in rng.sample(sentences, 1500)]
    rest = sorted(set(spoken) - {word for phrase in phrases for word in phrase})
    rng.shuffle(rest)
    phrases += [rest[start : start + 10] for start in range(0, len(rest), 10)]
    seen = defaultdict(list)
    for phrase in phrases:
        pieces = [unit + " " * (i == len(spoken[w]) - 1) for w in phrase for i, unit in enumerate(spoken[w])]
        durations = iter(teacher.durations([SILENCE, *pieces, "naʊ.$"])[1:])  # a last word takes the slowing
        for word in phrase:
            seen[word].append([next(durations) for _ in spoken[word]])
    return {
        word: np.clip(np.round(np.mean(times, axis=0)), 1, MAX_TOKENS).astype(int).tolist()
        for word, times in seen.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--wordnet", type=Path, default=Path("/usr/share/wordnet"))
    parser.add_argument("--held-out", type=Path, default=Path("tests/data/sentences.txt"))
    args = parser.parse_args()

    common = [word for word in wordfreq.top_n_list("en", TOP_WORDS) if re.fullmatch(WORD, word)]
    sentences = wordnet_sentences(args.wordnet, args.held_out)
    spoken = phonemise([*common, *map(str, range(101))], sentences)
    sentences = [sentence for sentence in sentences if set(sentence.split()) <= spoken.keys()]
    times = time_words(spoken, sentences)
    stored = {
        "lexicon": {word: list(zip(map(UNITS.index, spoken[word]), times[word], strict=True)) for word in spoken},
        "weights": [round(1e3 * max(wordfreq.word_frequency(word, "en"), 3e-7) ** 0.5, 2) for word in spoken],
        "sentences": sentences,
    }
    args.folder.mkdir(parents=True, exist_ok=True)
    (args.folder / "lexicon.json").write_text(json.dumps(stored, separators=(",", ":")))
    print(f"{len(spoken)} words, {len(sentences)} sentences")


if __name__ == "__main__":
    main()
