"""Step 2: have a teacher speak random phrases, with every unit ending on a token's edge."""

import argparse
import io
import random
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import soundfile
from numpy.typing import NDArray

from recipes.starter.language import MAX_TOKENS, SILENCE, Language, Sound, teacher_pieces
from recipes.starter.teacher import Teacher


def record(teacher: Teacher, sounds: Sequence[Sound]) -> NDArray[np.float32]:
    """The teacher's speech at an even level, between a token of true silence and the closing one."""
    tokens = [sounds[0].tokens - 1, *(sound.tokens for sound in sounds[1:-1])]
    audio = teacher.speak(teacher_pieces(sounds), tokens)
    audio *= min(0.08 / audio.std(), 0.95 / np.abs(audio).max())
    ramp = np.linspace(0, 1, 240, dtype=np.float32)
    audio[:240] *= ramp
    audio[-240:] *= ramp[::-1]
    return np.pad(audio, (960, 960 * sounds[-1].tokens))


def jitter(sound: Sound, rng: random.Random) -> Sound:
    if sound.unit == SILENCE or rng.random() > 0.12:
        return sound
    return replace(sound, tokens=min(MAX_TOKENS, max(1, sound.tokens + rng.choice([-1, 1]))))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("voice", choices=["ljspeech", "john"])
    parser.add_argument("--minutes", type=float, default=55)
    args = parser.parse_args()

    language, teacher, rng = Language(args.folder), Teacher(args.voice), random.Random(args.voice)
    files, tokens = [], []
    seconds, drawn = 0.0, language.drawn(rng)
    while seconds < 60 * args.minutes:
        sounds = [jitter(sound, rng) for sound in language.sounds(language.phrase(rng, rng.randint(1, 20), drawn))]
        audio = record(teacher, sounds)
        packed = io.BytesIO()  # Opus at about 60 kbit/s keeps the corpus at 50 MB
        soundfile.write(packed, audio, 24000, format="OGG", subtype="OPUS", compression_level=0.79)
        files.append(np.frombuffer(packed.getvalue(), np.uint8))
        tokens.append(np.array(language.tokens(sounds), np.int16))
        seconds += len(audio) / 24000
    np.savez_compressed(
        args.folder / f"{args.voice}.npz",
        files=np.concatenate(files),
        file_ends=np.cumsum([len(file) for file in files]),
        tokens=np.concatenate(tokens),
    )


if __name__ == "__main__":
    main()
