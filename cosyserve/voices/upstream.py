"""Upstream's saved voices, `spk2info.pt`. They have no clip, so they are bound to the model that made them."""

import hashlib
import json
import pickle
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load, save
from torch import Tensor

from cosyserve.assets import ASSETS
from cosyserve.blame import rule_out_library
from cosyserve.errors import ConfigurationError, InvalidRequestError
from cosyserve.models.checkpoint import Checkpoint
from cosyserve.models.config import FRAMES_PER_TOKEN, MEL_BINS, TOKENS_PER_SECOND, ModelConfig
from cosyserve.models.files import SPEAKER_ENCODER_FILE, SPEECH_TOKENIZER_FILE
from cosyserve.models.open_file import OpenFile
from cosyserve.models.prompt import Prompt
from cosyserve.models.tensor_files import load_plain
from cosyserve.voices.condition import MAX_SECONDS
from cosyserve.voices.info import END_OF_PROMPT, MAX_TRANSCRIPT


def fingerprint(checkpoint: Checkpoint) -> str:
    """Of the model's content, wherever it lies. Stores hold this value, so the method must not change.

    A large file is sampled, its end included: that is where a `.pt` file lists a checksum of every tensor.
    """
    names = [checkpoint.lm_file, checkpoint.flow_file, SPEECH_TOKENIZER_FILE, SPEAKER_ENCODER_FILE]
    digest = hashlib.sha256()
    for name in ["tensors.tsv"] if checkpoint.seeded else names:
        digest.update(OpenFile(checkpoint.folder / name).sample())
    return digest.hexdigest()


def pack(prompt: Prompt, transcript_ids: tuple[int, ...]) -> bytes:
    tokens, ids = (torch.tensor(values, dtype=torch.int32) for values in (prompt.tokens, transcript_ids))
    return save({"tokens": tokens, "mel": prompt.mel, "speaker": prompt.speaker, "transcript_ids": ids})


def unpack(content: bytes) -> tuple[Prompt, tuple[int, ...]]:
    stored = load(content)
    prompt = Prompt(tuple(stored["tokens"].tolist()), stored["mel"], stored["speaker"])
    return prompt, tuple(stored["transcript_ids"].tolist())


def read_speakers(path: Path, checkpoint: Checkpoint) -> dict[str, tuple[Prompt, tuple[int, ...]]]:
    """Each name's prompt and transcript ids. Nothing in the file is run."""
    try:
        stored = load_plain(path)
    except ConfigurationError:
        raise
    except OSError as error:
        raise InvalidRequestError(f"{path} can't be read: {error.strerror or error}.", "path") from error
    except pickle.UnpicklingError as error:
        cause = "it is another kind of file, or holds code or objects other than tensors. It was not run"
        raise InvalidRequestError(f"{path} is not a spk2info.pt: {cause}.", "path") from error
    except Exception as error:  # a damaged archive fails in whichever way its damage leads to
        raise InvalidRequestError(f"{path} is not a spk2info.pt, or is cut off.", "path") from error
    if not isinstance(stored, Mapping) or not stored:
        raise InvalidRequestError(f"{path} holds no voices: a spk2info.pt maps names to tensors.", "path")
    added = (ASSETS / "special_tokens.txt").read_text(encoding="utf-8").split()
    vocabulary = OpenFile(checkpoint.text_folder / "vocab.json")
    marker = len(json.load(vocabulary.file)) + added.index(END_OF_PROMPT)
    speakers = {}
    for name, fields in stored.items():
        try:
            speakers[str(name)] = _speaker(fields, checkpoint.config, marker)
        except (ValueError, TypeError, RuntimeError) as error:
            sound = {"embedding": torch.ones(checkpoint.config.flow.speaker_size)}
            rule_out_library(partial(_speaker, sound, checkpoint.config, marker), "torch")
            raise InvalidRequestError(
                f"The voice {name!r:.80} in {path} doesn't fit this model: {error}. Nothing was imported. "
                "Use the model that the file was made with.",
                "path",
            ) from error
    return speakers


def _speaker(fields: Any, config: ModelConfig, marker: int) -> tuple[Prompt, tuple[int, ...]]:
    if not isinstance(fields, Mapping) or not fields.keys() & {"flow_embedding", "embedding"}:
        raise ValueError("it has no flow_embedding or embedding")
    speaker = _floats(fields, "flow_embedding" if "flow_embedding" in fields else "embedding").flatten()
    if len(speaker) != config.flow.speaker_size or not speaker.any():
        raise ValueError(f"its embedding must be {config.flow.speaker_size} values, not all zero")
    tokens = _ids(fields, "flow_prompt_speech_token", config.flow.speech_vocabulary)
    if not tokens:  # a speaker that the model was fine-tuned on
        return Prompt((), torch.zeros(0, MEL_BINS), speaker), ()
    if len(tokens) > (MAX_SECONDS + 1) * TOKENS_PER_SECOND:
        raise ValueError(f"its prompt is longer than the limit of {MAX_SECONDS} s")
    mel = _floats(fields, "prompt_speech_feat").squeeze(0)
    if mel.dim() != 2 or mel.shape[1] != MEL_BINS or abs(len(mel) - FRAMES_PER_TOKEN * len(tokens)) > 4:
        raise ValueError(f"its prompt_speech_feat must be {FRAMES_PER_TOKEN} rows of {MEL_BINS} for each token")
    tokens = tokens[: len(mel) // FRAMES_PER_TOKEN]
    ids = _ids(fields, "prompt_text", config.lm.text_vocabulary)
    if marker in ids:  # what precedes it is the system prompt, or an instruction
        ids = ids[len(ids) - ids[::-1].index(marker) :]
    if len(ids) > MAX_TRANSCRIPT:
        raise ValueError(f"its prompt_text is longer than the limit of {MAX_TRANSCRIPT:,} ids")
    return Prompt(tokens, mel[: FRAMES_PER_TOKEN * len(tokens)].contiguous(), speaker), ids


def _floats(fields: Mapping[str, Any], key: str) -> Tensor:
    values = torch.as_tensor(fields.get(key, ())).detach().to(torch.float32, copy=True)
    if not values.isfinite().all():
        raise ValueError(f"its {key} has NaN or infinite values")
    return values.contiguous()


def _ids(fields: Mapping[str, Any], key: str, below: int) -> tuple[int, ...]:
    values = torch.as_tensor(fields.get(key, ())).flatten()
    if len(values) and (values.is_floating_point() or values.min() < 0 or values.max() >= below):
        raise ValueError(f"its {key} must be ids from 0 to {below - 1}")
    return tuple(values.tolist())
