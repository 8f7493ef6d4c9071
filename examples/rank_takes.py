"""Ranks takes of a text by Whisper's word error: the reward that speech models are most often tuned on.

    python examples/rank_takes.py "Six sleek swans swam swiftly southwards." -n 8

It needs `pip install transformers jiwer`, and downloads whisper-base.
"""

import argparse
from collections.abc import Sequence

import jiwer
from transformers import WhisperForConditionalGeneration, WhisperProcessor

from cosyserve import Engine, Take

WHISPER, RATE = "openai/whisper-base", 16000


def ranked(text: str, takes: Sequence[Take]) -> list[tuple[float, str, Take]]:
    """Each take with its word error and what was heard, best first."""
    processor, whisper = (
        WhisperProcessor.from_pretrained(WHISPER),
        WhisperForConditionalGeneration.from_pretrained(WHISPER),
    )
    audio = [take.speech.samples for take in takes if take.speech]
    inputs = processor(audio, sampling_rate=RATE, return_tensors="pt", return_attention_mask=True)
    heard = processor.batch_decode(whisper.generate(**inputs, language="en"), skip_special_tokens=True)
    errors = [jiwer.wer(processor.tokenizer.normalize(text), processor.tokenizer.normalize(words)) for words in heard]
    return sorted(zip(errors, heard, takes, strict=True), key=lambda row: row[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("text")
    parser.add_argument("-n", type=int, default=4, help="takes (%(default)s)")
    parser.add_argument("--model", default="starter")
    parser.add_argument("--temperature", type=float, default=2.0, help="at 1, the starter's takes hardly differ")
    args = parser.parse_args()
    with Engine(args.model) as engine:
        takes = engine.rollout(args.text, n=args.n, temperature=args.temperature, sample_rate=RATE, seed=0)
    print("word error  log-probability  heard")
    for error, heard, take in ranked(args.text, takes):
        print(f"{error:10.0%}  {sum(take.logprobs):15.1f}  {heard.strip()}")


if __name__ == "__main__":
    main()
