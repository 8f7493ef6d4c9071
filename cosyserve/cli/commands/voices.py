"""Add, list, remove or import stored voices."""

import argparse
import json
import logging
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from cosyserve.voices.info import VoiceInfo

if TYPE_CHECKING:
    from cosyserve.voices.library import VoiceLibrary

logger = logging.getLogger(__name__)


def add_flags(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(required=True, metavar="ACTION")
    made = {}
    for name, action in (("add", _add), ("list", _list), ("remove", _remove), ("import", _import)):
        made[name] = actions.add_parser(name, help=action.__doc__, description=action.__doc__, allow_abbrev=False)
        made[name].set_defaults(action=action)
    made["add"].add_argument("name")
    made["add"].add_argument("clip", type=Path, help="an audio file with 3 to 20 s of one person's speech")
    made["add"].add_argument("--transcript", metavar="TEXT", help="the clip's exact words")
    made["add"].add_argument("--consent", metavar="TEXT", help="a note of the speaker's consent, kept with the voice")
    made["add"].add_argument("--model", default="starter", help="the model that enrols it now; any other can use it")
    made["list"].add_argument("--json", action="store_true", help="print every field, as a JSON array")
    made["remove"].add_argument("name", help="a name or an id")
    made["import"].add_argument("file", type=Path, help="a spk2info.pt")
    made["import"].add_argument("--model", default="starter", help="the model that the file was made with (starter)")
    for name in ("add", "import"):
        made[name].add_argument("--base-model", default="cosyvoice3", help="gives the rest, if --model is an LM alone")


def run(args: argparse.Namespace) -> None:
    args.action(args)


def _library(args: argparse.Namespace) -> "VoiceLibrary":
    from cosyserve.models.checkpoint import open_checkpoint
    from cosyserve.voices.library import VoiceLibrary

    return VoiceLibrary(open_checkpoint(args.model, args.base_model))


def _report(infos: Sequence[VoiceInfo]) -> None:
    for info in infos:
        for warning in info.warnings:
            logger.warning("%s", warning)
        print(f"Stored {info.name} as {info.id}")


def _add(args: argparse.Namespace) -> None:
    """Store a voice from a clip, in place of any of that name."""
    from cosyserve.audio.decode import read_clip

    data = read_clip(args.clip)
    _report([_library(args).add(args.name, data, args.transcript, args.consent)])


def _import(args: argparse.Namespace) -> None:
    """Store the voices of CosyVoice's spk2info.pt, for one model."""
    _report(_library(args).import_upstream(args.file))


def _list(args: argparse.Namespace) -> None:
    """Show the built-in and the stored voices."""
    from cosyserve.voices.names import builtin_infos
    from cosyserve.voices.store import VoiceStore

    infos = builtin_infos() + VoiceStore().infos()
    if args.json:
        print(json.dumps([asdict(info) for info in infos], indent=1))
        return
    for info in infos:
        print(f"{'built in' if info.builtin else info.id:30}  {info.seconds:4.1f} s  {info.name}")


def _remove(args: argparse.Namespace) -> None:
    """Delete a stored voice and its clip."""
    from cosyserve.voices.store import VoiceStore

    VoiceStore().remove(args.name)
    print(f"Removed {args.name}")
