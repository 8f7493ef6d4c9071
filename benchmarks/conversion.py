"""whisper-base's word error after the starter's speech in each voice is converted to the other."""

import argparse
from collections.abc import Sequence

import jiwer

from benchmarks.word_error import SENTENCES, VOICES, Listener
from cosyserve import Engine
from cosyserve.audio.encode import Encoder, WavEncoder


def word_error(engine: Engine, listener: Listener, source: str, target: str, sentences: Sequence[str]) -> float:
    """Against the text, so the errors of the speech before conversion count too. Whisper hears four at a time."""
    normalise, said, heard = listener._processor.tokenizer.normalize, [], []
    for start in range(0, len(sentences), 4):
        text = " ".join(sentences[start : start + 4])
        samples = engine.speak(text, source, seed=start).samples
        converted = engine.convert(WavEncoder(engine.sample_rate, len(samples)).encode(samples), target)
        said.append(normalise(text))
        heard.append(normalise(listener.transcribe(Encoder(engine.sample_rate).encode(converted.samples))))
        print(f"  {source} to {target}: {heard[-1]}", flush=True)
    return float(jiwer.wer(said, heard))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=50, help="how many of the sentences (50)")
    sentences = SENTENCES.read_text(encoding="utf-8").splitlines()[: parser.parse_args().count]
    listener = Listener()
    with Engine(dtype="float32") as engine:
        for source, target in (VOICES, VOICES[::-1]):
            print(f"{source} to {target}: {word_error(engine, listener, source, target, sentences):.1%} word error")


if __name__ == "__main__":
    main()
