"""The flags that choose and configure an Engine."""

import argparse
from dataclasses import fields
from typing import Any

from cosyserve.engine.settings import BACKENDS, FLOW_CACHES, Settings


def _alias(text: str) -> tuple[str, str]:
    name, _, voice = (side.strip() for side in text.partition("="))
    if not (name and voice):
        raise argparse.ArgumentTypeError(f"must be NAME=VOICE, such as alloy=john, not {text!r}")
    return name, voice


def add_engine_flags(parser: argparse.ArgumentParser, model: str = "starter") -> None:
    add = parser.add_argument_group("engine").add_argument
    add("--model", default=model, help=f"starter, cosyvoice3, cosyvoice3-rl, seeded, a hub id or a folder ({model})")
    add("--device", default="auto", help="auto, cpu, mps, cuda or cuda:N")
    add("--dtype", default="auto", help="auto, float32, bfloat16, or on a CPU int8: auto with no trial")
    add("--eager", action="store_true", help="don't capture GPU graphs")
    add("--no-fuse", dest="fuse", action="store_false", help="don't try the fused GPU kernels")
    add("--cache-gb", type=float, help="memory for the caches (a share of what is free)")
    add("--flow-cache", default="auto", choices=FLOW_CACHES, help="int8 holds about twice the audio, less exactly")
    add("--no-trim-prompt", dest="trim_prompt", action="store_false", help="give the flow each voice's whole clip")
    add("--flow-steps", type=int, help="steps of the flow's solver (the checkpoint's: 10 for CosyVoice3)")
    add("--guided-steps", type=int, help="how many of the first flow steps use guidance (all)")
    add("--guidance-every", type=int, default=1, metavar="N", help="reuse the flow's guidance for N steps (1)")
    add("--vocoder-backend", default="auto", choices=BACKENDS, help="what runs the vocoder")
    add("--flow-backend", default="auto", choices=BACKENDS, help="what runs the flow's transformer")
    add(
        "--voice-alias",
        dest="voice_aliases",
        type=_alias,
        action="append",
        metavar="NAME=VOICE",
        help="another name for a voice; may be repeated",
    )


def engine_arguments(args: argparse.Namespace) -> dict[str, Any]:
    arguments = {field.name: getattr(args, field.name, field.default) for field in fields(Settings)}
    return arguments | {"voice_aliases": dict(args.voice_aliases or ())}
