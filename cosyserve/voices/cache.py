"""Enrolled voices on disk. All can be made again, so a bad entry is replaced, not repaired."""

import contextlib
import hashlib
import logging
from collections.abc import Sequence
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save

from cosyserve.blame import rule_out_shortage
from cosyserve.files import replacing
from cosyserve.models.prompt import Prompt
from cosyserve.voices.folders import cache_folder

logger = logging.getLogger(__name__)

FORMAT = 1  # part of the key
MOST_KEPT = 8  # for one voice; every checkpoint of a training run makes another


def prompt_path(owner: str, clip: bytes, stamps: Sequence[object]) -> Path:
    """Another path for another clip or other networks. `owner` is the voice's id."""
    key = hashlib.sha256(repr((FORMAT, stamps)).encode() + clip).hexdigest()
    return cache_folder() / "voices" / owner / f"{key}.safetensors"


def read_prompt(path: Path) -> Prompt | None:
    try:
        stored = load(path.read_bytes())
        return Prompt(tuple(stored["tokens"].tolist()), stored["mel"], stored["speaker"])
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, SafetensorError, KeyError) as error:
        rule_out_shortage(error, "a cached voice")
        logger.warning("The cached voice %s can't be read, so it is enrolled again: %s", path, error)
        return None


def write_prompt(path: Path, prompt: Prompt) -> Prompt:
    try:
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        with replacing(path) as file:
            file.write(save({"tokens": torch.tensor(prompt.tokens), "mel": prompt.mel, "speaker": prompt.speaker}))
    except OSError as error:
        logger.warning("The voice can't be cached, so it is enrolled at each start. Set XDG_CACHE_HOME. (%s)", error)
    with contextlib.suppress(OSError):  # another process is doing the same
        for old in sorted(path.parent.glob("*.safetensors"), key=lambda kept: -kept.stat().st_mtime_ns)[MOST_KEPT:]:
            old.unlink()
    return prompt
