"""Which files make a model, in a folder or on the hub."""

from collections.abc import Callable
from pathlib import Path

from cosyserve.models.settings import SETTINGS_FILE, TEXT_FOLDER

SPEECH_TOKENIZER_FILE = "speech_tokenizer_v3.onnx"
SPEAKER_ENCODER_FILE = "campplus.onnx"
DEEPSPEED_FILE = "mp_rank_00_model_states.pt"  # in a folder for each checkpoint, beside the optimiser's files
SAFETENSORS = ".safetensors"

Has = Callable[[str], bool]  # whether a file of that name is there


def in_folder(folder: Path) -> Has:
    return lambda name: (folder / name).is_file()


def weights_file(has: Has, stem: str) -> str:
    return stem + (SAFETENSORS if has(stem + SAFETENSORS) and not has(f"{stem}.pt") else ".pt")


def needed_files(has: Has, lm: str | None) -> list[str]:
    """`lm` is the stem of the LM's file, or None if that comes from elsewhere. An LM that is alone needs no other."""
    settings = [SETTINGS_FILE, *(f"{TEXT_FOLDER}/{name}" for name in ("config.json", "vocab.json", "merges.txt"))]
    own = [weights_file(has, lm)] if lm else []
    others = [weights_file(has, "flow"), weights_file(has, "hift"), SPEECH_TOKENIZER_FILE, SPEAKER_ENCODER_FILE]
    return own if any(map(has, own)) and not any(map(has, settings + others)) else settings + own + others


def missing_files(has: Has, lm: str | None) -> list[str]:
    return [name for name in needed_files(has, lm) if not has(name)]
