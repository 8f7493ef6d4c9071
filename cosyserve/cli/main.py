"""Parses the command line, and turns expected errors into one line and an exit status."""

import argparse
import importlib
import io
import logging
import os
import pkgutil
import sys
from collections.abc import Sequence

from cosyserve.cli import commands
from cosyserve.errors import CosyserveError


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="cosyserve", description="A streaming speech engine for CosyVoice3.")
    parsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for _, name, _ in pkgutil.iter_modules(commands.__path__):
        module = importlib.import_module(f"{commands.__name__}.{name}")
        command = parsers.add_parser(name, help=module.__doc__, description=module.__doc__, allow_abbrev=False)
        module.add_flags(command)
        command.set_defaults(run=module.run)
    args = parser.parse_args(argv)
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # huge pages for tensors; torch reads it once
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # as stderr does, for text that the terminal's encoding lacks
    logging.basicConfig(format="%(levelname)s: %(message)s")
    logging.getLogger("cosyserve").setLevel(logging.INFO)
    try:
        args.run(args)
    except (CosyserveError, OSError) as error:
        print(f"cosyserve: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
