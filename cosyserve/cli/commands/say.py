"""Speak a text into a file."""

import argparse
import os
from pathlib import Path

from cosyserve.cli.options import add_engine_flags, engine_arguments
from cosyserve.errors import InvalidRequestError


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("text")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="FILE", help="a .wav, .mp3 or .pcm file")
    parser.add_argument("--voice", help="ljspeech, john, or one of OpenAI's names")
    parser.add_argument("--seed", type=int, help="the same seed gives the same speech")
    add_engine_flags(parser)


def run(args: argparse.Namespace) -> None:
    from cosyserve.audio.encode import ENCODERS

    output: Path = args.output
    encoder_type = ENCODERS.get(output.suffix.lower().removeprefix("."))
    if encoder_type is None:
        raise InvalidRequestError(f"{output} must end in one of {', '.join(f'.{name}' for name in ENCODERS)}.")
    if output.is_dir() or not os.access(output.parent, os.W_OK):
        raise InvalidRequestError(f"{output} can't be written: it must be a file in an existing, writable folder.")

    from cosyserve.engine.engine import Engine

    with Engine(**engine_arguments(args)) as engine:
        speech = engine.speak(args.text, args.voice, seed=args.seed)
    encoder = encoder_type(speech.sample_rate, len(speech.samples))
    output.write_bytes(encoder.encode(speech.samples) + encoder.finish())
