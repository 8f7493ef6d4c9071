"""The flags that choose and configure an Engine."""

import argparse
from typing import Any

from cosyserve.flags import add_option_flags, option_values
from cosyserve.options import EngineOptions


def add_engine_flags(parser: argparse.ArgumentParser, model: str = "starter") -> None:
    add_option_flags(parser, "engine", EngineOptions)
    parser.set_defaults(model=model)


def engine_arguments(args: argparse.Namespace) -> dict[str, Any]:
    return option_values(EngineOptions, args) | {"voice_aliases": dict(args.voice_aliases or ())}
