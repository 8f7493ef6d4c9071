"""Print a text as it will be spoken."""

import argparse

from cosyserve.cli.text_input import add_text_flags, read_text


def add_flags(parser: argparse.ArgumentParser) -> None:
    add_text_flags(parser)


def run(args: argparse.Namespace) -> None:
    from cosyserve.text.normalize import normalize

    print(normalize(read_text(args), args.language))
