"""Print a text as it will be spoken."""

import argparse
import sys

from cosyserve.cli.text_input import add_text_flags, read_text


def add_flags(parser: argparse.ArgumentParser) -> None:
    add_text_flags(parser)


def run(args: argparse.Namespace) -> None:
    from cosyserve.text.normalize import normalize

    spoken = normalize(read_text(args), args.language)
    sys.stdout.buffer.write(f"{spoken}\n".encode())  # UTF-8 in any locale, as `say -` reads it
