"""Say a recording again in another voice."""

import argparse
import os
from pathlib import Path

from cosyserve.cli.options import add_engine_flags, engine_arguments
from cosyserve.errors import InvalidRequestError
from cosyserve.files import expanded


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("audio", type=Path, help="an audio file of up to 10 minutes")
    add("-o", "--output", type=Path, required=True, metavar="FILE", help="its suffix names the format, such as .wav")
    voice = parser.add_mutually_exclusive_group().add_argument
    voice("--voice", help="a built-in or a stored voice")
    voice("--ref-audio", type=Path, metavar="FILE", help="a clip of the voice to use")
    add("--speed", type=float, default=1.0, help="0.25 to 4")
    add("--sample-rate", type=int, metavar="HZ", help="8000 to 48000 (24000; 8000 for .mulaw and .alaw)")
    add_engine_flags(parser)


def run(args: argparse.Namespace) -> None:
    from cosyserve.audio.decode import read_clip
    from cosyserve.audio.encode import ENCODERS
    from cosyserve.audio.shape import Shaper

    # What can be checked is, before the model loads.
    output: Path = expanded(args.output)
    encoder = ENCODERS.get(output.suffix.lower().removeprefix("."))
    if encoder is None:
        raise InvalidRequestError(f"{output} must end in one of {', '.join(f'.{name}' for name in ENCODERS)}.")
    if output.is_dir() or not os.access(output.parent, os.W_OK):
        raise InvalidRequestError(f"{output} can't be written: it must be a file in an existing, writable folder.")
    rate = encoder.usual_rate if args.sample_rate is None else args.sample_rate
    encoder(Shaper(args.speed, rate).sample_rate)
    audio, reference = read_clip(args.audio), args.ref_audio and read_clip(args.ref_audio, "ref_audio")
    if output.exists() and any(path and output.samefile(expanded(path)) for path in (args.audio, args.ref_audio)):
        raise InvalidRequestError(f"{output} is also an input, and would be lost. Choose another file.")

    from cosyserve.engine.engine import Engine

    with Engine(**engine_arguments(args)) as engine:
        engine.convert(audio, args.voice, ref_audio=reference, speed=args.speed, sample_rate=rate).save(output)
