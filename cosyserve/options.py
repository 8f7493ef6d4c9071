"""What a user can choose about an engine. Each field is an argument of Engine and a flag. It needs no torch."""

import argparse
import os
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass

from cosyserve.flags import POSITIVE, Rule, check_options, integer, one_of, option

BACKENDS = one_of("auto", "torch", "onnxruntime", "tensorrt")
ALIASES = Rule(
    "a mapping of names to voices' names",
    lambda to: not to or (isinstance(to, Mapping) and all(isinstance(name, str) for name in (*to, *to.values()))),
)
LEXICON = Rule("a mapping of words to their readings", lambda entries: isinstance(entries, Mapping))
LOAD = "load"  # the group whose flags only a server has


def _alias(text: str) -> tuple[str, str]:
    name, _, voice = (side.strip() for side in text.partition("="))
    if not (name and voice):
        raise argparse.ArgumentTypeError(f"must be NAME=VOICE, such as alloy=john, not {text!r}")
    return name, voice


@dataclass(frozen=True)
class EngineOptions:
    model: str | os.PathLike[str] = option(
        "starter", "starter, cosyvoice3, cosyvoice3-rl, seeded, a hub id or a folder (%(default)s)"
    )
    _: KW_ONLY
    base_model: str | os.PathLike[str] = option("cosyvoice3", "gives the rest, if --model is an LM alone (%(default)s)")
    device: str = option("auto", "auto, cpu, mps, cuda or cuda:N")
    dtype: str = option("auto", "auto, float32, bfloat16, or on a CPU int8: auto with no trial")
    eager: bool = option(False, "don't capture GPU graphs")
    fuse: bool = option(True, "don't try the fused GPU kernels")
    cache_gb: float | None = option(None, "memory for the caches (a share of what is free)", POSITIVE)
    flow_cache: str = option("auto", "int8 holds about twice the audio, less exactly", one_of("auto", "int8"))
    trim_prompt: bool = option(True, "give the flow each voice's whole clip")
    flow_steps: int | None = option(
        None, "steps of the flow's solver (the checkpoint's: 10 for CosyVoice3)", integer(1, 100)
    )
    guided_steps: int | None = option(None, "how many of the first flow steps use guidance (all)", integer(0, 100))
    guidance_every: int = option(1, "reuse the flow's guidance for N steps (1)", integer(1, 100), metavar="N")
    vocoder_backend: str = option("auto", "what runs the vocoder", BACKENDS)
    flow_backend: str = option("auto", "what runs the flow's transformer", BACKENDS)
    voice_aliases: Mapping[str, str] | None = option(
        None,
        "another name for a voice; may be repeated",
        ALIASES,
        flag="--voice-alias",
        type=_alias,
        action="append",
        metavar="NAME=VOICE",
    )
    lexicon: Mapping[str, str] | None = option(
        None, 'a JSON file of readings, such as {"WHO": "World Health Organization"}', LEXICON, metavar="FILE"
    )
    max_queue: int | None = option(
        None, "requests that may wait in an engine (%(default)s)", integer(1), LOAD, metavar="N"
    )
    max_wait: float | None = option(
        None, "refuse at once what would wait longer than this to begin (no limit)", POSITIVE, LOAD, metavar="SECONDS"
    )
    step_timeout: float | None = option(
        None, "the time after which an engine's step counts as stuck (%(default)s)", POSITIVE, LOAD, metavar="SECONDS"
    )
    drain_timeout: float | None = option(
        120, "the time to finish in, at SIGTERM or a release (%(default)s)", POSITIVE, LOAD, metavar="SECONDS"
    )

    def __post_init__(self) -> None:
        check_options(self)
