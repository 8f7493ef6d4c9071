"""Print a text as it will be spoken."""

import argparse
import sys

from cosyserve.cli.text_input import add_text_flags, read_lexicon, read_text


def add_flags(parser: argparse.ArgumentParser) -> None:
    add_text_flags(parser)
    parser.add_argument("--lexicon", metavar="FILE", help="a JSON file of readings, as for say")


def run(args: argparse.Namespace) -> None:
    from cosyserve.text.lexicon import Lexicon
    from cosyserve.text.normalize import Normalizer
    from cosyserve.text.script import as_spoken

    spoken = as_spoken(read_text(args), Normalizer(args.language, lexicon=Lexicon(read_lexicon(args.lexicon) or {})))
    sys.stdout.buffer.write(f"{spoken}\n".encode())  # UTF-8 in any locale, as `say -` reads it
