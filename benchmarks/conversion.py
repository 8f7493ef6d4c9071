"""whisper-base's word error after the starter's speech in each voice is converted to the other."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from cosyserve import Engine
from cosyserve.audio.encode import encode_whole
from cosyserve.batch.whisper import Whisper, heard_rate

SENTENCES = Path(__file__).parent.parent / "tests" / "data" / "sentences.txt"
VOICES = ("ljspeech", "john")
WHISPER = "openai/whisper-base"


def word_error(engine: Engine, whisper: Whisper, source: str, target: str, sentences: Sequence[str]) -> float:
    """Against the text, so the errors of the speech before conversion count too. Whisper hears four at a time."""
    errors = words = 0
    for start in range(0, len(sentences), 4):
        text = " ".join(sentences[start : start + 4])
        speech = engine.speak(text, source, seed=start)
        converted = engine.convert(encode_whole("wav", speech.samples, speech.sample_rate), target)
        (heard,) = whisper.transcribe([heard_rate(converted.samples, converted.sample_rate)])
        print(f"  {source} to {target}: {heard}", flush=True)
        wrong, said = whisper.errors(text, heard)
        errors, words = errors + wrong, words + said
    return errors / words


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=50, help="how many of the sentences (50)")
    sentences = SENTENCES.read_text(encoding="utf-8").splitlines()[: parser.parse_args().count]
    whisper = Whisper(WHISPER)
    with Engine(dtype="float32") as engine:
        for source, target in (VOICES, VOICES[::-1]):
            print(f"{source} to {target}: {word_error(engine, whisper, source, target, sentences):.1%} word error")


if __name__ == "__main__":
    main()
