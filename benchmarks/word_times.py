"""How near the starter's word starts are to those of a forced alignment by wav2vec2."""

import argparse
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import AutoModelForCTC, AutoProcessor

from cosyserve import Engine, Speech
from cosyserve.batch.whisper import RATE, heard_rate
from cosyserve.text.normalize import normalize

SENTENCES = Path(__file__).parent.parent / "tests" / "data" / "sentences.txt"
VOICES = ("ljspeech", "john")
JUDGE = "facebook/wav2vec2-base-960h"
NEAR = 0.08 + 1e-6  # seconds


def first_frames(logprobs: NDArray[np.float32], labels: Sequence[int], blank: int) -> NDArray[np.intp]:
    """Where each label begins, on the likeliest CTC path through [frames, labels] that spells them."""
    states = np.full(2 * len(labels) + 1, blank)
    states[1::2] = labels
    may_leap = np.append([False, False], states[2:] != states[:-2])  # over the blank between two different labels
    score, steps = np.where(np.arange(len(states)) == 0, 0, -np.inf), []
    for frame in logprobs:
        padded = np.append([-np.inf, -np.inf], score)
        ways = np.stack([score, padded[1:-1], np.where(may_leap, padded[:-2], -np.inf)])
        score = ways.max(0) + frame[states]
        steps.append(ways.argmax(0))
    path = [len(states) - 2 + int(score[-2:].argmax())]
    for step in steps[:0:-1]:
        path.append(path[-1] - step[path[-1]])
    return np.searchsorted(path[::-1], np.arange(1, len(states), 2))


class Aligner:
    def __init__(self) -> None:
        self._processor: Any = AutoProcessor.from_pretrained(JUDGE)
        self._model: Any = AutoModelForCTC.from_pretrained(JUDGE)

    @torch.inference_mode()
    def starts(self, speech: Speech) -> NDArray[np.float64]:
        """Of its words, in seconds: the frame of each one's first letter, with no correction."""
        tokenizer = self._processor.tokenizer
        words = ["|".join(re.findall("[A-Z']+", normalize(word.text).upper())) for word in speech.words]
        samples = heard_rate(speech.samples, speech.sample_rate)
        inputs = self._processor(samples, sampling_rate=RATE, return_tensors="pt").input_values
        logprobs = self._model(inputs).logits[0].log_softmax(-1).numpy()
        frames = first_frames(logprobs, tokenizer.convert_tokens_to_ids(list("|".join(words))), tokenizer.pad_token_id)
        firsts = np.cumsum([0, *(len(word) + 1 for word in words[:-1])])
        return frames[firsts] * self._model.config.inputs_to_logits_ratio / RATE


def start_errors(
    engine: Engine, aligner: Aligner, texts: Iterable[str], voice: str, speed: float = 1
) -> list[NDArray[np.float64]]:
    """For attention, and for the estimates of a whole file and of a stream: each word's start less the aligner's."""
    errors, faults = [], 0
    for seed, text in enumerate(texts):
        options: Any = {"seed": seed, "speed": speed, "timestamps": True}
        speech = engine.speak(text, voice, **options)
        with mock.patch.object(engine.lifecycle, "heads", tuple):
            whole, streamed = engine.speak(text, voice, **options), list(engine.stream(text, voice, **options))
        ours = speech.words, whole.words, [word for chunk in streamed for word in chunk.words]
        errors.append(np.array([[word.start for word in words] for words in ours]) - aligner.starts(speech))
        faults += len(speech.faults)
    print(f"{voice}: {len(errors)} texts, {sum(one.shape[1] for one in errors)} words, {faults} faults reported")
    return list(np.concatenate(errors, 1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sentences", type=Path, default=SENTENCES, help="a file with an English text on each line")
    parser.add_argument("--speed", type=float, default=1.0)
    parser.add_argument("--dtype", default="auto")
    args, aligner = parser.parse_args(), Aligner()
    texts = args.sentences.read_text(encoding="utf-8").splitlines()
    with Engine(dtype=args.dtype) as engine:
        for voice in VOICES:
            errors = start_errors(engine, aligner, texts, voice, args.speed)
            for name, own in zip(("attention", "estimated, whole", "estimated, streamed"), errors, strict=True):
                near, middle = np.mean(np.abs(own) <= NEAR), 1000 * np.median(own)
                print(f"  {name}: {near:.1%} within 80 ms; the median error is {middle:+.0f} ms", flush=True)


if __name__ == "__main__":
    main()
