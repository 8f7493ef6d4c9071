"""Speak a text into a file."""

import argparse
import contextlib
import logging
import os
from collections.abc import Collection
from pathlib import Path

from cosyserve.cli.options import add_engine_flags, add_speech_flags, engine_arguments, speech_arguments
from cosyserve.cli.text_input import add_text_flags, read_text
from cosyserve.errors import InvalidRequestError
from cosyserve.files import expanded, replacing

logger = logging.getLogger(__name__)


def add_flags(parser: argparse.ArgumentParser) -> None:
    add_text_flags(parser)
    add = parser.add_argument
    formats = ".wav, .mp3, .opus, .aac, .flac, .pcm, .mulaw or .alaw"
    add("-o", "--output", type=Path, required=True, metavar="FILE", help=f"a {formats} file")
    add("--subtitles", type=Path, metavar="FILE", help="also write a .srt or .vtt file")
    add("--sample-rate", type=int, metavar="HZ", help="8000 to 48000 (24000; 8000 for .mulaw and .alaw)")
    add_speech_flags(parser)
    add_engine_flags(parser)


def run(args: argparse.Namespace) -> None:
    from tqdm import tqdm

    from cosyserve.audio.encode import ENCODERS
    from cosyserve.audio.shape import Shaper
    from cosyserve.text.language import resolve
    from cosyserve.text.subtitles import FORMATS, Subtitles

    # What can be refused is refused before the model loads.
    encoder_type = ENCODERS[_format(args.output, ENCODERS)]
    subtitles = Subtitles(_format(args.subtitles, FORMATS)) if args.subtitles else None
    rate = encoder_type.usual_rate if args.sample_rate is None else args.sample_rate
    Shaper(1.0 if args.speed is None else args.speed, rate)
    resolve(args.language)
    encoder, text = encoder_type(rate), read_text(args)
    inputs = [expanded(path) for path in (args.file, args.ref_audio) if path]
    for output in filter(None, (args.output, args.subtitles)):
        if output.exists() and any(path.exists() and output.samefile(path) for path in inputs):
            raise InvalidRequestError(f"{output} is also an input, and would be lost. Choose another file.")

    from cosyserve.engine.engine import Engine

    with contextlib.ExitStack() as stack:
        engine = stack.enter_context(Engine(**engine_arguments(args)))
        options = speech_arguments(args)
        chunks = engine.stream(text, args.voice, live=False, sample_rate=rate, timestamps=bool(subtitles), **options)
        stack.enter_context(contextlib.closing(chunks))
        if subtitles:
            cues = stack.enter_context(replacing(args.subtitles))
        audio = stack.enter_context(replacing(args.output))
        layout = "{l_bar}{bar}| {elapsed}<{remaining}"
        bar = stack.enter_context(tqdm(total=_letters(text) or 1, bar_format=layout, disable=None))
        length = 0
        for chunk in chunks:
            audio.write(encoder.encode(chunk.samples))
            length += len(chunk.samples)
            if subtitles:
                cues.write(subtitles.feed(chunk).encode())
            for segment in chunk.segments:
                bar.update(min(_letters(segment.text), bar.total - bar.n))
            for fault in chunk.faults:
                logger.warning("The speech has a fault at %.1f s (%s): %.80r.", fault.start, fault.kind, fault.text)
            if chunk.finish_reason == "length":
                logger.warning("The model ran into its limit in a segment, so words may be missing. Try another seed.")
        audio.write(encoder.finish())
        audio.seek(0)
        audio.write(encoder_type(rate, length).header)  # again, with the length
        bar.update(bar.total - bar.n)
    if args.seed is None:
        logger.info("--seed %s gives this speech again.", chunk.seed)


def _letters(text: str) -> int:
    return sum(map(str.isalnum, text))


def _format(path: Path, formats: Collection[str]) -> str:
    name = path.suffix.lower().removeprefix(".")
    if name not in formats:
        raise InvalidRequestError(f"{path} must end in one of {', '.join(f'.{name}' for name in formats)}.")
    usable = not path.exists() or (path.is_file() and os.access(path, os.W_OK))
    if not usable or not os.access(path.resolve().parent, os.W_OK):
        raise InvalidRequestError(f"{path} can't be written: it must be a file in an existing, writable folder.")
    return name
