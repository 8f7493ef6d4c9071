"""The flags that choose and configure an Engine, and those that say how it speaks a text."""

import argparse
from pathlib import Path
from typing import Any

from cosyserve.cli.text_input import read_lexicon
from cosyserve.flags import add_option_flags, option_values
from cosyserve.options import EngineOptions


def add_engine_flags(parser: argparse.ArgumentParser, model: str = "starter") -> None:
    add_option_flags(parser, "engine", EngineOptions)
    parser.set_defaults(model=model)


def engine_arguments(args: argparse.Namespace) -> dict[str, Any]:
    given = {"voice_aliases": dict(args.voice_aliases or ()), "lexicon": read_lexicon(args.lexicon)}
    return option_values(EngineOptions, args) | given


def add_speech_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--voice", help="ljspeech, john, a stored voice, or one of OpenAI's names")
    add("--ref-audio", type=Path, metavar="CLIP", help="speak in this clip's voice")
    add("--ref-text", metavar="TEXT", help="what the clip says")
    add("--instructions", metavar="TEXT", help="how to speak, where the model has that mode")
    plain = "leave numbers and markup as they are written"
    add("--no-normalize", dest="normalize", action="store_false", default=None, help=plain)
    add("--use-transcript", action=argparse.BooleanOptionalAction, help="give the LM the voice's (where it helps)")
    add("--speed", type=float, help="0.25 to 4 (1)")
    add("--remakes", type=int, metavar="N", help="make a segment again, up to N times, if text is skipped or repeated")
    add("--seed", type=int, help="the same seed gives the same speech")


def speech_arguments(args: argparse.Namespace) -> dict[str, Any]:
    """The options of `Engine.speak`, but for the voice and the sample rate."""
    names = ("seed", "instructions", "ref_audio", "ref_text", "language", "normalize", "use_transcript", "speed")
    return {name: getattr(args, name) for name in (*names, "remakes")}
